#include "launch/measuring_command.h"
#include "launch/prediction.h"
#include "support/clock.h"

namespace overlap::launch {
namespace {

class Estimate final : public MeasuringCommand {
  void declare_own(Flags& flags) override {
    flags_.declare(flags);
    prediction_.declare(flags, /*any_hardware=*/true);
    flags.toggle("--validate", "Also run the step, and show both modes beside it", validate_);
  }

  bool needs_device() const override { return prediction_.is_local(); }

  void plan(Session& session) override {
    prediction_.plan(session, flags_.parallel);
    const bool cpu = prediction_.for_cpu();
    if (validate_ && (!prediction_.is_local() || prediction_.ranks() != session.job.size)) {
      throw bad_input(
          "--validate runs the step here, so it needs --hardware local, and as many ranks as "
          "--world-size.");
    }
    steps_ = flags_.resolve(session, TrainingDefaults::of_step(cpu), cpu, prediction_.ranks());
    for (workloads::Training& training : steps_) {
      if (flags_.budget_bytes)
        fit_to_budget(training, machine(session, training, prediction_.mode), *flags_.budget_bytes);
      if (validate_) require_room(session, workloads::training_step(training));
    }
  }

  Exit measure(Session& session) override {
    for (const workloads::Training& training : steps_) {
      session.start_case(label_of(training), &training - steps_.data(), steps_.size());
      const std::int64_t start_ns = now_ns();
      const Program program = workloads::training_step(training);
      const planner::Machine predicted = machine(session, training, prediction_.mode);
      const planner::Simulation simulation = planner::simulate(program, predicted);
      const planner::Hardware& hardware = prediction_.hardware();
      Json result = flags_.make_case(
          training, planner::predicted_figures(program, predicted, simulation, tokens_of(training),
                                               training.ranks));
      result.update({{"mode", name_of(prediction_.mode)},
                     {"hardware", hardware.name},
                     {"device", hardware.summary},
                     {"memory_bytes", hardware.memory_bytes},
                     {"fits", result["peak_bytes"] <= hardware.memory_bytes},
                     {"plan", plan_of(training)},
                     {"assumptions", prediction_.assumptions(predicted, prediction_.mode)},
                     {"took_s", seconds_since(start_ns)}});
      if (validate_) result["validation"] = validation(session, training, program, result);
      result["traces"] = session.write_traces(
          planner::predicted_timeline(program, simulation, hardware.summary, training.ranks),
          "predicted", 1);
      session.add_case(std::move(result));
    }
    return Exit::done;
  }

  planner::Machine machine(Session& session, const workloads::Training& training, Mode mode) {
    return prediction_.machine(session, training, mode, flags_.settings);
  }

  Json validation(Session& session, const workloads::Training& training, const Program& program,
                  const Json& predicted) {
    const Mode other = prediction_.mode == Mode::benchmark ? Mode::cost_model : Mode::benchmark;
    std::int64_t start_ns = now_ns();
    const double other_s = planner::simulate(program, machine(session, training, other)).both_s;
    Json modes{
        {{"mode", predicted["mode"]},
         {"step_s", predicted["step_s"]},
         {"took_s", predicted["took_s"]}},
        {{"mode", name_of(other)}, {"step_s", other_s}, {"took_s", seconds_since(start_ns)}}};
    start_ns = now_ns();
    profiler::Rig rig(session.job, *session.device, Group::whole(session.job), flags_.settings);
    profiler::StepOptions options = flags_.options;
    options.active = 0;
    options.three_way = false;
    const Json actual = run_step(session, rig, training, options).figures;
    if (session.job.rank != 0) return {};
    for (Json& mode : modes)
      mode["error"] = mode["step_s"].get<double>() / actual["step_s"].get<double>() - 1;
    return {{"step_s", actual["step_s"]},
            {"step_interval", actual["step_interval"]},
            {"took_s", seconds_since(start_ns)},
            {"device_growth_bytes", actual["memory"]["device_growth_bytes"]},
            {"modes", modes}};
  }

  TrainingFlags flags_;
  Prediction prediction_;
  bool validate_ = false;
  std::vector<workloads::Training> steps_;
};

const bool kEstimate =
    add_command<Estimate>("estimate", 11, "Predict a step's time, memory and exposed communication",
                          "overlap estimate --model llama-3-8b --hardware h100 --parallel fsdp "
                          "--world-size 1024 --seq-len 8192 --batch-size 1");

}  // namespace
}  // namespace overlap::launch
