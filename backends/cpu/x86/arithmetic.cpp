#include "backends/cpu/plain_arithmetic.h"
#include "backends/cpu/x86/half_vectors.h"

namespace overlap::cpu {
namespace {

struct BySixteen {
  template <ReduceOp Op, class T>
  OVERLAP_AVX2 static void run(const T* from, T* into, std::int64_t count) {
    std::int64_t i = 0;
    for (; i + 16 <= count; i += 16) {
      const Sixteen a = load16(from + i);
      Sixteen b = load16(into + i);
      plain::combine<Op>(a.first, b.first);
      plain::combine<Op>(a.second, b.second);
      store16(into + i, b);
    }
    plain::OneByOne::run<Op>(from + i, into + i, count - i);
  }
};

OVERLAP_AVX2 void widen_avx2(DType dtype, const void* from, float* to, std::int64_t count) {
  const auto* halves = static_cast<const kernels::Half*>(from);
  std::int64_t i = 0;
  if (dtype == DType::fp16) {
    for (; i + 8 <= count; i += 8) _mm256_storeu_ps(to + i, load8(halves + i));
  }
  plain::widen(dtype, halves + i, to + i, count - i);
}

OVERLAP_AVX2 void narrow_avx2(DType dtype, const float* from, void* to, std::int64_t count) {
  auto* halves = static_cast<kernels::Half*>(to);
  std::int64_t i = 0;
  if (dtype == DType::fp16) {
    for (; i + 8 <= count; i += 8) store8(halves + i, _mm256_loadu_ps(from + i));
  }
  plain::narrow(dtype, from + i, halves + i, count - i);
}

OVERLAP_AVX2 void divide_avx2(DType dtype, void* data, std::int64_t count, int ranks) {
  plain::divide(dtype, data, count, ranks);
}

}  // namespace

Arithmetic avx2_arithmetic() {
  return {widen_avx2, narrow_avx2, plain::reduce_with<BySixteen>, divide_avx2};
}

}  // namespace overlap::cpu
