#include "profiler/training/request.h"

#include <algorithm>
#include <cmath>

#include "planner/costs/trainer_program.h"
#include "profiler/training/captured.h"
#include "support/data_files.h"
#include "support/encoding.h"
#include "support/files.h"
#include "support/text.h"
#include "workloads/captured/captured_step.h"
#include "workloads/optimizer.h"

namespace overlap::profiler {

TrainingDefaults TrainingDefaults::of_step(bool for_cpu) {
  if (for_cpu) return {workloads::gpt2_style("small", 4, 128, 4, 2048, 0), 128, 4};
  return {workloads::named_models()[0], 1024, 8};
}

std::list<TrainingRequest> TrainingRequest::for_each_cluster() const {
  const std::vector<std::string> kinds =
      all_hardware.empty() ? std::vector{target.hardware} : all_hardware;
  if (!gpu_hour_prices.empty() && !tokens)
    throw bad_input(
        "--gpu-hour-price needs --tokens: how many the whole run trains on, such as 15T.");
  if (gpu_hour_prices.size() > 1 && gpu_hour_prices.size() != kinds.size())
    throw bad_input("--gpu-hour-price has {}. Give one, or one for each --hardware.",
                    plural(std::ssize(gpu_hour_prices), "price"));
  if (kinds.size() > 1 && (measured_step_s || !profile_path.empty()))
    throw bad_input("--measured-step and --save-profile are for one --hardware.");
  std::list<TrainingRequest> all;
  for (std::size_t kind = 0; kind < kinds.size(); ++kind) {
    for (std::size_t size = 0; size == 0 || size < world_sizes.size(); ++size) {
      TrainingRequest& one = all.emplace_back(*this);
      one.all_hardware.clear();
      one.world_sizes.clear();
      one.target.hardware = kinds[kind];
      if (!world_sizes.empty()) one.target.world_size = world_sizes[size];
      if (gpu_hour_prices.size() > 1) one.gpu_hour_prices = {gpu_hour_prices[kind]};
      if (kinds.size() > 1 && one.target.is_local())
        throw bad_input(
            "a list for --hardware cannot hold local. Give the file that --save-profile writes for "
            "it.");
    }
  }
  return all;
}

void TrainingRequest::open_sources(Session& session, const workloads::Layout& chosen) {
  std::string digest;
  target.workload = read_workload(session, model, digest);
  if (target.workload) workloads::require_data_parallel(layout.with_defaults());
  sources.emplace(session, target, chosen, settings);
  if (!target.workload) return;
  require_as_captured(*this, *sources->captured);
  warn_of_capture(session, *sources->captured);
  sources->other_inputs["model file"] = digest;
}

workloads::Layout TrainingRequest::settled_layout(Session& session) const {
  workloads::Layout settled = layout.with_defaults();
  const std::int64_t each = std::int64_t{settled.tp} * settled.pp * settled.cp;
  const int ranks = sources->ranks();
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
  // Experts that are not split have copies among the tensor-parallel ranks.
  if ((settled.cp > 1 || (settled.etp > 0 && settled.etp < settled.tp)) && !layout.parallel)
    settled.parallel = workloads::Parallel::ddp;
  if (layout.sequence_parallel && settled.tp == 1)
    session.warn("without --tp, --sequence-parallel has no effect.");
  settled.node_size = sources->hardware().gpus_per_node;
  if (settled.parallel != workloads::Parallel::hsdp || !sources->can_run() || target.gpus_per_node)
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

workloads::Training TrainingRequest::training_for(Session& session, const workloads::Layout& chosen,
                                                  const TrainingDefaults& defaults) {
  const bool for_cpu = sources->for_cpu();
  const int ranks = sources->ranks();
  if (session.device) {
    agree(session.job, [&] { require_effective(settings, session.device->info()); });
  } else {
    refuse_for_profile(settings);
  }
  if (std::any_of(bucket_sizes.begin(), bucket_sizes.end(),
                  [](auto bytes) { return bytes < kKiB; })) {
    session.warn("a --bucket-size without a unit is in bytes. PyTorch's bucket_cap_mb=25 is 25M.");
  }
  if (sources->captured) {
    workloads::Training training = workloads::training_of(sources->captured);
    training.accumulate = accumulate.value_or(1);
    std::tie(training.layout, training.ranks, training.budget_bytes) =
        std::tie(chosen, ranks, budget_bytes);
    workloads::require_modelled(training);
    return with_schedule(training);
  }
  const auto read = [&](const std::string& path) -> std::optional<std::string> {
    const std::string marked = session.from_first_rank([&] {
      std::error_code ignored;
      const bool there =
          std::filesystem::exists(path, ignored) && !std::filesystem::is_directory(path, ignored);
      return there ? "+" + decoded_text(read_file(path, 4 * kMiB)) : "";
    });
    if (marked.empty()) return std::nullopt;
    sources->other_inputs["model file"] = digest_of(marked);
    return marked.substr(1);
  };
  if (sizes.kv_heads) sources->other_inputs["kv-heads"] = *sizes.kv_heads;
  if (sizes.ffn) sources->other_inputs["ffn"] = *sizes.ffn;
  if (sizes.gated) sources->other_inputs["mlp"] = *sizes.gated ? "gated" : "plain";
  std::shared_ptr<const workloads::Family> described;
  if (!family.empty()) {
    if (model.empty()) throw bad_input("--family describes a config.json, so it needs --model.");
    const std::string text =
        session.from_first_rank([&] { return read_shipped("family", family); });
    const Json contents = parse_json(decoded_text(text), family);
    described = workloads::family_from_json(contents, family);
    sources->other_inputs["family"] = digest_of(contents);
  }
  workloads::Training training{
      .model = resized(
          model.empty() ? defaults.model : workloads::find_model(model, read, described), sizes),
      .dtype = dtype.value_or(DType::bf16),
      .seq_len = seq_len.value_or(defaults.seq_len),
      .batch = batch.value_or(defaults.batch),
      .accumulate = accumulate.value_or(1),
      .dropout = dropout,
      .hyper = workloads::default_hyper(optimizer.value_or(op::Optimizer::adamw)),
      .layout = chosen,
      .rank = session.job.rank % ranks,
      .ranks = ranks,
      .attention_block = workloads::attention_block(for_cpu),
      .fused_attention = session.device && !session.device->info().fused_attention.empty(),
      .budget_bytes = budget_bytes};
  if (const auto etp = workloads::etp_that_works(training)) {
    training.layout.etp = *etp;
    session.notice(fmt::format(
        "this layout cannot split each expert over --tp {}, so it has --etp {}.", chosen.tp, *etp));
  }
  if (layout.etp && !training.model.has_experts()) {
    training.layout.etp = 0;
    session.warn("this model has no experts, so --etp has no effect.");
  }
  workloads::require_modelled(training);
  training.hyper.lr = lr.value_or(training.hyper.lr);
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
        "models leave that out. Trainers pad it: --vocab {}.",
        training.model.vocab, round_up(training.model.vocab, 64));
    // A profile's prediction is as for the padded one, which is what a trainer runs.
    session.device ? session.warn(text) : session.notice(text);
  }
  return training;
}

