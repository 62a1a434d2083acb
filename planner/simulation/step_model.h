#pragma once

#include "planner/simulation/simulator.h"
#include "planner/simulation/stage_memory.h"
#include "results/step_case.h"

/// A training step of any size, ready to be simulated. Each distinct stage is built as a Program
/// for a few micro-batches, and the task graph repeats its passes as the schedule says.
namespace overlap::planner {

class StepModel {
 public:
  StepModel(const workloads::Training& training, const Software& software);
  StepModel(const StepModel&) = delete;
  StepModel& operator=(const StepModel&) = delete;
  ~StepModel() = default;

  const workloads::Training& training() const { return training_; }
  const TaskGraph& graph() const { return graph_; }
  /// The samples. The first is that of rank 0.
  std::span<const Program> programs() const { return programs_; }
  /// The largest rank's.
  const MemoryPlan& memory() const { return counts_.memory; }
  /// Its arena, from the leanest to the fullest way in which a trainer may run the step.
  Interval memory_range() const { return memory_range_; }

  /// What follows from the ops and their times. Without `details` it has no modules and no calls.
  results::StepCase counted(const Simulator& simulator, const results::StepConfig& config,
                            std::int64_t workspace_bytes, bool details) const;

  /// So many micro-batches are in a trace: the first ones, and the last.
  std::int64_t traced_micro_batches() const;
  /// Rank 0's ops of those, and when they run.
  std::pair<Program, results::OpSpans> trace(const Simulator& simulator) const;

 private:
  void sample_stages(const Software& software);
  void add_sample(int stage, const Software& software);
  void find_memory(const Software& software);
  std::vector<double> repeats_of_ops(std::size_t sample) const;
  std::vector<results::ModuleTime> for_all_layers(
      const std::vector<results::ModuleTime>& sampled) const;

  workloads::Training training_;
  std::vector<Program> programs_;
  std::vector<StageSample> samples_;
  std::vector<std::size_t> sample_of_stage_;
  std::vector<std::int64_t> sampled_layers_;  // by layer: the one that stands for it in its sample
  TaskGraph graph_;
  results::Abridged counts_;
  Interval memory_range_;
};

}  // namespace overlap::planner
