#pragma once

#include "backends/cpu/loops.h"

/// This processor's `Arithmetic`.
namespace overlap::cpu {

inline void widen_to_float(DType dtype, const void* from, float* to, std::int64_t count) {
  loops().arithmetic.widen(dtype, from, to, count);
}

inline void narrow_from_float(DType dtype, const float* from, void* to, std::int64_t count) {
  loops().arithmetic.narrow(dtype, from, to, count);
}

inline void reduce_halves(DType dtype, ReduceOp op, const void* from, void* into,
                          std::int64_t count) {
  loops().arithmetic.reduce(dtype, op, from, into, count);
}

inline void divide(DType dtype, void* data, std::int64_t count, int ranks) {
  loops().arithmetic.divide(dtype, data, count, ranks);
}

}  // namespace overlap::cpu
