#include <oneapi/dnnl/dnnl.h>

#include <array>

#include "backends/cpu/x86/instructions.h"
#include "backends/kernels/catalogue.h"
#include "backends/kernels/host.h"
#include "support/environment.h"

namespace overlap::cpu {
namespace {

template <class Kernel>
OVERLAP_AVX2 void loop_avx2(const void* functor, std::int64_t begin, std::int64_t end) {
  kernels::run_on_host<Kernel>(functor, begin, end);
}

template <class Kernel>
OVERLAP_AVX512 void loop_avx512(const void* functor, std::int64_t begin, std::int64_t end) {
  kernels::run_on_host<Kernel>(functor, begin, end);
}

template <class... Kernels>
constexpr auto loops_of(kernels::List<Kernels...> /*list*/) {
  return std::array{std::array{&loop_avx2<Kernels>...}, std::array{&loop_avx512<Kernels>...}};
}

template <bool kAvx512>
Loop kernel_loop(std::size_t id) {
  static constexpr auto compiled = loops_of(kernels::Catalogue{});
  const Loop by_hand = half_loop(id);
  return by_hand != nullptr ? by_hand : compiled[kAvx512].at(id);
}

/// oneDNN is asked, so that its ONEDNN_MAX_CPU_ISA governs our loops too.
bool dnnl_uses(dnnl_cpu_isa_t wanted) { return (dnnl_get_effective_cpu_isa() & wanted) == wanted; }

Loops fastest_loops() {
  if (dnnl_uses(dnnl_cpu_isa_avx512_core)) {
    const bool emulate = variable("OVERLAP_CPU_BF16") == "native";
    return {"avx512", kernel_loop<true>, avx2_arithmetic(),
            emulate || dnnl_uses(dnnl_cpu_isa_avx512_core_bf16)};
  }
  if (!dnnl_uses(dnnl_cpu_isa_avx2) || !__builtin_cpu_supports("fma")) return portable_loops();
  return {.instructions = "avx2",
          .kernel = kernel_loop<false>,
          .arithmetic = avx2_arithmetic(),
          .gemm_reads_in_place = true};
}

}  // namespace

const Loops& loops() {
  static const Loops fastest = fastest_loops();
  return fastest;
}

}  // namespace overlap::cpu
