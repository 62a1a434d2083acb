#pragma once

#include "planner/checkpoint_planner.h"
#include "profiler/op_times.h"
#include "profiler/step.h"

namespace overlap::profiler {

enum class Mode { cost_model, benchmark };

std::vector<std::string> mode_names();
std::string name_of(Mode mode);

/// What to predict for.
struct Target {
  Mode mode = Mode::cost_model;
  std::string hardware = "local";
  std::optional<int> world_size, gpus_per_node;
  std::optional<double> network_gbps;
  std::vector<std::string> link_paths;
  std::string link_collective;
  bool recalibrate = false;

  bool is_local() const;
};

/// The way from a Target to a planner's Machine: profiles are read, and what has to be measured is
/// measured or taken from the cache.
class Prediction {
 public:
  /// Reads the profile and the links, and settles the job's size. Nothing is measured yet.
  Prediction(Session& own, Target wanted, const workloads::Layout& layout, Settings chosen);

  bool for_cpu() const { return hardware_.is_cpu; }
  int ranks() const { return target.world_size.value_or(session.job.size); }
  /// Whether this launch could run what is predicted.
  bool can_run() const { return target.is_local() && ranks() == session.job.size; }

  planner::Machine machine(const workloads::Training& training, Mode how);
  /// Of the last Machine.
  const planner::Hardware& hardware() const { return hardware_; }
  std::vector<std::string> assumptions(const planner::Machine& machine) const;

  /// Where `training` has a budget, gives it the fastest schedule within that, or refuses with the
  /// least that would do.
  void fit_to_budget(workloads::Training& training);

  Session& session;
  const Target target;
  const Settings settings;

 private:
  void settle_links();
  void calibrate(Rig& rig, DType dtype);
  planner::OpCost benchmark(Rig& rig, const workloads::Training& training);

  planner::Hardware hardware_;
  OpTimes op_times_;
  std::vector<planner::LinkMeasurement> links_;
};

planner::CheckpointPlanner make_planner(const workloads::Training& training,
                                        planner::Machine machine);

}  // namespace overlap::profiler
