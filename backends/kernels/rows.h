#pragma once

#include "backends/kernels/packs.h"

/// A transformer's ops on one row at a time.
namespace overlap::kernels {

template <class T>
struct Embed : WideRowKernel<T> {
  const int* tokens;
  const T* table;
  T* out;
  int64_t first_word, words;

  OVERLAP_KERNEL bool packs() const { return this->rows_aligned(table, out); }
  template <class Team>
  OVERLAP_KERNEL void operator()(int64_t row, const Team& team) const {
    const int64_t own = tokens[row] - first_word;
    T* to = out + row * this->width;
    if (own < 0 || own >= words) return team.each(this->width, [&](auto j) { store(to, j, 0); });
    const T* word = table + own * this->width;
    team.each(this->width, [&](auto j) { store(to, j, load(word, j)); });
  }
};

template <class T>
struct AddPositions : WideRowKernel<T> {
  const T* positions;
  T* x;
  int64_t seq_len;

  OVERLAP_KERNEL bool packs() const { return this->rows_aligned(positions, x); }
  template <class Team>
  OVERLAP_KERNEL void operator()(int64_t row, const Team& team) const {
    const T* place = positions + row % seq_len * this->width;
    T* to = x + row * this->width;
    team.each(this->width, [&](auto j) { store(to, j, load(to, j) + load(place, j)); });
  }
};

/// Each team owns the tokens of one residue, so sums need no atomics and their order is fixed.
template <class T>
struct EmbedBackward : WideRowKernel<T> {
  const int* tokens;
  const T* d_out;
  T* d_table;
  int64_t rows;
  int residues;  ///< a power of two
  int64_t first_word, words;

  OVERLAP_KERNEL bool packs() const { return this->rows_aligned(d_out, d_table); }
  template <class Team>
  OVERLAP_KERNEL void operator()(int64_t residue, const Team& team) const {
    const auto owned = [&](int64_t row) {
      return (tokens[row] & (residues - 1)) == residue && tokens[row] >= first_word &&
             tokens[row] < first_word + words;
    };
    team.each_where(rows, owned, [&](int64_t row) {
      const T* from = d_out + row * this->width;
      T* to = d_table + (tokens[row] - first_word) * this->width;
      team.each(this->width, [&](auto j) { store(to, j, load(to, j) + load(from, j)); });
    });
  }
};

template <class T>
struct Norm : WideRowKernel<T> {
  const T *x, *weight, *bias;
  T* y;
  Wide<T>* stats;
  Wide<T> epsilon;

  OVERLAP_KERNEL bool packs() const { return this->rows_aligned(x, weight, bias, y); }
  template <class Team>
  OVERLAP_KERNEL void operator()(int64_t row, const Team& team) const {
    using W = Wide<T>;
    const int64_t n = this->width;
    const T* in = x + row * n;
    T* out = y + row * n;
    const W mean = bias == nullptr ? 0 : team.sum(n, [&](auto j) { return load(in, j); }) / n;
    const W squares = team.sum(n, [&](auto j) {
      const auto deviation = load(in, j) - mean;
      return deviation * deviation;
    });
    const W inverse = 1 / std::sqrt(squares / n + epsilon);
    const auto scaled = [&](auto j) { return (load(in, j) - mean) * inverse * load(weight, j); };
    if (bias == nullptr) {
      team.each(n, [&](auto j) { store(out, j, scaled(j)); });
    } else {
      team.each(n, [&](auto j) { store(out, j, scaled(j) + load(bias, j)); });
    }
    team.once([&] {
      stats[2 * row] = mean;
      stats[2 * row + 1] = inverse;
    });
  }
};

template <class T>
struct NormBackward : WideRowKernel<T> {
  const T *dy, *x, *weight, *d_residual;
  const Wide<T>* stats;
  T* dx;
  bool centred;

  OVERLAP_KERNEL bool packs() const { return this->rows_aligned(dy, x, weight, d_residual, dx); }
  template <class Team>
  OVERLAP_KERNEL void operator()(int64_t row, const Team& team) const {
    using W = Wide<T>;
    const int64_t n = this->width;
    const int64_t at = row * n;
    const W mean = stats[2 * row];
    const W inverse = stats[2 * row + 1];
    const auto d_normal = [&](auto j) { return load(dy, at + j) * load(weight, j); };
    const auto normal = [&](auto j) { return (load(x, at + j) - mean) * inverse; };
    const W d_mean = centred ? team.sum(n, d_normal) / n : 0;
    const W d_spread = team.sum(n, [&](auto j) { return d_normal(j) * normal(j); }) / n;
    const auto through = [&](auto j) {
      return inverse * (d_normal(j) - d_mean - normal(j) * d_spread);
    };
    if (d_residual == nullptr) return team.each(n, [&](auto j) { store(dx, at + j, through(j)); });
    team.each(n, [&](auto j) { store(dx, at + j, through(j) + load(d_residual, at + j)); });
  }
};

/// A team sums one strip of columns over one part of the rows.
template <class T>
struct PartialColumnSums : WideRowKernel<T> {
  static constexpr int64_t kStrip = 256;
  const T *dy, *x;
  const Wide<T>* stats;
  Wide<T>* partial;
  int64_t rows, rows_per_part;

