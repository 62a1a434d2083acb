#include "planner/simulator.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "support/error.h"
#include "traces/chrome/writer.h"
#include "traces/program_timeline.h"

namespace overlap::planner {
namespace {

using Task = Simulator::Task;
using Tasks = std::vector<Task>;
using Resource = Task::Resource;

/// A module counts once, though its ops may take turns with another's.
bool enters_module(const Op& op, std::vector<const Op*>& entered) {
  if (!entered.empty() && (entered[0]->stage != op.stage || entered[0]->pass != op.pass))
    entered.clear();
  if (std::ranges::any_of(entered, [&](const Op* other) { return other->module == op.module; }))
    return false;
  entered.push_back(&op);
  return true;
}

Tasks tasks_of(const Program& program, const Machine& machine) {
  const bool by_op = machine.slowdown && !machine.links.slowdowns_measured();
  std::map<std::pair<int, std::vector<int>>, Links> links;  // by group, and a send's two ends
  Tasks tasks;
  tasks.reserve(program.ops.size());
  double total_s = 0;
  std::vector<const Op*> entered;  // the modules of this pass through a stage of the chain
  std::uint8_t axis = 0;           // local work among the calls belongs with the call before it
  for (const Op& op : program.ops) {
    if (std::holds_alternative<op::External>(op.work))
      throw bad_input("the cost of the plug-in {} is not known", op.name());
    Task task{.issue_s = machine.launch_s, .stream = op.stream};
    if (const op::Communicate* call = op.communication()) {
      axis = axis_index(program.groups[call->group].axis);
      task.handoff = call->handoff;
      if (task.handoff) entered.clear();  // what follows is another micro-batch
      const std::pair key(call->group, ends_of(program, *call));
      auto known = links.find(key);
      if (known == links.end()) {
        known = links
                    .emplace(key, key.second.empty()
                                      ? machine.links.of_group(program.groups[call->group].ranks)
                                      : machine.links.among(key.second))
                    .first;
      }
      task.cost_s = known->second.seconds(*call);
      task.contention = by_op ? known->second.load(call->primitive) : 1;
      task.resource = known->second.cross_nodes() ? Resource::network : Resource::node;
    } else if (op.side == Side::comm) {
      task = {machine.local(op), machine.launch_s, 1, op.stream, Resource::node};
    } else {
      task.cost_s = machine.local(op);
      task.contention = (by_op ? machine.slowdown(op) : machine.links.compute_slowdown) - 1;
      if (machine.module_s > 0 && enters_module(op, entered)) task.issue_s += machine.module_s;
    }
    task.axis = axis;
    total_s += task.cost_s;
    tasks.push_back(task);
  }
  if (!(total_s < 1e8))
    throw bad_input(
        "this step would take more than three years, which is beyond what is simulated.");
  return tasks;
}

/// A trainer's host waits with its stage, so it gains no lead during a pipeline's bubble.
void hold_host_at_handoffs(Tasks& tasks, const Waits& waits) {
  std::map<int, std::vector<int>> unfollowed;  // handoffs, by stream
  for (int i = 0; i < std::ssize(tasks); ++i) {
    std::vector<int>& before = unfollowed[tasks[i].stream];
    if (tasks[i].handoff) {
      before.push_back(i);
      continue;
    }
    before.insert(before.end(), waits[i].begin(), waits[i].end());
    for (const int op : std::exchange(before, {})) {
      if (tasks[op].handoff && tasks[op].holds_host_at < 0) tasks[op].holds_host_at = i;
    }
  }
}

/// One stream's place in its ops.
struct Lane {
  std::size_t part = 0;
  std::vector<int> ops;
  std::size_t next = 0;
  bool running = false;
  double left_s = 0;  ///< of the running op, at full speed
  double slowdown = 1;

