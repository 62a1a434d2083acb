#include "profiler/predict/budget_sweep.h"

#include "support/clock.h"
#include "support/units.h"

namespace overlap::profiler {

BudgetSweep::BudgetSweep(Prediction& prediction, workloads::Training training,
                         const BudgetOptions& options)
    : prediction_(prediction),
      session_(prediction.session),
      training_(std::move(training)),
      options_(options) {
  workloads::require_plannable(training_.layout);
  const planner::CostInputs inputs = prediction.checkpoint_inputs(training_);
  const std::int64_t start_ns = now_ns();
  planner_.emplace(make_planner(training_, inputs));
  for (const std::int64_t budget : budgets())
    rows_.push_back({budget, planner_->best(budget), planner_->periodic(budget)});
  session_.update(
      encode(results::CheckpointLaunch{seconds_since(start_ns), prediction.assumptions(inputs)}));
  std::int64_t largest = 0;
  for (const Row& row : rows_) largest = std::max(largest, row.best ? row.best->peak_bytes : 0);
  if (!options.plan_only) {
    require_memory(session_.job, *session_.device, largest,
                   "Lower --free-memory, or add --plan-only.");
  } else if (largest > prediction.hardware().memory_bytes) {
    session_.warn(fmt::format("a plan needs {}, but this hardware has only {}.",
                              format_bytes(largest),
                              format_bytes(prediction.hardware().memory_bytes)));
  }
}

std::vector<std::int64_t> BudgetSweep::budgets() {
  if (training_.budget_bytes) return {*training_.budget_bytes};
  // A GPU's libraries allocate a little more as they are first used.
  const auto room = static_cast<std::int64_t>(
      options_.plan_only ? prediction_.hardware().memory_bytes
                         : -0.97 * max_over_ranks(session_.job, -session_.device->free_bytes()));
  const std::int64_t most =
      options_.most_bytes.value_or(std::min(round_up(planner_->plain().peak_bytes, kMiB), room));
  if (options_.most_bytes || options_.start_factor)
    return planner::even_budgets(most / options_.start_factor.value_or(10), most, options_.points);
  const std::int64_t least = planner_->smallest().peak_bytes;
  return planner::even_budgets(least, most, least < most ? options_.points : 1);
}

results::CheckpointCase BudgetSweep::planned_case(const planner::Plan* best,
                                                  const planner::Plan* periodic) {
  results::CheckpointCase result{
      {describe(training_), {prediction_.other_inputs}, {}, prediction_.predicted_for()},
      best != nullptr};
  result.plain_s = planner_->plain().predicted_s;
  result.plain_bytes = planner_->plain().peak_bytes;
  if (prediction_.target.fp8) result.dtype = "fp8";
  if (periodic != nullptr) {
    result.periodic_s = periodic->predicted_s;
    result.periodic_bytes = periodic->peak_bytes;
  }
  if (best == nullptr) {
    result.least_bytes = planner_->smallest().peak_bytes;
    return result;
  }
  result.peak_bytes = best->peak_bytes;
  result.predicted_s = best->predicted_s;
  result.plan = plan_of(training_);
  return result;
}

void BudgetSweep::measure(StepOptions options) {
  std::optional<Rig> rig;
  if (!options_.plan_only)
    rig.emplace(session_.job, *session_.device, Group::whole(session_.job), prediction_.settings);
  options.three_way = false;
  for (const Row& row : rows_) {
    session_.start_case("budget " + format_bytes(row.budget), &row - rows_.data(), rows_.size());
    training_.schedule = row.best ? row.best->schedule : Schedule{};
    training_.budget_bytes = row.budget;
    results::CheckpointCase result = planned_case(row.best, row.periodic);
    if (row.best && rig) {
      const results::StepCase measured = measure_step(session_, *rig, training_, options);
      static_cast<results::Timed&>(result) = measured;
      result.peak_bytes = measured.peak_bytes;
      result.step_s = measured.step_s;
      result.memory = measured.memory;
      if (!measured.traces.empty()) result.traces = measured.traces;
    }
    session_.add_case(encode(result));
  }
}

}  // namespace overlap::profiler
