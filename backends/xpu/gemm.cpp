#include "backends/xpu/gemm.h"

#include <mkl_service.h>

#include <oneapi/mkl/blas.hpp>

#include "backends/xpu/kernels/launch.h"

namespace overlap::xpu {
namespace {

namespace mkl = oneapi::mkl;
using backends::GemmCall;

/// Or MKL_BLAS_COMPUTE_MODE could have fp32 multiplied as bf16.
constexpr auto kExact = mkl::blas::compute_mode::standard;

mkl::transpose way_of(const backends::Matrix& matrix) {
  return matrix.transposed ? mkl::transpose::T : mkl::transpose::N;
}

/// The address of each matrix of a batch, where the device can read them.
template <class T>
auto addresses_of(const backends::Matrix& first, std::int64_t batch, sycl::queue& queue) {
  using Allocator = sycl::usm_allocator<T*, sycl::usm::alloc::shared>;
  std::vector<T*, Allocator> all(batch, Allocator(queue));
  for (std::int64_t i = 0; i < batch; ++i)
    all[i] = reinterpret_cast<T*>(first.data) + i * first.batch_stride;
  return all;
}

/// T is the operands' type, C the result's, and Scale that of alpha and beta.
template <class T, class C, class Scale>
backends::Prepared gemm_as(const GemmCall& call, sycl::queue& queue) {
  const auto alpha = static_cast<Scale>(call.alpha);
  const auto beta = static_cast<Scale>(call.accumulate || call.bias != nullptr ? 1.0 : 0.0);
  const mkl::transpose way_a = way_of(call.a), way_b = way_of(call.b);
  if (call.batch == 1) {
    return [=, &queue] {
      if (call.bias != nullptr) spread_bias(call, queue);
      mkl::blas::row_major::gemm(queue, way_a, way_b, call.m, call.n, call.k, alpha,
                                 reinterpret_cast<const T*>(call.a.data), call.a.leading,
                                 reinterpret_cast<const T*>(call.b.data), call.b.leading, beta,
                                 reinterpret_cast<C*>(call.c.data), call.c.leading, kExact);
    };
  }
  // The strided form refuses results that are interleaved, as attention's heads are. This one
  // takes pointers to its arguments, which the closure keeps.
  return [=, &queue, a = addresses_of<const T>(call.a, call.batch, queue),
          b = addresses_of<const T>(call.b, call.batch, queue),
          c = addresses_of<C>(call.c, call.batch, queue)]() mutable {
    if (call.bias != nullptr) spread_bias(call, queue);
    mkl::blas::row_major::gemm_batch(queue, &way_a, &way_b, &call.m, &call.n, &call.k, &alpha,
                                     a.data(), &call.a.leading, b.data(), &call.b.leading, &beta,
                                     c.data(), &call.c.leading, 1, &call.batch, kExact);
  };
}

}  // namespace

backends::Prepared prepare_gemm(const GemmCall& call, sycl::queue& queue) {
  const bool narrow = call.c_dtype == call.dtype;
  if (call.dtype == DType::bf16) {
    return narrow ? gemm_as<mkl::bfloat16, mkl::bfloat16, float>(call, queue)
                  : gemm_as<mkl::bfloat16, float, float>(call, queue);
  }
  if (call.dtype == DType::fp16) {
    return narrow ? gemm_as<sycl::half, sycl::half, sycl::half>(call, queue)
                  : gemm_as<sycl::half, float, float>(call, queue);
  }
  return call.dtype == DType::fp32 ? gemm_as<float, float, float>(call, queue)
                                   : gemm_as<double, double, double>(call, queue);
}

std::string onemkl_version() {
  MKLVersion version{};
  mkl_get_version(&version);
  return fmt::format("{}.{}", version.MajorVersion, version.UpdateVersion);
}

}  // namespace overlap::xpu