  OVERLAP_KERNEL bool packs() const { return this->rows_aligned(dy, x, partial); }
  OVERLAP_KERNEL int64_t row_length() const { return kStrip; }

  template <class Team, class Term>
  OVERLAP_KERNEL void add_up(int64_t id, const Team& team, Term term) const {
    const int64_t strips = (this->width + kStrip - 1) / kStrip;
    const int64_t column = id % strips * kStrip;
    const int64_t count = smaller(int64_t{kStrip}, this->width - column);
    Wide<T>* sums = partial + id / strips * this->width + column;
    int64_t row = id / strips * rows_per_part;
    const int64_t end = smaller(rows, row + rows_per_part);
    team.each(count, [&](auto j) { store(sums, j, 0); });
    for (; row + Team::kRowsAtOnce <= end; row += Team::kRowsAtOnce) {
      team.each(count, [&](auto j) {
        auto sum = term(row, column + j);
        OVERLAP_UNROLL
        for (int next = 1; next < Team::kRowsAtOnce; ++next)
          sum = sum + term(row + next, column + j);
        store(sums, j, load(sums, j) + sum);
      });
    }
    for (; row < end; ++row)
      team.each(count, [&](auto j) { store(sums, j, load(sums, j) + term(row, column + j)); });
  }

  template <class Team>
  OVERLAP_KERNEL void operator()(int64_t id, const Team& team) const {
    const int64_t n = this->width;
    if (x == nullptr)
      return add_up(id, team, [&](int64_t row, auto j) { return load(dy, row * n + j); });
    add_up(id, team, [&](int64_t row, auto j) {
      return load(dy, row * n + j) * (load(x, row * n + j) - stats[2 * row]) * stats[2 * row + 1];
    });
  }
};

/// A team sums the parts of one column.
template <class T>
struct FinishColumnSums : RowKernel {
  const Wide<T>* partial;
  T* out;
  int64_t parts, width;
  bool accumulate;

  template <class Team>
  OVERLAP_KERNEL void operator()(int64_t j, const Team& team) const {
    const Wide<T> sum = team.sum(parts, [&](int64_t part) { return partial[part * width + j]; });
    team.once([&] { store(out[j], accumulate ? sum + load(out[j]) : sum); });
  }
};

/// A row is one token's heads.
template <class T>
struct Rotary : WideRowKernel<T> {
  T* x;
  const Wide<T>* table;
  int64_t head_dim, rotated, seq_len;
  Wide<T> direction;

  OVERLAP_KERNEL bool packs() const {
    return (head_dim | rotated / 2) % this->kPack == 0 && aligned(x, table);
  }
  OVERLAP_KERNEL int64_t row_length() const { return this->width / 2; }

  template <class Team>
  OVERLAP_KERNEL void operator()(int64_t row, const Team& team) const {
    const int64_t half = rotated / 2;
    const Wide<T>* angles = table + row % seq_len * rotated;
    team.each_in_parts(this->width / head_dim, half, [&](int64_t head, auto j) {
      T* first = x + row * this->width + head * head_dim;
      const auto u = load(first, j);
      const auto w = load(first, half + j);
      const auto cosine = load(angles, j);
      const auto sine = direction * load(angles, half + j);
      store(first, j, u * cosine - w * sine);
      store(first, half + j, w * cosine + u * sine);
    });
  }
};

/// One row: all of x.
template <class T>
struct Total : RowKernel {
  const T* x;
  Wide<T>* out;
  int64_t count;
  double scale;
  bool of_squares, accumulate;

  OVERLAP_KERNEL int64_t row_length() const { return count; }
  template <class Team>
  OVERLAP_KERNEL void operator()(int64_t /*row*/, const Team& team) const {
    const double sum = team.sum(count, [&](int64_t i) {
      const double value = load(x[i]);
      return of_squares ? value * value : value;
    });
    team.once([&] { store(*out, scale * sum + (accumulate ? *out : 0)); });
  }
};

}  // namespace overlap::kernels
