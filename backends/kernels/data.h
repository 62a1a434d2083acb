#pragma once

#include "backends/kernels/packs.h"
#include "program/pattern.h"

/// Kernels that make test data and check results.
namespace overlap::kernels {

/// At most this many ranks give an element anything but the reduction's identity. Each gives at
/// most 7, so every partial sum is exact in bf16 and in int8, whatever the rank count and order.
inline constexpr int kContributors = 16;

// These choose by arithmetic where they can: a branch on random bits is slow and stops vectorising.

OVERLAP_KERNEL uint32_t bits_for(uint32_t bits, int place) {
  return mix(bits + static_cast<uint32_t>(place) * 0x9e3779b9U);
}

/// From 1 to `most` in size, and negative half the time where `signs` is 1.
OVERLAP_KERNEL int small_number(uint32_t bits, uint32_t most, uint32_t signs) {
  return static_cast<int>(1 + ((bits >> 16) * most >> 16)) *
         (1 - 2 * static_cast<int>(bits & signs));
}

OVERLAP_KERNEL int contributed_term(ReduceOp op, uint32_t bits, int place, uint32_t signs) {
  const uint32_t most = op != ReduceOp::prod ? 7 : place < 6 ? 2 : 1;
  return small_number(bits_for(bits, place), most, op == ReduceOp::avg ? 0 : signs);
}

OVERLAP_KERNEL int contribution(const Pattern& pattern, uint32_t bits, uint32_t signs) {
  const auto turn = static_cast<int>(random_share(bits) * pattern.ranks);
  const int place =
      turn + pattern.rank - (turn + pattern.rank >= pattern.ranks ? pattern.ranks : 0);
  const int term = contributed_term(pattern.op, bits, place & (kContributors - 1), signs);
  // Beyond the contributors, a minimum or a maximum may repeat a term; the others need an identity.
  const int repeats =
      pattern.op == ReduceOp::min || pattern.op == ReduceOp::max ? pattern.ranks : kContributors;
  return place < repeats ? term : static_cast<int>(pattern.op == ReduceOp::prod);
}

/// For an average, the sum.
OVERLAP_KERNEL int reduction(const Pattern& pattern, uint32_t bits, uint32_t signs) {
  int result = contributed_term(pattern.op, bits, 0, signs);
  for (int place = 1; place < smaller(pattern.ranks, int{kContributors}); ++place) {
    const int term = contributed_term(pattern.op, bits, place, signs);
    result = pattern.op == ReduceOp::prod  ? result * term
             : pattern.op == ReduceOp::min ? smaller(result, term)
             : pattern.op == ReduceOp::max ? larger(result, term)
                                           : result + term;
  }
  return result;
}

/// Calls `use` with the function from an index to the value of a label, message, contribution or
/// reduction pattern. The choice is made once, outside the caller's loop.
template <class T, class Use>
OVERLAP_KERNEL auto with_values(const Pattern& pattern, Use use) {
  constexpr uint32_t signs = std::is_unsigned_v<T> ? 0 : 1;
  const auto bits = [&](int64_t i) { return random_bits(pattern.seed, pattern.first + i); };
  if (pattern.kind == Pattern::Kind::contribution)
    return use([&](int64_t i) { return contribution(pattern, bits(i), signs); });
  if (pattern.kind == Pattern::Kind::reduction)
    return use([&](int64_t i) { return reduction(pattern, bits(i), signs); });
  if (pattern.kind == Pattern::Kind::label)
    return use([&](int64_t i) { return static_cast<int>(random_share(bits(i)) * pattern.scale); });
  return use([&](int64_t i) { return small_number(bits_for(bits(i), pattern.rank), 127, signs); });
}

template <class T>
struct FillConstant : MapKernel<T> {
  T* to;
  Wide<T> value;

  OVERLAP_KERNEL bool packs() const { return aligned(to); }
  template <class I>
  OVERLAP_KERNEL Wide<T> read(I /*i*/) const {
    return value;
  }
  template <class I>
  OVERLAP_KERNEL void write(I i, Wide<T> same) const {
    store(to, i, same);
  }
};

template <class T>
struct FillUniform : ElementKernel {
  T* to;
  std::uint64_t seed;
  int64_t first;
  float scale, shift;
  const double* clock;
  int64_t base, run, stride;
  OVERLAP_KERNEL void bind() {
    if (clock != nullptr) seed += static_cast<std::uint64_t>(*clock) << 32;
  }
  OVERLAP_KERNEL void operator()(int64_t i) const {
    int64_t index = first + i;
    if (run > 0) index = index / run * stride + index % run;
    store(to[i], shift + scale * (2 * random_unit(seed, base + index) - 1));
  }
};

/// Elements in a row of a kernel that only needs its data cut into pieces.
inline constexpr int64_t kPiece = 4096;

template <class T>
struct FillWhole : RowKernel {
  T* to;
  int64_t count;
  Pattern pattern;

