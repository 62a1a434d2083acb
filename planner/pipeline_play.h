#pragma once

#include <array>

#include "workloads/parallel/pipeline_schedule.h"

namespace overlap::planner {

/// A step's first micro-batch waits for weights, its second forward follows a backward that had
/// nothing to add to, and its last backward reduces the gradients. All other passes are alike.
inline constexpr int kKindsOfMicroBatch = 3;
inline constexpr int kFirstBatch = 0, kMiddleBatch = 1, kLastBatch = 2;

/// The one of three micro-batches whose pass is like this one.
inline int kind_of_batch(std::int64_t index, std::int64_t count, bool backward) {
  if (backward ? index + 1 == count : index > 1) return kLastBatch;
  return index == 0 ? kFirstBatch : kMiddleBatch;
}

/// What one stage takes by itself.
struct StageTimes {
  /// By its chunk, then forward or backward, then the kind of micro-batch.
  std::vector<std::array<std::array<double, kKindsOfMicroBatch>, 2>> chunks;
  /// These are transfers of weights before the first forward ends, and of gradients after the last
  /// backward. Where they are `queued`, each chunk's share goes whenever its data is there.
  double gathering_s = 0, reducing_s = 0;
  bool queued = false;
  double ending_s = 0;   ///< the optimizer's
  double handoff_s = 0;  ///< of one call that sends and receives
  double one_way_s = 0;
};

/// A pipeline's schedule, played a chunk at a time by the Simulator's rules.
class PipelinePlay {
 public:
  /// Whether its schedule is short enough.
  static bool takes(const workloads::Pipeline& pipeline);
  /// Refuses one that is not.
  explicit PipelinePlay(const workloads::Pipeline& pipeline);

  /// When the last stage ends. Where handoffs `block`, a stage does nothing else during one. Unless
  /// they `meet`, none waits for its partners.
  double play(const std::vector<StageTimes>& stages, bool block, bool meet) const;

 private:
  /// A Move, or a stage's side of a Handoff.
  struct Event {
    int stage = 0;
    int chunk = -1;         ///< among the stage's own; -1 for a Handoff
    std::uint8_t kind = 0;  ///< of micro-batch
    bool backward = false;  ///< the Move's direction, or that of the one whose input is received
    bool sends = false, receives = false;
    bool ends_meeting = false;  ///< the Handoffs since the last such one start together
  };

  Event event_of(int stage, const workloads::Turn& turn) const;

  workloads::Pipeline pipeline_;
  std::vector<Event> events_;  // each after all that it waits for
};

}  // namespace overlap::planner