std::vector<workloads::Training> TrainingRequest::resolve(
    Session& session, TrainingDefaults (*defaults_for)(bool cpu)) {
  if (all_hardware.size() > 1 || world_sizes.size() > 1)
    throw bad_input("only estimate and plan take a list for --hardware or --world-size.");
  open_sources(session, layout.with_defaults());
  const workloads::Layout chosen = settled_layout(session);
  if (!chosen.communicates() && sources->ranks() > 1)
    session.warn("without --parallel, each rank trains by itself, and tokens/s is their sum.");
  if (!bucket_sizes.empty() && !chosen.has_buckets())
    throw bad_input("--bucket-size is for --parallel ddp or zero1.");
  workloads::Training training = training_for(session, chosen, defaults_for(sources->for_cpu()));
  adapt(training, sources->software(training), !bucket_sizes.empty());
  if (bucket_sizes.empty()) return {training};
  std::vector<workloads::Training> all(bucket_sizes.size(), training);
  for (std::size_t i = 0; i < all.size(); ++i) all[i].bucket_bytes = bucket_sizes[i];
  return all;
}

planner::LayoutSearch TrainingRequest::resolve_search(Session& session) {
  if (budget_bytes) throw bad_input("plan searches --recompute, so it takes no --budget.");
  if (bucket_sizes.size() > 1) throw bad_input("plan takes one --bucket-size.");
  workloads::Layout any;
  if (target.world_size.value_or(session.job.size) > 1) any.parallel = workloads::Parallel::ddp;
  open_sources(session, any);
  any.node_size = sources->hardware().gpus_per_node;
  workloads::Training training =
      training_for(session, any, TrainingDefaults::of_step(sources->for_cpu()));
  adapt(training, sources->software(training), /*bucket_given=*/true);
  if (!bucket_sizes.empty()) training.bucket_bytes = bucket_sizes[0];
  planner::Pins pins{layout, batch, accumulate, !bucket_sizes.empty()};
  if (!layout.stage_layers.empty()) {
    pins.pp = layout.with_defaults().pp;
    pins.virtual_stages = layout.with_defaults().virtual_stages;
  }
  if (!training.model.has_experts()) pins.etp.reset();
  return {training, 0, pins};
}

Json TrainingRequest::encoded(results::StepCase result) const {
  std::erase_if(result.modules, [&](const results::ModuleTime& module) {
    return depth && std::ranges::count(module.name, '.') > *depth;
  });
  result.settings = sources->other_inputs;
  if (tokens) {
    const double hours = *tokens / result.tokens_per_s / 3600;
    const double price = gpu_hour_prices.empty() ? NAN : gpu_hour_prices[0];
    const double gpu_hours = hours * result.world_size;
    static_cast<results::TrainingCost&>(result) = {std::round(*tokens), hours / 24, gpu_hours,
                                                   price, gpu_hours * price};
  }
  return encode(result);
}

}  // namespace overlap::profiler
