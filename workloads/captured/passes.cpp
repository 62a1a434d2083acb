#include "workloads/captured/passes.h"

#include <algorithm>
#include <cmath>

#include "support/units.h"

namespace overlap::workloads {

op::Captured moving(const std::string& name, std::int64_t bytes, std::vector<View> read,
                    std::vector<View> written) {
  const auto kind = bytes > 0 ? op::KernelKind::memory : op::KernelKind::allocation;
  return {std::make_shared<const op::Kernel>(op::Kernel{name, kind, bytes}), std::move(read),
          std::move(written)};
}

View transient_buffer(ProgramBuilder& program, DType dtype, std::int64_t bytes, Role role) {
  const View view = program.buffer("tensor", dtype, ceil_div(bytes, size_of(dtype)), role);
  program.program().buffers.back().transient = true;
  return view;
}

CapturedPasses::CapturedPasses(ProgramBuilder& program, const Training& training, RankShares shares)
    : program_(program),
      step_(*training.captured),
      chain_(step_, training.chain),
      shares_(shares),
      blocks_(chain_.size()) {
  find_segments(training.schedule);
  for (const CapturedTensor& tensor : step_.tensors) {
    kept_until_.push_back(tensor.role == Role::activation ? tensor.freed : 0);
    if (tensor.role == Role::activation || tensor.role == Role::gradient) continue;
    const double share = tensor.role == Role::parameter         ? shares.parameters
                         : tensor.role == Role::optimizer_state ? shares.optimizer
                                                                : 1;
    program.buffer("tensor", DType::uint8, std::llround(std::ceil(tensor.bytes * share)),
                   tensor.role);
  }
  for (const SavedTensor& saved : step_.saved) {
    if (!is_dropped(saved))
      kept_until_[saved.tensor] = std::max(kept_until_[saved.tensor], saved.freed);
    const int index = chain_.block_of(saved.call);
    if (index < 0 || blocks_[index].segments.empty()) continue;
    blocks_[index].saved.push_back(&saved);
    blocks_[index].freed = std::max(blocks_[index].freed, saved.freed);
    needed_.emplace(saved.needed, index);
  }
  // A block's record lasts as long as those after it in its segment, which may need it.
  for (int index = chain_.size(); index-- > 0;) {
    Block& block = blocks_[index];
    const bool goes_on = !block.segments.empty() && index < block.segments[0].last;
    block.freed =
        std::max(block.freed, goes_on ? blocks_[index + 1].freed : chain_.call(index).end_op);
  }
  for (int index = 0; index < std::ssize(step_.parameters); ++index) {
    if (const auto gradient = step_.parameters[index].gradient)
      completed_.emplace(std::max(step_.tensors[*gradient].last_write, step_.first_backward),
                         index);
  }
}

void CapturedPasses::find_segments(const Schedule& schedule) {
  for (const auto& [first, last, depth] : recomputed_stretches(schedule)) {
    const Stretch stretch{chain_.first_block(first), chain_.first_block(last + 1) - 1};
    for (int block = stretch.first; block <= stretch.last; ++block)
      blocks_[block].segments.push_back(stretch);
  }
}

/// Whether a recomputed block gets the tensor back without autograd's holding it.
bool CapturedPasses::is_dropped(const SavedTensor& saved) const {
  const int block = chain_.block_of(saved.call);
  if (block < 0 || blocks_[block].segments.empty()) return false;
  const ModuleCall& call = chain_.call(block);
  return step_.tensors[saved.tensor].first_write >= call.first_op ||
         std::ranges::count(call.inputs, saved.tensor, &PassedTensor::tensor) > 0;
}

View CapturedPasses::new_buffer(int tensor, double share) {
  const CapturedTensor& made = step_.tensors[tensor];
  return transient_buffer(program_, DType::uint8, std::llround(made.bytes * share), made.role);
}

/// Lifetimes come from the file, so an op needs only the views that it is the first to write.
void CapturedPasses::add(int index, Pass pass, const std::function<View&(int)>& view_of,
                         double share) {
  const CapturedOp& captured = step_.ops[index];
  op::Captured work{.kernel = captured.kernel,
                    .host_calls = captured.host_calls + std::exchange(host_calls_, 0),
                    .share = share};
  for (const int tensor : captured.writes) {
    const CapturedTensor& written = step_.tensors[tensor];
    if (written.first_write == index &&
        (written.role == Role::activation || written.role == Role::gradient))
      work.written.push_back(view_of(tensor) = new_buffer(tensor, share));
  }
  if (const std::int64_t bytes = captured.kernel->workspace_bytes; bytes > 0)
    work.held.push_back(transient_buffer(program_, DType::uint8, bytes, Role::workspace));
  std::string module = step_.name;
  if (captured.call == kNoCall && pass != Pass::optimizer) module += ".(loss)";
  if (captured.call != kNoCall && !step_.calls[captured.call].module.empty())
    module += "." + step_.calls[captured.call].module;
  Op op{std::move(work), Side::compute, pass, std::move(module), sublayer_};
  op.schedule_entry = entry_;
  ops_.push_back({std::move(op), captured.call});
}

View CapturedPasses::copy_of(int tensor, int block, Pass pass) {
  const std::int64_t bytes = step_.tensors[tensor].bytes;
  const View copy = transient_buffer(program_, DType::uint8, bytes, Role::activation);
  Op op{moving("aten.clone", 2 * bytes, {}, {copy}), Side::compute, pass,
        step_.name + "." + chain_.call(block).module, sublayer_};
  op.schedule_entry = entry_;
  ops_.push_back({std::move(op)});
  return copy;
}

void CapturedPasses::hold(const View& view) {
  if (view && !ops_.empty()) std::get<op::Captured>(ops_.back().op.work).held.push_back(view);
}

void CapturedPasses::hold_until(int time, const View& view) {
  if (time <= now_) return hold(view);
  ends_[std::min<std::size_t>(time, ends_.size() - 1)].push_back(view);
}

void CapturedPasses::keep_input(int block, int tensor, View view, Pass pass) {
  if (chain_.inputs_change(block)) view = copy_of(tensor, block, pass);
  blocks_[block].held[tensor] = view;
  hold_until(blocks_[block].freed, view);
}

void CapturedPasses::enter(int block) {
  Block& own = blocks_[block];
  own.depth = 0;
  own.filled = false;
  own.held.clear();
  if (own.segments.empty()) return;
  host_calls_ += kHostCallsForABlock;
  const std::vector<PassedTensor>& inputs = chain_.call(block).inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (chain_.sources(block)[i] < own.segments[0].first)
      keep_input(block, inputs[i].tensor, views_[inputs[i].tensor], Pass::forward);
  }
}

