#pragma once

#include "backends/cpu/loops.h"

// The module is built for plain x86-64. Hot loops are compiled again for each of these, and chosen
// at run time. `flatten` pulls the shared arithmetic into that copy.
#define OVERLAP_AVX2 __attribute__((target("avx2,fma,f16c"), flatten))
#if defined(__clang__)
#define OVERLAP_AVX512 \
  __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma,f16c"), flatten))
#else
#define OVERLAP_AVX512                                                                          \
  __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma,f16c,prefer-vector-width=512"), \
                 flatten))
#endif

namespace overlap::cpu {

Arithmetic avx2_arithmetic();

/// A loop with its own loads and stores, for the optimizers' kernels on 16-bit types: with the
/// compiler's conversions they cannot keep up with memory. Null for any other kernel. Needs AVX2.
Loop half_loop(std::size_t kernel_id);

}  // namespace overlap::cpu
