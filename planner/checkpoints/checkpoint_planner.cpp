#include "planner/checkpoints/checkpoint_planner.h"

#include <algorithm>
#include <cmath>

#include "planner/checkpoints/captured_chain.h"
#include "planner/costs/trainer_program.h"
#include "planner/simulation/simulator.h"
#include "program/memory_plan.h"
#include "support/error.h"
#include "support/units.h"
#include "workloads/captured/workload.h"

namespace overlap::planner {
namespace {

constexpr int kMostSublayers = 402;
constexpr int kSampledPlans = 9;
/// A captured model's chain is inexact, so an evenly spaced plan is built if this share of its
/// memory fits.
constexpr double kLeastOfChain = 0.85;

/// As fine as the solver's cubic work allows, and a whole fraction of a sublayer's output, so that
/// the commonest size is not rounded at all.
std::int64_t slot_size(const Chain& chain, std::int64_t most) {
  const double slots = std::clamp(3e8 / std::pow(chain.size(), 3), 1000.0, 4000.0);
  const auto finest = std::max<std::int64_t>(std::llround(std::ceil(most / slots)), 1);
  const std::int64_t output = chain.front().output;
  return output < finest ? finest : ceil_div(output, output / finest);
}

}  // namespace

CheckpointPlanner::CheckpointPlanner(std::function<Program(const Schedule&)> build, CostModel costs,
                                     const workloads::Training* captured)
    : build_(std::move(build)),
      costs_(std::move(costs)),
      chain_index_(captured ? captured->chain : 0),
      captured_(captured ? captured->captured : nullptr) {
  const Program program = build_({});
  chain_ =
      captured ? captured_chain(*captured, program, costs_.local) : chain_of(program, costs_.local);
  const int sublayers = static_cast<int>(chain_.size());
  if (sublayers > kMostSublayers)
    throw bad_input("checkpoints can be planned for up to {} layers.", (kMostSublayers - 2) / 2);
  const MemoryPlan memory = plan_memory(program);
  fixed_bytes_ = costs_.workspace_bytes + live_bytes_by_op(program, [](const Buffer& buffer) {
                   return !buffer.transient;
                 })[0];
  const TaskGraph graph = task_graph(program);
  const Simulator simulator(graph, costs_);
  plans_.push_back({plain_schedule(sublayers), memory.arena_bytes + costs_.workspace_bytes,
                    simulator.step_s(), chain_index_});
  communicates_ = simulator.step_s({.computes = false}) > 0;
  unchained_s_ = simulator.step_s({.axes = {}}) - replay(chain_, plain().schedule).seconds;
  for (Schedule& schedule : periodic_schedules(sublayers))
    periodic_.emplace_back(replay(chain_, schedule), std::move(schedule));
  std::stable_sort(periodic_.begin(), periodic_.end(),
                   [](auto& a, auto& b) { return a.first.seconds < b.first.seconds; });
}

const Rotor& CheckpointPlanner::rotor() {
  if (!rotor_) {
    const std::int64_t most = replay(chain_, plain().schedule).peak;
    slot_bytes_ = slot_size(chain_, most);
    // Rounding up can add a slot for each sublayer.
    most_room_ = most + (std::ssize(chain_) + 2) * slot_bytes_;
    rotor_ = std::make_unique<Rotor>(chain_, most_room_, slot_bytes_);
  }
  return *rotor_;
}

const Plan& CheckpointPlanner::built(const Schedule& schedule) {
  const auto known = std::find_if(plans_.begin(), plans_.end(),
                                  [&](const Plan& plan) { return plan.schedule == schedule; });
  if (known != plans_.end()) return *known;
  replay(chain_, schedule);  // throws where the solver has erred
  const Program program = build_(schedule);
  std::int64_t bytes = plan_memory(program).arena_bytes + costs_.workspace_bytes;
  if (captured_) bytes += reserve_bytes(*captured_, bytes - fixed_bytes_);
  return plans_.emplace_back(
      Plan{schedule, bytes, Simulator(task_graph(program), costs_).step_s(), chain_index_});
}

const Plan& CheckpointPlanner::smallest() {
  const Plan* least = &built(*rotor().schedule(*rotor().least_bytes()));
  for (const Plan* plan : sampled()) {
    if (plan->peak_bytes < least->peak_bytes) least = plan;
  }
  for (const Plan* other = periodic(least->peak_bytes - 1); other != nullptr;
       other = periodic(least->peak_bytes - 1))
    least = other;
  return *least;
}

const Plan* CheckpointPlanner::periodic(std::int64_t budget_bytes) {
  if (plain().peak_bytes <= budget_bytes) return &plain();
  const Plan* fastest = nullptr;
  for (const auto& [replayed, schedule] : periodic_) {
    // The order is by compute alone, which is the least that a plan can take.
    if (fastest && (!communicates_ || unchained_s_ + replayed.seconds >= fastest->predicted_s))
      break;
    if (fixed_bytes_ + replayed.peak * (captured_ ? kLeastOfChain : 1) > budget_bytes) continue;
    const Plan& plan = built(schedule);
    if (plan.peak_bytes <= budget_bytes && (!fastest || plan.predicted_s < fastest->predicted_s))
      fastest = &plan;
  }
  return fastest;
}

const Plan* CheckpointPlanner::blockwise(std::int64_t budget_bytes) {
  const int sublayers = static_cast<int>(chain_.size());
  for (int blocks = 1; 2 * blocks + 1 < sublayers; ++blocks) {
    const Schedule schedule = even_segments(sublayers, 1, 2, blocks);
    if (fixed_bytes_ + replay(chain_, schedule).peak > budget_bytes) continue;
    if (const Plan& plan = built(schedule); plan.peak_bytes <= budget_bytes) return &plan;
  }
  return nullptr;
}

const Plan* CheckpointPlanner::best(std::int64_t budget_bytes) {
  if (plain().peak_bytes <= budget_bytes) return &plain();
  if (smallest().peak_bytes > budget_bytes) return nullptr;
  const Plan* fastest = &smallest();
  const auto consider = [&](const Plan* plan) {
    if (plan != nullptr && plan->predicted_s < fastest->predicted_s) fastest = plan;
  };
  consider(periodic(budget_bytes));
  if (communicates_ && !captured_) consider(blockwise(budget_bytes));
  for (const Plan* plan : sampled()) consider(plan->peak_bytes <= budget_bytes ? plan : nullptr);
  consider(solved(budget_bytes));
  return fastest;
}

const Plan* CheckpointPlanner::solved(std::int64_t budget_bytes) {
  const auto fitting = [&](std::int64_t room) -> const Plan* {
    const Plan& plan = built(rotor().schedule(room).value());
    return plan.peak_bytes <= budget_bytes ? &plan : nullptr;
  };
  const std::int64_t least = rotor().least_bytes().value();
  std::int64_t room = budget_bytes - fixed_bytes_;
  if (!captured_) {
    // Where packing leaves a plan too large, ask again for less.
    while (room >= least && !fitting(room)) {
      const std::int64_t excess = built(rotor().schedule(room).value()).peak_bytes - budget_bytes;
      room -= std::max(slot_bytes_, excess / 2);
    }
    return room >= least ? fitting(room) : nullptr;
  }
  const Plan* found = nullptr;
  for (std::int64_t low = least, high = most_room_; low <= high;) {
    room = (low + high) / 2 / slot_bytes_ * slot_bytes_;
    const Plan* plan = fitting(room);
    if (plan != nullptr && (found == nullptr || plan->predicted_s < found->predicted_s))
      found = plan;
    plan != nullptr ? low = room + slot_bytes_ : high = room - slot_bytes_;
  }
  return found;
}

std::vector<const Plan*> CheckpointPlanner::sampled() {
  std::vector<const Plan*> plans;
  if (!captured_) return plans;
  const std::int64_t least = rotor().least_bytes().value();
  for (const std::int64_t room : even_budgets(least, most_room_, kSampledPlans))
    plans.push_back(&built(rotor().schedule(room).value()));
  return plans;
}

CheckpointSearch::CheckpointSearch(const workloads::Training& training, const CostInputs& inputs) {
  workloads::Training own = training;
  own.rank = 0;  // recomputation repeats collectives, so all ranks must find one plan
  for (own.chain = 0; own.chain < (own.captured ? std::ssize(own.captured->chains) : 1);
       ++own.chain) {
    const auto build = [own, software = inputs.software](const Schedule& schedule) {
      workloads::Training scheduled = own;
      scheduled.schedule = schedule;
      return trainer_program(scheduled, software);
    };
    planners_.emplace_back(build, inputs.cost_model(), own.captured ? &own : nullptr);
  }
}

const Plan& CheckpointSearch::smallest() {
  const Plan* least = &planners_.front().smallest();
  for (CheckpointPlanner& planner : planners_) {
    if (planner.smallest().peak_bytes < least->peak_bytes) least = &planner.smallest();
  }
  return *least;
}

const Plan* CheckpointSearch::best(std::int64_t budget_bytes) {
  const Plan* fastest = nullptr;
  for (CheckpointPlanner& planner : planners_) {
    const Plan* plan = planner.best(budget_bytes);
    if (plan != nullptr && (fastest == nullptr || plan->predicted_s < fastest->predicted_s))
      fastest = plan;
  }
  return fastest;
}

std::vector<std::int64_t> even_budgets(double least, std::int64_t most, int count) {
  std::vector<std::int64_t> budgets(count, most);
  for (int i = 0; i + 1 < count; ++i)
    budgets[i] = std::llround(least + (most - least) * i / (count - 1));
  return budgets;
}

std::vector<results::CheckpointSegment> describe_plan(
    const Schedule& schedule, const std::function<std::string(int)>& sublayer_name) {
  std::vector<results::CheckpointSegment> described;
  for (const auto& [first, last, depth] : recomputed_stretches(schedule))
    described.push_back({sublayer_name(first), sublayer_name(last), depth});
  return described;
}

}  // namespace overlap::planner
