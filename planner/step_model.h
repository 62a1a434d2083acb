#pragma once

#include <memory>

#include "planner/passes.h"

namespace overlap::planner {

/// A training step, ready to be played on any Machine. A short one is its stages' whole Programs.
/// A long one is abridged: each distinct stage is built for three micro-batches and played by
/// itself, and the pipeline's whole schedule is then played with those times for its chunks.
class StepModel {
 public:
  /// Up to this many runs of a block, a step is played op by op.
  static constexpr std::int64_t kMostWholeRuns = 64;

  StepModel(const workloads::Training& training, const Software& software,
            std::int64_t most_whole_runs = kMostWholeRuns);
  StepModel(const StepModel&) = delete;
  StepModel& operator=(const StepModel&) = delete;
  ~StepModel() = default;

  /// The first is that of rank 0.
  std::span<const Program> programs() const { return programs_; }
  bool abridged() const { return pipeline_.has_value(); }
  /// The largest rank's.
  const MemoryPlan& memory() const { return counts_.memory; }

  /// For all that follows.
  void use(const Machine& machine);
  double step_s(const WhatIf& what_if = {}) const;
  /// Of `programs`.
  std::vector<Simulation> play(const WhatIf& what_if = {}) const;

  /// What follows from the ops alone. Without `details` it has no modules and no calls.
  results::StepCase counted(const results::Trained& trained, bool details) const;

 private:
  /// One of the pipeline's.
  struct Stage {
    std::size_t program = 0;
    std::vector<std::int64_t> layers;
    std::vector<int> chunks;  ///< of each of those, among the stage's own
  };
  /// What is known of one of the abridged Programs.
  struct Sample {
    std::int64_t first_layer = 0;
    std::vector<Visit> visits;
    std::vector<std::int64_t> kept_bytes;
    MemoryPlan memory;
    op::Communicate handoff;
  };

  void abridge(const Software& software);
  void add_sample(const workloads::Training& brief, const Software& software);
  int chunk_of(const Stage& stage, int chain_stage) const;
  MemoryPlan memory_of(int stage) const;
  StageTimes times_of(const Stage& stage, const Simulation& played) const;
  std::vector<results::ModuleTime> for_all_layers(
      const std::vector<results::ModuleTime>& sampled) const;

  workloads::Training training_;
  std::vector<Program> programs_;
  std::optional<Simulator> simulator_;
  results::Abridged counts_;
  std::int64_t workspace_bytes_ = 0;

  std::optional<PipelinePlay> pipeline_;
  std::vector<Stage> stages_;
  std::vector<Sample> samples_;                    // by Program
  std::vector<std::array<double, 2>> handoffs_s_;  // by stage: one way, and both
};

}  // namespace overlap::planner
