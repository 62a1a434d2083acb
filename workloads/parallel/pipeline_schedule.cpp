#include "workloads/parallel/pipeline_schedule.h"

#include <algorithm>
#include <numeric>

namespace overlap::workloads {
namespace {

class Turns {
 public:
  Turns(const Pipeline& pipeline, int stage) : pipeline_(pipeline), stage_(stage) {}

  /// The stage's nth Move of one direction, if it has one.
  std::optional<Move> nth(std::int64_t n, bool backward) const {
    const auto [stages, chunks, micro_batches] = pipeline_;
    if (n < 0 || n >= micro_batches * chunks) return {};
    const int round = static_cast<int>(n / stages % chunks);
    return Move{n / stages / chunks * stages + n % stages,
                (backward ? chunks - 1 - round : round) * stages + stage_, backward};
  }

  void run(const std::optional<Move>& move) {
    if (move) all.emplace_back(*move);
  }

  /// Nothing passes beyond the ends of the model.
  void hand(std::optional<Move> sent, std::optional<Move> received) {
    const auto exists = [&](const Move& move) {
      return move.chunk >= 0 && move.chunk < pipeline_.stages * pipeline_.chunks;
    };
    if (sent && !exists(sent->next())) sent.reset();
    if (received && !exists(received->previous())) received.reset();
    if (sent || received) all.emplace_back(Handoff{sent, received});
  }

  std::vector<Turn> all;

 private:
  Pipeline pipeline_;
  int stage_;
};

/// A stage runs ahead by one forward for each stage after it. From then on, each exchange with a
/// neighbour carries an activation one way and a gradient the other.
void one_forward_one_backward(Turns& turns, const Pipeline& pipeline, int stage) {
  const std::int64_t ahead =
      std::min<std::int64_t>(pipeline.stages - 1 - stage, pipeline.micro_batches);
  turns.hand({}, turns.nth(0, false));
  for (std::int64_t n = 0; n < ahead; ++n) {
    turns.run(turns.nth(n, false));
    turns.hand(turns.nth(n, false), turns.nth(n + 1, false));
  }
  for (std::int64_t n = 0; n < pipeline.micro_batches; ++n) {
    turns.run(turns.nth(n + ahead, false));
    turns.hand(turns.nth(n + ahead, false), turns.nth(n, true));
    turns.run(turns.nth(n, true));
    turns.hand(turns.nth(n, true), turns.nth(n + ahead + 1, false));
  }
}

/// All stages keep one beat: a forward, whose result moves round the ring, then a backward, whose
/// result moves the other way. So each transfer has the other pass to run beside.
void interleaved(Turns& turns, const Pipeline& pipeline, int stage) {
  const std::int64_t first_backward =
      std::int64_t{pipeline.stages} * (pipeline.chunks + 1) - 2 - stage;
  for (std::int64_t beat = 0; beat < first_backward + pipeline.micro_batches * pipeline.chunks;
       ++beat) {
    for (const bool backward : {false, true}) {
      const std::int64_t n = beat - (backward ? first_backward : stage);
      turns.run(turns.nth(n, backward));
      turns.hand(turns.nth(n, backward), turns.nth(n + 1, backward));
    }
  }
}

}  // namespace

std::vector<Turn> pipeline_schedule(const Pipeline& pipeline, int stage) {
  Turns turns(pipeline, stage);
  (pipeline.chunks == 1 ? one_forward_one_backward : interleaved)(turns, pipeline, stage);
  return std::move(turns.all);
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
