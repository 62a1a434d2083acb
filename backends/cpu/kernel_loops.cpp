#include "backends/cpu/kernel_loops.h"

#include <algorithm>
#include <array>

#include "backends/cpu/loops.h"
#include "backends/kernels/catalogue.h"
#include "support/units.h"

namespace overlap::cpu {
namespace {

/// For each kernel, the least that is worth waking a thread for.
template <class... Kernels>
constexpr auto grains_of(kernels::List<Kernels...> /*list*/) {
  return std::array{std::int64_t{std::is_base_of_v<kernels::RowKernel, Kernels> ? 1 : 16384}...};
}

constexpr auto kGrains = grains_of(kernels::Catalogue{});

}  // namespace

backends::Prepared prepare_kernel(const backends::KernelCall& call, int threads) {
  const Loop loop = loops().kernel(call.id);
  const std::int64_t share = round_up(ceil_div(call.count, threads), kGrains.at(call.id));
  if (share >= call.count) return [=] { loop(call.functor.data(), 0, call.count); };
  return [=] {
#pragma omp parallel for
    for (std::int64_t begin = 0; begin < call.count; begin += share) {
      loop(call.functor.data(), begin, std::min(begin + share, call.count));
    }
  };
}

}  // namespace overlap::cpu
