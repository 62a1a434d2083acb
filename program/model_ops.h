#pragma once

#include <algorithm>
#include <vector>

#include "program/view.h"

/// The ops of a transformer. Statistics, scores and losses are in the dtype's accumulator.
namespace overlap::op {

/// A mask is a function of the seed, the step and the element's place in the whole job's batch, so
/// backward, a recomputation and another split over ranks all see the same one.
struct Dropout {
  double probability = 0;
  std::uint64_t seed = 0;
  std::int64_t first_sample = 0;
  View clock;                                  ///< a Tick's; not set where nothing is dropped
  std::int64_t first_head = 0, all_heads = 0;  ///< for attention on a share of the heads
};

/// out[row] = table[token - first_word], or zero where the table lacks that word.
struct Embed {
  static constexpr const char* kName = "embedding";
  View tokens, table, out;
  std::int64_t first_word = 0;
  std::vector<Access> accesses() const { return {reads(tokens), reads(table), writes(out)}; }
  std::int64_t bytes() const { return tokens.bytes() + 2 * out.bytes(); }
};

/// Adds `positions` to each sequence of x.
struct AddPositions {
  static constexpr const char* kName = "add_positions";
  View positions, x;
  std::int64_t width = 0;
  std::vector<Access> accesses() const { return {reads(positions), updates(x)}; }
};

/// d_table[token] += d_out[row].
struct EmbedBackward {
  static constexpr const char* kName = "embedding_backward";
  View tokens, d_out, d_table;
  std::int64_t width = 0, first_word = 0;
  std::vector<Access> accesses() const { return {reads(tokens), reads(d_out), updates(d_table)}; }
  std::int64_t bytes() const { return tokens.bytes() + 3 * d_out.bytes(); }
};

/// LayerNorm, or without a bias RMSNorm. `stats` gets each row's mean and inverse deviation.
struct Norm {
  static constexpr const char* kName = "norm";
  View x, weight, bias, y, stats;
  double epsilon = 0;
  std::vector<Access> accesses() const {
    return {reads(x), reads(weight), reads(bias), writes(y), writes(stats)};
  }
};

/// dx = the gradient through the norm, plus `d_residual` where that is set.
struct NormBackward {
  static constexpr const char* kName = "norm_backward";
  View dy, x, weight, stats, d_residual, dx;
  bool centred = true;
  std::vector<Access> accesses() const {
    return {reads(dy), reads(x), reads(weight), reads(stats), reads(d_residual), writes(dx)};
  }
};

/// Sums the rows of `dy`: a bias's gradient. With `x` and `stats`, each term is times the
/// normalised x: a norm's weight's gradient.
struct ColumnSum {
  static constexpr const char* kName = "column_sum";
  static constexpr std::int64_t kRowsPerPart = 64;
  View dy, x, stats, out, scratch;
  bool accumulate = false;
  std::vector<Access> accesses() const {
    return {reads(dy), reads(x), reads(stats), writes_or_adds(out, accumulate), scratches(scratch)};
  }
  static std::int64_t parts(std::int64_t rows) { return (rows + kRowsPerPart - 1) / kRowsPerPart; }
};

enum class Activation : std::uint8_t { relu, gelu, swiglu, geglu };

/// y = f(x); for SwiGLU, silu(x) * up; for GeGLU, gelu(x) * up. GELU is the tanh form.
struct Activate {
  static constexpr const char* kName = "activation";
  Activation kind = Activation::gelu;
  View x, up, y;
  std::vector<Access> accesses() const { return {reads(x), reads(up), writes(y)}; }
};

/// Turns `d` from y's gradient into x's, in place.
struct ActivateBackward {
  static constexpr const char* kName = "activation_backward";
  Activation kind = Activation::gelu;
  View x, up, d, d_up;
  std::vector<Access> accesses() const { return {reads(x), reads(up), updates(d), writes(d_up)}; }
};

/// y = dropout(x) + residual, where that is set. Without one it is its own backward.
struct DropAndAdd {
  static constexpr const char* kName = "dropout_add";
  View x, residual, y;
  Dropout dropout;
  std::int64_t sample_size = 0;  ///< elements in one sequence
  std::vector<Access> accesses() const {
    return {reads(x), reads(residual), writes(y), reads(dropout.clock)};
  }
};

/// For each position, the cosines and then the sines of its head_dim / 2 angles.
struct RotaryTable {
  static constexpr const char* kName = "rotary_table";
  View table;
  std::int64_t head_dim = 0;
  double theta = 0;
  std::vector<Access> accesses() const { return {writes(table)}; }
};

/// Rotates the two halves of each head's first `rotated` elements, or of all of them, in place. The
/// inverse is its backward.
struct Rotary {
  static constexpr const char* kName = "rotary";
  View x, table;
  std::int64_t heads = 0, head_dim = 0;
  bool inverse = false;
  std::int64_t rotated = 0;
  std::vector<Access> accesses() const { return {updates(x), reads(table)}; }
};

/// Causal attention with grouped queries. It takes `block` queries of one sequence at a time, so
/// its scratch memory is linear in the sequence length.
struct AttentionShape {
  std::int64_t batch = 0, seq_len = 0, heads = 0, kv_heads = 0, head_dim = 0, block = 0;
  std::int64_t value_dim = 0;  ///< where it is not `head_dim`
  /// Where `queries` is set, only so many of each sequence attend, from `first_query` on. The keys
  /// and values are still those of the whole sequence.
  std::int64_t first_query = 0, queries = 0;
  std::int64_t window = 0;  ///< where set, a query sees only so many keys, its own among them

