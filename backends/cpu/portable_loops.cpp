#include <array>

#include "backends/cpu/loops.h"
#include "backends/cpu/plain_arithmetic.h"
#include "backends/kernels/catalogue.h"
#include "backends/kernels/host.h"

namespace overlap::cpu {
namespace {

template <class Kernel>
[[gnu::flatten]] void portable_loop(const void* functor, std::int64_t begin, std::int64_t end) {
  kernels::run_on_host<Kernel>(functor, begin, end);
}

template <class... Kernels>
constexpr auto portable_loops_of(kernels::List<Kernels...> /*list*/) {
  return std::array{&portable_loop<Kernels>...};
}

constexpr auto kPortable = portable_loops_of(kernels::Catalogue{});

}  // namespace

const Loops& portable_loops() {
  static constexpr Loops portable{
      .instructions = "portable",
      .kernel = [](std::size_t id) { return kPortable.at(id); },
      .arithmetic = {plain::widen, plain::narrow, plain::reduce_with<plain::OneByOne>,
                     plain::divide}};
  return portable;
}

#ifndef __x86_64__
const Loops& loops() { return portable_loops(); }
#endif

}  // namespace overlap::cpu
