#include "workloads/parallel/pipeline_schedule.h"

#include <algorithm>
#include <numeric>

namespace overlap::workloads {
namespace {

class ScheduleBuilder {
 public:
  ScheduleBuilder(const Pipeline& pipeline, int stage) : pipeline_(pipeline), stage_(stage) {}

  /// The stage's nth PipelineAction of one direction, if it has one.
  std::optional<PipelineAction> nth(std::int64_t n, bool backward) const {
    const auto [stages, chunks, micro_batches] = pipeline_;
    if (n < 0 || n >= micro_batches * chunks) return {};
    const int round = static_cast<int>(n / stages % chunks);
    return PipelineAction{n / stages / chunks * stages + n % stages,
                          (backward ? chunks - 1 - round : round) * stages + stage_, backward};
  }

  void run(const std::optional<PipelineAction>& action) {
    if (action) all.emplace_back(*action);
  }

  /// Nothing passes beyond the ends of the model.
  void exchange(std::optional<PipelineAction> sent, std::optional<PipelineAction> received) {
    const auto exists = [&](const PipelineAction& action) {
      return action.chunk >= 0 && action.chunk < pipeline_.stages * pipeline_.chunks;
    };
    if (sent && !exists(sent->next())) sent.reset();
    if (received && !exists(received->previous())) received.reset();
    if (sent || received) all.emplace_back(SendRecv{sent, received});
  }

  PipelineSchedule all;

 private:
  Pipeline pipeline_;
  int stage_;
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
  }
}

}  // namespace

PipelineSchedule pipeline_schedule(const Pipeline& pipeline, int stage) {
  ScheduleBuilder schedule(pipeline, stage);
  (pipeline.chunks == 1 ? one_forward_one_backward : interleaved)(schedule, pipeline, stage);
  return std::move(schedule.all);
}

std::vector<std::int64_t> chunk_starts(const Pipeline& pipeline, std::int64_t layers) {
  const int stages = pipeline.stages, chunks = stages * pipeline.chunks;
  std::vector<std::int64_t> starts(chunks + 1, layers / chunks);
  for (int extra = 0; extra < layers % chunks; ++extra) {
    // The middle stages come first, then the first, from its last chunk down, and then the last.
    const int turn = extra % stages, round = extra / stages;
    const int stage = turn < stages - 2 ? turn + 1 : turn == stages - 2 ? 0 : stages - 1;
    ++starts[(stage == 0 ? pipeline.chunks - 1 - round : round) * stages + stage];
  }
  std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), std::int64_t{0});
  return starts;
}

}  // namespace overlap::workloads
