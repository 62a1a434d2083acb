#include "backends/cpu/reductions.h"

#include "backends/cpu/half_vectors.h"
#include "backends/lowering/lowerer.h"

namespace overlap::cpu {
namespace {

using kernels::BFloat16;
using kernels::Half;
using kernels::load;
using kernels::store;

/// For floats and for vectors of them.
template <ReduceOp Op, class V>
OVERLAP_AVX2 inline V combine(V a, V b) {
  if constexpr (Op == ReduceOp::prod) return a * b;
  if constexpr (Op == ReduceOp::min) return a < b ? a : b;
  if constexpr (Op == ReduceOp::max) return a > b ? a : b;
  return a + b;
}

template <ReduceOp Op, class T>
OVERLAP_AVX2 void reduce_loop(const T* from, T* into, std::int64_t count) {
  std::int64_t i = 0;
  for (; i + 16 <= count; i += 16) {
    const Sixteen a = load16(from + i);
    const Sixteen b = load16(into + i);
    store16(into + i, {combine<Op>(a.first, b.first), combine<Op>(a.second, b.second)});
  }
  for (; i < count; ++i) store(into[i], combine<Op>(load(from[i]), load(into[i])));
}

template <class T>
void reduce_as(ReduceOp op, const void* from, void* into, std::int64_t count) {
  const auto* a = static_cast<const T*>(from);
  auto* b = static_cast<T*>(into);
  if (op == ReduceOp::prod) return reduce_loop<ReduceOp::prod>(a, b, count);
  if (op == ReduceOp::min) return reduce_loop<ReduceOp::min>(a, b, count);
  if (op == ReduceOp::max) return reduce_loop<ReduceOp::max>(a, b, count);
  reduce_loop<ReduceOp::sum>(a, b, count);
}

template <class From, class To>
OVERLAP_AVX2 void convert_loop(const From* __restrict from, To* __restrict to, std::int64_t count) {
  std::int64_t i = 0;
  if constexpr (std::is_same_v<From, Half>) {
    for (; i + 8 <= count; i += 8) _mm256_storeu_ps(to + i, load8(from + i));
  } else if constexpr (std::is_same_v<To, Half>) {
    for (; i + 8 <= count; i += 8) store8(to + i, _mm256_loadu_ps(from + i));
  }
  for (; i < count; ++i) store(to[i], load(from[i]));
}

template <class T>
OVERLAP_AVX2 void divide_loop(T* data, std::int64_t count, int ranks) {
  using Divisor = std::conditional_t<sizeof(T) == 1, int, kernels::Wide<T>>;
  const auto divisor = static_cast<Divisor>(ranks);
  for (std::int64_t i = 0; i < count; ++i) store(data[i], load(data[i]) / divisor);
}

}  // namespace

void widen_to_float(DType dtype, const void* from, float* to, std::int64_t count) {
  if (dtype == DType::fp16) return convert_loop(static_cast<const Half*>(from), to, count);
  convert_loop(static_cast<const BFloat16*>(from), to, count);
}

void narrow_from_float(DType dtype, const float* from, void* to, std::int64_t count) {
  if (dtype == DType::fp16) return convert_loop(from, static_cast<Half*>(to), count);
  convert_loop(from, static_cast<BFloat16*>(to), count);
}

void reduce_halves(DType dtype, ReduceOp op, const void* from, void* into, std::int64_t count) {
  if (dtype == DType::fp16) return reduce_as<Half>(op, from, into, count);
  reduce_as<BFloat16>(op, from, into, count);
}

void divide(DType dtype, void* data, std::int64_t count, int ranks) {
  backends::with_type(dtype, [&]<class T>(T) { divide_loop(static_cast<T*>(data), count, ranks); });
}

}  // namespace overlap::cpu
