#include "planner/simulation/simulator.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/error.h"

namespace overlap::planner {
namespace {

/// Rounds to 2^-44 s. Sums of such times are exact up to 512 s, so rounding cannot reorder steps.
double on_grid(double seconds) { return (seconds + 256) - 256; }

/// A module counts once in a pass, though its ops may take turns with another's.
bool enters_module(const Op& op, std::vector<const Op*>& entered) {
  if (!entered.empty() && (entered[0]->sublayer != op.sublayer || entered[0]->pass != op.pass))
    entered.clear();
  if (std::ranges::any_of(entered, [&](const Op* other) { return other->module == op.module; }))
    return false;
  entered.push_back(&op);
  return true;
}

OpTime time_of_call(const Op& op, std::size_t axis, const Links& group, const CostModel& costs) {
  const op::Communicate& call = *op.communication();
  const double beside_s =
      op.stream == kMainStream ? 0 : costs.links.delay_to_compute_s(group, call);
  return {on_grid(group.seconds(call)), on_grid(costs.launch_s), on_grid(beside_s),
          group.cross_nodes() ? OpTime::Link::network : OpTime::Link::node, axis};
}

/// A view costs the host about a quarter of what an op does.
double issue_s_of(const Op& op, const CostModel& costs) {
  const auto* work = std::get_if<op::Captured>(&op.work);
  if (work == nullptr) return costs.launch_s;
  if (costs.op_s == 0) return 0;
  if (work->kernel->kind == op::KernelKind::allocation)
    return costs.op_s * (work->host_calls + 1) / 4;
  return costs.op_s * (1 + work->host_calls / 4.0) + costs.launch_s * (work->kernel->launches - 1);
}

std::vector<OpTime> times_of_ops(const Program& program, const CostModel& costs) {
  std::map<int, Links> groups;
  std::vector<OpTime> times;
  times.reserve(program.ops.size());
  std::vector<const Op*> entered;
  std::size_t axis = 0;  // local work among the calls belongs with the call before it
  for (const Op& op : program.ops) {
    if (std::holds_alternative<op::External>(op.work))
      throw bad_input("the cost of the plug-in {} is not known", op.name());
    const op::Communicate* call = op.communication();
    if (call != nullptr && call->between_stages) {
      entered.clear();  // what follows is another micro-batch
      times.emplace_back();
    } else if (call != nullptr) {
      const ProcessGroup& group = program.groups[call->group];
      if (!groups.contains(call->group))
        groups.emplace(call->group, costs.links.of_group(group.ranks));
      axis = axis_index(group.axis);
      times.push_back(time_of_call(op, axis, groups.at(call->group), costs));
    } else if (const double seconds = on_grid(costs.local(op)); op.side == Side::comm) {
      const double share = op.stream == kMainStream ? 0 : costs.links.share_added_by_calls();
      times.push_back(
          {seconds, on_grid(issue_s_of(op, costs)), on_grid(share * seconds), {}, axis});
    } else {
      const bool enters = costs.module_s > 0 && program.has_arena && enters_module(op, entered);
      const double routing_s = routes_tokens(op) ? costs.routing_host_s : 0;
      times.push_back({seconds,
                       on_grid(issue_s_of(op, costs) + routing_s + (enters ? costs.module_s : 0)),
                       on_grid(costs.links.share_added_by_compute() * seconds)});
    }
  }
  return times;
}

OpTime in_scenario(OpTime time, const Scenario& scenario) {
  if (!(time.axis ? scenario.axes[*time.axis] : scenario.computes)) return {};
  if (!scenario.slows || !scenario.computes) time.beside_s = 0;
  if (!scenario.waits_for_host) time.issue_s = 0;
  return time;
}

/// A task's ops, summed.
struct TaskTime {
  double seconds = 0, issue_s = 0, beside_s = 0;
  double after_host_s = 0;         ///< its earliest end, from when the host turns to it
  double most_delay_s = 0;         ///< if it were slowed from its start to its end
  std::array<double, 2> link_s{};  ///< less its `beside_s`, within the node and on the network
  int link = -1;                   ///< the one that a background call queues for

