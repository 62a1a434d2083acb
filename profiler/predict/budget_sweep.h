#pragma once

#include "profiler/predict/prediction.h"

/// The `checkpoint` command: a plan for each memory budget, predicted and, where it can be, run.
namespace overlap::profiler {

struct BudgetOptions {
  std::optional<std::int64_t> most_bytes;
  std::optional<double> start_factor;
  int points = 15;
  bool plan_only = false;
};

/// A checkpoint plan for each of some memory budgets, or for the Training's own.
class BudgetSweep {
 public:
  /// Plans, and refuses plans that are to run and would not fit.
  BudgetSweep(Prediction& prediction, workloads::Training training, const BudgetOptions& options);

  /// Adds a case for each budget.
  void measure(StepOptions options);

 private:
  std::vector<std::int64_t> budgets();
  results::CheckpointCase planned_case(const planner::Plan* best, const planner::Plan* periodic);

  struct Row {
    std::int64_t budget;
    const planner::Plan *best, *periodic;
  };

  Prediction& prediction_;
  Session& session_;
  workloads::Training training_;
  BudgetOptions options_;
  std::optional<planner::CheckpointPlanner> planner_;
  std::vector<Row> rows_;
};

}  // namespace overlap::profiler
