#pragma once

// The headers of this folder are compiled by g++ and, as C++17, by nvcc.

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#define OVERLAP_KERNEL __host__ __device__ inline
#else
#define OVERLAP_KERNEL inline
#endif

namespace overlap::kernels {

using std::int64_t;
using std::uint32_t;

struct BFloat16 {
  std::uint16_t bits;
};
struct Half {
  std::uint16_t bits;
};

/// E4M3, which has no infinities and ends at 448.
struct Float8 {
  std::uint8_t bits;
};

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, BFloat16> || std::is_same_v<T, Half>;

/// Whether T is only stored, and is widened to float for arithmetic.
template <class T>
inline constexpr bool kIsNarrow = kIsHalf<T> || std::is_same_v<T, Float8>;

/// The type in which arithmetic on T is done.
template <class T>
using Wide = std::conditional_t<kIsNarrow<T>, float, T>;

template <class To, class From>
OVERLAP_KERNEL To bits_as(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// On the host, conversions choose without branching, so that loops around them vectorise.

template <class T>
OVERLAP_KERNEL T widen(T value) {
  return value;
}

OVERLAP_KERNEL float widen(BFloat16 value) { return bits_as<float>(uint32_t{value.bits} << 16); }

OVERLAP_KERNEL float widen(Half value) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(value.bits));
#else
  const uint32_t bits = value.bits;
  const uint32_t shifted = (bits & 0x7fffU) << 13;
  const uint32_t normal = shifted + (shifted >= (31U << 23) ? 224U << 23 : 112U << 23);
  const float subnormal = bits_as<float>(shifted + (113U << 23)) - 0x1p-14F;
  const uint32_t size = shifted < (1U << 23) ? bits_as<uint32_t>(subnormal) : normal;
  return bits_as<float>(size | (bits & 0x8000U) << 16);
#endif
}

OVERLAP_KERNEL float widen(Float8 value) {
  const uint32_t bits = value.bits, size = bits & 0x7fU;
  const uint32_t normal = size == 0x7fU ? 0x7fc00000U : (size << 20) + (120U << 23);
  const float subnormal = static_cast<float>(static_cast<int>(size)) * 0x1p-9F;
  return bits_as<float>((size < 8 ? bits_as<uint32_t>(subnormal) : normal) | (bits & 0x80U) << 24);
}

/// What is too large becomes the largest number.
OVERLAP_KERNEL Float8 to_float8(float value) {
#ifdef __CUDA_ARCH__
  return {__nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3)};
#else
  const auto bits = bits_as<uint32_t>(value);
  const uint32_t size = bits & 0x7fffffffU;
  // Adding 2^14 makes the hardware round to a multiple of 2^-9.
  const uint32_t subnormal = bits_as<uint32_t>(bits_as<float>(size) + 0x1p14F) - (141U << 23);
  const uint32_t normal = (size - (120U << 23) + 0x7ffffU + (size >> 20 & 1U)) >> 20;
  const uint32_t beyond = size > 0x7f800000U ? 0x7fU : 0x7eU;
  const uint32_t finite = size < (121U << 23) ? subnormal : normal;
  return {static_cast<std::uint8_t>((finite > 0x7eU ? beyond : finite) | (bits >> 24 & 0x80U))};
#endif
}

OVERLAP_KERNEL BFloat16 to_bfloat16(float value) {
#ifdef __CUDA_ARCH__
  return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
#else
  const auto bits = bits_as<uint32_t>(value);
  const uint32_t rounded = (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
  return {static_cast<std::uint16_t>(std::isnan(value) ? 0x7fc0U : rounded)};
#endif
}

OVERLAP_KERNEL Half to_half(float value) {
#ifdef __CUDA_ARCH__
  return {__half_as_ushort(__float2half_rn(value))};
#else
  const auto bits = bits_as<uint32_t>(value);
  const uint32_t size = bits & 0x7fffffffU;
  // Adding 0.5 makes the hardware round to a multiple of 2^-24.
  const uint32_t subnormal = bits_as<uint32_t>(bits_as<float>(size) + 0.5F) - (126U << 23);
  const uint32_t normal = (size - (112U << 23) + 0xfffU + (size >> 13 & 1U)) >> 13;
  const uint32_t beyond = size > 0x7f800000U ? 0x7e00U : 0x7c00U;
  const uint32_t finite = size < (113U << 23) ? subnormal : normal;
  return {static_cast<std::uint16_t>((size >= (143U << 23) ? beyond : finite) |
                                     (bits >> 16 & 0x8000U))};
#endif
}

/// Rounds to the nearest T, ties to even.
template <class T, class From>
OVERLAP_KERNEL T narrow(From value) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return to_bfloat16(static_cast<float>(value));
  } else if constexpr (std::is_same_v<T, Half>) {
    return to_half(static_cast<float>(value));
  } else if constexpr (std::is_same_v<T, Float8>) {
    return to_float8(static_cast<float>(value));
  } else {
    return static_cast<T>(value);
  }
}

/// Assigns the bits and not the struct, which g++ would not vectorise.
template <class T, class From>
OVERLAP_KERNEL void store(T& place, From value) {
  if constexpr (kIsNarrow<T>) {
    place.bits = narrow<T>(value).bits;
  } else {
    place = narrow<T>(value);
  }
}

template <class T>
OVERLAP_KERNEL Wide<T> load(const T& place) {
  if constexpr (kIsNarrow<T>) {
    return widen(T{place.bits});
  } else {
    return place;
  }
}

template <class T>
OVERLAP_KERNEL T smaller(T a, T b) {
  return a < b ? a : b;
}

template <class T>
OVERLAP_KERNEL T larger(T a, T b) {
  return a > b ? a : b;
}

OVERLAP_KERNEL uint32_t mix(uint32_t x) {
  x = (x ^ x >> 16) * 0x7feb352dU;
  x = (x ^ x >> 15) * 0x846ca68bU;
  return x ^ x >> 16;
}

/// Element `index` of the random sequence `seed`. 32-bit arithmetic, which AVX2 can vectorise.
OVERLAP_KERNEL uint32_t random_bits(std::uint64_t seed, int64_t index) {
  const uint32_t first = mix(static_cast<uint32_t>(seed) + 0x9e3779b9U);
  const uint32_t second = mix(static_cast<uint32_t>(seed >> 32) ^ first);
  const auto high = static_cast<uint32_t>(static_cast<std::uint64_t>(index) >> 32);
  return mix(mix(static_cast<uint32_t>(index) + first) ^ (second + high * 0x85ebca6bU));
}

/// In [0, 1).
OVERLAP_KERNEL double random_share(uint32_t bits) { return static_cast<int>(bits >> 1) * 0x1p-31; }

/// In (0, 1).
OVERLAP_KERNEL float random_unit(std::uint64_t seed, int64_t index) {
  return (static_cast<float>(static_cast<int>(random_bits(seed, index) >> 9)) + 0.5F) * 0x1p-23F;
}

}  // namespace overlap::kernels