  void add(const OpTime& op) {
    seconds += op.seconds;
    issue_s += op.issue_s;
    beside_s += op.beside_s;
    after_host_s = std::max(after_host_s, issue_s) + op.seconds;
    if (op.link != OpTime::Link::none)
      link_s[static_cast<int>(op.link) - 1] += op.seconds - op.beside_s;
  }
};

/// One list's times in one scenario.
struct ListTimes {
  ListTimes(const TaskList& list, const std::vector<OpTime>& ops, const Scenario& scenario,
            double most_slowdown) {
    tasks.reserve(list.tasks.size());
    for (const Task& task : list.tasks) {
      TaskTime& sum = tasks.emplace_back();
      for (int op = task.first_op; op < task.end_op; ++op) {
        const OpTime own = in_scenario(ops[op], scenario);
        if (first_issue_s == 0) first_issue_s = own.issue_s;
        sum.add(own);
      }
      sum.most_delay_s = on_grid((most_slowdown - 1) * sum.seconds);
      if (task.background) sum.link = static_cast<int>(ops[task.first_op].link) - 1;
    }
    for (const Wait& wait : list.waits)
      history = std::max(history, std::bit_ceil<std::size_t>(wait.tasks_ago + 1));
  }

  std::vector<TaskTime> tasks;
  double first_issue_s = 0;  ///< the clock starts when the first op has been issued
  std::size_t history = 1;   ///< how many ends of each series are needed, as a power of two
};

/// A moment, by two upper bounds. The lower one counts.
struct Moment {
  /// With all that ran beside the path, but less the stage's total of that so far. Adding the
  /// total at any later time thus charges the path for what has been issued since.
  double charged_s = 0;
  /// With every task of the path slowed throughout. This is the lower where the calls far outlast
  /// the compute that they could slow.
  double slowed_s = 0;

  void wait_for(const Moment& other) {
    charged_s = std::max(charged_s, other.charged_s);
    slowed_s = std::max(slowed_s, other.slowed_s);
  }
};

/// One stage's host, streams and links.
class StageClocks {
 public:
  StageClocks(const TaskList& list, const ListTimes& times)
      : list_(list),
        times_(times),
        given_(list.series),
        ends_(given_.size() * times.history),
        host_s_(-times.first_issue_s) {}

  double host_s() const { return host_s_; }

  /// The host waits for a transfer that blocks. Otherwise it waits for the input of the pass
  /// before, so that during a bubble it gets no more than one pass ahead.
  void wait_for_input(double arrival_s) {
    host_s_ = std::max(host_s_, input_s_);
    input_s_ = std::max(input_s_, arrival_s);
  }

  /// Returns when it could start, but for the host.
  double run(int index) {
    const Task& task = list_.tasks[index];
    const TaskTime& time = times_.tasks[index];
    Moment start = end_of({task.stream, 0});
    for (int i = task.first_wait; i < task.end_wait; ++i) start.wait_for(end_of(list_.waits[i]));
    if (!task.background) start.wait_for(at(input_s_));
    if (time.link >= 0) start.wait_for(links_[time.link]);
    const double start_s = seconds_at(start), issued_s = host_s_ + time.after_host_s;
    const double end_s = std::max(start.charged_s + beside_s_ + time.seconds, issued_s);
    occupy(time);
    const Moment end{end_s - beside_s_,
                     std::max(start.slowed_s + time.seconds, issued_s) + time.most_delay_s};
    ++given_[task.series];
    end_of({task.series, 0}) = end_of({task.stream, 0}) = end;
    if (time.link >= 0) links_[time.link] = end;
    return start_s;
  }

  /// A transfer follows all but the background. Each of those streams goes on from its lower bound.
  double ready_to_transfer_s(const OpTime& transfer) {
    double ready_s = std::max({input_s_, transferred_s_, host_s_ + transfer.issue_s});
    for (int stream = 0; stream < std::ssize(list_.program->streams); ++stream) {
      if (stream == kCommStream) continue;
      Moment& latest = end_of({stream, 0});
      latest = at(seconds_at(latest));
      ready_s = std::max(ready_s, latest.slowed_s);
    }
    return ready_s;
  }

  void transfer(const OpTime& transfer, double end_s, bool blocks) {
    TaskTime time;
    time.add(transfer);
    occupy(time);
    transferred_s_ = end_s;
    if (blocks) input_s_ = end_s;
  }

  double end_s() {
    Moment last = at(transferred_s_);
    for (int stream = 0; stream < std::ssize(list_.program->streams); ++stream)
      last.wait_for(end_of({stream, 0}));
    for (const Moment& link : links_) last.wait_for(link);
    return seconds_at(last);
  }

 private:
  Moment at(double seconds) const { return {seconds - beside_s_, seconds}; }
  double seconds_at(const Moment& moment) const {
    return std::min(moment.charged_s + beside_s_, moment.slowed_s);
  }
  Moment& end_of(const Wait& wait) {
    const std::size_t place = (given_[wait.series] - wait.tasks_ago) & (times_.history - 1);
    return ends_[wait.series * times_.history + place];
  }

