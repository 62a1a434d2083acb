// Attention as batched GEMMs around a softmax, a block of queries at a time.

#include <cmath>

#include "backends/lowering/lowerer.h"
#include "support/units.h"

namespace overlap::backends {
namespace {

/// Heads have one size for queries and keys, and one for values and outputs.
enum class Part { key, value };

/// Some queries of one sequence, with the keys that they see. It has one query head per key head,
/// the `member`th of each group, so that no two GEMMs of a batch write one gradient.
struct Block {
  const Addresses& addresses;
  const op::AttentionShape& shape;
  DType dtype;
  std::int64_t sample, member, first_query, queries;

  /// The first block takes all keys, even under a window, so that it writes all their gradients.
  bool is_first() const { return member == 0 && first_query + queries == shape.key_count(); }
  std::int64_t first_key() const { return is_first() ? 0 : shape.first_key(first_query); }
  std::int64_t keys() const { return first_query + queries - first_key(); }
  std::int64_t group() const { return shape.heads / shape.kv_heads; }
  std::int64_t leading() const { return round_up(keys(), 8); }
  double scale() const { return 1 / std::sqrt(static_cast<double>(shape.head_dim)); }

  /// Rows of a view that has `length` of them for each sequence.
  Matrix rows_of(const View& view, std::int64_t length, std::int64_t row, std::int64_t column,
                 std::int64_t head_stride) const {
    const std::int64_t width = view.count / (shape.batch * length);
    const std::int64_t at = (sample * length + row) * width + column;
    return {addresses.of(view) + at * size_of(dtype), width, false, head_stride};
  }

  std::int64_t size(Part part) const {
    return part == Part::key ? shape.head_dim : shape.value_size();
  }

  /// Queries, or as the `value` part their outputs.
  Matrix by_query(const View& view, Part part) const {
    return rows_of(view, shape.query_count(), first_query - shape.first_query, member * size(part),
                   group() * size(part));
  }

  /// `own`, or where that is not set the keys or the values within `joined`.
  Matrix by_key(const View& own, const View& joined, Part part) const {
    const std::int64_t before = shape.heads + (part == Part::value ? shape.kv_heads : 0);
    return rows_of(own ? own : joined, shape.seq_len, first_key(),
                   own ? 0 : before * shape.head_dim, size(part));
  }

  Matrix square(const View& scratch) const {
    return {addresses.of(scratch), leading(), false, queries * leading()};
  }

  /// Only what passes between queries and keys is scaled.
  double alpha(Part part) const { return part == Part::key ? scale() : 1; }

  GemmCall to_square(Matrix by_queries, Matrix by_keys, const View& scratch, Part part) const {
    by_keys.transposed = true;
    return {dtype,   scratch.dtype, by_queries, by_keys,        square(scratch),
            queries, keys(),        size(part), shape.kv_heads, alpha(part)};
  }

  GemmCall to_queries(const View& scratch, Matrix by_keys, Matrix result, Part part) const {
    return {dtype,   dtype,      square(scratch), by_keys,        result,
            queries, size(part), keys(),          shape.kv_heads, alpha(part)};
  }

  /// The first block writes, and the rest add.
  GemmCall to_keys(const View& scratch, Matrix by_queries, Matrix result, Part part) const {
    Matrix turned = square(scratch);
    turned.transposed = true;
    return {dtype,      dtype,   turned,         by_queries,  result,     keys(),
            size(part), queries, shape.kv_heads, alpha(part), !is_first()};
  }

