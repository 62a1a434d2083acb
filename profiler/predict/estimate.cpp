#include "profiler/predict/estimate.h"

#include "support/clock.h"

namespace overlap::profiler {
namespace {

results::Validation validate(Prediction& prediction, const workloads::Training& training,
                             std::span<const Program> stages, const results::StepCase& predicted,
                             StepOptions options) {
  Session& session = prediction.session;
  const Mode other = prediction.target.mode == Mode::benchmark ? Mode::cost_model : Mode::benchmark;
  std::int64_t start_ns = now_ns();
  const double other_s = planner::simulate(stages, prediction.machine(training, other))[0].both_s;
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
  const std::vector<Program> stages = workloads::stage_programs(training);
  const planner::Machine machine = prediction.machine(training, prediction.target.mode);
  const std::vector<planner::Simulation> simulations = planner::simulate(stages, machine);
  const planner::Hardware& hardware = prediction.hardware();
  results::StepCase result =
      planner::predicted_case(describe(training), stages, machine, simulations);
  result.mode = name_of(prediction.target.mode);
  result.hardware = hardware.name;
  result.device = hardware.summary;
  result.memory_bytes = hardware.memory_bytes;
  result.fits = result.peak_bytes <= result.memory_bytes;
  result.plan = plan_of(training);
  result.assumptions = prediction.assumptions(machine);
  result.took_s = seconds_since(start_ns);
  if (validation != nullptr)
    result.validation = validate(prediction, training, stages, result, *validation);
  result.traces = prediction.session.write_traces(
      planner::predicted_timeline(stages[0], simulations[0], hardware.summary, training.ranks),
      "predicted", 1);
  return result;
}

}  // namespace overlap::profiler
