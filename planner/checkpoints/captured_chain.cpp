#include "planner/checkpoints/captured_chain.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "program/memory_plan.h"
#include "workloads/captured/passes.h"

namespace overlap::planner {
namespace {

using workloads::BlockChain;
using workloads::CapturedStep;
using workloads::kNever;

/// Of a block's forward: enough to make the solver prefer single blocks where they do as well.
constexpr double kForAGather = 0.05;

/// Who needs an activation in backward, or to run again.
struct TensorUsers {
  int first_saver = kNever;  ///< sublayers, as are the next
  std::set<int> handed_to;   ///< straight from the one before
  int first_other_taker = kNever;
  bool stays = false;  ///< whatever is recomputed
};

std::vector<TensorUsers> users_of_tensors(const CapturedStep& step, const BlockChain& blocks) {
  std::vector<TensorUsers> users(step.tensors.size());
  for (const workloads::SavedTensor& saved : step.saved) {
    if (saved.freed <= step.first_backward) continue;
    const int block = blocks.block_of(saved.call);
    TensorUsers& own = users[saved.tensor];
    own.stays |= block < 0;
    if (block >= 0) own.first_saver = std::min(own.first_saver, blocks.sublayer_of(block));
  }
  for (int block = 0; block < blocks.size(); ++block) {
    const int sublayer = blocks.sublayer_of(block);
    for (std::size_t i = 0; i < blocks.sources(block).size(); ++i) {
      const int source = blocks.sources(block)[i];
      TensorUsers& own = users[blocks.call(block).inputs[i].tensor];
      if (source < 0 || blocks.sublayer_of(source) + 1 < sublayer) {
        own.first_other_taker = std::min(own.first_other_taker, sublayer);
      } else if (blocks.sublayer_of(source) < sublayer) {
        own.handed_to.insert(sublayer);
      }
    }
  }
  return users;
}

/// What a plan can free. All else that is alive counts as `beside`.
void add_kept_sizes(Chain& chain, const CapturedStep& step, const std::vector<TensorUsers>& users) {
  for (std::size_t i = 0; i < users.size(); ++i) {
    const auto& [role, bytes, freed, first_write, last_write] = step.tensors[i];
    const TensorUsers& own = users[i];
    if (role != Role::activation || own.stays || freed > step.first_backward) continue;
    if (own.first_other_taker != kNever) {
      if (own.first_saver == kNever) chain[own.first_other_taker].other_inputs += bytes;
      continue;
    }
    if (own.first_saver != kNever) chain[own.first_saver].kept += bytes;
    for (const int taker : own.handed_to)
      (own.first_saver < taker ? chain[taker - 1].output : chain[taker].input) += bytes;
  }
}

/// The most that the ops from `first` to `end` have made and not yet freed.
std::int64_t forward_peak_of(const CapturedStep& step, int first, int end,
                             const std::function<bool(int)>& is_kept) {
  std::vector<std::int64_t> change(end - first + 1);
  for (int op = first; op < end; ++op) {
    const auto lives = [&](std::int64_t bytes, int until) {
      change[op - first] += bytes;
      change[std::clamp(until, op + 1, end) - first] -= bytes;
    };
    lives(step.ops[op].kernel->workspace_bytes, op + 1);
    for (const int tensor : step.ops[op].writes) {
      const workloads::CapturedTensor& made = step.tensors[tensor];
      if (made.first_write == op && made.role == Role::activation)
        lives(made.bytes, is_kept(tensor) ? end : made.freed);
    }
  }
  std::partial_sum(change.begin(), change.end(), change.begin());
  return std::ranges::max(change);
}

void add_forwards(Chain& chain, const CapturedStep& step, const BlockChain& blocks,
                  const std::vector<TensorUsers>& users, const OpCost& cost, bool is_sharded) {
  std::vector<int> last_saves(chain.size());
  for (const workloads::SavedTensor& saved : step.saved) {
    if (const int block = blocks.block_of(saved.call); block >= 0)
      last_saves[blocks.sublayer_of(block)] = saved.saved;
  }
  for (int index = 0; index + 1 < std::ssize(chain); ++index) {
    Sublayer& sublayer = chain[index];
    const int first = blocks.first_block(index), end = blocks.first_block(index + 1);
    const int first_op = blocks.call(first).first_op, end_op = blocks.call(end - 1).end_op;
    const auto saved = [&](int tensor) { return users[tensor].first_saver <= index; };
    sublayer.forward_peak =
        sublayer.input + forward_peak_of(step, first_op, end_op, [](int) { return false; });
    sublayer.record_peak = sublayer.input + forward_peak_of(step, first_op, end_op, saved);
    op::Captured bookkeeping = workloads::moving("", 0, {}, {});
    bookkeeping.host_calls = 2 * workloads::kHostCallsForABlock * (end - first);
    // Even a block with no ops is never recomputed for nothing.
    sublayer.forward_s = cost({bookkeeping}) + 1e-6;
    for (int op = first_op; op < end_op; ++op) {
      const workloads::CapturedOp& own = step.ops[op];
      const double seconds =
          cost({op::Captured{.kernel = own.kernel, .host_calls = own.host_calls}});
      sublayer.forward_s += seconds;
      if (op >= last_saves[index]) sublayer.skipped_s += seconds;
    }
    // FSDP gathers a stretch's other blocks once more, which the solver does not count.
    if (is_sharded) sublayer.skipped_s += kForAGather * (sublayer.forward_s - sublayer.skipped_s);
  }
}

/// From what is alive in the last micro-batch, beyond what the sublayers before have kept.
void add_backwards(Chain& chain, const Program& program, int entry, const OpCost& cost) {
  const std::vector<std::int64_t> live =
      live_bytes_by_op(program, [](const Buffer& buffer) { return buffer.transient; });
  const int last = static_cast<int>(chain.size()) - 1;
  std::vector<std::int64_t> kept_before{0};
  for (const Sublayer& sublayer : chain) kept_before.push_back(kept_before.back() + sublayer.kept);
  std::vector<std::optional<std::int64_t>> at_start(chain.size());
  for (std::size_t i = 0; i < program.ops.size(); ++i) {
    const Op& op = program.ops[i];
    const bool counts =
        op.schedule_entry == entry || (op.schedule_entry == entry - 1 && op.sublayer == last);
    if (!counts || op.side != Side::compute) continue;
    Sublayer& sublayer = chain[op.sublayer];
    sublayer.backward_s += cost(op);
    sublayer.backward_peak = std::max(sublayer.backward_peak, live[i] - kept_before[op.sublayer]);
    if (at_start[op.sublayer]) continue;
    const auto& work = std::get<op::Captured>(op.work);
    std::int64_t before = live[i] - work.kernel->workspace_bytes;
    for (const View& made : work.written) before -= made.bytes();
    at_start[op.sublayer] = before - kept_before[op.sublayer + 1];
  }
  std::int64_t beside = 0;
  for (int index = last; index >= 0; --index) {
    beside = std::max<std::int64_t>(at_start[index].value_or(beside), 0);
    chain[index].beside = beside - chain[index].output;
  }
}

}  // namespace

Chain captured_chain(const workloads::Training& training, const Program& program,
                     const OpCost& cost) {
  const CapturedStep& step = *training.captured;
  const BlockChain blocks(step, training.chain);
  const std::vector<TensorUsers> users = users_of_tensors(step, blocks);
  Chain chain(blocks.sublayers());
  add_kept_sizes(chain, step, users);
  add_forwards(chain, step, blocks, users, cost, training.shards() > 1);
  add_backwards(chain, program, static_cast<int>(2 * training.accumulate - 1), cost);
  return chain;
}

std::int64_t reserve_bytes(const CapturedStep& step, std::int64_t transient_bytes) {
  // Scalars, and a copy of the random state.
  constexpr std::int64_t small_things = 12 << 10;
  // A GPU's allocator rounds sizes up, and these kernels' workspaces are only estimated.
  const bool is_rough = step.on_gpu || std::ranges::any_of(step.ops, [](const auto& op) {
                          const op::Kernel& kernel = *op.kernel;
                          return kernel.kind == op::KernelKind::convolution ||
                                 kernel.kind == op::KernelKind::unknown ||
                                 kernel.products.size() > 1;
                        });
  return small_things + transient_bytes * (is_rough ? 15 : 1) / 1000;
}

}  // namespace overlap::planner
