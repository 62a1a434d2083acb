#include "profiler/predict/estimate.h"

#include "support/clock.h"

namespace overlap::profiler {
namespace {

results::Validation validate(Prediction& prediction, const workloads::Training& training,
                             planner::StepModel& model, const results::StepCase& predicted,
                             StepOptions options) {
  Session& session = prediction.session;
  const Mode other = prediction.target.mode == Mode::benchmark ? Mode::cost_model : Mode::benchmark;
  std::int64_t start_ns = now_ns();
  model.use(prediction.basis(training, model.programs(), other).machine());
  const double other_s = model.step_s();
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
  planner::StepModel model(training, prediction.software(training));
  const planner::Basis basis = prediction.basis(training, model.programs(), prediction.target.mode);
  results::StepCase result = planner::forecast(model, basis, describe(training), /*details=*/true);
  prediction.label(result, basis);
  result.plan = plan_of(training);
  if (model.abridged()) {
    result.assumptions.push_back(fmt::format(
        "the trace and the list of calls show {}{}; the other figures are of the whole step",
        training.accumulate > planner::kKindsOfMicroBatch ? "three micro-batches of rank 0"
                                                          : "rank 0",
        training.layout.pp > 1 ? " by itself, with its layers in one chunk" : ""));
  }
  const traces::Timeline timeline = planner::predicted_timeline(
      model.programs()[0], model.play()[0], basis.hardware.summary, training.ranks);
  result.took_s = seconds_since(start_ns);
  if (validation != nullptr)
    result.validation = validate(prediction, training, model, result, *validation);
  result.traces = prediction.session.write_traces(timeline, "predicted", 1);
  return result;
}

}  // namespace overlap::profiler
