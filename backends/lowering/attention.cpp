// Attention as batched GEMMs around a softmax, a block of queries at a time.

#include <cmath>

#include "backends/lowering/lowerer.h"
#include "support/units.h"

namespace overlap::backends {
namespace {

/// Some queries of one sequence, with the keys that they see. It has one query head per key head,
/// the `member`th of each group, so that no two GEMMs of a batch write one gradient.
struct Block {
  const Addresses& addresses;
  const op::AttentionShape& shape;
  DType dtype;
  std::int64_t sample, member, first_query, queries;

  std::int64_t keys() const { return first_query + queries; }
  std::int64_t group() const { return shape.heads / shape.kv_heads; }
  std::int64_t leading() const { return round_up(keys(), 8); }
  double scale() const { return 1 / std::sqrt(static_cast<double>(shape.head_dim)); }

  Matrix rows_of(const View& view, std::int64_t row, std::int64_t column,
                 std::int64_t head_stride) const {
    const std::int64_t width = view.count / (shape.batch * shape.seq_len);
    const std::int64_t at = (sample * shape.seq_len + row) * width + column;
    return {addresses.of(view) + at * size_of(dtype), width, false, head_stride};
  }

  Matrix by_query(const View& view) const {
    return rows_of(view, first_query, member * shape.head_dim, group() * shape.head_dim);
  }

  /// `own`, or where that is not set the keys (0) or the values (1) within `joined`.
  Matrix by_key(const View& own, const View& joined, int which) const {
    return rows_of(own ? own : joined, 0,
                   own ? 0 : (shape.heads + which * shape.kv_heads) * shape.head_dim,
                   shape.head_dim);
  }

  Matrix square(const View& scratch) const {
    return {addresses.of(scratch), leading(), false, queries * leading()};
  }

  /// Two operands of head_dim columns, into a square of scores.
  GemmCall to_square(Matrix by_queries, Matrix by_keys, const View& scratch, double alpha) const {
    by_keys.transposed = true;
    return {dtype,   scratch.dtype, by_queries,     by_keys,        square(scratch),
            queries, keys(),        shape.head_dim, shape.kv_heads, alpha};
  }

  GemmCall to_queries(const View& scratch, Matrix by_keys, Matrix result, double alpha) const {
    return {dtype,   dtype,          square(scratch), by_keys,        result,
            queries, shape.head_dim, keys(),          shape.kv_heads, alpha};
  }

  /// The first block sees every key, so it writes them all and the rest add.
  GemmCall to_keys(const View& scratch, Matrix by_queries, Matrix result, double alpha) const {
    Matrix turned = square(scratch);
    turned.transposed = true;
    const bool first = member == 0 && keys() == shape.seq_len;
    return {dtype,          dtype,   turned,         by_queries, result, keys(),
            shape.head_dim, queries, shape.kv_heads, alpha,      !first};
  }

  template <class T>
  kernels::CausalSoftmax<T> softmax(const Lowerer& out, const View& scores, const View& weights,
                                    const op::Dropout& dropout) const {
    const std::int64_t per_head = shape.seq_len * shape.seq_len;
    const std::int64_t first_head = (dropout.first_sample + sample) * shape.heads + member;
    return {{},
            out.at<kernels::Wide<T>>(scores),
            out.at<T>(weights),
            queries,
            first_query,
            leading(),
            shape.seq_len,
            group() * per_head,
            out.mask(dropout, first_head * per_head)};
  }
};

template <class F>
void for_each_block(const Lowerer& out, const op::AttentionShape& shape, DType dtype, F f) {
  for (std::int64_t sample = 0; sample < shape.batch; ++sample) {
    for (std::int64_t member = 0; member < shape.heads / shape.kv_heads; ++member) {
      for (std::int64_t first = round_up(shape.seq_len, shape.block) - shape.block; first >= 0;
           first -= shape.block) {
        f(Block{out.addresses, shape, dtype, sample, member, first,
                std::min(shape.block, shape.seq_len - first)});
      }
    }
  }
}

}  // namespace

void lower_op(Lowerer& out, const op::Attention& op) {
  for_each_block(out, op.shape, op.q.dtype, [&](const Block& block) {
    out.local(block.to_square(block.by_query(op.q), block.by_key(op.k, op.q, 0), op.scores,
                              block.scale()));
    with_floating_type(op.q.dtype, [&]<class T>(T) {
      out.kernel(op.shape.kv_heads * block.queries,
                 block.softmax<T>(out, op.scores, op.weights, op.dropout));
    });
    out.local(block.to_queries(op.weights, block.by_key(op.v, op.q, 1), block.by_query(op.out), 1));
  });
}

void lower_op(Lowerer& out, const op::AttentionBackward& op) {
  const View scores = op.scores.part(0, 2);
  const View d_weights = op.scores.part(1, 2);
  const View weights = op.weights.part(0, 2);
  const View d_scores = op.weights.part(1, 2);
  for_each_block(out, op.shape, op.q.dtype, [&](const Block& block) {
    const Matrix q = block.by_query(op.q);
    const Matrix k = block.by_key(op.k, op.q, 0);
    const Matrix d_out = block.by_query(op.d_out);
    out.local(block.to_square(q, k, scores, block.scale()));
    out.local(block.to_square(d_out, block.by_key(op.v, op.q, 1), d_weights, 1));
    with_floating_type(op.q.dtype, [&]<class T>(T) {
      out.kernel(op.shape.kv_heads * block.queries,
                 kernels::CausalSoftmaxBackward<T>{
                     block.softmax<T>(out, scores, weights, op.dropout),
                     out.at<kernels::Wide<T>>(d_weights), out.at<T>(d_scores)});
    });
    out.local(block.to_keys(weights, d_out, block.by_key(op.dv, op.dq, 1), 1));
    out.local(block.to_keys(d_scores, q, block.by_key(op.dk, op.dq, 0), block.scale()));
    out.local(block.to_queries(d_scores, k, block.by_query(op.dq), block.scale()));
  });
}

std::optional<AttentionCall> attention_call(const Op& op, const Addresses& addresses) {
  const auto whole = [&]<class Kind>(const Kind& work) -> std::optional<AttentionCall> {
    if constexpr (requires { work.log_sums; }) {
      if (!work.log_sums) return std::nullopt;
      const Block all{addresses, work.shape, work.q.dtype};
      AttentionCall call{.dtype = work.q.dtype,
                         .shape = work.shape,
                         .q = all.by_query(work.q),
                         .k = all.by_key(work.k, work.q, 0),
                         .v = all.by_key(work.v, work.q, 1),
                         .out = all.by_query(work.out),
                         .log_sums = addresses.of(work.log_sums),
                         .scratch = addresses.of(work.scores),
                         .scratch_bytes = work.scores.bytes()};
      if constexpr (std::is_same_v<Kind, op::AttentionBackward>) {
        call.d_out = all.by_query(work.d_out);
        call.dq = all.by_query(work.dq);
        call.dk = all.by_key(work.dk, work.dq, 0);
        call.dv = all.by_key(work.dv, work.dq, 1);
      }
      return call;
    }
    return std::nullopt;
  };
  return std::visit(whole, op.work);
}

}  // namespace overlap::backends
