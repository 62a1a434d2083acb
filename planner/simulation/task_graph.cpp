#include "planner/simulation/task_graph.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "program/order.h"
#include "support/error.h"

namespace overlap::planner {
namespace {

using workloads::PipelineAction;
using workloads::PipelineSchedule;
using workloads::SendRecv;

bool is_transfer(const Op& op) {
  return op.communication() != nullptr && op.communication()->between_stages;
}

/// No task runs across one of `cuts`, which are positions among the ops.
TaskList list_tasks(const Program& program, const std::vector<int>& cuts) {
  const std::vector<Op>& ops = program.ops;
  const Waits waits = Order(program).waits();
  std::vector<bool> starts_task(ops.size() + 1);
  for (const int cut : cuts) starts_task[cut] = true;
  for (const std::vector<int>& awaited : waits) {
    for (const int op : awaited) starts_task[op + 1] = true;
  }
  TaskList list{&program};
  std::vector<int> given(program.streams.size());       // tasks so far, by series
  std::vector<std::pair<int, int>> places(ops.size());  // of an op's task: a series, and its count
  // Passes mix their gathers and reductions in more ways than a sample shows, so each counts apart.
  std::map<std::pair<int, op::Primitive>, int> series_of_call;
  for (int i = 0; i < std::ssize(ops); ++i) {
    if (is_transfer(ops[i])) continue;
    Task task{i, i, ops[i].stream, ops[i].stream, static_cast<int>(list.waits.size())};
    task.background = task.stream == kCommStream;
    if (task.background) {
      const op::Communicate* call = ops[i].communication();
      const auto [known, added] = series_of_call.try_emplace(
          call ? std::pair(call->group, call->primitive) : std::pair(-1, op::Primitive()),
          given.size());
      if (added) given.push_back(0);
      task.series = known->second;
    }
    const bool continues = !list.tasks.empty() && list.tasks.back().end_op == i &&
                           list.tasks.back().stream == task.stream && waits[i].empty() &&
                           !starts_task[i] && !task.background;
    if (!continues) {
      for (const int op : waits[i]) {
        const auto [series, count] = places[op];
        if (!is_transfer(ops[op])) list.waits.push_back({series, given[series] - count});
      }
      task.end_wait = static_cast<int>(list.waits.size());
      list.tasks.push_back(task);
      ++given[task.series];
    }
    list.tasks.back().end_op = i + 1;
    places[i] = {task.series, given[task.series]};
  }
  list.series = static_cast<int>(given.size());
  return list;
}

/// What makes two passes through one chunk differ, as bits with the weightiest highest. The first
/// waits for weights and adds to no gradient, the last backward reduces the gradients, and FSDP
/// still holds some weights where the direction has just changed or is about to.
unsigned situation_at(PipelineSchedule::const_iterator entry, const PipelineSchedule& schedule,
                      const workloads::Pipeline& pipeline) {
  const auto& own = std::get<PipelineAction>(*entry);
  const auto turns = [&](auto from, auto to) {
    const auto other = std::find_if(from, to, [](auto& one) { return one.index() == 0; });
    return samples_its_schedule(pipeline) && other != to &&
           std::get<0>(*other).backward != own.backward;
  };
  unsigned bits = 0;
  for (const bool bit :
       {own.micro_batch == 0, own.backward && own.micro_batch + 1 == pipeline.micro_batches,
        turns(std::reverse_iterator(entry), schedule.rend()), turns(entry + 1, schedule.end()),
        !own.backward && own.micro_batch == 1})
    bits = 2 * bits + (bit ? 1 : 0);
  return bits;
}

/// A sample's tasks, cut into what comes before any pass, the passes, and what follows them all.
class SampledPasses {
 public:
  SampledPasses(const StageSample& sample, workloads::Pipeline pipeline)
      : stages_(pipeline.stages) {
    pipeline.micro_batches = sample.micro_batches;
    const std::vector<Op>& ops = sample.program->ops;
    // Ops of no entry, such as a bucket's call, go with the entry before them.
    int end = static_cast<int>(ops.size());
    while (ops[end - 1].schedule_entry < 0) --end;
    std::vector<int> cuts{0};
    for (auto entry = sample.entries.begin(); entry != sample.entries.end(); ++entry) {
      const auto* action = std::get_if<PipelineAction>(&*entry);
      if (action == nullptr) continue;
      variants_[kind_of(*action)].push_back(
          {situation_at(entry, sample.entries, pipeline), cuts.size()});
      int first = cuts.back();
      while (first < end && ops[first].schedule_entry < entry - sample.entries.begin()) ++first;
      cuts.push_back(first);
    }
    cuts.push_back(end);
    list = list_tasks(*sample.program, cuts);
    cuts.push_back(static_cast<int>(ops.size()));
    for (const int cut : cuts) {
      first_tasks_.push_back(static_cast<int>(
          std::ranges::lower_bound(list.tasks, cut, {}, &Task::first_op) - list.tasks.begin()));
    }
  }

