#include "launch/training_flags.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "launch/shared_flags.h"
#include "support/text.h"
#include "workloads/optimizer.h"

namespace overlap::launch {
namespace {

template <class Enum>
void declare_choice(Flags& flags, const char* flag, const char* help,
                    const std::vector<std::string>& names, std::optional<Enum>& target) {
  flags.add(flag, "NAME", help, [=, &target](const std::string& name) {
    target = static_cast<Enum>(choose(flag, name, names));
  });
}

/// Papers count tokens in decimal, as 300B or 1.4T.
double parse_tokens(const std::string& text) {
  constexpr std::pair<char, double> units[] = {
      {'k', 1e3}, {'m', 1e6}, {'b', 1e9}, {'g', 1e9}, {'t', 1e12}};
  std::string number = lowercase(trim(text));
  const auto unit = std::ranges::find(units, number.empty() ? '0' : number.back(),
                                      &std::pair<char, double>::first);
  if (unit != std::end(units)) number.pop_back();
  double count = 0;
  const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), count);
  count *= unit != std::end(units) ? unit->second : 1;
  if (error != std::errc{} || *end != '\0' || !(count >= 1 && count <= 1e18))
    throw bad_input("--tokens takes a count such as 300B, 15T or 1.4e12, not '{}'.",
                    printable(text));
  return count;
}

/// The items of a list that a later use of its flag replaces.
std::vector<std::string> list_items(const std::string& text, const char* flag) {
  constexpr std::size_t most = 64;
  std::vector<std::string> items;
  for (const std::string& item : split(text, ',')) {
    if (trim(item).empty() || items.size() == most)
      throw bad_input("{} takes from 1 to {} values with commas between them, not '{}'.", flag,
                      most, printable(text));
    if (std::ranges::count(items, trim(item)) > 0)
      throw bad_input("{} has {} twice.", flag, printable(item));
    items.emplace_back(trim(item));
  }
  if (items.empty()) throw bad_input("{} needs a value.", flag);
  return items;
}

void declare_model(Flags& flags, profiler::TrainingRequest& request) {
  workloads::Sizes& sizes = request.sizes;
  flags.group = "Model";
  flags.text("--model", "NAME",
             "A name from `overlap list`, a Hugging Face config.json, or a captured workload",
             request.model);
  flags.text("--family", "NAME",
             "The family that describes the config: a name from `overlap list`, or a file",
             request.family);
  flags.integer("--layers", "In place of the model's own; likewise the rest", sizes.layers, 1,
                1024);
  flags.integer("--d-model", "Width", sizes.d_model, 1, 1 << 24);
  flags.integer("--heads", "Attention heads", sizes.heads, 1, 1 << 16);
  flags.integer("--vocab", "Vocabulary size", sizes.vocab, 2, 1 << 24);
  flags.integer("--kv-heads", "Heads of keys and values", sizes.kv_heads, 1, 1 << 16);
  flags.integer("--ffn", "Width of the MLP, or of one expert", sizes.ffn, 1, 1 << 24);
  flags.add("--mlp", "KIND", "gated (SwiGLU) or plain (GELU)", [&](const std::string& kind) {
    sizes.gated = choose("--mlp", kind, {"gated", "plain"}) == 0;
  });
  flags.integer("--experts", "Experts in each mixture; 0 for a dense model", sizes.experts, 0,
                1 << 16);
  flags.integer("--top-k", "Experts that take each token", sizes.top_k, 1, 256);
}

