#include "profiler/predict/estimate.h"

#include "launch/measuring_command.h"
#include "launch/training_flags.h"

namespace overlap::launch {
namespace {

class Estimate final : public MeasuringCommand {
  void declare_own(Flags& flags) override {
    flags_.declare(flags, /*any_hardware=*/true);
    flags.toggle("--validate", "Also run the step, and show both modes beside it", validate_);
  }

  void set_aside(Flags& flags) override {
    flags.set_aside({"Settings", "--lr", "--warmup", "--num-steps", "--active", "--rounds",
                     "--launches", "--timeout", "--plugin", "--share-gpu", "--unit"});
  }

  bool needs_device() const override { return flags_.target.is_local(); }

  void plan(Session& session) override {
    steps_ = flags_.resolve(session, TrainingDefaults::of_step);
    if (validate_ && !flags_.prediction->can_run()) {
      throw bad_input(
          "--validate runs the step here, so it needs --hardware local, and as many ranks as "
          "--world-size.");
    }
    for (workloads::Training& training : steps_) {
      flags_.prediction->fit_to_budget(training);
      if (validate_) profiler::require_room(session, training);
    }
  }

  Exit measure(Session& session) override {
    for (const workloads::Training& training : steps_) {
      session.start_case(profiler::label_of(training), &training - steps_.data(), steps_.size());
      session.add_case(flags_.encoded(
          profiler::estimate(*flags_.prediction, training, validate_ ? &flags_.options : nullptr)));
    }
    return Exit::done;
  }

  TrainingFlags flags_;
  bool validate_ = false;
  std::vector<workloads::Training> steps_;
};

const bool kEstimate =
    add_command<Estimate>("estimate", 11, "Predict a step's time, memory and exposed communication",
                          "overlap estimate --model llama-3-8b --hardware h100 --parallel fsdp "
                          "--world-size 1024 --seq-len 8192 --batch-size 1");

}  // namespace
}  // namespace overlap::launch
