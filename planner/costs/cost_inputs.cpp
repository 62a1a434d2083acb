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
    {"op_s", "the host's time for each op",
     [](CostInputs& b) -> double& { return b.software.trainer.op_s; }},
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
    {"routing_host_s", "the host's time to route tokens",
     [](CostInputs& b) -> double& { return b.software.trainer.routing_host_s; }},
    {"straggling", "the wait for the slowest node",
     [](CostInputs& b) -> double& { return b.software.trainer.straggling; }},
};

}  // namespace

CostModel CostInputs::cost_model() const {
  const MeasuredStep here = hardware.measured_step.value_or(MeasuredStep());
  Links links(hardware, ranks, hardware.linked_gpus(ranks));
  const double busy_share =
      Links::gpus_per_node_in(hardware.links) ? 1 : software.trainer.network_share;
  links.speed = {speed[0] / here.node_factor, speed[1] * busy_share / here.network_factor};
  const double factor = here.device_factor / (benchmarked ? hardware.sustained_share : 1);
  OpCost local = benchmarked ? benchmarked : op_costs(hardware, dtype, software);
  if (factor != 1)
    local = [assumed = std::move(local), factor](const Op& op) { return assumed(op) * factor; };
  return {
      local,
      links,
      hardware.launch_s * here.host_factor,
      workspace_bytes,
      software.trainer.module_s * here.host_factor,
      software.trainer.routing_host_s * here.host_factor,
      hardware.is_cpu ? 0 : std::max(software.trainer.op_s, hardware.launch_s) * here.host_factor};
}

std::vector<results::Sensitivity> sensitivities(
    const CostInputs& inputs, const std::function<double(const CostModel&)>& step_s) {
  const double assumed_s = step_s(inputs.cost_model());
  std::vector<results::Sensitivity> all;
  for (const Assumption& assumption : kAssumptions) {
    // Timed ops do not follow the rate of GEMMs, though it would scale them all.
    if (inputs.benchmarked && assumption.key == std::string_view("sustained_share")) continue;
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
