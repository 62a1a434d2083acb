#include "launch/training_flags.h"

#include <algorithm>

#include "launch/prediction_flags.h"
#include "support/encoding.h"
#include "support/files.h"
#include "support/text.h"
#include "workloads/optimizer.h"

namespace overlap::launch {

TrainingDefaults TrainingDefaults::of_step(bool for_cpu) {
  if (for_cpu) return {workloads::gpt2_style("small", 4, 128, 4, 2048, 0), 128, 4};
  return {workloads::named_models()[0], 1024, 8};
}

void TrainingFlags::declare(Flags& flags, bool any_hardware) {
  flags.group = "Model";
  flags.text("--model", "NAME", "A name from `overlap list`, or a Hugging Face config.json",
             model_);
  flags.integer("--layers", "In place of the model's own; likewise the rest", sizes_.layers, 1,
                1024);
  flags.integer("--d-model", "Width", sizes_.d_model, 1, 1 << 24);
  flags.integer("--heads", "Attention heads", sizes_.heads, 1, 1 << 16);
  flags.integer("--vocab", "Vocabulary size", sizes_.vocab, 2, 1 << 24);
  flags.integer("--kv-heads", "Heads of keys and values", sizes_.kv_heads, 1, 1 << 16);
  flags.integer("--ffn", "Width of the MLP, or of one expert", sizes_.ffn, 1, 1 << 24);
  flags.add("--mlp", "KIND", "gated (SwiGLU) or plain (GELU)", [this](const std::string& kind) {
    sizes_.gated = choose("--mlp", kind, {"gated", "plain"}) == 0;
  });
  flags.integer("--experts", "Experts in each mixture; 0 for a dense model", sizes_.experts, 0,
                1 << 16);
  flags.integer("--top-k", "Experts that take each token", sizes_.top_k, 1, 256);
  flags.group = "Training";
  flags.integer("--seq-len", "Tokens in a sequence (GPU 1024, CPU 128)", seq_len_, 1, 1 << 24);
  flags.integer("--batch-size", "Sequences per rank in a micro-batch", batch_, 1, 1 << 20);
  flags.integer("--accumulate", "Micro-batches in a step (1)", accumulate_, 1, 16384);
  flags.real("--dropout", "P", "On the embedding, the attention weights and each branch (0)",
             dropout_, 0, 0.99);
  declare_training_dtype(flags, dtype_, target, any_hardware);
  flags.add("--optimizer", "NAME", "adamw (default), adam, adagrad or sgd",
            [this](const std::string& name) {
              optimizer_ = static_cast<op::Optimizer>(
                  choose("optimizer", name, workloads::optimizer_names()));
            });
  flags.real("--lr", "RATE", "Learning rate (PyTorch's default for the optimizer)", lr_, 0, 100);
  layout.declare(flags);
  flags.add(
      "--bucket-size", "SIZE",
      "A bucket of ddp or zero1, in bytes or like 25M (25M); several give a sweep",
      [this](const std::string& text) {
        bucket_sizes_.push_back(Flags::parse_integer(text, "--bucket-size", 1, kMaxSize));
      },
      Flag::Takes::list);
  flags.add(
      "--budget", "SIZE", "Checkpoint activations to fit this memory; a bare number is MiB",
      [this](const std::string& text) { budget_bytes_ = parse_size(text, "--budget", kMiB); });
  flags.group = "Measuring";
  flags.integer("--warmup", "Steps before any is timed (1)", options.warmup, 1, 100'000);
  flags.integer("--num-steps,--steps", "Timed steps (5)", options.steps, 1, 100'000);
  flags.integer("--active", "Traced steps, which time the modules; 0 for none (3)", options.active,
                0, 100);
  flags.integer("--rounds", "On several ranks: fix the three-way rounds (20 or more)",
                options.stopping.rounds, 1, 100'000);
  flags.add("--depth", "N", "Levels of the module tree (3; in JSON, all)",
            [this, &shown = flags.shown](const std::string& text) {
              depth_ = shown.depth = Flags::parse_integer(text, "--depth", 0, 64);
            });
  declare_settings(flags, settings, /*backend_only=*/true);
  declare_target(flags, target, any_hardware);
}

workloads::Layout TrainingFlags::settled_layout(Session& session) const {
  workloads::Layout settled = layout.layout();
  const std::int64_t each = std::int64_t{settled.tp} * settled.pp * settled.cp;
  const int ranks = prediction->ranks();
  if (settled.splits_model() && settled.parallel == workloads::Parallel::none && ranks > each &&
      ranks % each == 0) {
    if (layout.parallel) {
      throw bad_input(
          "this layout leaves {} copies of the model, so --parallel none cannot hold. Use ddp, "
          "zero1, fsdp or hsdp.",
          ranks / each);
    }
    settled.parallel = workloads::Parallel::ddp;
  }
  if (settled.cp > 1 && !layout.parallel) settled.parallel = workloads::Parallel::ddp;
  if (layout.sequence_parallel && settled.tp == 1)
    session.warn("without --tp, --sequence-parallel plays no part.");
  settled.node_size = prediction->hardware().gpus_per_node;
  if (settled.parallel != workloads::Parallel::hsdp || !prediction->can_run() ||
      target.gpus_per_node)
    return settled;
  Job& job = session.job;
  settled.node_size = node_size.value_or(-max_over_ranks(job, -job.local_size));
  if (!node_size &&
      max_over_ranks(job, job.local_rank != job.rank % settled.node_size ? 1 : 0) > 0) {
    session.warn(
        fmt::format("hsdp shards over {} neighbouring ranks, but here those are not always on one "
                    "host. Place ranks host by host, as many on each.",
                    settled.node_size));
  }
  return settled;
}

workloads::Training TrainingFlags::training_for(Session& session, const workloads::Layout& chosen,
                                                const TrainingDefaults& defaults) {
  const bool for_cpu = prediction->for_cpu();
  const int ranks = prediction->ranks();
  if (session.device) {
    agree(session.job, [&] { profiler::require_effective(settings, session.device->info()); });
  } else {
    profiler::refuse_for_profile(settings);
  }
  if (std::any_of(bucket_sizes_.begin(), bucket_sizes_.end(),
                  [](auto bytes) { return bytes < kKiB; })) {
    session.warn("a --bucket-size without a unit is in bytes. PyTorch's bucket_cap_mb=25 is 25M.");
  }
  const auto read = [&](const std::string& path) -> std::optional<std::string> {
    const std::string marked = session.from_first_rank([&] {
      std::error_code ignored;
      const bool there =
          std::filesystem::exists(path, ignored) && !std::filesystem::is_directory(path, ignored);
      return there ? "+" + decoded_text(read_file(path, 4 * kMiB)) : "";
    });
    if (marked.empty()) return std::nullopt;
    prediction->other_inputs["model file"] = profiler::digest_of(marked);
    return marked.substr(1);
  };
  if (sizes_.kv_heads) prediction->other_inputs["kv-heads"] = *sizes_.kv_heads;
  if (sizes_.ffn) prediction->other_inputs["ffn"] = *sizes_.ffn;
  if (sizes_.gated) prediction->other_inputs["mlp"] = *sizes_.gated ? "gated" : "plain";
  workloads::Training training{
      .model =
          resized(model_.empty() ? defaults.model : workloads::find_model(model_, read), sizes_),
      .dtype = dtype_.value_or(DType::bf16),
      .seq_len = seq_len_.value_or(defaults.seq_len),
      .batch = batch_.value_or(defaults.batch),
      .accumulate = accumulate_.value_or(1),
      .dropout = dropout_,
      .hyper = workloads::default_hyper(optimizer_),
      .layout = chosen,
      .rank = session.job.rank % ranks,
      .ranks = ranks,
      .attention_block = workloads::attention_block(for_cpu),
      .fused_attention = session.device && !session.device->info().fused_attention.empty(),
      .budget_bytes = budget_bytes_};
  workloads::require_modelled(training);
  training.hyper.lr = lr_.value_or(training.hyper.lr);
  if (training.model.positions > 0 && training.seq_len > training.model.positions) {
    session.warn(
        fmt::format("the model's {} positions are widened to --seq-len, which adds parameters.",
                    training.model.positions));
  }
  if (chosen.parallel == workloads::Parallel::hsdp && training.shards() == 1 &&
      training.mesh().size(workloads::Axis::replicas) > 1) {
    session.warn(
        fmt::format("hsdp shards within a node, and with {} to a node this layout leaves nothing "
                    "to shard over. It runs as ddp.",
                    plural(chosen.node_size, "rank")));
  }
  for (const std::string& omission : training.model.omissions)
    session.warn(fmt::format("of {}, {}.", printable(training.model.name), omission));
  if (!for_cpu && training.model.vocab % 8 != 0) {
    const std::string text = fmt::format(
        "a vocabulary of {} is no multiple of 8, which slows the head's GEMMs on a GPU. Cost "
        "models "
        "leave that out. Trainers pad it: --vocab {}.",
        training.model.vocab, round_up(training.model.vocab, 64));
    // A profile's prediction is as for the padded one, which is what a trainer runs.
    session.device ? session.warn(text) : session.notice(text);
  }
  return training;
}

std::vector<workloads::Training> TrainingFlags::resolve(
    Session& session, TrainingDefaults (*defaults_for)(bool cpu)) {
  prediction.emplace(session, target, layout.layout(), settings);
  const workloads::Layout chosen = settled_layout(session);
  if (!chosen.communicates() && prediction->ranks() > 1)
    session.warn("without --parallel, each rank trains by itself, and tokens/s is their sum.");
  if (!bucket_sizes_.empty() && !chosen.has_buckets())
    throw bad_input("--bucket-size is for --parallel ddp or zero1.");
  workloads::Training training = training_for(session, chosen, defaults_for(prediction->for_cpu()));
  adapt(training, prediction->software(training), !bucket_sizes_.empty());
  if (bucket_sizes_.empty()) return {training};
  std::vector<workloads::Training> all(bucket_sizes_.size(), training);
  for (std::size_t i = 0; i < all.size(); ++i) all[i].bucket_bytes = bucket_sizes_[i];
  return all;
}

planner::LayoutSearch TrainingFlags::resolve_search(Session& session) {
  if (budget_bytes_) throw bad_input("plan searches --recompute, so it takes no --budget.");
  if (bucket_sizes_.size() > 1) throw bad_input("plan takes one --bucket-size.");
  workloads::Layout any;
  if (target.world_size.value_or(session.job.size) > 1) any.parallel = workloads::Parallel::ddp;
  prediction.emplace(session, target, any, settings);
  any.node_size = prediction->hardware().gpus_per_node;
  workloads::Training training =
      training_for(session, any, TrainingDefaults::of_step(prediction->for_cpu()));
  adapt(training, prediction->software(training), /*bucket_given=*/true);
  if (!bucket_sizes_.empty()) training.bucket_bytes = bucket_sizes_[0];
  return {training,
          0,
          {layout.tp, layout.pp, layout.cp, layout.ep, layout.virtual_stages,
           layout.sequence_parallel ? std::optional(true) : std::nullopt, layout.parallel,
           layout.recompute, layout.comm_overlap, batch_, accumulate_, !bucket_sizes_.empty()}};
}

Json TrainingFlags::encoded(results::StepCase result) const {
  std::erase_if(result.modules, [&](const results::ModuleTime& module) {
    return depth_ && std::ranges::count(module.name, '.') > *depth_;
  });
  result.settings = prediction->other_inputs;
  return encode(result);
}

}  // namespace overlap::launch
