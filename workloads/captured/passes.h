#pragma once

#include "workloads/captured/blocks.h"
#include "workloads/training_step.h"

/// The ops of a captured step under a checkpoint plan, with each tensor alive as long as PyTorch
/// keeps it. This follows python/overlap_harness/pytorch/recompute.py, which applies the plan.
namespace overlap::workloads {

/// What it costs Python to note a block's call, and again to repeat it, in calls such as a view.
inline constexpr int kHostCallsForABlock = 40;

/// An op, with what data parallelism has to know of it.
struct PlacedOp {
  Op op;
  int call = kNoCall;
  /// The parameters whose gradients it completes. Whoever takes the op has to hold those.
  std::vector<std::pair<int, View>> gradients;
};

/// How much of the parameters, and of the optimizer's state and work, a rank has.
struct RankShares {
  double parameters = 1, optimizer = 1;
};

class CapturedPasses {
 public:
  /// Adds the buffers that last. Both must outlive it.
  CapturedPasses(ProgramBuilder& program, const Training& training, RankShares shares);

  /// Forward and backward. It adds their buffers to the Program, and leaves the ops to the caller.
  std::vector<PlacedOp> micro_batch(int index);
  std::vector<PlacedOp> update();

 private:
  struct Stretch {
    int first = 0, last = 0;  ///< blocks
  };
  struct Block {
    std::vector<Stretch> segments;  ///< those that it is recomputed in, the outermost first
    std::vector<const SavedTensor*> saved;
    int freed = 0;  ///< when the inputs that it holds go
    // In the micro-batch in hand:
    std::size_t depth = 0;
    bool filled = false;
    std::map<int, View> held;  ///< its inputs, by tensor
  };
  using Views = std::map<int, View>;  // by tensor

  void find_segments(const Schedule& schedule);
  bool is_dropped(const SavedTensor& saved) const;
  View new_buffer(int tensor, double share = 1);
  void add(int index, Pass pass, const std::function<View&(int)>& view_of, double share = 1);
  View copy_of(int tensor, int block, Pass pass);
  void hold(const View& view);
  void hold_until(int time, const View& view);
  void keep_input(int block, int tensor, View view, Pass pass);
  void enter(int block);
  void run_segment_again(int block);
  void run_again(int block, std::size_t depth, bool is_last, Views& made);

  ProgramBuilder& program_;
  const CapturedStep& step_;
  BlockChain chain_;
  RankShares shares_;
  std::vector<Block> blocks_;
  std::vector<int> kept_until_;                 // by tensor: by Python, or by autograd
  std::multimap<int, int> needed_, completed_;  // blocks by time, and parameters by op

  std::vector<PlacedOp> ops_;
  std::vector<View> views_;              // by tensor, as forward and backward made them
  std::vector<std::vector<View>> ends_;  // by time
  int now_ = 0, sublayer_ = 0, entry_ = 0, host_calls_ = 0;
};

/// An op that PyTorch runs beside the model's own, and that moves so many bytes.
op::Captured moving(const std::string& name, std::int64_t bytes, std::vector<View> read,
                    std::vector<View> written);

/// Its views are its whole buffer, which lives from its first use to its last.
View transient_buffer(ProgramBuilder& program, DType dtype, std::int64_t bytes, Role role);

}  // namespace overlap::workloads
