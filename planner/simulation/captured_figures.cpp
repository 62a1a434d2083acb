#include "planner/simulation/captured_figures.h"

#include <algorithm>

#include "workloads/captured/workload.h"

namespace overlap::planner {
namespace {

/// Gradients are few when the activations are most, so the kinds do not peak together.
void add_memory_by_kind(results::StepCase& step, results::OfWorkload& own, const Program& program,
                        const MemoryPlan& plan) {
  const auto most = [&](std::initializer_list<Role> roles) {
    return std::ranges::max(live_bytes_by_op(
        program, [&](const Buffer& buffer) { return std::ranges::count(roles, buffer.role) > 0; }));
  };
  const std::int64_t of_ops = plan.role_bytes[static_cast<int>(Role::workspace)];
  results::MemorySplit& at_peak = own.memory_at_peak.emplace(step.memory);
  at_peak.live_bytes = at_peak.live_bytes - of_ops;
  at_peak.workspace_bytes = at_peak.workspace_bytes + of_ops;
  step.memory = {
      most({Role::data, Role::parameter, Role::gradient, Role::optimizer_state, Role::activation}),
      most({Role::parameter}),
      most({Role::gradient}),
      most({Role::optimizer_state}),
      most({Role::data, Role::activation}),
      step.memory.workspace_bytes + most({Role::workspace})};
}

}  // namespace

std::vector<results::UnpricedOp> unpriced_ops(const workloads::Training& training,
                                              const CostInputs& inputs, double step_s) {
  const OpCost cost = inputs.cost_model().local;
  std::map<std::string, std::pair<double, double>> found;  // calls and seconds
  for (const workloads::CapturedOp& op : training.captured->ops) {
    const op::Kernel& kernel = *op.kernel;
    if (kernel.kind != op::KernelKind::unknown || (inputs.has_own_times && kernel.seconds))
      continue;
    const double runs = op.pass == Pass::optimizer ? 1 : static_cast<double>(training.accumulate);
    found[kernel.name].first += runs;
    found[kernel.name].second += runs * cost({op::Captured{op.kernel}});
  }
  std::vector<results::UnpricedOp> all;
  all.reserve(found.size());
  for (const auto& [name, sums] : found)
    all.push_back({name, sums.first, sums.second, sums.second / step_s});
  std::ranges::stable_sort(all, std::greater<double>(), &results::UnpricedOp::time_s);
  return all;
}

void add_captured_figures(results::StepCase& step, const StepModel& model,
                          const Simulator& simulator, const CostInputs& inputs) {
  results::OfWorkload& own = step.workload.value();
  own.samples_per_s = step.batch_size * step.accumulate * step.mesh.dp / step.step_s;
  if (!inputs.hardware.is_cpu)
    own.host_wait_s = step.step_s - simulator.step_s({.waits_for_host = false});
  own.unpriced_ops = unpriced_ops(model.training(), inputs, step.step_s);
  add_memory_by_kind(step, own, model.programs()[0], model.memory());
}

}  // namespace overlap::planner
