#include <array>

#include "backends/cpu/x86/half_vectors.h"
#include "backends/kernels/catalogue.h"

namespace overlap::cpu {
namespace {

using kernels::int64_t;

constexpr auto kRoot = [](__m256 value) { return _mm256_sqrt_ps(value); };

/// The hardware's own prefetch stops at each 4 KiB page, and arithmetic this long keeps the core
/// from running ahead.
template <class T>
Sixteen load_ahead(const T* from) {
  __builtin_prefetch(from + 512);
  return load16(from);
}

// Each of these does the work of sixteen elements, but for storing the result that it returns.

template <kernels::Rule R, class T>
requires kernels::kIsHalf<T> Sixteen start_sixteen(const kernels::Update<R, T, T>& kernel,
                                                   int64_t i) {
  Sixteen p = load_ahead(kernel.parameter + i);
  const Sixteen g = load_ahead(kernel.gradient + i);
  Sixteen first = kernel.kHasFirst ? load_ahead(kernel.first + i) : Sixteen{};
  Sixteen second = kernel.kHasSecond ? load_ahead(kernel.second + i) : Sixteen{};
  kernel.step(p.first, g.first, first.first, second.first, kRoot);
  kernel.step(p.second, g.second, first.second, second.second, kRoot);
  if (kernel.kHasFirst) store16(kernel.first + i, first);
  if (kernel.kHasSecond) store16(kernel.second + i, second);
  return p;
}

template <op::Formula F, class T>
requires kernels::kIsHalf<T> Sixteen start_sixteen(const kernels::Pointwise<F, T>& kernel,
                                                   int64_t i) {
  const Sixteen a = load_ahead(kernel.a + i);
  const Sixteen b = kernel.kHasB ? load_ahead(kernel.b + i) : Sixteen{};
  const Sixteen c = kernel.kHasC ? load_ahead(kernel.c + i) : Sixteen{};
  return {kernel.result(a.first, b.first, c.first, kRoot),
          kernel.result(a.second, b.second, c.second, kRoot)};
}

template <class Kernel>
auto* output_of(const Kernel& kernel) {
  if constexpr (requires { kernel.out; }) {
    return kernel.out;
  } else {
    return kernel.parameter;
  }
}

template <class Kernel>
[[gnu::flatten]] void loop_by_sixteen(const void* functor, int64_t begin, int64_t end) {
  Kernel kernel;
  std::memcpy(static_cast<void*>(&kernel), functor, sizeof kernel);
  kernel.bind();
  if (begin + 16 <= end) {
    // A result is rounded and stored one turn late. Waiting for its root and its division, those
    // instructions would fill the core's queue and keep the next turn's from starting.
    Sixteen pending = start_sixteen(kernel, begin);
    for (begin += 16; begin + 16 <= end; begin += 16) {
      const Sixteen next = start_sixteen(kernel, begin);
      store16(output_of(kernel) + begin - 16, pending);
      pending = next;
    }
    store16(output_of(kernel) + begin - 16, pending);
  }
  for (; begin < end; ++begin) kernel.write(begin, kernel.read(begin));
}

template <class Kernel>
constexpr Loop loop_if_any() {
  if constexpr (requires(const Kernel& kernel) { start_sixteen(kernel, 0); }) {
    return loop_by_sixteen<Kernel>;
  } else {
    return nullptr;
  }
}

template <class... Kernels>
constexpr auto half_loops_of(kernels::List<Kernels...> /*list*/) {
  return std::array{loop_if_any<Kernels>()...};
}

}  // namespace

Loop half_loop(std::size_t kernel_id) {
  static constexpr auto by_hand = half_loops_of(kernels::Catalogue{});
  return by_hand[kernel_id];
}

}  // namespace overlap::cpu