void declare_layout(Flags& flags, workloads::LayoutChoices& layout) {
  constexpr int most = 1 << 20;
  flags.group = "Layout";
  declare_choice(flags, "--parallel", "Data parallelism: none (default), ddp, zero1, fsdp or hsdp",
                 workloads::parallel_names(), layout.parallel);
  flags.integer("--tp", "Ranks that split each layer's tensors (1)", layout.tp, 1, most);
  flags.add(
      "--sequence-parallel", "", "With --tp, split the tokens between those layers too",
      [&](const std::string&) { layout.sequence_parallel = true; }, Flag::Takes::nothing);
  flags.integer("--pp", "Stages of a pipeline (1)", layout.pp, 1, most);
  flags.integer("--virtual-stages", "Chunks of the model on each stage, interleaved (1)",
                layout.virtual_stages, 1, 1024);
  declare_choice(flags, "--schedule", "The pipeline's: 1f1b (default), zero-bubble or dualpipe-v",
                 workloads::schedule_names(), layout.schedule);
  flags.add(
      "--stage-layers", "N,...", "The layers of each stage or each chunk; 1x126 is 126 ones (even)",
      [&](const std::string& text) { layout.stage_layers = workloads::parse_stage_layers(text); });
  flags.integer("--cp", "Ranks that split each sequence (1)", layout.cp, 1, most);
  flags.integer("--ep", "Ranks that share out the experts (1)", layout.ep, 1, most);
  flags.integer("--etp", "Ranks that split each expert (--tp)", layout.etp, 1, most);
  declare_choice(flags, "--recompute",
                 "none (default), selective (attention's core; in PyTorch, per op) or full",
                 workloads::recompute_names(), layout.recompute);
  declare_choice(flags, "--comm-overlap", "What runs beside compute: none, dp (default) or all",
                 workloads::comm_overlap_names(), layout.comm_overlap);
}

void declare_target(Flags& flags, profiler::TrainingRequest& request, bool any_hardware) {
  profiler::Target& target = request.target;
  flags.group = any_hardware ? "Prediction" : "Planning, for --budget";
  flags.add("--mode", "NAME", "Op times from the cost-model (default), or a benchmark of each",
            [&target](const std::string& name) {
              target.mode =
                  static_cast<profiler::Mode>(choose("mode", name, profiler::mode_names()));
            });
  flags.toggle("--recalibrate", "Measure this device again, and not from the cache",
               target.recalibrate);
  if (!any_hardware) return;
  flags.add("--hardware", "NAME,...",
            "local (default), a name from `overlap list`, or a profile's file",
            [&](const std::string& text) {
              std::error_code ignored;
              request.all_hardware = std::filesystem::exists(text, ignored)
                                         ? std::vector{text}
                                         : list_items(text, "--hardware");
              target.hardware = request.all_hardware[0];
            });
  flags.text("--trainer", "NAME",
             fmt::format("megatron, pytorch, compiled, ideal or a file ({})",
                         target.usual_trainer.empty() ? "the profile's" : target.usual_trainer),
             target.trainer);
  flags.add("--attention", "NAME", "fused (default), or unfused: its scores pass through memory",
            [&target](const std::string& name) {
              target.unfused_attention = choose("--attention", name, {"fused", "unfused"}) == 1;
            });
  flags.add("--world-size", "N,...", "Ranks to predict for (this job's)",
            [&](const std::string& text) {
              request.world_sizes.clear();
              for (const std::string& item : list_items(text, "--world-size"))
                request.world_sizes.push_back(
                    static_cast<int>(Flags::parse_integer(item, "--world-size", 1, 1 << 20)));
              target.world_size = request.world_sizes[0];
            });
  flags.integer("--gpus-per-node", "(the profile's, or as in --links)", target.gpus_per_node, 1,
                1 << 20);
  flags.integer("--nvlink-domain",
                "GPUs that NVLink joins, where that is more than a node (the profile's)",
                target.nvlink_domain, 1, 1'000'000);
  flags.add(
      "--network-gbps", "RATE", "Gbit/s between nodes, per GPU; several give a sweep",
      [&target](const std::string& text) {
        target.network_gbps.push_back(Flags::parse_real(text, "--network-gbps", 1e-6, 1e6));
      },
      Flag::Takes::list);
  flags.texts("--links", "PATH",
              "Take the links, and GEMM rates, from run, bandwidth or nccl-tests",
              target.link_paths);
  flags.text("--collective", "NAME", "For a log in --links that does not name its own",
             target.link_collective);
}

}  // namespace

