#include "workloads/parallel/pipeline_schedule.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <numeric>
#include <stdexcept>

#include <utility>

namespace overlap::workloads {
namespace {

class ScheduleBuilder {
 public:
  ScheduleBuilder(const Pipeline& pipeline, int stage) : pipeline_(pipeline), stage_(stage) {}

  /// The stage's nth PipelineAction of one direction, if it has one.
  std::optional<PipelineAction> nth(std::int64_t n, bool backward) const {
    const int stages = pipeline_.stages, chunks = pipeline_.chunks;
    if (n < 0 || n >= pipeline_.micro_batches * chunks) return {};
    const int round = static_cast<int>(n / stages % chunks);
    return PipelineAction{n / stages / chunks * stages + n % stages,
                          (backward ? chunks - 1 - round : round) * stages + stage_, backward};
  }

  void run(const std::optional<PipelineAction>& action) {
    if (!action) return;
    all.emplace_back(*action);
    if (action->backward && pipeline_.splits_backward())
      put_off_.push_back({action->micro_batch, action->chunk, true, true});
  }

  /// Makes weights' gradients, in the order in which they were put off, until so many are left.
  void catch_up(std::size_t left = 0) {
    for (; put_off_.size() > left; put_off_.pop_front()) all.emplace_back(put_off_.front());
  }
  std::size_t put_off() const { return put_off_.size(); }

  /// Nothing passes beyond the ends of the model, or between two chunks of one stage.
  void exchange(std::optional<PipelineAction> sent, std::optional<PipelineAction> received) {
    const auto is_elsewhere = [&](const PipelineAction& action) {
      return pipeline_.has(action) && pipeline_.stage_of(action.chunk) != stage_;
    };
    if (sent && !is_elsewhere(sent->next())) sent.reset();
    if (received && !is_elsewhere(received->previous())) received.reset();
    if (sent || received) all.emplace_back(SendRecv{sent, received});
  }

  PipelineSchedule all;

