#include "launch/measuring_command.h"
#include "launch/training_flags.h"

namespace overlap::launch {
namespace {

class Step final : public MeasuringCommand {
  void declare_own(Flags& flags) override {
    flags_.declare(flags, /*any_hardware=*/false);
    flags.group = "Layout";
    flags.integer("--gpus-per-node", "Ranks that hsdp shards over (those of a host)",
                  flags_.node_size, 1, 1 << 20);
  }

  void set_aside(Flags& flags) override { flags.set_aside({"--plugin", "--unit"}); }

  void plan(Session& session) override {
    const workloads::Layout layout = flags_.layout.layout();
    if (layout.communicates() && !layout.splits_model()) require_peers(session);
    steps_ = flags_.resolve(session, TrainingDefaults::of_step);
    for (workloads::Training& training : steps_) {
      flags_.prediction->fit_to_budget(training);
      profiler::require_room(session, training);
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
      session.start_case(profiler::label_of(training), &training - steps_.data(), steps_.size());
      session.add_case(
          flags_.encoded(profiler::measure_step(session, rig, training, flags_.options)));
    }
    return Exit::done;
  }

  TrainingFlags flags_;
  std::vector<workloads::Training> steps_;
};

const bool kStep = add_command<Step>(
    "step", 10, "Time a transformer's training step, module by module",
    "mpirun -n 8 overlap step --model gpt2-medium --parallel ddp --bucket-size 5M,25M,100M");

}  // namespace
}  // namespace overlap::launch
