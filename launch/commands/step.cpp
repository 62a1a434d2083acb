#include "launch/measuring_command.h"
#include "launch/prediction.h"

namespace overlap::launch {
namespace {

class Step final : public MeasuringCommand {
  void declare_own(Flags& flags) override {
    flags_.declare(flags);
    prediction_.declare(flags, /*any_hardware=*/false);
  }

  void plan(Session& session) override {
    if (flags_.parallel != workloads::Parallel::none) require_peers(session);
    prediction_.plan(session, flags_.parallel);
    const bool cpu = prediction_.for_cpu();
    steps_ = flags_.resolve(session, TrainingDefaults::of_step(cpu), cpu, session.job.size);
    for (workloads::Training& training : steps_) {
      if (flags_.budget_bytes)
        fit_to_budget(training,
                      prediction_.machine(session, training, prediction_.mode, flags_.settings),
                      *flags_.budget_bytes);
      require_room(session, workloads::training_step(training));
    }
  }

  Exit measure(Session& session) override {
    profiler::Rig rig(session.job, *session.device, Group::whole(session.job), flags_.settings);
    if (steps_.size() > 1 && flags_.options.active > 0 && !session.device->info().is_host) {
      // CUPTI stays attached once it has been used, which would favour the first case.
      session.device->recorder().start();
      session.device->recorder().stop();
      session.notice(
          "every case is timed with CUPTI attached but idle, which slows launches. --active 0 "
          "leaves it out.");
    }
    for (const workloads::Training& training : steps_) {
      session.start_case(label_of(training), &training - steps_.data(), steps_.size());
      const profiler::StepResult measured = run_step(session, rig, training, flags_.options);
      Json result = flags_.make_case(training, measured.figures);
      result["plan"] = plan_of(training);
      result["gemm_method"] = session.device->gemm_method(training.dtype);
      result["traces"] = measured.trace
                             ? Json(session.write_traces(measured.trace->timeline, "step"))
                             : Json::array();
      session.add_case(std::move(result));
    }
    return Exit::done;
  }

  TrainingFlags flags_;
  Prediction prediction_;
  std::vector<workloads::Training> steps_;
};

const bool kStep = add_command<Step>(
    "step", 10, "Time a transformer's training step, module by module",
    "mpirun -n 8 overlap step --model gpt2-medium --parallel ddp --bucket-size 5M,25M,100M");

}  // namespace
}  // namespace overlap::launch
