#include <array>

#include "backends/cuda/kernel_launch.h"
#include "backends/cuda/run_kernel.h"
#include "backends/kernels/catalogue.h"

namespace overlap::cuda {
namespace {

template <class Kernel>
cudaError_t launch_as(const void* functor, std::int64_t count, cudaStream_t stream) {
  Kernel kernel;
  memcpy(static_cast<void*>(&kernel), functor, sizeof kernel);
  run_kernel<<<blocks_for(kernel, count), kBlock, 0, stream>>>(count, kernel);
  return cudaGetLastError();
}

template <class... Kernels>
constexpr auto launchers_of(kernels::List<Kernels...> /*list*/) {
  return std::array{&launch_as<Kernels>...};
}

}  // namespace

cudaError_t launch_kernel(const backends::KernelCall& call, cudaStream_t stream) {
  static constexpr auto launchers = launchers_of(kernels::Catalogue{});
  return launchers[call.id](call.functor.data(), call.count, stream);
}

cudaError_t launch_kernel(const AwaitTicket& kernel, cudaStream_t stream) {
  return launch_as<AwaitTicket>(&kernel, 1, stream);
}

}  // namespace overlap::cuda