  TaskGraph::Node opening(int stage) const { return node(stage, 0); }
  TaskGraph::Node ending(int stage) const { return node(stage, first_tasks_.size() - 2); }
  /// The sampled pass whose situation is nearest.
  TaskGraph::Node pass(int stage, const PipelineAction& action, unsigned situation) const {
    const auto distance = [&](const Variant& variant) { return variant.situation ^ situation; };
    return node(stage, std::ranges::min(variants_.at(kind_of(action)), {}, distance).part);
  }

  TaskList list;

 private:
  struct Variant {
    unsigned situation;
    std::size_t part;
  };

  /// The same for passes that do the same work, on whichever stage.
  PipelineAction kind_of(const PipelineAction& action) const {
    return {0, action.chunk / stages_, action.backward, action.weights};
  }

  TaskGraph::Node node(int stage, std::size_t part) const {
    return {stage, first_tasks_[part], first_tasks_[part + 1]};
  }

  int stages_;
  std::map<PipelineAction, std::vector<Variant>> variants_;
  std::vector<int> first_tasks_;  // by part
};

/// Walks all stages' schedules at once, so that each node comes after what it waits for.
class GraphBuilder {
 public:
  GraphBuilder(const workloads::Training& training, std::span<const StageSample> samples,
               const std::vector<std::size_t>& sample_of_stage)
      : pipeline_(training.pipeline()),
        ranks_(training.mesh().group(workloads::Axis::pp, 0)),
        next_(pipeline_.stages) {
    if (!is_simulated(pipeline_)) {
      throw bad_input(
          "--pp times --virtual-stages times --accumulate is more than the limit of {}.",
          kMostChunkPasses);
    }
    graph.list_of_stage = sample_of_stage;
    graph.inputs = input_of({pipeline_.micro_batches, 0, false});
    for (const StageSample& sample : samples) sampled_.emplace_back(sample, pipeline_);
    if (pipeline_.stages > 1) send_ = *std::ranges::find_if(samples[0].program->ops, is_transfer);
    schedules_ = pipeline_schedules(pipeline_);
    for (int stage = 0; stage < pipeline_.stages; ++stage)
      graph.nodes.push_back(passes_of(stage).opening(stage));
    follow_schedules();
    for (int stage = 0; stage < pipeline_.stages; ++stage) {
      if (entry_at(stage) != nullptr) throw std::logic_error("a pipeline schedule deadlocks");
      graph.nodes.push_back(passes_of(stage).ending(stage));
    }
    for (SampledPasses& passes : sampled_) graph.lists.push_back(std::move(passes.list));
  }

  TaskGraph graph;

 private:
  const SampledPasses& passes_of(int stage) const { return sampled_[graph.list_of_stage[stage]]; }
  const workloads::ScheduleEntry* entry_at(int stage) const {
    return next_[stage] < std::ssize(schedules_[stage]) ? &schedules_[stage][next_[stage]]
                                                        : nullptr;
  }
  int stage_of(const PipelineAction& action) const { return pipeline_.stage_of(action.chunk); }
  int input_of(const PipelineAction& action) const {
    const std::int64_t pass =
        action.micro_batch * pipeline_.stages * pipeline_.chunks + action.chunk;
    return static_cast<int>(2 * pass + (action.backward ? 1 : 0));
  }

