#include "launch/measuring_command.h"
#include "launch/training_flags.h"
#include "planner/simulation/captured_figures.h"
#include "support/clock.h"
#include "support/units.h"
#include "workloads/captured/blocks.h"

namespace overlap::launch {
namespace {

class Checkpoint final : public MeasuringCommand {
  void declare_own(Flags& flags) override {
    flags.add(
        "--free-memory", "SIZE",
        "The largest budget; a bare number is MiB (what needs no checkpoints)",
        [this](const std::string& text) { most_bytes_ = parse_size(text, "--free-memory", kMiB); });
    flags.real("--start-factor", "X",
               "The smallest budget is the largest over this (10 with --free-memory)",
               start_factor_, 1, 1e6);
    flags.integer("--sample-points", "Budgets, evenly spaced (15)", points_, 1, 1000);
    flags.toggle("--plan-only", "Predict, and run nothing", plan_only_);
    request_.options.active = 0;
    request_.target.usual_trainer = "ideal";  // its plans are those that `step --budget` runs
    declare_training(flags, request_, /*any_hardware=*/true);
  }

  void set_aside(Flags& flags) override {
    flags.set_aside({"Settings", "--lr", "--active", "--rounds", "--depth", "--launches",
                     "--plugin", "--share-gpu", "--unit"});
  }

  bool needs_device() const override { return request_.target.is_local(); }

  void plan(Session& session) override {
    // On a CPU: deep and narrow, so that activations are most of the memory.
    const auto steps = request_.resolve(session, [](bool cpu) {
      return cpu ? profiler::TrainingDefaults{workloads::gpt2_style("deep", 16, 64, 2, 256, 0), 128,
                                              12}
                 : profiler::TrainingDefaults{workloads::named_models()[1], 1024, 8};
    });
    plan_only_ |= steps[0].captured != nullptr;
    if (!plan_only_ && !request_.sources->can_run()) {
      throw bad_input(
          "plans can run only on this hardware and these ranks, with no --trainer. For any other, "
          "add --plan-only.");
    }
    if (most_bytes_ == 0) throw bad_input("--free-memory must be more than 0.");
    if (steps.size() > 1 || request_.target.network_gbps.size() > 1)
      throw bad_input(
          "checkpoint sweeps budgets, so it takes one --bucket-size and one --network-gbps.");
    training_ = steps[0];
    plan_budgets(session);
  }

  /// Refuses plans that are to run and would not fit.
  void plan_budgets(Session& session) {
    profiler::CostSources& sources = *request_.sources;
    workloads::require_plannable(training_.layout);
    if (const std::string why = training_.captured ? checkpoint_obstacle(*training_.captured) : "";
        !why.empty())
      throw bad_input("{}.", why);
    const planner::CostInputs inputs = sources.checkpoint_inputs(training_);
    const std::int64_t start_ns = now_ns();
    planner_.emplace(training_, inputs);
    if (training_.captured)
      unpriced_ = planner::unpriced_ops(training_, inputs, planner_->plain().predicted_s);
    for (const std::int64_t budget : budgets(session))
      rows_.push_back({budget, planner_->best(budget), planner_->periodic(budget)});
    session.update(
        encode(results::CheckpointLaunch{seconds_since(start_ns), sources.assumptions(inputs)}));
    std::int64_t largest = 0;
    for (const Row& row : rows_) largest = std::max(largest, row.best ? row.best->peak_bytes : 0);
    if (!plan_only_) {
      profiler::require_memory(session.job, *session.device, largest,
                               "Lower --free-memory, or add --plan-only.");
    } else if (largest > sources.hardware().memory_bytes) {
      session.warn(fmt::format("a plan needs {}, but this hardware has only {}.",
                               format_bytes(largest),
                               format_bytes(sources.hardware().memory_bytes)));
    }
  }

  std::vector<std::int64_t> budgets(Session& session) {
    if (training_.budget_bytes) return {*training_.budget_bytes};
    // A GPU's libraries allocate a little more as they are first used.
    const auto room = static_cast<std::int64_t>(
        plan_only_ ? request_.sources->hardware().memory_bytes
                   : -0.97 * max_over_ranks(session.job, -session.device->free_bytes()));
    const std::int64_t most =
        most_bytes_.value_or(std::min(round_up(planner_->plain().peak_bytes, kMiB), room));
    if (most_bytes_ || start_factor_)
      return planner::even_budgets(most / start_factor_.value_or(10), most, points_);
    const std::int64_t least = planner_->smallest().peak_bytes;
    return planner::even_budgets(least, most, least < most ? points_ : 1);
  }

  results::CheckpointCase planned_case(const planner::Plan* best, const planner::Plan* periodic) {
    results::CheckpointCase result{{profiler::describe(training_),
                                    {request_.sources->other_inputs},
                                    {},
                                    request_.sources->predicted_for()},
                                   best != nullptr};
    if (result.workload) result.workload->unpriced_ops = unpriced_;
    result.plain_s = planner_->plain().predicted_s;
    result.plain_bytes = planner_->plain().peak_bytes;
    if (request_.sources->target.fp8) result.dtype = "fp8";
    if (periodic != nullptr) {
      result.periodic_s = periodic->predicted_s;
      result.periodic_bytes = periodic->peak_bytes;
    }
    if (best == nullptr) {
      result.least_bytes = planner_->smallest().peak_bytes;
      return result;
    }
    result.peak_bytes = best->peak_bytes;
    result.predicted_s = best->predicted_s;
    result.plan = profiler::plan_of(training_);
    return result;
  }

  Exit measure(Session& session) override {
    std::optional<profiler::ExecutionContext> context;
    if (!plan_only_)
      context.emplace(session.job, *session.device, Group::whole(session.job), request_.settings);
    request_.options.three_way = false;
    for (const Row& row : rows_) {
      session.start_case("budget " + format_bytes(row.budget), &row - rows_.data(), rows_.size());
      training_.schedule = row.best ? row.best->schedule : Schedule{};
      training_.chain = row.best ? row.best->chain : 0;
      training_.budget_bytes = row.budget;
      results::CheckpointCase result = planned_case(row.best, row.periodic);
      if (row.best && context) {
        const results::StepCase measured =
            profiler::measure_step(session, *context, training_, request_.options);
        static_cast<results::Timed&>(result) = measured;
        result.peak_bytes = measured.peak_bytes;
        result.step_s = measured.step_s;
        result.memory = measured.memory;
        if (!measured.traces.empty()) result.traces = measured.traces;
      }
      session.add_case(encode(result));
    }
    return Exit::done;
  }

  struct Row {
    std::int64_t budget;
    const planner::Plan *best, *periodic;
  };

  profiler::TrainingRequest request_;
  std::optional<std::int64_t> most_bytes_;
  std::optional<double> start_factor_;
  int points_ = 15;
  bool plan_only_ = false;

  workloads::Training training_;
  std::optional<planner::CheckpointSearch> planner_;
  std::vector<results::UnpricedOp> unpriced_;
  std::vector<Row> rows_;
};

const bool kCheckpoint = add_command<Checkpoint>(
    "checkpoint", 13, "Find the fastest activation checkpoints for each memory budget",
    "overlap checkpoint --model gpt2-xl --hardware a100-40 --plan-only --budget 30G");

}  // namespace
}  // namespace overlap::launch
