#include "planner/pipeline_play.h"

#include <algorithm>
#include <numeric>

#include "support/error.h"

namespace overlap::planner {
namespace {

using workloads::Handoff;
using workloads::Move;
using workloads::Turn;

constexpr std::int64_t kMostChunkRuns = 1 << 19;

/// Where the stages are in their schedules.
class Cursors {
 public:
  explicit Cursors(const workloads::Pipeline& pipeline) : next_(pipeline.stages) {
    for (int stage = 0; stage < pipeline.stages; ++stage)
      turns_.push_back(workloads::pipeline_schedule(pipeline, stage));
  }

  const Turn* at(int stage) const {
    return next_[stage] < turns_[stage].size() ? &turns_[stage][next_[stage]] : nullptr;
  }
  void pass(int stage) { ++next_[stage]; }

  /// The stages whose Handoffs meet that of `stage`, or none while one of them is not as far.
  std::vector<int> meeting(int stage) const {
    std::vector<int> members{stage};
    for (std::size_t i = 0; i < members.size(); ++i) {
      const auto& own = std::get<Handoff>(*at(members[i]));
      for (const bool sending : {true, false}) {
        const std::optional<Move>& move = sending ? own.sent : own.received;
        if (!move) continue;
        const Move theirs = sending ? move->next() : move->previous();
        const int partner = theirs.chunk % static_cast<int>(turns_.size());
        const Handoff* other = std::get_if<Handoff>(at(partner));
        if (other == nullptr || (sending ? other->received : other->sent) != theirs) return {};
        if (std::ranges::count(members, partner) == 0) members.push_back(partner);
      }
    }
    return members;
  }

 private:
  std::vector<std::vector<Turn>> turns_;
  std::vector<std::size_t> next_;
};

/// One stage's clocks.
class Clocks {
 public:
  explicit Clocks(const StageTimes& times) : times_(times) {
    for (const auto& chunk : times.chunks) {
      forward_s_ += chunk[0][kFirstBatch];
      backward_s_ += chunk[1][kLastBatch];
    }
    backward_left_s_ = backward_s_;
  }

  double ready_s() const { return std::max(main_s_, link_s_); }

  void hand(double start_s, bool both_ways, std::optional<bool> received_for, bool block) {
    const double seconds = both_ways ? times_.handoff_s : times_.one_way_s;
    link_s_ = start_s + seconds;
    if (received_for) input_[*received_for ? 1 : 0] = link_s_;
    if (block) main_s_ = link_s_;
  }

  void run(int chunk, bool backward, int kind) {
    main_s_ = std::max(main_s_, input_[backward ? 1 : 0]);
    const double seconds = times_.chunks[chunk][backward ? 1 : 0][kind];
    const auto share = [&](double part, double whole) {
      return times_.queued && whole > 0 ? part / whole : 1;
    };
    if (backward && kind == kLastBatch) {
      reduced_s_ =
          std::max(reduced_s_, main_s_ + backward_left_s_ +
                                   times_.reducing_s * share(backward_left_s_, backward_s_));
      backward_left_s_ -= seconds;
    }
    main_s_ += seconds;
    if (backward || kind != kFirstBatch) return;
    forward_done_s_ += seconds;
    const double gathered_s =
        forward_done_s_ + times_.gathering_s * share(forward_done_s_, forward_s_);
    main_s_ = std::max(main_s_, gathered_s);
  }

  double end_s() const {
    return std::max(std::max(main_s_, reduced_s_) + times_.ending_s, link_s_);
  }

 private:
  const StageTimes& times_;
  double main_s_ = 0, link_s_ = 0, reduced_s_ = 0;
  std::array<double, 2> input_{};  // when the next forward has it, and the next backward
  double forward_s_ = 0, forward_done_s_ = 0;    // of the first micro-batch
  double backward_s_ = 0, backward_left_s_ = 0;  // of the last
};

}  // namespace

bool PipelinePlay::takes(const workloads::Pipeline& pipeline) {
  return pipeline.micro_batches * pipeline.stages * pipeline.chunks <= kMostChunkRuns;
}

PipelinePlay::PipelinePlay(const workloads::Pipeline& pipeline) : pipeline_(pipeline) {
  if (!takes(pipeline)) {
    throw bad_input("--pp times --virtual-stages times --accumulate is more than the limit of {}.",
                    kMostChunkRuns);
  }
  Cursors cursors(pipeline);
  std::vector<int> moved(pipeline.stages);
  std::iota(moved.begin(), moved.end(), 0);
  const auto take = [&](int stage) {
    events_.push_back(event_of(stage, *cursors.at(stage)));
    cursors.pass(stage);
  };
  while (!moved.empty()) {
    const int stage = moved.back();
    moved.pop_back();
    while (std::get_if<Move>(cursors.at(stage)) != nullptr) take(stage);
    if (cursors.at(stage) == nullptr) continue;
    const std::vector<int> members = cursors.meeting(stage);
    for (const int member : members) take(member);
    if (!members.empty()) events_.back().ends_meeting = true;
    moved.insert(moved.end(), members.begin(), members.end());
  }
}

PipelinePlay::Event PipelinePlay::event_of(int stage, const Turn& turn) const {
  if (const auto* handoff = std::get_if<Handoff>(&turn)) {
    return {.stage = stage,
            .backward = handoff->received && handoff->received->backward,
            .sends = handoff->sent.has_value(),
            .receives = handoff->received.has_value()};
  }
  const auto& [micro_batch, chunk, backward] = std::get<Move>(turn);
  const int kind = kind_of_batch(micro_batch, pipeline_.micro_batches, backward);
  return {stage, chunk / pipeline_.stages, static_cast<std::uint8_t>(kind), backward};
}

double PipelinePlay::play(const std::vector<StageTimes>& times, bool block, bool meet) const {
  std::vector<Clocks> stages(times.begin(), times.end());
  for (auto event = events_.begin(); event != events_.end();) {
    if (event->chunk >= 0) {
      stages[event->stage].run(event->chunk, event->backward, event->kind);
      ++event;
      continue;
    }
    const auto end = std::ranges::find(event, events_.end(), true, &Event::ends_meeting) + 1;
    double start_s = 0;
    for (auto member = event; member != end; ++member)
      start_s = std::max(start_s, stages[member->stage].ready_s());
    for (; event != end; ++event) {
      Clocks& stage = stages[event->stage];
      stage.hand(meet ? start_s : stage.ready_s(), event->sends && event->receives,
                 event->receives ? std::optional(event->backward) : std::nullopt, block);
    }
  }
  return std::ranges::max_element(stages, {}, &Clocks::end_s)->end_s();
}

}  // namespace overlap::planner
