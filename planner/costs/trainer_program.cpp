#include "planner/costs/trainer_program.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>

#include "planner/costs/op_costs.h"
#include "support/units.h"

namespace overlap::planner {
namespace {

using workloads::DispatchOverlap;
using workloads::Training;

/// A loss on logits in fp32 holds the softmax and its gradient in that type.
constexpr double kUnfusedLogitBytes = 8;

/// Buffers that become one with another, and ops that go.
class Rewriting {
 public:
  explicit Rewriting(Program& program)
      : program_(program), places_(program.buffers.size()), dropped_(program.ops.size()) {
    std::iota(places_.begin(), places_.end(), 0);
  }

  /// What the op wrote to `buffer` is found in `other`.
  void drop(const Op& op, int buffer, int other) {
    dropped_[&op - program_.ops.data()] = true;
    places_[buffer] = places_[other];
    changed_ = true;
  }

  void widen_gradients() {
    for (Buffer& buffer : program_.buffers) {
      if (buffer.role != Role::gradient || buffer.dtype != DType::bf16) continue;
      buffer.dtype = DType::fp32;
      changed_ = true;
    }
  }

  void apply() {
    if (!changed_) return;
    std::erase_if(program_.ops, [&](const Op& op) { return dropped_[&op - program_.ops.data()]; });
    const std::function<View(const View&)> moved = [&](View view) {
      view.buffer = places_[view.buffer];
      view.dtype = program_.buffers[view.buffer].dtype;
      return view;
    };
    for (Op& op : program_.ops) op.replace_views(moved);
  }