  /// Every call adds to its link's queue, but only the background waits for that queue.
  void occupy(const TaskTime& time) {
    host_s_ += time.issue_s;
    beside_s_ += time.beside_s;
    for (std::size_t link = 0; link < links_.size(); ++link) {
      links_[link].charged_s += time.link_s[link];
      links_[link].slowed_s += time.link_s[link];
    }
  }

  const TaskList& list_;
  const ListTimes& times_;
  std::vector<std::size_t> given_;  // tasks so far, by series
  std::vector<Moment> ends_;        // of the latest tasks of each series
  std::array<Moment, 2> links_;
  double host_s_, input_s_ = -INFINITY, transferred_s_ = 0;
  double beside_s_ = 0;  // the total of all tasks so far
};

}  // namespace

Simulator::Simulator(const TaskGraph& graph, const CostModel& costs)
    : graph_(graph), most_slowdown_(costs.links.most_slowdown()) {
  for (const TaskList& list : graph.lists) op_times_.push_back(times_of_ops(*list.program, costs));
  for (const auto& [op, ranks] : graph.transfers)
    transfer_times_.push_back(time_of_call(op, axis_index("pp"), costs.links.among(ranks), costs));
}

std::vector<TimedOp> Simulator::timeline(const Scenario& scenario,
                                         const std::function<bool(int)>& wanted) const {
  std::vector<TimedOp> all;
  run(scenario, &all, wanted);
  return all;
}

double Simulator::run(const Scenario& scenario, std::vector<TimedOp>* timeline,
                      const std::function<bool(int)>& wanted) const {
  std::vector<ListTimes> times;
  for (std::size_t i = 0; i < graph_.lists.size(); ++i)
    times.emplace_back(graph_.lists[i], op_times_[i], scenario, most_slowdown_);
  std::vector<StageClocks> stages;
  for (const std::size_t list : graph_.list_of_stage)
    stages.emplace_back(graph_.lists[list], times[list]);
  std::vector<double> arrivals_s(graph_.inputs, -INFINITY);

  const auto is_shown = [&](const TaskGraph::Node& node) {
    return timeline != nullptr && node.stage == 0 &&
           (node.micro_batch < 0 || !wanted || wanted(node.micro_batch));
  };
  const auto run_tasks = [&](const TaskGraph::Node& node) {
    StageClocks& stage = stages[node.stage];
    if (node.input >= 0) stage.wait_for_input(arrivals_s[node.input]);
    const bool shown = is_shown(node);
    for (int index = node.first_task; index < node.end_task; ++index) {
      double host_s = stage.host_s(), now_s = stage.run(index);
      const Task& task = graph_.lists[graph_.list_of_stage[node.stage]].tasks[index];
      for (int op = task.first_op; shown && op < task.end_op; ++op) {
        const OpTime time = in_scenario(op_times_[0][op], scenario);
        const double start_s = std::max(now_s, host_s += time.issue_s);
        now_s = start_s + time.seconds;
        timeline->push_back({&graph_.lists[0].program->ops[op], start_s, now_s});
      }
    }
  };
  const auto run_transfers = [&](std::span<const TaskGraph::Node> partners) {
    const auto time_of = [&](const TaskGraph::Node& node) {
      return in_scenario(transfer_times_[node.transfer], scenario);
    };
    const auto ready_s = [&](const TaskGraph::Node& node) {
      return stages[node.stage].ready_to_transfer_s(time_of(node));
    };
    double together_s = 0;
    for (const TaskGraph::Node& node : partners) together_s = std::max(together_s, ready_s(node));
    for (const TaskGraph::Node& node : partners) {
      const Op& op = graph_.transfers[node.transfer].op;
      const double start_s = scenario.waits_for_partners ? together_s : ready_s(node);
      const double end_s = start_s + time_of(node).seconds;
      stages[node.stage].transfer(time_of(node), end_s, op.stream == kMainStream);
      if (node.input >= 0) arrivals_s[node.input] = end_s;
      if (is_shown(node)) timeline->push_back({&op, start_s, end_s});
    }
  };
  for (auto node = graph_.nodes.begin(); node != graph_.nodes.end();) {
    if (node->transfer < 0) {
      run_tasks(*node++);
      continue;
    }
    const auto end =
        std::ranges::find(node, graph_.nodes.end(), true, &TaskGraph::Node::last_partner) + 1;
    run_transfers({std::exchange(node, end), end});
  }
  double step_s = 0;
  for (StageClocks& stage : stages) step_s = std::max(step_s, stage.end_s());
  if (!(step_s < 1e8))
    throw bad_input(
        "this step would take more than three years, which is beyond what is simulated.");
  return step_s;
}

}  // namespace overlap::planner
