#include "profiler/predict/estimate.h"

#include "support/clock.h"

namespace overlap::profiler {
namespace {

results::Validation validate(Prediction& prediction, const workloads::Training& training,
                             const planner::StepModel& model, const results::StepCase& predicted,
                             StepOptions options) {
  Session& session = prediction.session;
  const Mode other = prediction.target.mode == Mode::benchmark ? Mode::cost_model : Mode::benchmark;
  std::int64_t start_ns = now_ns();
  const planner::CostInputs inputs = prediction.cost_inputs(training, model.programs(), other);
  const double other_s = planner::Simulator(model.graph(), inputs.cost_model()).step_s();
  std::vector<results::ModeError> modes{{predicted.mode, predicted.step_s, predicted.took_s},
                                        {name_of(other), other_s, seconds_since(start_ns)}};
  start_ns = now_ns();
  Rig rig(session.job, *session.device, Group::whole(session.job), prediction.settings);
  options.active = 0;
  options.three_way = false;
  const results::StepCase actual = measure_step(session, rig, training, options);
  for (results::ModeError& mode : modes) mode.error = mode.step_s / actual.step_s - 1;
  return {actual.step_s, actual.step_interval, seconds_since(start_ns),
          actual.memory.device_growth_bytes, modes};
}

}  // namespace

results::StepCase estimate(Prediction& prediction, const workloads::Training& training,
                           const StepOptions* validation) {
  const std::int64_t start_ns = now_ns();
  const planner::StepModel model(training, prediction.software(training));
  const planner::CostInputs inputs =
      prediction.cost_inputs(training, model.programs(), prediction.target.mode);
  results::StepCase result = planner::forecast(model, inputs, describe(training), /*details=*/true);
  prediction.label(result, inputs);
  result.plan = plan_of(training);
  if (const std::int64_t traced = model.traced_micro_batches(); traced < training.accumulate) {
    result.assumptions.push_back(fmt::format(
        "the trace and the list of calls show rank 0's first {} micro-batches and its last; the "
        "other figures are of the whole step",
        traced - 1));
  }
  const traces::Timeline timeline = planner::predicted_timeline(model, inputs, training.ranks);
  result.took_s = seconds_since(start_ns);
  if (validation != nullptr)
    result.validation = validate(prediction, training, model, result, *validation);
  result.traces = prediction.session.write_traces(timeline, "predicted", 1);
  return result;
}

}  // namespace overlap::profiler