 private:
  Program& program_;
  std::vector<int> places_;
  std::vector<bool> dropped_;
  bool changed_ = false;
};

bool is_call_along(const Op& op, const Program& program, std::string_view axis) {
  return op.communication() != nullptr && program.groups[op.communication()->group].axis == axis;
}

/// Turns full recomputation into torchtitan's per-op kind, which keeps the results of attention, of
/// every other linear layer, and of the calls that sum or exchange activations.
void keep_dear_results(const Program& program, const Training& training, Rewriting& rewriting) {
  std::map<std::string, bool> kept_layers;  // by module
  std::map<int, int> layers_seen;           // by block
  const auto is_kept = [&](const Op& op) {
    if (const op::Communicate* call = op.communication())
      return call->primitive != op::Primitive::all_gather && !is_call_along(op, program, "dp");
    if (!std::holds_alternative<op::Gemm>(op.work))
      return std::holds_alternative<op::Attention>(op.work);
    if (routes_tokens(op) || op.module.find(".experts.") != std::string::npos) return false;
    const auto [layer, added] = kept_layers.try_emplace(op.module);
    if (added) layer->second = ++layers_seen[training.layer_of(op.sublayer)] % 2 == 1;
    return layer->second;
  };
  std::map<int, std::deque<int>> results;  // by sublayer: buffers, in the order of their ops
  for (const Op& op : program.ops) {
    const bool in_block = op.sublayer > 0 && op.sublayer + 1 < training.sublayers();
    if (!in_block || op.pass == Pass::backward || is_call_along(op, program, "pp") || !is_kept(op))
      continue;
    std::deque<int>& waiting = results[op.sublayer];
    for (const Access& access : op.accesses()) {
      if (!access.writes || access.scratch) continue;
      if (op.pass == Pass::forward) {
        waiting.push_back(access.view.buffer);
      } else {
        rewriting.drop(op, access.view.buffer, waiting.front());
        waiting.pop_front();
      }
    }
  }
}

/// The dispatcher hands rows over sorted by expert, so nothing regroups them. The router's weights
/// are applied within the experts, whose outputs are then not kept.
void fuse_dispatch(Program& program, const Training& training, Rewriting& rewriting) {
  const std::string mixture = "." + training.model.modules().mixture;
  for (Op& op : program.ops) {
    const auto* regroup = std::get_if<op::Rearrange>(&op.work);
    if (regroup != nullptr && op.module.ends_with(mixture))
      rewriting.drop(op, regroup->to.buffer, regroup->from.buffer);
    if (auto* dispatch = std::get_if<op::Dispatch>(&op.work)) dispatch->outputs = {};
  }
}

/// Of a token's `top_k` rows, the share that travels where those for one node go as one. Within one
/// node, those for one GPU do.
double distinct_share(const Training& training, const Software& software) {
  const workloads::Mesh mesh = training.mesh();
  const std::int64_t nodes = ceil_div(std::int64_t{mesh.ep} * mesh.etp, software.linked_gpus);
  const double places = nodes > 1 ? std::min<double>(nodes, mesh.ep) : mesh.ep;
  const double rows = training.model.experts.top_k;
  return places * (1 - std::pow(1 - 1 / places, rows)) / rows;
}

/// The share of the Program's bytes that the software sends.
double sent_share(const Op& op, const Program& program, const Training& training,
                  const Software& software) {
  const op::Communicate& call = *op.communication();
  const workloads::Layout& layout = training.layout;
  if (call.between_stages)
    return software.trainer.scattered_handoffs && !layout.sequence_parallel ? 1.0 / layout.tp : 1;
  if (is_call_along(op, program, "ep"))
    return software.trainer.fused_dispatch ? distinct_share(training, software) : 1;
  // A GEMM's input is cast before it is gathered.
  const bool gathers_input = call.primitive == op::Primitive::all_gather &&
                             is_call_along(op, program, "tp") && is_half(call.dtype());
  return software.fp8 && gathers_input ? 0.5 : 1;
}

/// While one micro-batch waits for its tokens, another computes. So no op waits for such a call,
/// and a pass lasts as long as its compute or its calls, whichever is longer.
void pair_dispatch(Program& program) {
  const int elsewhere = static_cast<int>(program.buffers.size());
  program.buffers.push_back({"another micro-batch"});
  for (Op& op : program.ops) {
    if (!is_call_along(op, program, "ep")) continue;
    auto& call = std::get<op::Communicate>(op.work);
    call.from.buffer = call.to.buffer = elsewhere;
  }
}

/// A weight's gradient needs only the fp8 copy of the layer's input. The 16-bit one stays too where
/// something else in backward reads it.
void keep_in_fp8(Program& program, const Software& software) {
  struct Readers {
    bool made_in_forward = false, as_fp8 = false, as_it_is = false;
  };
  std::vector<Readers> uses(program.buffers.size());
  for (const Op& op : program.ops) {
    const auto* gemm = std::get_if<op::Gemm>(&op.work);
    const bool casts = (gemm != nullptr && gemm->transpose_a) || is_call_along(op, program, "tp");
    for (const Access& access : op.accesses()) {
      Readers& own = uses[access.view.buffer];
      if (op.pass != Pass::backward) own.made_in_forward |= access.writes;
      if (op.pass == Pass::backward)
        (casts && !op.module.ends_with(software.head) ? own.as_fp8 : own.as_it_is) = true;
    }
  }
  for (std::size_t i = 0; i < uses.size(); ++i) {
    Buffer& buffer = program.buffers[i];
    if (buffer.role == Role::activation && uses[i].made_in_forward && uses[i].as_fp8)
      buffer.count = buffer.count / 2 + (uses[i].as_it_is ? buffer.count : 0);
  }
}

/// Bytes that autograd keeps of a forward op beyond the Program's own, and a view that lives as
/// long.
std::pair<View, std::int64_t> also_kept(const Op& op, bool eager, double logit_bytes) {
  if (const auto* loss = std::get_if<op::CrossEntropy>(&op.work)) {
    // In eager mode the gradient does not take the logits' place.
    const double each = std::max<double>(logit_bytes, eager ? size_of(loss->logits.dtype) : 0);
    return {loss->logits, std::llround(each * loss->logits.count)};
  }
  if (!eager) return {};
  // LayerNorm is one kernel, but RMSNorm is written out: its input in fp32, and that normalised.
  if (const auto* norm = std::get_if<op::Norm>(&op.work); norm && !norm->bias)
    return {norm->stats, 4 * norm->x.count};
  if (const auto* gate = std::get_if<op::Activate>(&op.work); gate && gate->up)
    return {gate->y, gate->y.bytes()};
  return {};
}

/// The weights of unfused attention, and with dropout its mask and its result.
std::int64_t score_bytes(const op::Attention& attention) {
  const std::int64_t size = size_of(attention.q.dtype);
  return checked_product({attention.log_sums.count, attention.shape.seq_len,
                          attention.dropout.probability > 0 ? 2 * size + 1 : size},
                         "unfused attention's scores");
}

DispatchOverlap dispatch_overlap_of(const Training& training, const Trainer& trainer) {
  const workloads::Layout& layout = training.layout;
  if (trainer.dispatch_overlap == DispatchOverlap::halves) return DispatchOverlap::halves;
  // Plain 1F1B has no second micro-batch in hand, and DualPipeV always has.
  const bool pairs = layout.schedule == workloads::ScheduleKind::dualpipe_v ||
                     (trainer.dispatch_overlap == DispatchOverlap::paired &&
                      training.accumulate > 1 && (layout.pp == 1 || layout.virtual_stages > 1));
  return pairs && layout.ep > 1 && layout.comm_overlap == workloads::CommOverlap::all
             ? DispatchOverlap::paired
             : DispatchOverlap::none;
}

}  // namespace

void adapt(Training& training, const Software& software, bool bucket_given) {
  training.fused_attention |= !software.is_plain();
  training.gathers_once_in_pipeline = software.trainer.gathers_once_in_pipeline;
  training.dispatch_overlap = dispatch_overlap_of(training, software.trainer);
  if (bucket_given || !software.trainer.scaled_buckets) return;
  // Megatron-LM's default, in parameters.
  const std::int64_t ranks = training.ranks / training.layout.tp / training.layout.pp;
  training.bucket_bytes = std::max<std::int64_t>(40, ranks) * 1'000'000 * size_of(training.dtype);
}

Program trainer_program(Training training, const Software& software,
                        const workloads::PipelineSchedule* entries) {
  if (training.captured) return training_step(training);  // it is what PyTorch runs already
  const Trainer& trainer = software.trainer;
  const bool per_op =
      trainer.per_op_recompute && training.layout.recompute == workloads::Recompute::selective;
  if (per_op) training.layout.recompute = workloads::Recompute::full;
  Program program =
      entries != nullptr ? training_step(training, *entries) : training_step(training);
  Rewriting rewriting(program);
  if (per_op) keep_dear_results(program, training, rewriting);
  if (trainer.fused_dispatch && training.model.has_experts())
    fuse_dispatch(program, training, rewriting);
  if (trainer.wide_gradients) rewriting.widen_gradients();
  rewriting.apply();
  if (software.fp8 && trainer.keeps_fp8) keep_in_fp8(program, software);
  if (training.dispatch_overlap == DispatchOverlap::paired) pair_dispatch(program);
  const auto enlarge = [&](const View& view, std::int64_t bytes) {
    if (view) program.buffers[view.buffer].count += bytes / size_of(view.dtype);
  };
  for (Op& op : program.ops) {
    if (auto* call = std::get_if<op::Communicate>(&op.work)) {
      const double share = sent_share(op, program, training, software);
      for (View* view : {&call->from, &call->to}) view->count = std::llround(view->count * share);
    }
    const auto* attention = std::get_if<op::Attention>(&op.work);
    if (attention != nullptr && software.unfused_attention)
      enlarge(attention->log_sums, score_bytes(*attention));
    std::apply(enlarge, also_kept(op, trainer.eager, trainer.logit_bytes));
  }
  return program;
}

std::vector<std::int64_t> unfused_bytes(const Program& program, const Software& software) {
  const Trainer& trainer = software.trainer;
  std::vector<std::int64_t> bytes(program.buffers.size());
  if (software.fp8) return bytes;
  for (const Op& op : program.ops) {
    const auto [view, most] =
        also_kept(op, true, std::max(kUnfusedLogitBytes, trainer.logit_bytes));
    if (view) bytes[view.buffer] += most - also_kept(op, trainer.eager, trainer.logit_bytes).second;
    const auto* attention = std::get_if<op::Attention>(&op.work);
    if (attention != nullptr && software.unfused_attention)
      bytes[attention->log_sums.buffer] += attention->log_sums.bytes() * attention->shape.seq_len;
  }
  return bytes;
}

}  // namespace overlap::planner
