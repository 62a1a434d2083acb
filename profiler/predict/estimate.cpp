#include "profiler/predict/estimate.h"

#include "support/clock.h"

namespace overlap::profiler {
namespace {

results::Validation validate(Prediction& prediction, const workloads::Training& training,
                             const Program& program, const results::StepCase& predicted,
                             StepOptions options) {
  Session& session = prediction.session;
  const Mode other = prediction.target.mode == Mode::benchmark ? Mode::cost_model : Mode::benchmark;
  std::int64_t start_ns = now_ns();
  const double other_s = planner::simulate(program, prediction.machine(training, other)).both_s;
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
  const Program program = workloads::training_step(training);
  const planner::Machine machine = prediction.machine(training, prediction.target.mode);
  const planner::Simulation simulation = planner::simulate(program, machine);
  const planner::Hardware& hardware = prediction.hardware();
  results::StepCase result =
      planner::predicted_case(describe(training), program, machine, simulation);
  result.mode = name_of(prediction.target.mode);
  result.hardware = hardware.name;
  result.device = hardware.summary;
  result.memory_bytes = hardware.memory_bytes;
  result.fits = result.peak_bytes <= result.memory_bytes;
  result.plan = plan_of(training);
  result.assumptions = prediction.assumptions(machine);
  result.took_s = seconds_since(start_ns);
  if (validation != nullptr)
    result.validation = validate(prediction, training, program, result, *validation);
  result.traces = prediction.session.write_traces(
      planner::predicted_timeline(program, simulation, hardware.summary, training.ranks),
      "predicted", 1);
  return result;
}

}  // namespace overlap::profiler