  bool done() const { return next == ops.size(); }
  int op() const { return ops[next]; }
};

/// One run of the ops.
class Play {
 public:
  Play(std::span<const Tasks> tasks, std::span<const Waits> waits, const Meetings* meetings,
       double comm_slowdown)
      : tasks_(tasks), waits_(waits), meetings_(meetings), comm_slowdown_(comm_slowdown) {
    for (std::size_t part = 0; part < tasks.size(); ++part) {
      first_lanes_.push_back(lanes_.size());
      played.emplace_back().ops.resize(tasks[part].size());
      const auto first =
          std::ranges::find_if(tasks[part], [](auto& task) { return task.issue_s > 0; });
      double host_s = first == tasks[part].end() ? 0 : -first->issue_s;
      for (int i = 0; i < std::ssize(tasks[part]); ++i) {
        const Task& task = tasks[part][i];
        lanes_.resize(std::max(lanes_.size(), first_lanes_[part] + task.stream + 1), {part});
        lane_of({part, i}).ops.push_back(i);
        played[part].ops[i].issued_s = host_s += task.issue_s;
      }
    }
    computed_s_.resize(tasks.size());
    while (!std::ranges::all_of(lanes_, &Lane::done)) advance(start_ready_ops());
  }

  std::vector<Simulation> played;  ///< by part

 private:
  /// What runs on a rank.
  struct Busy {
    std::array<int, 3> ops{};  ///< by Resource
    double load = 0;
  };

  Lane& lane_of(Place place) {
    return lanes_[first_lanes_[place.part] + tasks_[place.part][place.op].stream];
  }
  const Task& task_of(const Lane& lane) const { return tasks_[lane.part][lane.op()]; }

  /// From when the op could start by itself; infinity while it waits for another.
  double ready_s(Place place) {
    const auto next_beside = [&](int op) {
      const Lane& lane = lane_of({place.part, op});
      return lane.done() ? INT32_MAX : lane.op();
    };
    const bool waits = next_beside(place.op) < place.op ||
                       std::ranges::any_of(waits_[place.part][place.op],
                                           [&](int op) { return next_beside(op) <= op; });
    return waits ? INFINITY : played[place.part].ops[place.op].issued_s;
  }

  /// Returns when the next op that only waits to be issued can start.
  double start_ready_ops() {
    double until = INFINITY;
    for (Lane& lane : lanes_) {
      if (lane.running || lane.done()) continue;
      const Place place{lane.part, lane.op()};
      double ready = ready_s(place);
      if (meetings_ != nullptr && std::isfinite(ready) &&
          task_of(lane).resource != Resource::device) {
        for (const Place partner : meetings_->of(place)) ready = std::max(ready, ready_s(partner));
      }
      if (ready > now_) {
        until = std::min(until, ready);
        continue;
      }
      lane.running = true;
      lane.left_s = task_of(lane).cost_s;
      played[lane.part].ops[lane.op()].start_s = now_;
    }
    return until;
  }

  void advance(double until) {
    busy_.assign(tasks_.size(), {});
    for (const Lane& lane : lanes_) {
      if (!lane.running) continue;
      const Task& task = task_of(lane);
      Busy& busy = busy_[lane.part];
      ++busy.ops[static_cast<int>(task.resource)];
      if (task.resource != Resource::device) busy.load = std::max(busy.load, task.contention);
    }
    for (Lane& lane : lanes_) {
      if (!lane.running) continue;
      const Task& task = task_of(lane);
      const Busy& busy = busy_[lane.part];
      const double beside = task.resource == Resource::device ? task.contention * busy.load
                            : busy.ops[0] > 0 ? (comm_slowdown_ - 1) * task.contention
                                              : 0;
      lane.slowdown = busy.ops[static_cast<int>(task.resource)] * (1 + beside);
      until = std::min(until, now_ + lane.left_s * lane.slowdown);
    }
    if (std::isinf(until))
      throw std::logic_error("the ranks' Programs wait for each other for ever");
    for (std::size_t part = 0; part < busy_.size(); ++part) {
      if (busy_[part].ops[0] > 0) computed_s_[part] = until;
    }
    for (Lane& lane : lanes_) {
      if (!lane.running) continue;
      lane.running = now_ + lane.left_s * lane.slowdown > until;
      lane.left_s = std::max(0.0, lane.left_s - (until - now_) / lane.slowdown);
      if (lane.running) continue;
      if (const int op = task_of(lane).holds_host_at; op >= 0) hold_host({lane.part, op}, until);
      Simulation& own = played[lane.part];
      own.both_s = own.ops[lane.ops[lane.next++]].end_s = until;
    }
    now_ = until;
  }

