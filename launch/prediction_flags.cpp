#include "launch/prediction_flags.h"

#include "support/text.h"

namespace overlap::launch {

void declare_target(Flags& flags, profiler::Target& target, bool any_hardware) {
  flags.group = any_hardware ? "Prediction" : "Planning, for --budget";
  flags.add("--mode", "NAME", "Op times from the cost-model (default), or a benchmark of each",
            [&target](const std::string& name) {
              target.mode =
                  static_cast<profiler::Mode>(choose("mode", name, profiler::mode_names()));
            });
  flags.toggle("--recalibrate", "Measure this device again, and not from the cache",
               target.recalibrate);
  if (!any_hardware) return;
  flags.text("--hardware", "NAME",
             "local (default), a name from `overlap list`, or a profile's file", target.hardware);
  flags.text("--trainer", "NAME",
             fmt::format("megatron, pytorch, ideal or a file ({})",
                         target.trainer.empty() ? "the profile's" : target.trainer),
             target.trainer);
  flags.add("--attention", "NAME", "fused (default), or unfused: its scores pass through memory",
            [&target](const std::string& name) {
              target.unfused_attention = choose("--attention", name, {"fused", "unfused"}) == 1;
            });
  flags.integer("--world-size", "Ranks to predict for (this job's)", target.world_size, 1, 1 << 20);
  flags.integer("--gpus-per-node", "(8, or as in --links)", target.gpus_per_node, 1, 1 << 20);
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

void declare_training_dtype(Flags& flags, std::optional<DType>& dtype, profiler::Target& target,
                            bool any_hardware) {
  flags.add("--dtype", "TYPE",
            any_hardware ? "bf16 (default), fp16, fp32, fp64, or fp8 for the GEMMs"
                         : "bf16 (default), fp16, fp32 or fp64",
            [&, any_hardware](const std::string& text) {
              target.fp8 = lowercase(text) == "fp8";
              if (target.fp8 && !any_hardware)
                throw bad_input("a step cannot run in fp8. `overlap estimate` predicts one.");
              dtype = target.fp8 ? DType::bf16 : parse_floating_dtype(text);
            });
}

}  // namespace overlap::launch
