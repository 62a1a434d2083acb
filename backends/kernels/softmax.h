#pragma once

#include "backends/kernels/functions.h"

/// The softmaxes of attention and of the loss.
namespace overlap::kernels {

/// One block of attention's scores: `queries` rows for each of several heads.
template <class T>
struct CausalSoftmax : RowKernel {
  Wide<T>* scores;
  T* weights;  ///< after dropout
  int64_t queries, first_query, leading, seq_len;
  int64_t mask_head_stride;
  Mask mask;
  int64_t window = 0;  ///< where set, a query sees only so many keys

  OVERLAP_KERNEL void bind() { mask.bind(); }
  OVERLAP_KERNEL int64_t row_length() const { return leading; }
  OVERLAP_KERNEL int64_t visible(int64_t row) const { return first_query + row % queries + 1; }
  /// The keys that lie before the row's window.
  OVERLAP_KERNEL int64_t passed(int64_t row) const {
    return window > 0 && visible(row) > window ? visible(row) - window : 0;
  }
  OVERLAP_KERNEL int64_t mask_index(int64_t row) const {
    return row / queries * mask_head_stride + (visible(row) - 1) * seq_len + passed(row);
  }
  /// Clears the row of `block` on either side of what its query sees.
  template <class Team>
  OVERLAP_KERNEL void clear_unseen(T* block, int64_t row, const Team& team) const {
    T* first = block + row * leading;
    const int64_t end = visible(row);
    team.each(passed(row), [&](int64_t j) { store(first[j], 0.0F); });
    team.each(first_query + queries - end, [&](int64_t j) { store(first[end + j], 0.0F); });
  }

  /// Leaves the exponentials in `scores`, and returns what normalises them.
  template <class Team>
  OVERLAP_KERNEL Wide<T> weigh(int64_t row, const Team& team) const {
    const int64_t start = row * leading + passed(row);
    Wide<T>* s = scores + start;
    T* w = weights + start;
    const int64_t seen = visible(row) - passed(row);
    const int64_t index = mask_index(row);
    const Wide<T> most = team.max(seen, [&](int64_t j) { return s[j]; });
    const Wide<T> inverse =
        1 / team.sum(seen, [&](int64_t j) { return s[j] = exponential(s[j] - most); });
    if (mask.threshold == 0) {
      team.each(seen, [&](int64_t j) { store(w[j], s[j] * inverse); });
    } else {
      team.each(seen, [&](int64_t j) { store(w[j], mask.apply(s[j] * inverse, index + j)); });
    }
    clear_unseen(weights, row, team);
    return inverse;
  }

  template <class Team>
  OVERLAP_KERNEL void operator()(int64_t row, const Team& team) const {
    weigh(row, team);
  }
};

template <class T>
struct CausalSoftmaxBackward : CausalSoftmax<T> {
  Wide<T>* d_weights;
  T* d_scores;

  template <class Team>
  OVERLAP_KERNEL void operator()(int64_t row, const Team& team) const {
    const Wide<T> inverse = this->weigh(row, team);
    const int64_t start = row * this->leading + this->passed(row);
    const Wide<T>* s = this->scores + start;
    Wide<T>* dw = d_weights + start;
    T* ds = d_scores + start;
    const int64_t seen = this->visible(row) - this->passed(row);
    const int64_t index = this->mask_index(row);
    if (this->mask.threshold != 0)
      team.each(seen, [&](int64_t j) { dw[j] = this->mask.apply(dw[j], index + j); });
    const Wide<T> mean = inverse * team.sum(seen, [&](int64_t j) { return s[j] * dw[j]; });
    team.each(seen, [&](int64_t j) { store(ds[j], s[j] * inverse * (dw[j] - mean)); });
    this->clear_unseen(d_scores, row, team);
  }
};

template <class T>
struct CrossEntropy : WideRowKernel<T> {
  T* logits;
  const int* targets;
  Wide<T>* losses;
  Wide<T> scale;

  template <class Team>
  OVERLAP_KERNEL void operator()(int64_t row, const Team& any) const {
    using W = Wide<T>;
    const int64_t vocab = this->width;
    T* z = logits + row * vocab;
    const Team team = any.starting_at(z);  // GPT-2's vocabulary is odd
    const int target = targets[row];
    const W right = load(z[target]);
    const W most = team.max(vocab, [&](auto j) { return load(z, j); });
    const W sum = team.sum(vocab, [&](auto j) { return exponential(load(z, j) - most); });
    const W factor = scale / sum;
    team.each(vocab, [&](auto j) { store(z, j, exponential(load(z, j) - most) * factor); });
    team.once([&] {
      store(z[target], exponential(right - most) * factor - scale);
      losses[row] = std::log(sum) + (most - right);
    });
  }
};

/// On one rank's part of the vocabulary. See op::SummariseLogits.
template <class T>
struct SummariseLogits : WideRowKernel<T> {
  T* logits;
  const int* targets;
  int64_t first_word, words;
  Wide<T>* summaries;

  /// Negative where the target is on another rank.
  OVERLAP_KERNEL int64_t target_of(int64_t row) const {
    return targets[row] < first_word + words ? targets[row] - first_word : -1;
  }

  template <class Team>
  OVERLAP_KERNEL void operator()(int64_t row, const Team& any) const {
    using W = Wide<T>;
    const T* z = logits + row * this->width;
    const Team team = any.starting_at(z);
    const W most = team.max(words, [&](auto j) { return load(z, j); });
    const W sum = team.sum(words, [&](auto j) { return exponential(load(z, j) - most); });
    team.once([&] {
      summaries[2 * row] = words > 0 ? std::log(sum) + most : W(-1e30);
      summaries[2 * row + 1] = target_of(row) >= 0 ? load(z[target_of(row)]) : 0;
    });
  }
};

/// Its `summaries` are those of all `ranks`.
template <class T>
struct SharedCrossEntropy : SummariseLogits<T> {
  int64_t rows, ranks;
  Wide<T>* losses;
  Wide<T> scale;

  template <class Team>
  OVERLAP_KERNEL void operator()(int64_t row, const Team& any) const {
    using W = Wide<T>;
    const auto of = [&](int64_t rank) { return this->summaries + 2 * (rank * rows + row); };
    W most = of(0)[0], sum = 0, right = 0;
    for (int64_t rank = 1; rank < ranks; ++rank) most = larger(of(rank)[0], most);
    for (int64_t rank = 0; rank < ranks; ++rank) {
      sum += exponential(of(rank)[0] - most);
      right += of(rank)[1];
    }
    const W log_sum = std::log(sum) + most;
    T* z = this->logits + row * this->width;
    const Team team = any.starting_at(z);
    const int64_t target = this->target_of(row);
    team.each(this->words, [&](auto j) { store(z, j, exponential(load(z, j) - log_sum) * scale); });
    team.once([&] {
      for (int64_t j = this->words; j < this->width; ++j) store(z[j], 0.0F);
      if (target >= 0) store(z[target], (exponential(right - log_sum) - 1) * scale);
      losses[row] = log_sum - right;
    });
  }
};

}  // namespace overlap::kernels