  template <class Team>
  OVERLAP_KERNEL void operator()(int64_t piece, const Team& team) const {
    const int64_t first = piece * kPiece;
    const Pattern own = pattern;  // a store of bytes could alias the member
    T* const out = to + first;
    with_values<T>(own, [&](auto value) {
      team.each(smaller(int64_t{kPiece}, count - first),
                [&](int64_t i) { store(out[i], value(first + i)); });
    });
  }
};

template <class T>
struct CountWrong : RowKernel {
  const T* data;
  int64_t count;
  Pattern expected;
  double epsilon;
  unsigned long long* wrong;

  OVERLAP_KERNEL bool is_average_of(Wide<T> found, int sum) const {
    if constexpr (std::is_integral_v<T>) {
      return found == static_cast<T>(sum / expected.ranks);
    } else {
      // NCCL scales each term by a rounded 1/n before it sums, so every step rounds.
      const double mean = static_cast<double>(sum) / expected.ranks;
      const int roundings = 2 + smaller(expected.ranks, int{kContributors});
      return std::fabs(found - mean) <= 0.5 * roundings * epsilon * mean;
    }
  }

  template <class Team>
  OVERLAP_KERNEL void operator()(int64_t piece, const Team& team) const {
    const int64_t first = piece * kPiece;
    const auto count_unless = [&](auto right) {
      team.count(wrong, team.sum(smaller(int64_t{kPiece}, count - first), [&](int64_t i) {
        return right(load(data[first + i]), first + i) ? 0 : 1;
      }));
    };
    if (expected.kind == Pattern::Kind::finite)
      return count_unless([](auto found, int64_t) { return found * 0 == 0; });
    if (expected.kind == Pattern::Kind::reduction && expected.op == ReduceOp::avg) {
      return count_unless([&](auto found, int64_t i) {
        return is_average_of(
            found, reduction(expected, random_bits(expected.seed, expected.first + i), 0));
      });
    }
    with_values<T>(expected, [&](auto value) {
      count_unless([&](auto found, int64_t i) { return found == static_cast<Wide<T>>(value(i)); });
    });
  }
};

template <class T, class Weight>
struct CountWrongInLinear : RowKernel {
  const T* x;
  const Weight* w;
  const T* y;
  int64_t n, k;
  double factor, epsilon;
  unsigned long long* wrong;
  float quantizing_factor;  ///< for fp8 weights, that of the Quantize that x goes through

  OVERLAP_KERNEL Wide<T> operand(int64_t i) const {
    if constexpr (std::is_same_v<Weight, Float8>) {
      return widen(to_float8(load(x[i]) * quantizing_factor));
    } else {
      return load(x[i]);
    }
  }

  template <class Team>
  OVERLAP_KERNEL void operator()(int64_t row, const Team& team) const {
    int faults = team.sum(n, [&](int64_t j) { return load(y[row * n + j]) * 0 == 0 ? 0 : 1; });
    for (int probe = 0; probe < 4; ++probe) {
      const int64_t column = random_bits(probe, row) % n;
      const auto term = [&](int64_t i) {
        return factor * operand(row * k + i) * load(w[column * k + i]);
      };
      const double exact = team.sum(k, term);
      const double scale = std::sqrt(team.sum(k, [&](int64_t i) { return term(i) * term(i); }));
      // Rounding of the result and of split-K's partial results, then that of a long running sum.
      const double sum_epsilon = sizeof(T) == 8 ? 0x1p-52 : 0x1p-23;
      const double tolerance =
          (4 * epsilon + 16 * sum_epsilon * std::sqrt(static_cast<double>(k))) *
              (std::fabs(exact) + scale) +
          (kIsHalf<T> ? 0x1p-24 : 0);
      if (std::fabs(load(y[row * n + column]) - exact) > tolerance) ++faults;
    }
    team.count(wrong, faults);
  }
};

}  // namespace overlap::kernels