  void follow_schedules() {
    std::vector<int> movable(pipeline_.stages);
    std::iota(movable.begin(), movable.end(), 0);
    while (!movable.empty()) {
      const int stage = movable.back();
      movable.pop_back();
      while (const auto* action = std::get_if<PipelineAction>(entry_at(stage))) add(stage, *action);
      if (entry_at(stage) == nullptr) continue;
      const std::vector<int> partners = partners_of(stage);
      for (const int partner : partners) add(partner, std::get<SendRecv>(*entry_at(partner)));
      if (!partners.empty()) graph.nodes.back().last_partner = true;
      movable.insert(movable.end(), partners.begin(), partners.end());
    }
  }

  /// The stages whose transfers start together with that of `stage`, or none while one of them has
  /// not got as far.
  std::vector<int> partners_of(int stage) const {
    std::vector<int> partners{stage};
    for (std::size_t i = 0; i < partners.size(); ++i) {
      const auto& own = std::get<SendRecv>(*entry_at(partners[i]));
      for (const bool sending : {true, false}) {
        const std::optional<PipelineAction>& action = sending ? own.sent : own.received;
        if (!action) continue;
        const PipelineAction theirs = sending ? action->next() : action->previous();
        const SendRecv* other = std::get_if<SendRecv>(entry_at(stage_of(theirs)));
        if (other == nullptr || (sending ? other->received : other->sent) != theirs) return {};
        if (std::ranges::count(partners, stage_of(theirs)) == 0)
          partners.push_back(stage_of(theirs));
      }
    }
    return partners;
  }

  void add(int stage, const PipelineAction& action) {
    const PipelineSchedule& schedule = schedules_[stage];
    TaskGraph::Node node = passes_of(stage).pass(
        stage, action, situation_at(schedule.begin() + next_[stage], schedule, pipeline_));
    if (!action.weights) node.input = input_of(action);
    node.micro_batch = static_cast<int>(action.micro_batch);
    graph.nodes.push_back(node);
    ++next_[stage];
  }

  void add(int stage, const SendRecv& exchange) {
    const auto& [sent, received] = exchange;
    const int to = sent ? stage_of(sent->next()) : -1;
    const int from = received ? stage_of(received->previous()) : -1;
    const auto [known, added] =
        transfers_.try_emplace({stage, to, from}, static_cast<int>(graph.transfers.size()));
    if (added) {
      TaskGraph::Transfer transfer{send_, {ranks_[stage]}};
      auto& call = std::get<op::Communicate>(transfer.op.work);
      call.to = received ? call.from : View{};
      if (!sent) call.from = {};
      if (sent) transfer.ranks.push_back(ranks_[to]);
      if (received && from != to) transfer.ranks.push_back(ranks_[from]);
      graph.transfers.push_back(std::move(transfer));
    }
    graph.nodes.push_back({.stage = stage,
                           .transfer = known->second,
                           .input = received ? input_of(*received) : -1,
                           .micro_batch = static_cast<int>((sent ? sent : received)->micro_batch)});
    ++next_[stage];
  }

  workloads::Pipeline pipeline_;
  std::vector<int> ranks_;
  std::vector<SampledPasses> sampled_;
  Op send_;  // the first stage's first, whose size and stream all transfers have
  std::map<std::array<int, 3>, int> transfers_;
  // By stage.
  std::vector<PipelineSchedule> schedules_;
  std::vector<std::ptrdiff_t> next_;
};

}  // namespace

std::size_t axis_index(std::string_view axis) {
  return std::find(kAxes.begin(), kAxes.end() - 1, axis) - kAxes.begin();
}

TaskGraph task_graph(const Program& program) {
  TaskGraph graph{{list_tasks(program, {})}, {0}};
  graph.nodes.push_back({.end_task = static_cast<int>(graph.lists[0].tasks.size())});
  return graph;
}

TaskGraph task_graph(const workloads::Training& training, std::span<const StageSample> samples,
                     const std::vector<std::size_t>& sample_of_stage) {
  return std::move(GraphBuilder(training, samples, sample_of_stage).graph);
}

}  // namespace overlap::planner
