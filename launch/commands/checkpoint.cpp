#include "launch/measuring_command.h"
#include "launch/prediction.h"
#include "support/clock.h"

namespace overlap::launch {
namespace {

class Checkpoint final : public MeasuringCommand {
  void declare_own(Flags& flags) override {
    flags.add(
        "--free-memory", "SIZE",
        "The largest budget; a bare number is MiB (GPU 56000, or what is free)",
        [this](const std::string& text) { most_bytes_ = parse_size(text, "--free-memory", kMiB); });
    flags.real("--start-factor", "X", "The smallest budget is the largest over this (10)",
               start_factor_, 1, 1e6);
    flags.integer("--sample-points", "Budgets, evenly spaced (15)", points_, 1, 1000);
    flags.toggle("--plan-only", "Predict, and run nothing", plan_only_);
    flags_.options.active = 0;
    flags_.declare(flags);
    prediction_.declare(flags, /*any_hardware=*/true);
  }

  bool needs_device() const override { return prediction_.is_local(); }

  void plan(Session& session) override {
    prediction_.plan(session, flags_.parallel);
    if (!plan_only_ && (!prediction_.is_local() || prediction_.ranks() != session.job.size)) {
      throw bad_input(
          "plans can run only on this hardware and these ranks. For any other, add --plan-only.");
    }
    if (most_bytes_ == 0) throw bad_input("--free-memory must be more than 0.");
    // On a CPU: deep and narrow, so that activations are most of the memory.
    const bool cpu = prediction_.for_cpu();
    const auto defaults =
        cpu ? TrainingDefaults{workloads::gpt2_style("deep", 16, 64, 2, 256, 0), 128, 12}
            : TrainingDefaults{workloads::named_models()[1], 1024, 8};
    const auto steps = flags_.resolve(session, defaults, cpu, prediction_.ranks());
    if (steps.size() > 1)
      throw bad_input("checkpoint sweeps budgets, so it takes one --bucket-size.");
    training_ = steps[0];
    const planner::Machine machine =
        prediction_.machine(session, training_, prediction_.mode, flags_.settings);
    const std::int64_t start_ns = now_ns();
    planner_.emplace(make_planner(training_, machine));
    for (const std::int64_t budget : budgets(session))
      rows_.push_back({budget, planner_->best(budget), planner_->periodic(budget)});
    session.set("planning_s", seconds_since(start_ns));
    session.set("assumptions", prediction_.assumptions(machine, prediction_.mode));
    std::int64_t largest = 0;
    for (const Row& row : rows_) largest = std::max(largest, row.best ? row.best->peak_bytes : 0);
    if (!plan_only_) {
      profiler::require_memory(session.job, *session.device, largest,
                               "Lower --free-memory, or add --plan-only.");
    } else if (largest > prediction_.hardware().memory_bytes) {
      session.notice(fmt::format("a plan needs {}, but this hardware has only {}.",
                                 format_bytes(largest),
                                 format_bytes(prediction_.hardware().memory_bytes)));
    }
  }

  std::vector<std::int64_t> budgets(Session& session) const {
    if (flags_.budget_bytes) return {*flags_.budget_bytes};
    // A GPU's libraries allocate a little more as they are first used.
    const auto room = static_cast<std::int64_t>(
        plan_only_ ? prediction_.hardware().memory_bytes
                   : -0.97 * max_over_ranks(session.job, -session.device->free_bytes()));
    const std::int64_t wanted =
        prediction_.for_cpu() ? round_up(planner_->plain().peak_bytes, kMiB) : 56000 * kMiB;
    return planner::even_budgets(most_bytes_.value_or(std::min(wanted, room)), start_factor_,
                                 points_);
  }

  Exit measure(Session& session) override {
    std::optional<profiler::Rig> rig;
    if (!plan_only_)
      rig.emplace(session.job, *session.device, Group::whole(session.job), flags_.settings);
    flags_.options.three_way = false;
    for (const Row& row : rows_) {
      session.start_case("budget " + format_bytes(row.budget), &row - rows_.data(), rows_.size());
      training_.schedule = row.best ? row.best->schedule : Schedule{};
      Json result = flags_.make_case(
          training_, planner::budget_figures(*planner_, row.budget, row.best, row.periodic));
      result.update({{"hardware", prediction_.hardware().name},
                     {"mode", name_of(prediction_.mode)},
                     {"plan", row.best ? plan_of(training_) : Json()}});
      if (row.best && rig) {
        const profiler::StepResult measured = run_step(session, *rig, training_, flags_.options);
        for (const char* key :
             {"peak_bytes", "step_s", "step_interval", "losses", "memory", "conditions"})
          result[key] = field(measured.figures, key);
        if (measured.trace)
          result["traces"] = session.write_traces(measured.trace->timeline, "step");
      }
      session.add_case(std::move(result));
    }
    return Exit::done;
  }

  struct Row {
    std::int64_t budget;
    const planner::Plan *best, *periodic;
  };

  TrainingFlags flags_;
  Prediction prediction_;
  std::optional<std::int64_t> most_bytes_;
  double start_factor_ = 10;
  int points_ = 15;
  bool plan_only_ = false;

  workloads::Training training_;
  std::optional<planner::CheckpointPlanner> planner_;
  std::vector<Row> rows_;
};

const bool kCheckpoint = add_command<Checkpoint>(
    "checkpoint", 12, "Find the fastest activation checkpoints for each memory budget",
    "overlap checkpoint --model gpt2-xl --hardware a100-40 --plan-only --budget 30G");

}  // namespace
}  // namespace overlap::launch
