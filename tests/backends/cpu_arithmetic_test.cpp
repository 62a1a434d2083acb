#include <catch2/catch.hpp>
#include <cmath>
#include <numeric>
#include <random>

#include "backends/cpu/loops.h"

namespace {

using overlap::DType;
using overlap::ReduceOp;
using Patterns = std::vector<std::uint16_t>;

/// A 16-bit format, from its definition.
struct Format {
  DType dtype;
  int fraction_bits;

  int infinity() const { return 0x7fff >> fraction_bits << fraction_bits; }
  /// Infinity's pattern counts as the next power of two.
  double size_of(int bits) const {
    const int exponent = bits >> fraction_bits, bias = infinity() >> fraction_bits >> 1;
    const int fraction = bits % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0);
    return std::ldexp(fraction, std::max(exponent, 1) - bias - fraction_bits);
  }
  float value_of(int bits) const {
    const int size = bits & 0x7fff;
    const double value = size < infinity() ? size_of(size) : size == infinity() ? INFINITY : NAN;
    return static_cast<float>(bits == size ? value : -value);
  }
  /// To the nearest, ties to even, by search.
  bool is_rounding_of(int bits, float value) const {
    if (std::isnan(value)) return std::isnan(value_of(bits));
    int below = 0;
    for (int step = 0x4000; step > 0; step /= 2) {
      if (below + step < infinity() && size_of(below + step) <= std::abs(value)) below += step;
    }
    const double middle = (size_of(below) + size_of(below + 1)) / 2;
    const bool up = std::abs(value) > middle || (std::abs(value) == middle && below % 2 == 1);
    return bits == (below + (up ? 1 : 0)) + (std::signbit(value) ? 0x8000 : 0);
  }
};

}  // namespace

TEST_CASE("this processor's arithmetic and the portable one give IEEE's bits") {
  const overlap::cpu::Arithmetic& arithmetic =
      (GENERATE(true, false) ? overlap::cpu::loops() : overlap::cpu::portable_loops()).arithmetic;
  const Format format = GENERATE(Format{DType::bf16, 7}, Format{DType::fp16, 10});
  constexpr int count = 65536 + 5;  // every pattern, and a tail
  Patterns all(count);
  std::iota(all.begin(), all.end(), 0);
  Patterns shuffled = all;
  std::shuffle(shuffled.begin(), shuffled.end(), std::mt19937(1));
  const auto count_wrong = [&](const Patterns& found, int stride, auto exact) {
    int wrong = 0;
    for (int i = count - 1; i >= 0; i -= stride)
      wrong += format.is_rounding_of(found[i], exact(i)) ? 0 : 1;
    return wrong;
  };

  std::vector<float> wide(count);
  arithmetic.widen(format.dtype, all.data(), wide.data(), count);
  CHECK(std::ranges::equal(all, wide, [&](int bits, float found) {
    return std::isnan(found) ? std::isnan(format.value_of(bits)) : found == format.value_of(bits);
  }));

  // Each tie between two neighbours, and the floats on either side of it.
  for (int i = 0; i < count; ++i) {
    const float tie = wide[i] / 2 + format.value_of((i + 1) & 0xffff) / 2;
    wide[i] = std::nextafter(tie, i % 3 == 0 ? tie : i % 3 == 1 ? 0 : tie * 2);
  }
  Patterns found(count);
  arithmetic.narrow(format.dtype, wide.data(), found.data(), count);
  CHECK(count_wrong(found, 1, [&](int i) { return wide[i]; }) == 0);

  for (const ReduceOp op : {ReduceOp::sum, ReduceOp::prod, ReduceOp::min, ReduceOp::max}) {
    found = shuffled;
    arithmetic.reduce(format.dtype, op, all.data(), found.data(), count);
    CHECK(count_wrong(found, 7, [&](int i) {
            const float a = format.value_of(all[i]), b = format.value_of(shuffled[i]);
            if (op == ReduceOp::min) return a < b ? a : b;
            if (op == ReduceOp::max) return a > b ? a : b;
            return op == ReduceOp::sum ? a + b : a * b;
          }) == 0);
  }

  found = all;
  arithmetic.divide(format.dtype, found.data(), count, 3);
  CHECK(count_wrong(found, 7, [&](int i) { return format.value_of(all[i]) / 3; }) == 0);
}
