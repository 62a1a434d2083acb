#pragma once

#include <deque>
#include <memory>

#include "planner/checkpoints/rotor.h"
#include "planner/costs/cost_inputs.h"
#include "results/step_case.h"

/// Turns the solver's checkpoint schedules into plans that are built, measured and simulated.
namespace overlap::planner {

/// A schedule, with the figures of the Program that it becomes.
struct Plan {
  Schedule schedule;
  std::int64_t peak_bytes = 0;  ///< everything that the step reserves
  double predicted_s = 0;
  int chain = 0;  ///< as in a Training
};

/// Finds plans for budgets. The solver's idea of memory leaves out how buffers pack, so every plan
/// is built and measured against the budget before it is offered.
class CheckpointPlanner {
 public:
  /// `build` gives the Program for a schedule, and for an empty one that without recomputation.
  /// A `captured` step has a chain of its own kind.
  CheckpointPlanner(std::function<Program(const Schedule&)> build, CostModel costs,
                    const workloads::Training* captured = nullptr);

  const Plan& plain() const { return plans_.front(); }
  /// The plan that needs least.
  const Plan& smallest();
  /// The fastest that fits, which is never slower than `periodic`. Null where none does.
  const Plan* best(std::int64_t budget_bytes);
  /// The fastest evenly spaced plan that fits.
  const Plan* periodic(std::int64_t budget_bytes);

 private:
  const Plan& built(const Schedule& schedule);
  const Rotor& rotor();
  /// The fewest blocks that fit, each recomputed by itself. The solver counts only compute, but a
  /// longer stretch makes FSDP gather its blocks once more.
  const Plan* blockwise(std::int64_t budget_bytes);
  /// The solver's plan for the most room at which the plan fits, or null.
  const Plan* solved(std::int64_t budget_bytes);
  /// For a captured model: the solver's plans for evenly spaced amounts of room.
  std::vector<const Plan*> sampled();

  std::function<Program(const Schedule&)> build_;
  CostModel costs_;
  Chain chain_;
  int chain_index_ = 0;
  /// Where set, the chain may be off either way in what a plan needs.
  std::shared_ptr<const workloads::CapturedStep> captured_;
  std::int64_t fixed_bytes_ = 0;  ///< what lives through the whole step
  double unchained_s_ = 0;        ///< compute that the chain leaves out, such as the optimizer's
  bool communicates_ = false;
  std::int64_t slot_bytes_ = 1, most_room_ = 0;
  std::unique_ptr<Rotor> rotor_;
  std::vector<std::pair<Replay, Schedule>> periodic_;  // fastest first
  std::deque<Plan> plans_;
};

/// The best of several planners, each for another way to cut one model into a chain.
class CheckpointSearch {
 public:
  CheckpointSearch(const workloads::Training& training, const CostInputs& inputs);

  /// As those of a CheckpointPlanner. Evenly spaced plans are of the model's whole layers.
  const Plan& plain() const { return planners_.front().plain(); }
  const Plan& smallest();
  const Plan* best(std::int64_t budget_bytes);
  const Plan* periodic(std::int64_t budget_bytes) {
    return planners_.front().periodic(budget_bytes);
  }

 private:
  std::deque<CheckpointPlanner> planners_;
};

/// A single one is `most`.
std::vector<std::int64_t> even_budgets(double least, std::int64_t most, int count);

/// The stretches of sublayers that are recomputed.
std::vector<results::CheckpointSegment> describe_plan(
    const Schedule& schedule, const std::function<std::string(int)>& sublayer_name);

}  // namespace overlap::planner