void declare_training(Flags& flags, profiler::TrainingRequest& request, bool any_hardware) {
  declare_model(flags, request);
  flags.group = "Training";
  flags.integer("--seq-len", "Tokens in a sequence (GPU 1024, CPU 128)", request.seq_len, 1,
                1 << 24);
  flags.integer("--batch-size", "Sequences per rank in a micro-batch", request.batch, 1, 1 << 20);
  flags.integer("--accumulate", "Micro-batches in a step (1)", request.accumulate, 1, 16384);
  flags.real("--dropout", "P", "On the embedding, the attention weights and each branch (0)",
             request.dropout, 0, 0.99);
  flags.add("--dtype", "TYPE",
            any_hardware ? "bf16 (default), fp16, fp32, fp64, or fp8 for the GEMMs"
                         : "bf16 (default), fp16, fp32 or fp64",
            [&, any_hardware](const std::string& text) {
              request.target.fp8 = lowercase(text) == "fp8";
              if (request.target.fp8 && !any_hardware)
                throw bad_input("a step cannot run in fp8. `overlap estimate` predicts one.");
              request.dtype = request.target.fp8 ? DType::bf16 : parse_floating_dtype(text);
            });
  flags.add(
      "--optimizer", "NAME", "adamw (default), adam, adagrad or sgd", [&](const std::string& name) {
        request.optimizer =
            static_cast<op::Optimizer>(choose("optimizer", name, workloads::optimizer_names()));
      });
  flags.real("--lr", "RATE", "Learning rate (PyTorch's default for the optimizer)", request.lr, 0,
             100);
  declare_layout(flags, request.layout);
  flags.add(
      "--bucket-size", "SIZE",
      "A bucket of ddp or zero1, in bytes or like 25M (25M); several give a sweep",
      [&](const std::string& text) {
        request.bucket_sizes.push_back(Flags::parse_integer(text, "--bucket-size", 1, kMaxSize));
      },
      Flag::Takes::list);
  flags.add(
      "--budget", "SIZE", "Checkpoint activations to fit this memory; a bare number is MiB",
      [&](const std::string& text) { request.budget_bytes = parse_size(text, "--budget", kMiB); });
  flags.group = "Measuring";
  flags.integer("--warmup", "Steps before any is timed (1)", request.options.warmup, 1, 100'000);
  flags.integer("--num-steps,--steps", "Timed steps (5)", request.options.steps, 1, 100'000);
  flags.integer("--active", "Traced steps, which time the modules; 0 for none (3)",
                request.options.active, 0, 100);
  flags.integer("--rounds", "On several ranks: fix the three-way rounds (20 or more)",
                request.options.stopping.rounds, 1, 100'000);
  flags.add("--depth", "N", "Levels of the module tree (3; in JSON, all)",
            [&, &shown = flags.shown](const std::string& text) {
              request.depth = shown.depth = Flags::parse_integer(text, "--depth", 0, 64);
            });
  declare_settings(flags, request.settings, /*backend_only=*/true);
  declare_target(flags, request, any_hardware);
}

void declare_prediction(Flags& flags, profiler::TrainingRequest& request) {
  flags.real("--measured-step", "SECONDS", "Calibrate to a step of this layout that you timed",
             request.measured_step_s, 1e-6, 1e6);
  flags.text("--save-profile", "FILE",
             "Write the hardware as measured and calibrated, for --hardware", request.profile_path);
  flags.add("--tokens", "COUNT", "In the whole run, as 300B or 15T: gives days and GPU-hours",
            [&](const std::string& text) { request.tokens = parse_tokens(text); });
  flags.add(
      "--gpu-hour-price", "PRICE", "In any currency; one, or one for each --hardware",
      [&](const std::string& text) {
        request.gpu_hour_prices.push_back(Flags::parse_real(text, "--gpu-hour-price", 0, 1e9));
      },
      Flag::Takes::list);
}

}  // namespace overlap::launch
