#pragma once

#include <bitset>
#include <span>

#include "workloads/training_step.h"

/// What a step does and what waits for what, with no times. A pass through a chunk of the model is
/// described once, and the graph refers to that description for every micro-batch that runs it.
namespace overlap::planner {

/// The kinds of parallelism, as a ProcessGroup's `axis` names them. The last stands for any other.
inline constexpr std::array<std::string_view, 6> kAxes{"dp", "tp", "pp", "cp", "ep", ""};
using Axes = std::bitset<kAxes.size()>;

std::size_t axis_index(std::string_view axis);

/// Consecutive ops of one stream, of which only the first waits for another stream and only the
/// last is waited for.
struct Task {
  int first_op = 0, end_op = 0;
  int stream = 0;
  int series = 0;  ///< its stream, or in the background a further number for its kind of call
  int first_wait = 0, end_wait = 0;
  /// Data parallelism's own stream. It needs no pipeline input, and gives way on a link.
  bool background = false;
};

/// Names a task by how many later ones its series has been given, which holds in every repeat.
struct Wait {
  int series = 0, tasks_ago = 0;
};

/// One Program, as tasks. A pipeline's transfers are left out, since the schedule has those.
struct TaskList {
  const Program* program = nullptr;
  std::vector<Task> tasks;
  std::vector<Wait> waits;
  int series = 0;  ///< how many there are
};

/// The Program of a pipeline stage for a few micro-batches. It stands for every stage that has the
/// same kinds of layer.
struct StageSample {
  const Program* program = nullptr;
  int stage = 0;
  std::int64_t micro_batches = 1;
  workloads::PipelineSchedule entries;  ///< what it runs
};

/// Whether a few micro-batches of the schedule itself make a sample. Otherwise they go one at a
/// time.
inline bool samples_its_schedule(const workloads::Pipeline& pipeline) {
  return pipeline.chunks == 1 && !pipeline.splits_backward();
}

struct TaskGraph {
  /// A stage runs some tasks of its list, or takes its part in a transfer.
  struct Node {
    int stage = 0;
    int first_task = 0, end_task = 0;
    int transfer = -1;
    /// The pass whose input the tasks need, or the transfer brings; -1 for none.
    int input = -1;
    int micro_batch = -1;
    /// The transfers since the last such one are partners, and start together.
    bool last_partner = false;
  };
  struct Transfer {
    Op op;
    std::vector<int> ranks;  ///< its own, and its partners'
  };

  std::vector<TaskList> lists;
  std::vector<std::size_t> list_of_stage;
  std::vector<Transfer> transfers;
  std::vector<Node> nodes;  ///< each after all that it waits for
  int inputs = 0;
};

/// For one rank's whole Program, where all ranks are alike. It must outlive the graph.
TaskGraph task_graph(const Program& program);

/// For a training step: every stage's pipeline schedule, filled with passes from its sample. The
/// samples' Programs must outlive the graph.
TaskGraph task_graph(const workloads::Training& training, std::span<const StageSample> samples,
                     const std::vector<std::size_t>& sample_of_stage);

/// A graph is made for up to so many passes through a chunk, in each direction.
inline constexpr std::int64_t kMostChunkPasses = 1 << 19;

inline bool is_simulated(const workloads::Pipeline& pipeline) {
  return pipeline.micro_batches * pipeline.stages * pipeline.chunks <= kMostChunkPasses;
}

}  // namespace overlap::planner
