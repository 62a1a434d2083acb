#include "launch/measuring_command.h"
#include "launch/training_flags.h"
#include "support/clock.h"

namespace overlap::launch {
namespace {

results::Validation validate(profiler::CostSources& sources, const workloads::Training& training,
                             const planner::StepModel& model, const results::StepCase& predicted,
                             profiler::StepOptions options) {
  Session& session = sources.session;
  const profiler::Mode other = sources.target.mode == profiler::Mode::benchmark
                                   ? profiler::Mode::cost_model
                                   : profiler::Mode::benchmark;
  std::int64_t start_ns = now_ns();
  const planner::CostInputs inputs = sources.cost_inputs(training, model.programs(), other);
  const double other_s = planner::Simulator(model.graph(), inputs.cost_model()).step_s();
  std::vector<results::ModeError> modes{{predicted.mode, predicted.step_s, predicted.took_s},
                                        {name_of(other), other_s, seconds_since(start_ns)}};
  start_ns = now_ns();
  profiler::ExecutionContext context(session.job, *session.device, Group::whole(session.job),
                                     sources.settings);
  options.active = 0;
  options.three_way = false;
  const results::StepCase actual = profiler::measure_step(session, context, training, options);
  for (results::ModeError& mode : modes) mode.error = mode.step_s / actual.step_s - 1;
  return {actual.step_s, actual.step_interval, seconds_since(start_ns),
          actual.memory.device_growth_bytes, modes};
}

/// Predicts a step, and writes its trace. With `validation` it also runs the step that way, and
/// sets both modes beside it.
results::StepCase estimate(profiler::CostSources& sources, const workloads::Training& training,
                           const profiler::StepOptions* validation) {
  const std::int64_t start_ns = now_ns();
  const planner::StepModel model(training, sources.software(training));
  const planner::CostInputs inputs =
      sources.cost_inputs(training, model.programs(), sources.target.mode);
  results::StepCase result =
      planner::forecast(model, inputs, profiler::describe(training), /*details=*/true);
  sources.label(result, inputs);
  result.plan = profiler::plan_of(training);
  if (const std::int64_t traced = model.traced_micro_batches(); traced < training.accumulate) {
    result.assumptions.push_back(fmt::format(
        "the trace and the list of calls show rank 0's first {} micro-batches and its last; the "
        "other figures are of the whole step",
        traced - 1));
  }
  const traces::Timeline timeline = planner::predicted_timeline(model, inputs, training.ranks);
  result.took_s = seconds_since(start_ns);
  if (validation != nullptr)
    result.validation = validate(sources, training, model, result, *validation);
  result.traces = sources.session.write_traces(timeline, "predicted", 1);
  return result;
}

class Estimate final : public MeasuringCommand {
  void declare_own(Flags& flags) override {
    declare_training(flags, request_, /*any_hardware=*/true);
    declare_prediction(flags, request_);
    flags.toggle("--validate", "Also run the step, and show both modes beside it", validate_);
  }

  void set_aside(Flags& flags) override {
    flags.set_aside({"Settings", "--lr", "--warmup", "--num-steps", "--active", "--rounds",
                     "--launches", "--timeout", "--plugin", "--share-gpu", "--unit"});
  }

  bool needs_device() const override { return request_.target.is_local(); }

  void plan(Session& session) override {
    clusters_ = request_.for_each_cluster();
    for (profiler::TrainingRequest& cluster : clusters_) plan_steps(session, cluster);
    if (!request_.profile_path.empty())
      clusters_.front().sources->require_replaceable(request_.profile_path);
    if (!request_.measured_step_s) return;
    // Of a list of rates, buckets or world sizes, the first is the one that ran.
    profiler::CostSources& measured = *clusters_.front().sources;
    measured.use_network(0);
    measured.calibrate_to(*request_.measured_step_s, steps_[0].training);
    for (profiler::TrainingRequest& cluster : clusters_) cluster.sources->calibrate_like(measured);
  }

  void plan_steps(Session& session, profiler::TrainingRequest& cluster) {
    const auto steps = cluster.resolve(session, profiler::TrainingDefaults::of_step);
    profiler::CostSources& sources = *cluster.sources;
    if (validate_ && sources.captured)
      throw bad_input("--validate runs the step, and a captured workload has no code to run.");
    if (validate_ && !sources.can_run()) {
      throw bad_input(
          "--validate runs the step here, so it needs --hardware local, as many ranks as "
          "--world-size, and no --trainer, fp8 or unfused attention.");
    }
    for (std::size_t rate = 0; rate == 0 || rate < cluster.target.network_gbps.size(); ++rate) {
      sources.use_network(rate);
      for (workloads::Training training : steps) {
        sources.fit_to_budget(training);
        if (validate_) profiler::require_room(session, training);
        steps_.push_back({&cluster, rate, std::move(training)});
      }
    }
  }

  Exit measure(Session& session) override {
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      const auto& [cluster, rate, training] = steps_[i];
      cluster->sources->use_network(rate);
      session.start_case(profiler::label_of(training), i, steps_.size());
      session.add_case(cluster->encoded(
          estimate(*cluster->sources, training, validate_ ? &request_.options : nullptr)));
    }
    if (request_.profile_path.empty()) return Exit::done;
    profiler::CostSources& first = *clusters_.front().sources;
    if (request_.measured_step_s) first.use_network(0);
    first.save_profile(request_.profile_path, steps_[0].training.dtype);
    return Exit::done;
  }

  struct WantedStep {
    profiler::TrainingRequest* cluster;
    std::size_t rate;  ///< its place in --network-gbps
    workloads::Training training;
  };

  profiler::TrainingRequest request_;
  bool validate_ = false;
  std::list<profiler::TrainingRequest> clusters_;
  std::vector<WantedStep> steps_;
};

const bool kEstimate =
    add_command<Estimate>("estimate", 11, "Predict a step's time, memory and exposed communication",
                          "overlap estimate --model llama-3-8b --hardware h100 --parallel fsdp "
                          "--world-size 1024 --seq-len 8192 --batch-size 1");

}  // namespace
}  // namespace overlap::launch