  std::int64_t value_size() const { return value_dim > 0 ? value_dim : head_dim; }
  std::int64_t query_count() const { return queries > 0 ? queries : seq_len; }
  /// Those that the last query sees.
  std::int64_t key_count() const { return first_query + query_count(); }
  /// The first key that the query at this position sees.
  std::int64_t first_key(std::int64_t query) const {
    return window > 0 ? std::max<std::int64_t>(query + 1 - window, 0) : 0;
  }
  /// Elements in one block of scores.
  std::int64_t score_count() const {
    return kv_heads * std::min(block, query_count()) * ((seq_len + 7) / 8 * 8);
  }
  /// fp32 elements that a fused backward pass needs: the sums of dq, and dk and dv for every head.
  std::int64_t fused_scratch_count() const {
    const std::int64_t each =
        query_count() * (head_dim + 4) + key_count() * (head_dim + value_size()) / 2;
    return (batch * heads * each / 128 + 512) * 128;
  }
  /// Over the full square, as PyTorch's counter has it, or a whole window for every query.
  double flops() const {
    const std::int64_t keys = window > 0 ? window : seq_len;
    return 2.0 * batch * heads * query_count() * keys * (head_dim + value_size());
  }
};

/// Where `k` and `v` are not set, each row of `q` holds all three side by side. With `log_sums`, a
/// back end may take it whole, and leave there the logarithm of each softmax's denominator.
struct Attention {
  static constexpr const char* kName = "attention";
  View q, k, v, out, scores, weights;
  AttentionShape shape;
  Dropout dropout;
  View log_sums;

  std::vector<Access> accesses() const {
    return {reads(q),
            reads(k),
            reads(v),
            writes(out),
            scratches(scores),
            scratches(weights),
            reads(dropout.clock),
            writes(log_sums)};
  }
  double flops() const { return shape.flops(); }
};

/// Recomputes the scores. Its scratch views are twice the forward's size. It leaves `dk` and `dv`
/// as they are for keys that none of its queries sees.
struct AttentionBackward {
  static constexpr const char* kName = "attention_backward";
  View q, k, v, d_out, dq, dk, dv, scores, weights;
  AttentionShape shape;
  Dropout dropout;
  View log_sums, out;  ///< the forward's, for a back end that takes it whole

  std::vector<Access> accesses() const {
    return {
        reads(q),        reads(k),   reads(v),          reads(d_out),       writes(dq),
        writes(dk),      writes(dv), scratches(scores), scratches(weights), reads(dropout.clock),
        reads(log_sums), reads(out)};
  }
  double flops() const { return 2 * shape.flops(); }
};

/// The part of the vocabulary that a rank's logits are for. Columns beyond `count` are padding.
struct Words {
  std::int64_t first = 0, count = 0;
};

/// Gives each row two numbers: the logarithm of the sum of its exponentials, and its target's
/// logit, or zero where that is on another rank.
struct SummariseLogits {
  static constexpr const char* kName = "summarise_logits";
  View logits, targets, summary;
  Words words;
  std::vector<Access> accesses() const { return {reads(logits), reads(targets), writes(summary)}; }
};

/// Gives each row's loss, and replaces its logits with their gradient times `gradient_scale`. With
/// `summaries`, one from each rank, the logits are those of `words` alone.
struct CrossEntropy {
  static constexpr const char* kName = "cross_entropy";
  View logits, targets, losses;
  double gradient_scale = 1;
  View summaries;
  Words words;
  std::vector<Access> accesses() const {
    return {updates(logits), reads(targets), writes(losses), reads(summaries)};
  }
};

/// out[0] = scale times the sum of x, or of its squares.
struct Total {
  static constexpr const char* kName = "total";
  View x, out;
  double scale = 1;
  bool of_squares = false, accumulate = false;
  std::vector<Access> accesses() const { return {reads(x), writes_or_adds(out, accumulate)}; }
};

}  // namespace overlap::op
