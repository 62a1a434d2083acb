#pragma once

#include "launch/training_flags.h"
#include "planner/checkpoint_planner.h"
#include "profiler/op_times.h"

namespace overlap::launch {

enum class Mode { cost_model, benchmark };

std::string name_of(Mode mode);

/// The flags that say what to predict for, and the way from them to a planner's Machine: profiles
/// are read, and what has to be measured is measured or taken from the cache.
class Prediction {
 public:
  /// `any_hardware` adds the flags for a machine other than this one.
  void declare(Flags& flags, bool any_hardware);

  bool is_local() const;
  /// Reads the profile and --links, and settles the job's size. Nothing is measured yet.
  void plan(Session& session, workloads::Parallel parallel);
  bool for_cpu() const { return for_cpu_; }
  int ranks() const { return ranks_; }

  planner::Machine machine(Session& session, const workloads::Training& training, Mode how,
                           const profiler::Settings& settings);
  /// Of the last Machine.
  const planner::Hardware& hardware() const { return hardware_; }
  std::vector<std::string> assumptions(const planner::Machine& machine, Mode how) const;

  Mode mode = Mode::cost_model;

 private:
  void calibrate(Session& session, profiler::Rig& rig, DType dtype);
  planner::OpCost benchmark(Session& session, profiler::Rig& rig,
                            const workloads::Training& training);

  std::string name_ = "local";
  std::optional<int> world_size_, gpus_per_node_;
  std::optional<double> network_gbps_;
  std::vector<std::string> link_paths_;
  std::string link_collective_;
  bool recalibrate_ = false;

  planner::Hardware hardware_;
  profiler::OpTimes op_times_;
  std::vector<Json> link_results_;
  bool for_cpu_ = false;
  int ranks_ = 1;
};

planner::CheckpointPlanner make_planner(const workloads::Training& training,
                                        planner::Machine machine);

/// Gives `training` the fastest schedule within the budget, or refuses with the least that would
/// do.
void fit_to_budget(workloads::Training& training, const planner::Machine& machine,
                   std::int64_t budget_bytes);

Json plan_of(const workloads::Training& training);

}  // namespace overlap::launch
