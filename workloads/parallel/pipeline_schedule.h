#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

/// Pipeline schedules, as data. `step` builds its Programs from one, and the planner its task
/// graph, so a new schedule is a new function here.
namespace overlap::workloads {

enum class ScheduleKind { one_f_one_b, zero_bubble, dualpipe_v };

std::vector<std::string> schedule_names();

/// One pass of one micro-batch through one chunk.
struct PipelineAction {
  std::int64_t micro_batch = 0;
  int chunk = 0;  ///< among the whole model's
  bool backward = false;
  bool weights = false;  ///< the second half of a backward that is split: the weights' gradients
  auto operator<=>(const PipelineAction&) const = default;

  /// The one that takes its result, and the one whose result it takes.
  PipelineAction next() const { return {micro_batch, chunk + (backward ? -1 : 1), backward}; }
  PipelineAction previous() const { return {micro_batch, chunk - (backward ? -1 : 1), backward}; }
};

/// The model's chunks go round the stages, or with DualPipeV down them and back up.
struct Pipeline {
  int stages = 1;
  int chunks = 1;  ///< on each stage
  std::int64_t micro_batches = 1;
  ScheduleKind kind = ScheduleKind::one_f_one_b;
  /// Of each chunk or of each stage, where the user has said so.
  std::vector<std::int64_t> layers;

  int all_chunks() const { return stages * chunks; }
  bool has(const PipelineAction& action) const {
    return action.chunk >= 0 && action.chunk < all_chunks();
  }
  int stage_of(int chunk) const {
    return kind == ScheduleKind::dualpipe_v && chunk >= stages ? all_chunks() - 1 - chunk
                                                               : chunk % stages;
  }
  /// The stage's `index`th. The way back is `chunk / stages`.
  int chunk_of(int stage, int index) const {
    return kind == ScheduleKind::dualpipe_v && index > 0 ? all_chunks() - 1 - stage
                                                         : index * stages + stage;
  }
  int head_stage() const { return stage_of(all_chunks() - 1); }
  /// Whether a backward leaves the weights' gradients to a later PipelineAction.
  bool splits_backward() const { return kind != ScheduleKind::one_f_one_b; }
};

/// One call, which sends the result of one PipelineAction and receives the input of another.
struct SendRecv {
  std::optional<PipelineAction> sent, received;
  bool operator==(const SendRecv&) const = default;
};

using ScheduleEntry = std::variant<PipelineAction, SendRecv>;
using PipelineSchedule = std::vector<ScheduleEntry>;

/// The passes of one stage, in order.
std::vector<PipelineAction> pass_order(const Pipeline& pipeline, int stage);

/// By stage: its passes, and the calls between them. The stages cannot deadlock, even where every
/// SendRecv waits for its partners.
std::vector<PipelineSchedule> pipeline_schedules(const Pipeline& pipeline);

/// Takes each micro-batch through all of a stage's chunks and back before the next one starts. It
/// is a short way to see every kind of pass, and is never run.
PipelineSchedule one_at_a_time(const Pipeline& pipeline, int stage);

/// The first layer of each of the model's chunks, and then `layers`. Unless the pipeline has its
/// own numbers, chunks differ by at most one layer, and so do stages; those that also hold the
/// embedding and the head take fewer, which may be none.
std::vector<std::int64_t> chunk_starts(const Pipeline& pipeline, std::int64_t layers);

}  // namespace overlap::workloads