void CapturedPasses::run_segment_again(int block) {
  const std::size_t depth = blocks_[block].depth;
  Views made;
  for (int other = blocks_[block].segments[depth].first; other <= block; ++other)
    run_again(other, depth, other == block, made);
}

void CapturedPasses::run_again(int block, std::size_t depth, bool is_last, Views& made) {
  Block& own = blocks_[block];
  const ModuleCall& call = chain_.call(block);
  const bool keeps = depth + 1 == own.segments.size();
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const int tensor = call.inputs[i].tensor, source = chain_.sources(block)[i];
    if (source < own.segments[depth].first) {
      made[tensor] =
          chain_.inputs_change(block) ? copy_of(tensor, block, Pass::recompute) : own.held[tensor];
    } else if (!keeps && source < own.segments[depth + 1].first) {
      keep_input(block, tensor, made[tensor], Pass::recompute);
    }
  }
  own.filled |= keeps;
  own.depth = std::max(own.depth, keeps ? depth : depth + 1);
  if (is_last && !keeps) return;

  host_calls_ += kHostCallsForABlock;
  // Nothing after the segment's last saved tensor runs again.
  const int end = is_last ? std::min(own.saved.back()->saved, call.end_op) : call.end_op;
  std::multimap<int, View> temporaries;  // by when Python lets go of them
  for (int index = call.first_op; index < end; ++index) {
    add(index, Pass::recompute, [&](int tensor) -> View& { return made[tensor]; });
    for (const int tensor : step_.ops[index].writes) {
      if (step_.tensors[tensor].first_write == index)
        temporaries.emplace(std::min(step_.tensors[tensor].freed, end), made[tensor]);
    }
    for (; !temporaries.empty() && temporaries.begin()->first <= index + 1;
         temporaries.erase(temporaries.begin()))
      hold(temporaries.begin()->second);
  }
  for (const PassedTensor& input : call.inputs) hold(made[input.tensor]);
  for (const SavedTensor* saved : own.saved) {
    if (keeps && is_dropped(*saved)) hold_until(saved->freed, made[saved->tensor]);
  }
}

std::vector<PlacedOp> CapturedPasses::micro_batch(int index) {
  views_.assign(step_.tensors.size(), {});
  ends_.assign(step_.first_update + 1, {});
  int entered = 0;
  for (now_ = 0; now_ < step_.first_update;) {
    const int op = now_;
    const CapturedOp& captured = step_.ops[op];
    const int block = chain_.block_of(captured.call);
    entry_ = 2 * index + (op < step_.first_backward ? 0 : 1);
    if (op < step_.first_backward) {
      const bool after_all = chain_.size() == 0 || op >= chain_.call(chain_.size() - 1).end_op;
      const int next = block >= 0 ? block : std::min(entered, chain_.size() - 1);
      sublayer_ = after_all ? chain_.sublayers() - 1 : chain_.sublayer_of(next);
    } else if (op == step_.first_backward || block >= 0) {
      sublayer_ = block >= 0 ? chain_.sublayer_of(block) : chain_.sublayers() - 1;
    }
    for (; entered < chain_.size() && chain_.call(entered).first_op <= op; ++entered)
      enter(entered);
    for (auto [need, end] = needed_.equal_range(op); need != end; ++need) {
      while (!blocks_[need->second].filled) run_segment_again(need->second);
    }
    add(op, captured.pass, [&](int tensor) -> View& { return views_[tensor]; });
    ++now_;
    for (const int tensor : captured.writes) {
      if (step_.tensors[tensor].first_write == op) hold_until(kept_until_[tensor], views_[tensor]);
    }
    for (const View& view : ends_[now_]) hold(view);
    for (auto [done, end] = completed_.equal_range(op); done != end; ++done)
      ops_.back().gradients.emplace_back(done->second,
                                         views_[step_.parameters[done->second].gradient.value()]);
  }
  return std::exchange(ops_, {});
}

std::vector<PlacedOp> CapturedPasses::update() {
  ends_.assign(step_.ops.size() + 1, {});
  sublayer_ = entry_ = -1;
  for (now_ = step_.first_update; now_ < std::ssize(step_.ops);) {
    const int op = now_++;
    add(
        op, Pass::optimizer, [&](int tensor) -> View& { return views_[tensor]; },
        shares_.optimizer);
    for (const int tensor : step_.ops[op].writes) {
      if (step_.tensors[tensor].first_write == op) hold_until(kept_until_[tensor], views_[tensor]);
    }
    for (const View& view : ends_[now_]) hold(view);
  }
  return std::exchange(ops_, {});
}

}  // namespace overlap::workloads
