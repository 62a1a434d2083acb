#include "launch/measuring_command.h"
#include "launch/training_flags.h"
#include "profiler/setting_checks.h"

namespace overlap::launch {
namespace {

class Step final : public MeasuringCommand {
  void declare_own(Flags& flags) override {
    declare_training(flags, request_, /*any_hardware=*/false);
    flags.group = "Layout";
    flags.integer("--gpus-per-node", "Ranks that hsdp shards over (those of a host)",
                  request_.node_size, 1, 1 << 20);
  }

  void set_aside(Flags& flags) override { flags.set_aside({"--plugin", "--unit"}); }

  void plan(Session& session) override {
    const workloads::Layout layout = request_.layout.with_defaults();
    if (layout.communicates() && !layout.splits_model()) require_peers(session);
    steps_ = request_.resolve(session, profiler::TrainingDefaults::of_step);
    if (steps_[0].captured)
      throw bad_input(
          "a captured workload has no code to run. `overlap estimate` predicts its step, and "
          "`overlap record` measures your own job.");
    for (workloads::Training& training : steps_) {
      request_.sources->fit_to_budget(training);
      profiler::require_room(session, training);
    }
    profiler::require_effect(session,
                             profiler::calls_of(session, workloads::training_step(steps_[0]),
                                                Group::whole(session.job), request_.settings));
  }

  Exit measure(Session& session) override {
    profiler::ExecutionContext context(session.job, *session.device, Group::whole(session.job),
                                       request_.settings);
    profiler::measure_steps(
        session, context, steps_, request_.options,
        [&](results::StepCase result) { return request_.encoded(std::move(result)); });
    return Exit::done;
  }

  profiler::TrainingRequest request_;
  std::vector<workloads::Training> steps_;
};

const bool kStep =
    add_command<Step>("step", 10, "Time a transformer's training step, module by module",
                      "mpirun -n 8 --bind-to none overlap step --model gpt2-medium --parallel ddp "
                      "--bucket-size 5M,25M,100M");

}  // namespace
}  // namespace overlap::launch
