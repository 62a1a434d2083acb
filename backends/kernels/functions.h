#pragma once

#include "backends/kernels/packs.h"

/// Arithmetic that several kernels share.
namespace overlap::kernels {

OVERLAP_KERNEL double exponential(double x) { return std::exp(x); }

/// Zero below e^-60, so that no later product is denormal: those slow a CPU a hundredfold.
OVERLAP_KERNEL float exponential(float x) {
#ifdef __CUDA_ARCH__
  return __expf(smaller(60.0F, x));  // in this order, a NaN stays one
#else
  // e^x = 2^n e^r. Adding 1.5 * 2^23 rounds n into the low bits. libm's would not vectorise.
  const float bounded = smaller(60.0F, larger(-60.0F, x));
  const float shifted = bounded * 1.44269504F + 0x1.8p23F;
  const float n = shifted - 0x1.8p23F;
  const float r = bounded - n * 0.693359375F + n * 2.12194440e-4F;
  const float series =
      1 + r * (1 + r * (1 / 2.0F +
                        r * (1 / 6.0F + r * (1 / 24.0F + r * (1 / 120.0F + r * (1 / 720.0F))))));
  const float power = bits_as<float>((bits_as<uint32_t>(shifted) + 127) << 23);
  return x < -60 ? 0 : series * power;
#endif
}

template <class W, int N>
OVERLAP_KERNEL Lanes<W, N> exponential(const Lanes<W, N>& x) {
  return by_lane([](W number) { return exponential(number); }, x);
}

template <class V>
OVERLAP_KERNEL V sigmoid(V x) {
  return 1 / (1 + exponential(-1 * x));
}

/// Dropout's.
struct Mask {
  std::uint64_t seed;
  int64_t first;
  uint32_t threshold;  ///< 0 drops nothing
  double scale;
  const double* clock;

  OVERLAP_KERNEL void bind() {
    if (clock != nullptr) seed += static_cast<std::uint64_t>(*clock) << 32;
  }

  template <class V, class I>
  OVERLAP_KERNEL V apply(V values, I indices) const {
    const auto one = [&](auto value, int64_t index) {
      using W = decltype(value);
      return random_bits(seed, first + index) < threshold ? W(0) : value * static_cast<W>(scale);
    };
    return by_lane(one, values, indices);
  }
};

}  // namespace overlap::kernels
