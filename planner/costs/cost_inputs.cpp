#include "planner/costs/cost_inputs.h"

#include <algorithm>

namespace overlap::planner {
namespace {

constexpr double kWorse = 1.1;

struct Assumption {
  const char* key;
  const char* text;
  double& (*number)(CostInputs&);
  bool is_rate = false;  ///< less of it is worse
};

// benchmarks/fit_steps.py takes its slopes from these.
const Assumption kAssumptions[] = {
    {"sustained_share", "sustained GEMM throughput",
     [](CostInputs& b) -> double& { return b.hardware.sustained_share; }, true},
    {"memory_GBps", "memory bandwidth",
     [](CostInputs& b) -> double& { return b.hardware.memory_GBps; }, true},
    {"node_busbw_GBps", "the speed of the links within a node",
     [](CostInputs& b) -> double& { return b.speed[0]; }, true},
    {"network_gbps", "the speed of the network",
     [](CostInputs& b) -> double& { return b.speed[1]; }, true},
    {"nccl_sms", "the SMs that NCCL takes from a GEMM",
     [](CostInputs& b) -> double& { return b.hardware.nccl_sms; }},
    {"module_s", "the host's time for each module",
     [](CostInputs& b) -> double& { return b.software.trainer.module_s; }},
    {"memory_passes", "the trainer's passes over the activations",
     [](CostInputs& b) -> double& { return b.software.trainer.memory_passes; }},
    {"optimizer_passes", "the optimizer's passes over its state",
     [](CostInputs& b) -> double& { return b.software.trainer.optimizer_passes; }},
    {"score_passes", "unfused attention's passes over its scores",
     [](CostInputs& b) -> double& { return b.software.trainer.score_passes; }},
    {"cast_passes", "the cost of casts to fp8",
     [](CostInputs& b) -> double& { return b.software.trainer.cast_passes; }},
    {"attention_s_per_pflop", "what the trainer's attention kernels add",
     [](CostInputs& b) -> double& { return b.software.trainer.attention_s_per_pflop; }},
    {"routing_s", "the wait for the host in routing tokens",
     [](CostInputs& b) -> double& { return b.software.trainer.routing_s; }},
    {"straggling", "the wait for the slowest node",
     [](CostInputs& b) -> double& { return b.software.trainer.straggling; }},
};

}  // namespace

CostModel CostInputs::cost_model() const {
  Links links(hardware, ranks, hardware.gpus_per_node);
  links.speed = speed;
  const auto as_timed = [timed = benchmarked, share = hardware.sustained_share](const Op& op) {
    return timed(op) / share;
  };
  return {benchmarked ? as_timed : op_costs(hardware, dtype, software), links, hardware.launch_s,
          workspace_bytes, software.trainer.module_s};
}

std::vector<results::Sensitivity> sensitivities(
    const CostInputs& inputs, const std::function<double(const CostModel&)>& step_s) {
  const double assumed_s = step_s(inputs.cost_model());
  std::vector<results::Sensitivity> all;
  for (const Assumption& assumption : kAssumptions) {
    CostInputs worse = inputs;
    const double factor = assumption.is_rate ? 1 / kWorse : kWorse;
    if ((assumption.number(worse) *= factor) == 0) continue;
    const double change = step_s(worse.cost_model()) / assumed_s - 1;
    if (std::abs(change) > 1e-6) all.push_back({assumption.key, assumption.text, factor, change});
  }
  std::ranges::stable_sort(all, std::greater<double>(), &results::Sensitivity::change);
  return all;
}

}  // namespace overlap::planner
