#pragma once

#include "planner/checkpoints/checkpoint_planner.h"
#include "planner/simulation/forecast.h"
#include "profiler/calibration/cache.h"
#include "profiler/calibration/link_sources.h"
#include "profiler/calibration/op_times.h"
#include "profiler/training/step.h"
#include "workloads/captured/workload.h"

/// Gathers what `planner/` needs to predict: it reads profiles and links, and calibrates the local
/// device. It predicts nothing itself.
namespace overlap::profiler {

enum class Mode { cost_model, benchmark };

std::vector<std::string> mode_names();
std::string name_of(Mode mode);

/// A short text that differs where the contents do.
std::string digest_of(const Json& contents);

/// What to predict for.
struct Target {
  Mode mode = Mode::cost_model;
  std::string hardware = "local";
  std::string trainer;        ///< empty for the next
  std::string usual_trainer;  ///< for a transformer; empty for the profile's
  bool fp8 = false, unfused_attention = false;
  std::optional<int> world_size, gpus_per_node, nvlink_domain;
  std::vector<double> network_gbps;  ///< several for a sweep
  std::vector<std::string> link_paths;
  std::string link_collective;
  bool recalibrate = false;
  std::shared_ptr<const workloads::Workload> workload;  ///< where the model is one

  bool is_local() const;
};

/// The way from a Target to a planner's CostInputs: profiles are read, and what has to be measured
/// is measured or taken from the cache.
class CostSources {
 public:
  /// Reads the profile and the links, and settles the job's size. Nothing is measured yet.
  CostSources(Session& own, Target wanted, const workloads::Layout& layout, Settings chosen);

  bool for_cpu() const { return hardware_.is_cpu; }
  int ranks() const { return target.world_size.value_or(session.job.size); }
  /// Whether this launch could run what is predicted.
  bool can_run() const {
    return target.is_local() && ranks() == session.job.size && software_.is_plain() && !captured;
  }

  planner::Software software(const workloads::Training& training) const;
  /// For the CostInputs that follow: the sweep's nth rate, where there is one.
  void use_network(std::size_t index);
  /// What has to be timed here is taken from `programs`. Warns of assumptions that are cautions.
  planner::CostInputs cost_inputs(const workloads::Training& training,
                                  std::span<const Program> programs, Mode how);
  /// Of the last CostInputs.
  const planner::Hardware& hardware() const { return hardware_; }
  std::vector<std::string> assumptions(const planner::CostInputs& inputs) const;
  results::PredictedFor predicted_for() const;
  /// Adds what the Target says of a predicted case.
  void label(results::StepCase& step, const planner::CostInputs& inputs) const;

  /// Calibrates all later CostInputs so that `training` takes `step_s`.
  void calibrate_to(double step_s, const workloads::Training& training);
  /// Likewise, as `other` has been for the same hardware.
  void calibrate_like(const CostSources& other);

  /// Refuses a file that `save_profile` could not or should not replace.
  void require_replaceable(const std::string& path);
  /// With all that has been measured, and all that the flags have changed.
  void save_profile(const std::string& path, DType dtype);

  /// For any checkpoints of this step.
  planner::CostInputs checkpoint_inputs(const workloads::Training& training);
  /// Where `training` has a budget, gives it the fastest schedule within that, or refuses with the
  /// least that would do.
  void fit_to_budget(workloads::Training& training);

  Session& session;
  const Target target;
  const Settings settings;
  Json other_inputs = settings.changed;                     ///< a case's `settings`
  std::shared_ptr<const workloads::CapturedStep> captured;  ///< the workload's, for this hardware

 private:
  void choose_captured_step();
  std::vector<std::string> captured_assumptions() const;
  void settle_links(const OwnResults& measured);
  /// Caches what was measured, unless the host was busy. Returns whether it did.
  bool keep(const DeviceCache& cache, const Json& measured);
  void calibrate(ExecutionContext& context, DType dtype);
  planner::OpCost benchmark(ExecutionContext& context, std::span<const Program> programs);

  planner::Hardware hardware_;
  planner::Software software_;
  const workloads::PyTorchTimes* times_ = nullptr;  // within `captured`
  OpTimes op_times_;
  Contention contention_;
  bool disturbed_ = false;
};

}  // namespace overlap::profiler
