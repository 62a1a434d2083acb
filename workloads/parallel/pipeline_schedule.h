#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

/// Pipeline schedules, as data. `step` builds its Programs from one, and the planner its task
/// graph, so a new schedule is a new function here.
namespace overlap::workloads {

/// Stage `s` holds the model's chunks `s`, `s + stages`, and so on.
struct Pipeline {
  int stages = 1;
  int chunks = 1;  ///< on each stage. With several, `stages` must divide `micro_batches`
  std::int64_t micro_batches = 1;
};

/// One pass of one micro-batch through one chunk.
struct PipelineAction {
  std::int64_t micro_batch = 0;
  int chunk = 0;  ///< among the whole model's
  bool backward = false;
  auto operator<=>(const PipelineAction&) const = default;

  /// The one that takes its result, and the one whose result it takes.
  PipelineAction next() const { return {micro_batch, chunk + (backward ? -1 : 1), backward}; }
  PipelineAction previous() const { return {micro_batch, chunk - (backward ? -1 : 1), backward}; }
};

/// One call, which sends the result of one PipelineAction and receives the input of another.
struct SendRecv {
  std::optional<PipelineAction> sent, received;
  bool operator==(const SendRecv&) const = default;
};

using ScheduleEntry = std::variant<PipelineAction, SendRecv>;
using PipelineSchedule = std::vector<ScheduleEntry>;

/// What a stage does, in order: 1F1B, interleaved as in Megatron where it has several chunks. The
/// stages cannot deadlock, even where every SendRecv waits for its partners.
PipelineSchedule pipeline_schedule(const Pipeline& pipeline, int stage);

/// The first layer of each of the model's chunks, and then `layers`. Chunks differ by at most one
/// layer, and so do stages; those that also hold the embedding and the head take fewer.
std::vector<std::int64_t> chunk_starts(const Pipeline& pipeline, std::int64_t layers);

}  // namespace overlap::workloads
