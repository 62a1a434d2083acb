#pragma once

#include <sycl/sycl.hpp>

#include "backends/calls.h"

/// All device code. icpx compiles it; the rest of the back end is plain C++.
namespace overlap::xpu {

void launch_kernel(const backends::KernelCall& call, sycl::queue& queue);

/// oneMKL has no bias, so it goes into c first: added if the call accumulates, or else in place of
/// what is there.
void spread_bias(const backends::GemmCall& call, sycl::queue& queue);

/// Turns a sum over `ranks` into their average.
void divide(DType dtype, std::byte* data, std::int64_t count, int ranks, sycl::queue& queue);

}  // namespace overlap::xpu