 private:
  const Pipeline& pipeline_;
  int stage_;
  std::deque<PipelineAction> put_off_;
};

/// A stage runs ahead by one forward for each stage after it. From then on, each exchange with a
/// neighbour carries an activation one way and a gradient the other.
void one_forward_one_backward(ScheduleBuilder& schedule, const Pipeline& pipeline, int stage) {
  const std::int64_t ahead =
      std::min<std::int64_t>(pipeline.stages - 1 - stage, pipeline.micro_batches);
  schedule.exchange({}, schedule.nth(0, false));
  for (std::int64_t n = 0; n < ahead; ++n) {
    schedule.run(schedule.nth(n, false));
    schedule.exchange(schedule.nth(n, false), schedule.nth(n + 1, false));
  }
  for (std::int64_t n = 0; n < pipeline.micro_batches; ++n) {
    schedule.run(schedule.nth(n + ahead, false));
    schedule.exchange(schedule.nth(n + ahead, false), schedule.nth(n, true));
    schedule.run(schedule.nth(n, true));
    schedule.exchange(schedule.nth(n, true), schedule.nth(n + ahead + 1, false));
    schedule.catch_up(stage);
  }
}

/// All stages keep one beat: a forward, whose result moves round the ring, then a backward, whose
/// result moves the other way. So each transfer has the other pass to run beside.
void interleaved(ScheduleBuilder& schedule, const Pipeline& pipeline, int stage) {
  const std::int64_t first_backward =
      std::int64_t{pipeline.stages} * (pipeline.chunks + 1) - 2 - stage;
  for (std::int64_t beat = 0; beat < first_backward + pipeline.micro_batches * pipeline.chunks;
       ++beat) {
    for (const bool backward : {false, true}) {
      const std::int64_t n = beat - (backward ? first_backward : stage);
      schedule.run(schedule.nth(n, backward));
      schedule.exchange(schedule.nth(n, backward), schedule.nth(n + 1, backward));
    }
    schedule.catch_up(stage);
  }
}

/// 1F1B, interleaved as in Megatron where a stage has several chunks. With a split backward it is
/// ZB-H1 of Qi et al., "Zero Bubble Pipeline Parallelism": a stage puts off one pass's weight
/// gradients for each stage before it, and those fill its wait at the end.
PipelineSchedule round_the_stages(const Pipeline& pipeline, int stage) {
  ScheduleBuilder schedule(pipeline, stage);
  (pipeline.chunks == 1 ? one_forward_one_backward : interleaved)(schedule, pipeline, stage);
  schedule.catch_up();
  return std::move(schedule.all);
}

/// Passes that a stage starts once all their inputs are there, with no call between them.
using PassGroup = std::vector<PipelineAction>;

PassGroup passes_in(const PipelineSchedule& schedule) {
  PassGroup passes;
  for (const ScheduleEntry& entry : schedule) {
    if (const auto* action = std::get_if<PipelineAction>(&entry)) passes.push_back(*action);
  }
  return passes;
}

/// DeepSeek's DualPipeV, in the order that PyTorch gives it. A stage has one chunk on the way down
/// and one on the way up, and in the steady state pairs a forward of one with a backward of the
/// other.
std::vector<PassGroup> dualpipe_v(const Pipeline& pipeline, int stage) {
  constexpr int down = 0, up = 1;
  const int later = pipeline.stages - 1 - stage;
  ScheduleBuilder schedule(pipeline, stage);
  std::vector<PassGroup> groups;
  std::array<std::array<std::int64_t, 2>, 2> done{};  // by chunk and direction
  const auto end_group = [&] { groups.push_back(passes_in(std::exchange(schedule.all, {}))); };
  const auto run = [&](int chunk, bool backward) {
    std::int64_t& count = done[chunk][backward ? 1 : 0];
    if (count < pipeline.micro_batches)
      schedule.run(PipelineAction{count++, pipeline.chunk_of(stage, chunk), backward});
  };
  const auto alone = [&](int chunk, bool backward) {
    run(chunk, backward);
    end_group();
  };
  const auto whole_backward = [&](int chunk) {
    run(chunk, true);
    schedule.catch_up();
    end_group();
  };
  for (int i = 0; i < 2 * later; ++i) alone(down, false);
  for (int i = 0; i <= stage; ++i) {
    alone(down, false);
    alone(up, false);
  }
  for (int i = 0; i < later; ++i) {
    alone(up, true);
    schedule.catch_up();
    end_group();
    alone(up, false);
  }
  while (done[up][0] < pipeline.micro_batches) {
    // The last stage's first forward need not wait for its first gradient.
    done[up][1] == 0 ? alone(down, false) : run(down, false);
    whole_backward(up);
    run(up, false);
    whole_backward(down);
  }
  // The second half of the last rounds puts off its weight gradients, which fill the waits below.
  for (int i = 0; i < 2 * (stage + 1); ++i)
    i <= stage ? whole_backward(i % 2 == 0 ? up : down) : alone(i % 2 == 0 ? up : down, true);
  for (int i = 0; i < later; ++i) {
    schedule.catch_up(schedule.put_off() - 1);
    end_group();
    alone(down, true);
  }
  schedule.catch_up();
  end_group();
  return groups;
}

/// Adds the calls for results that have just been made. All stages take them in one order, with
/// every other link first, so that no chain of waits forms. Each call goes both ways where it can.
void add_transfers(const Pipeline& pipeline, const PassGroup& ended,
                   std::vector<PipelineSchedule>& schedules) {
  // By a link's parity and its first stage: what that stage sends, and what the next one does.
  std::map<std::pair<int, int>, std::array<PassGroup, 2>> links;
  for (const PipelineAction& action : ended) {
    const int from = pipeline.stage_of(action.chunk), to = pipeline.stage_of(action.next().chunk);
    const int first = std::min(from, to);
    if (from != to) links[{first % 2, first}][from - first].push_back(action);
  }
  for (const auto& [link, sent] : links) {
    for (std::size_t i = 0; i < std::max(sent[0].size(), sent[1].size()); ++i) {
      for (const int side : {0, 1}) {
        SendRecv call;
        if (i < sent[side].size()) call.sent = sent[side][i];
        if (i < sent[1 - side].size()) call.received = sent[1 - side][i].next();
        schedules[link.second + side].emplace_back(call);
      }
    }
  }
}

/// Places the calls between groups of passes, by running the stages on a clock on which each pass
/// takes one tick. A result travels as soon as its group has ended.
std::vector<PipelineSchedule> with_transfers(const Pipeline& pipeline,
                                             const std::vector<std::vector<PassGroup>>& groups) {
  std::vector<PipelineSchedule> schedules(pipeline.stages);
  std::vector<std::size_t> next(pipeline.stages), ticks_left(pipeline.stages);
  // By chunk and direction: the micro-batches whose input has come, which they do in order.
  std::vector<std::int64_t> arrived(2 * static_cast<std::size_t>(pipeline.all_chunks()));
  const auto arrived_for = [&](const PipelineAction& action) -> std::int64_t& {
    return arrived[2 * action.chunk + (action.backward ? 1 : 0)];
  };
  const auto has_input = [&](const PipelineAction& action) {
    return action.weights || !pipeline.has(action.previous()) ||
           action.micro_batch < arrived_for(action);
  };
  for (bool moved = true; std::exchange(moved, false);) {
    PassGroup ended;
    for (int stage = 0; stage < pipeline.stages; ++stage) {
      if (next[stage] == groups[stage].size()) continue;
      const PassGroup& group = groups[stage][next[stage]];
      if (ticks_left[stage] == 0) {
        if (!std::ranges::all_of(group, has_input)) continue;
        schedules[stage].insert(schedules[stage].end(), group.begin(), group.end());
        ticks_left[stage] = std::max<std::size_t>(group.size(), 1);
      }
      moved = true;
      if (--ticks_left[stage] > 0) continue;
      std::ranges::copy_if(group, std::back_inserter(ended), [&](const PipelineAction& action) {
        return !action.weights && pipeline.has(action.next());
      });
      ++next[stage];
    }
    for (const PipelineAction& action : ended) ++arrived_for(action.next());
    add_transfers(pipeline, ended, schedules);
  }
  for (int stage = 0; stage < pipeline.stages; ++stage) {
    if (next[stage] < groups[stage].size()) throw std::logic_error("a pipeline schedule deadlocks");
  }
  return schedules;
}

/// By stage.
std::vector<std::int64_t> even_stages(const Pipeline& pipeline, std::int64_t layers) {
  const int stages = pipeline.stages;
  std::vector<std::int64_t> held(stages, layers / stages);
  // The odd layers go to the middle stages, and to the one with the head last of all.
  for (int turn = 0; turn < layers % stages; ++turn)
    ++held[turn < stages - 2 ? turn + 1 : stages - 1 - pipeline.head_stage()];
  return held;
}

}  // namespace

std::vector<std::string> schedule_names() { return {"1f1b", "zero-bubble", "dualpipe-v"}; }

std::vector<PipelineAction> pass_order(const Pipeline& pipeline, int stage) {
  if (pipeline.kind != ScheduleKind::dualpipe_v)
    return passes_in(round_the_stages(pipeline, stage));
  std::vector<PipelineAction> order;
  for (const PassGroup& group : dualpipe_v(pipeline, stage))
    order.insert(order.end(), group.begin(), group.end());
  return order;
}

std::vector<PipelineSchedule> pipeline_schedules(const Pipeline& pipeline) {
  const auto by_stage = [&](auto make) {
    std::vector<decltype(make(pipeline, 0))> all(pipeline.stages);
    for (int stage = 0; stage < pipeline.stages; ++stage) all[stage] = make(pipeline, stage);
    return all;
  };
  return pipeline.kind == ScheduleKind::dualpipe_v ? with_transfers(pipeline, by_stage(dualpipe_v))
                                                   : by_stage(round_the_stages);
}

PipelineSchedule one_at_a_time(const Pipeline& pipeline, int stage) {
  ScheduleBuilder schedule(pipeline, stage);
  for (std::int64_t micro_batch = 0; micro_batch < pipeline.micro_batches; ++micro_batch) {
    for (int turn = 0; turn < 2 * pipeline.chunks; ++turn) {
      const bool backward = turn >= pipeline.chunks;
      const int chunk = pipeline.chunk_of(stage, backward ? 2 * pipeline.chunks - 1 - turn : turn);
      const PipelineAction action{micro_batch, chunk, backward};
      schedule.exchange({}, action);
      schedule.run(action);
      schedule.exchange(action, {});
      schedule.catch_up();
    }
  }
  return std::move(schedule.all);
}

std::vector<std::int64_t> chunk_starts(const Pipeline& pipeline, std::int64_t layers) {
  std::vector<std::int64_t> sizes = pipeline.layers;
  if (std::ssize(sizes) != pipeline.all_chunks()) {
    const std::vector<std::int64_t> held = sizes.empty() ? even_stages(pipeline, layers) : sizes;
    const int chunks = pipeline.chunks;
    sizes.resize(pipeline.all_chunks());
    for (int stage = 0; stage < pipeline.stages; ++stage) {
      // The embedding's chunk is the last to get an odd layer, or else the head's.
      const bool from_the_end = stage == 0 && pipeline.head_stage() != 0;
      for (int turn = 0; turn < chunks; ++turn)
        sizes[pipeline.chunk_of(stage, from_the_end ? chunks - 1 - turn : turn)] =
            held[stage] / chunks + (turn < held[stage] % chunks ? 1 : 0);
    }
  }
  sizes.push_back(0);
  std::exclusive_scan(sizes.begin(), sizes.end(), sizes.begin(), std::int64_t{0});
  return sizes;
}

}  // namespace overlap::workloads