  template <class T>
  kernels::CausalSoftmax<T> softmax(const Lowerer& out, const View& scores, const View& weights,
                                    const op::Dropout& dropout) const {
    const std::int64_t per_head = shape.seq_len * shape.seq_len;
    const std::int64_t all_heads = std::max(dropout.all_heads, shape.heads);
    const std::int64_t first_head =
        (dropout.first_sample + sample) * all_heads + dropout.first_head + member;
    return {{},
            out.at<kernels::Wide<T>>(scores),
            out.at<T>(weights),
            queries,
            first_query - first_key(),
            leading(),
            shape.seq_len,
            group() * per_head,
            out.mask(dropout, first_head * per_head + first_key() * (shape.seq_len + 1)),
            shape.window};
  }
};

template <class F>
void for_each_block(const Lowerer& out, const op::AttentionShape& shape, DType dtype, F f) {
  for (std::int64_t sample = 0; sample < shape.batch; ++sample) {
    for (std::int64_t member = 0; member < shape.heads / shape.kv_heads; ++member) {
      for (std::int64_t first = round_up(shape.query_count(), shape.block) - shape.block;
           first >= 0; first -= shape.block) {
        f(Block{out.addresses, shape, dtype, sample, member, shape.first_query + first,
                std::min(shape.block, shape.query_count() - first)});
      }
    }
  }
}

}  // namespace

void lower_op(Lowerer& out, const op::Attention& op) {
  for_each_block(out, op.shape, op.q.dtype, [&](const Block& block) {
    out.local(block.to_square(block.by_query(op.q, Part::key), block.by_key(op.k, op.q, Part::key),
                              op.scores, Part::key));
    with_floating_type(op.q.dtype, [&]<class T>(T) {
      out.kernel(op.shape.kv_heads * block.queries,
                 block.softmax<T>(out, op.scores, op.weights, op.dropout));
    });
    out.local(block.to_queries(op.weights, block.by_key(op.v, op.q, Part::value),
                               block.by_query(op.out, Part::value), Part::value));
  });
}

void lower_op(Lowerer& out, const op::AttentionBackward& op) {
  const View scores = op.scores.part(0, 2);
  const View d_weights = op.scores.part(1, 2);
  const View weights = op.weights.part(0, 2);
  const View d_scores = op.weights.part(1, 2);
  for_each_block(out, op.shape, op.q.dtype, [&](const Block& block) {
    const Matrix q = block.by_query(op.q, Part::key);
    const Matrix k = block.by_key(op.k, op.q, Part::key);
    const Matrix d_out = block.by_query(op.d_out, Part::value);
    out.local(block.to_square(q, k, scores, Part::key));
    out.local(
        block.to_square(d_out, block.by_key(op.v, op.q, Part::value), d_weights, Part::value));
    with_floating_type(op.q.dtype, [&]<class T>(T) {
      out.kernel(op.shape.kv_heads * block.queries,
                 kernels::CausalSoftmaxBackward<T>{
                     block.softmax<T>(out, scores, weights, op.dropout),
                     out.at<kernels::Wide<T>>(d_weights), out.at<T>(d_scores)});
    });
    out.local(block.to_keys(weights, d_out, block.by_key(op.dv, op.dq, Part::value), Part::value));
    out.local(block.to_keys(d_scores, q, block.by_key(op.dk, op.dq, Part::key), Part::key));
    out.local(block.to_queries(d_scores, k, block.by_query(op.dq, Part::key), Part::key));
  });
}

std::optional<AttentionCall> attention_call(const Op& op, const Addresses& addresses) {
  const auto whole = [&]<class Kind>(const Kind& work) -> std::optional<AttentionCall> {
    if constexpr (requires { work.log_sums; }) {
      if (!work.log_sums) return std::nullopt;
      const Block all{addresses,
                      work.shape,
                      work.q.dtype,
                      0,
                      0,
                      work.shape.first_query,
                      work.shape.query_count()};
      AttentionCall call{.dtype = work.q.dtype,
                         .shape = work.shape,
                         .q = all.by_query(work.q, Part::key),
                         .k = all.by_key(work.k, work.q, Part::key),
                         .v = all.by_key(work.v, work.q, Part::value),
                         .out = all.by_query(work.out, Part::value),
                         .log_sums = addresses.of(work.log_sums),
                         .scratch = addresses.of(work.scores)};
      if constexpr (std::is_same_v<Kind, op::AttentionBackward>) {
        call.d_out = all.by_query(work.d_out, Part::value);
        call.dq = all.by_query(work.dq, Part::key);
        call.dk = all.by_key(work.dk, work.dq, Part::key);
        call.dv = all.by_key(work.dv, work.dq, Part::value);
      }
      return call;
    }
    return std::nullopt;
  };
  return std::visit(whole, op.work);
}

void reserve_attention_scratch(Program& program,
                               const std::function<std::int64_t(const AttentionCall&)>& needed) {
  // Only shapes and strides matter here, so any addresses will do that are not null.
  alignas(256) static std::byte anywhere;
  const Addresses addresses{std::vector(program.buffers.size(), &anywhere)};
  for (const Op& op : program.ops) {
    const auto enlarge = [&](const auto& work) {
      if constexpr (requires { work.log_sums; }) {
        if (!work.log_sums || work.dropout.probability > 0) return;
        const std::int64_t bytes = needed(*attention_call(op, addresses));
        std::int64_t& count = program.buffers[work.scores.buffer].count;
        count = std::max(count, work.scores.offset + ceil_div(bytes, size_of(work.scores.dtype)));
      }
    };
    std::visit(enlarge, op.work);
  }
}

}  // namespace overlap::backends
