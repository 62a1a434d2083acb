#include <algorithm>
#include <array>

#include "backends/cuda/kernel_launch.h"
#include "backends/kernels/catalogue.h"
#include "backends/kernels/grid.h"

namespace overlap::cuda {

using kernels::kBlock;
using kernels::kWarp;

/// A warp, or a whole block: see GridTeam.
struct Crew {
  int size;

  __device__ int thread() const { return static_cast<int>(threadIdx.x) & (size - 1); }

  template <class F>
  __device__ void as_each(F f) const {
    f(thread());
  }

  __device__ void meet() const {
    if (size == kWarp) return __syncwarp();
    __syncthreads();
  }

  template <class W, class Fold>
  __device__ W join(W value, Fold folded) const {
    __syncwarp();
    for (int step = kWarp / 2; step > 0; step /= 2)
      value = folded(__shfl_xor_sync(~0U, value, step), value);
    if (size == kWarp) return value;

    __shared__ W of_warp[kBlock / kWarp];
    if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < kBlock / kWarp; ++warp) value = folded(of_warp[warp], value);
    __syncthreads();  // before the next join writes
    return value;
  }

  template <class F>
  __device__ unsigned vote(F f) const {
    return __ballot_sync(~0U, f(static_cast<int>(threadIdx.x % kWarp)));
  }

  __device__ void add(unsigned long long* counter, int amount) const {
    atomicAdd(counter, static_cast<unsigned long long>(amount));
  }
};

template <class Kernel>
__global__ void __launch_bounds__(kBlock) run_kernel(std::int64_t count, Kernel kernel) {
  kernel.bind();
  if constexpr (std::is_base_of_v<kernels::RowKernel, Kernel>) {
    const kernels::GridTeam<Kernel::kPack, Crew> team{{kernels::team_size(kernel)}, kernel.packs()};
    const int teams = kBlock / team.crew.size;
    for (std::int64_t row = std::int64_t{blockIdx.x} * teams + threadIdx.x / team.crew.size;
         row < count; row += std::int64_t{gridDim.x} * teams) {
      kernel(row, team);
    }
  } else {
    kernels::run_thread(kernel, count, blockIdx.x, gridDim.x, static_cast<int>(threadIdx.x));
  }
}

namespace {

template <class Kernel>
cudaError_t launch_as(const void* functor, std::int64_t count, cudaStream_t stream) {
  Kernel kernel;
  memcpy(static_cast<void*>(&kernel), functor, sizeof kernel);
  std::int64_t per_block = kernels::tile_of<Kernel>();
  if constexpr (std::is_base_of_v<kernels::RowKernel, Kernel>)
    per_block = kBlock / kernels::team_size(kernel);
  const auto blocks = std::min<std::int64_t>((count + per_block - 1) / per_block, 1 << 20);
  run_kernel<<<static_cast<unsigned>(blocks), kBlock, 0, stream>>>(count, kernel);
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
