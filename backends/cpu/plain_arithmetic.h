#pragma once

#include "backends/lowering/lowerer.h"

/// The functions of `Arithmetic`, inline so that they can be compiled again for other instructions.
namespace overlap::cpu::plain {

using kernels::BFloat16;
using kernels::Half;
using kernels::load;
using kernels::store;

template <class From, class To>
void convert(const From* __restrict from, To* __restrict to, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) store(to[i], load(from[i]));
}

inline void widen(DType dtype, const void* from, float* to, std::int64_t count) {
  if (dtype == DType::fp16) return convert(static_cast<const Half*>(from), to, count);
  convert(static_cast<const BFloat16*>(from), to, count);
}

inline void narrow(DType dtype, const float* from, void* to, std::int64_t count) {
  if (dtype == DType::fp16) return convert(from, static_cast<Half*>(to), count);
  convert(from, static_cast<BFloat16*>(to), count);
}

/// `Combining::run<Op>(from, into, count)` is the loop.
template <class Combining>
void reduce_with(DType dtype, ReduceOp op, const void* from, void* into, std::int64_t count) {
  const auto as = [&]<class T>(T) {
    const auto* a = static_cast<const T*>(from);
    auto* b = static_cast<T*>(into);
    if (op == ReduceOp::prod) return Combining::template run<ReduceOp::prod>(a, b, count);
    if (op == ReduceOp::min) return Combining::template run<ReduceOp::min>(a, b, count);
    if (op == ReduceOp::max) return Combining::template run<ReduceOp::max>(a, b, count);
    Combining::template run<ReduceOp::sum>(a, b, count);
  };
  dtype == DType::fp16 ? as(Half{}) : as(BFloat16{});
}

/// For floats and for vectors of them, which only code for their instructions may pass by value.
template <ReduceOp Op, class V>
void combine(const V& a, V& b) {
  if constexpr (Op == ReduceOp::prod) b = a * b;
  if constexpr (Op == ReduceOp::min) b = a < b ? a : b;
  if constexpr (Op == ReduceOp::max) b = a > b ? a : b;
  if constexpr (Op == ReduceOp::sum) b = a + b;
}

struct OneByOne {
  template <ReduceOp Op, class T>
  static void run(const T* __restrict from, T* __restrict into, std::int64_t count) {
    for (std::int64_t i = 0; i < count; ++i) {
      float value = load(into[i]);
      combine<Op>(load(from[i]), value);
      store(into[i], value);
    }
  }
};

inline void divide(DType dtype, void* data, std::int64_t count, int ranks) {
  backends::with_type(dtype, [&]<class T>(T) {
    using Divisor = std::conditional_t<sizeof(T) == 1, int, kernels::Wide<T>>;
    T* const values = static_cast<T*>(data);
    const auto divisor = static_cast<Divisor>(ranks);
    for (std::int64_t i = 0, n = count; i < n; ++i) store(values[i], load(values[i]) / divisor);
  });
}

}  // namespace overlap::cpu::plain