  /// From that op on, the host is later by as long as its device has had to wait for it.
  void hold_host(Place from, double until) {
    const std::span later = std::span(played[from.part].ops).subspan(from.op);
    const double reached_s = later[0].issued_s - tasks_[from.part][from.op].issue_s;
    const double waited_s = until - std::max(reached_s, computed_s_[from.part]);
    if (waited_s <= 0) return;
    for (Played& op : later) op.issued_s += waited_s;
    computed_s_[from.part] = until;
  }

  std::span<const Tasks> tasks_;
  std::span<const Waits> waits_;
  const Meetings* meetings_;  // null where there are none
  double comm_slowdown_;
  std::vector<Lane> lanes_;
  std::vector<std::size_t> first_lanes_;
  std::vector<Busy> busy_;          // by part
  std::vector<double> computed_s_;  // by part: until when its device has been busy
  double now_ = 0;
};

}  // namespace

results::OpSpans Simulation::spans() const {
  results::OpSpans all(1);
  all[0].reserve(ops.size());
  for (const Played& op : ops)
    all[0].emplace_back(std::llround(op.start_s * 1e9), std::llround(op.end_s * 1e9));
  return all;
}

Simulator::Simulator(std::span<const Program> ranks, bool together) : ranks_(ranks) {
  if (together && ranks.size() > 1) meetings_.emplace(ranks);
  for (const Program& program : ranks) waits_.push_back(Order(program).waits());
}

void Simulator::use(const Machine& machine) {
  tasks_.clear();
  for (std::size_t i = 0; i < ranks_.size(); ++i) {
    tasks_.push_back(tasks_of(ranks_[i], machine));
    if (meetings_ && machine.module_s > 0) hold_host_at_handoffs(tasks_.back(), waits_[i]);
  }
  comm_slowdown_ = machine.links.comm_slowdown;
}

std::vector<Simulation> Simulator::play(const WhatIf& what_if) const {
  std::vector<Tasks> tasks = tasks_;
  for (Tasks& of_rank : tasks) {
    for (Task& task : of_rank) {
      const bool costs = task.resource == Resource::device
                             ? what_if.computes
                             : what_if.axes[task.axis] && (what_if.hands_off || !task.handoff);
      if (!costs) task.cost_s = task.issue_s = 0;
      if (!costs || !what_if.slows) task.contention = 0;
    }
  }
  if (meetings_ && what_if.meets) return Play(tasks, waits_, &*meetings_, comm_slowdown_).played;
  std::vector<Simulation> all;
  for (std::size_t i = 0; i < tasks.size(); ++i)
    all.push_back(
        std::move(Play({&tasks[i], 1}, {&waits_[i], 1}, nullptr, comm_slowdown_).played[0]));
  return all;
}

std::vector<Simulation> simulate(std::span<const Program> ranks, const Machine& machine) {
  Simulator simulator(ranks);
  simulator.use(machine);
  std::vector<Simulation> all = simulator.play({});
  const auto compute = simulator.play({.axes = {}, .meets = false});
  const auto comm = simulator.play({.computes = false});
  for (std::size_t i = 0; i < all.size(); ++i) {
    all[i].compute_s = compute[i].both_s;
    all[i].comm_s = comm[i].both_s;
  }
  return all;
}

traces::Timeline predicted_timeline(const Program& program, const Simulation& simulation,
                                    const std::string& device, int ranks) {
  const results::OpSpans spans = simulation.spans();
  std::vector<traces::OpSlice> slices;
  for (std::size_t i = 0; i < program.ops.size(); ++i) {
    const auto [start, end] = spans[0][i];
    slices.push_back({.op = &program.ops[i],
                      .id = static_cast<std::int64_t>(i) + 1,
                      .start_ns = traces::kFirstTimeNs + start,
                      .end_ns = traces::kFirstTimeNs + end});
  }
  traces::Timeline timeline;
  timeline.rank = 0;
  timeline.world_size = ranks;
  timeline.host = "(predicted)";
  timeline.backend = "predicted";
  timeline.device_name = device + " (predicted)";
  traces::add_slices(timeline, program, std::move(slices), {"predicted", ranks});
  return timeline;
}

}  // namespace overlap::planner
