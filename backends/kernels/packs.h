#pragma once

#include <cstdlib>

#include "backends/kernels/numbers.h"

#if defined(__CUDA_ARCH__) || defined(__SYCL_DEVICE_ONLY__)
#define OVERLAP_UNROLL _Pragma("unroll")
#define OVERLAP_ROLLED _Pragma("unroll 1")
#else
#define OVERLAP_UNROLL
#define OVERLAP_ROLLED
#endif

/// A GPU reaches its memory's bandwidth only with 16 bytes to a load. So a kernel's arithmetic is
/// written once for an index that is either one element or a Pack, and whose value is then a number
/// or Lanes. A CPU passes only the former, and leaves the rest to the compiler.
namespace overlap::kernels {

inline constexpr int kPackBytes = 16;

template <class T>
inline constexpr int kPackOf = kPackBytes / sizeof(T);

/// N neighbouring elements, which start on a multiple of 16 bytes.
template <int N>
struct Pack {
  int64_t first;
};

template <int N>
OVERLAP_KERNEL Pack<N> operator+(int64_t offset, Pack<N> pack) {
  return {offset + pack.first};
}

OVERLAP_KERNEL int64_t first_of(int64_t index) { return index; }
template <int N>
OVERLAP_KERNEL int64_t first_of(Pack<N> pack) {
  return pack.first;
}

/// Null counts as aligned.
template <class... T>
OVERLAP_KERNEL bool aligned(const T*... pointers) {
  return ((reinterpret_cast<std::uintptr_t>(pointers) % kPackBytes == 0) && ...);
}

template <class W, int N>
struct Lanes {
  W at[N];
};

template <class V>
inline constexpr int kLanes = 0;
template <class W, int N>
inline constexpr int kLanes<Lanes<W, N>> = N;
template <int N>
inline constexpr int kLanes<Pack<N>> = N;

template <class V>
OVERLAP_KERNEL auto lane(const V& value, [[maybe_unused]] int n) {
  if constexpr (kLanes<V> == 0) {
    return value;
  } else if constexpr (std::is_same_v<V, Pack<kLanes<V>>>) {
    return value.first + n;
  } else {
    return value.at[n];
  }
}

/// `f` of numbers, for each lane of its arguments. A Pack's lanes are its elements' indices.
template <class F, class... V>
OVERLAP_KERNEL auto by_lane(F f, const V&... values) {
  constexpr int lanes = (kLanes<V> | ...);
  if constexpr (lanes == 0) {
    return f(values...);
  } else {
    Lanes<decltype(f(lane(values, 0)...)), lanes> result;
    OVERLAP_UNROLL
    for (int n = 0; n < lanes; ++n) result.at[n] = f(lane(values, n)...);
    return result;
  }
}

template <class V>
inline constexpr bool kIsLanes = false;
template <class W, int N>
inline constexpr bool kIsLanes<Lanes<W, N>> = true;

#define OVERLAP_LANES_OPERATOR(sign)                                                \
  template <class A, class B, class = std::enable_if_t<kIsLanes<A> || kIsLanes<B>>> \
  OVERLAP_KERNEL auto operator sign(const A& a, const B& b) {                       \
    return by_lane([](auto x, auto y) { return x sign y; }, a, b);                  \
  }
OVERLAP_LANES_OPERATOR(+)
OVERLAP_LANES_OPERATOR(-)
OVERLAP_LANES_OPERATOR(*)
OVERLAP_LANES_OPERATOR(/)
#undef OVERLAP_LANES_OPERATOR

/// A GPU faults on an address that is not aligned. On the host, where tests run this, so does it.
template <int kBytes>
OVERLAP_KERNEL void move_packs(void* to, const void* from, [[maybe_unused]] const void* in_memory) {
#ifdef __CUDA_ARCH__
  OVERLAP_UNROLL
  for (int n = 0; n < kBytes / kPackBytes; ++n)
    static_cast<uint4*>(to)[n] = static_cast<const uint4*>(from)[n];
#elif defined(__SYCL_DEVICE_ONLY__)
  using Words [[gnu::vector_size(kPackBytes), gnu::may_alias]] = uint32_t;
  OVERLAP_UNROLL
  for (int n = 0; n < kBytes / kPackBytes; ++n)
    static_cast<Words*>(to)[n] = static_cast<const Words*>(from)[n];
#else
  if (reinterpret_cast<std::uintptr_t>(in_memory) % kPackBytes != 0) std::abort();
  memcpy(to, from, kBytes);
#endif
}

template <class T>
OVERLAP_KERNEL Wide<T> load(const T* data, int64_t index) {
  return load(data[index]);
}

template <class T, int N>
OVERLAP_KERNEL Lanes<Wide<T>, N> load(const T* data, Pack<N> pack) {
  alignas(kPackBytes) Lanes<T, N> stored;
  move_packs<sizeof stored>(stored.at, data + pack.first, data + pack.first);
  return by_lane([](T value) { return widen(value); }, stored);
}

template <class T, class V>
OVERLAP_KERNEL void store(T* data, int64_t index, V value) {
  store(data[index], value);
}

template <class T, int N, class V>
OVERLAP_KERNEL void store(T* data, Pack<N> pack, const V& value) {
  alignas(kPackBytes) const auto stored =
      by_lane([](int64_t, auto wide) { return narrow<T>(wide); }, pack, value);
  move_packs<sizeof stored>(data + pack.first, stored.at, data + pack.first);
}

/// A kernel is a functor. Each thread calls `bind` on its own copy first, which lets the kernel
/// read device values that are the same for all elements.
struct AnyKernel {
  OVERLAP_KERNEL void bind() {}
};

/// One that derives from this is called as `kernel(index)` for each element.
struct ElementKernel : AnyKernel {};

/// One that derives from this is called as `kernel.write(index, kernel.read(index))` for each
/// element, or for each Pack where its `packs()` is true. Only `read` loads, so a GPU can have
/// several packs on their way at once. T is the narrowest type that it touches.
struct AnyMapKernel : AnyKernel {};
template <class T>
struct MapKernel : AnyMapKernel {
  static constexpr int kPack = kPackOf<T>;
};

/// What a MapKernel reads, where that is several values.
template <class V>
struct Operands {
  V a, b, c, d;
};

template <class V, class... More>
OVERLAP_KERNEL Operands<V> operands(V first, More... more) {
  return {first, more...};
}

/// One that derives from this is called as `kernel(row, team)` for each row. The team is a warp or
/// a block on a GPU, and the vector lanes on a CPU. What one of its calls wrote is visible to the
/// next. It offers:
/// - `each(n, f)`, `sum(n, f)` and `max(n, f)`. An `f` that takes `auto` may be given Packs, where
///   the kernel's `packs()` is true;
/// - `each_in_parts(parts, n, f)`, which calls `f(part, index)`;
/// - `starting_at(row)`, a team for one array whose rows need not be aligned;
/// - `each_where(n, test, f)`, which calls `f` in order and with the whole team;
/// - `once(f)` and `count(counter, n)`;
/// - `kRowsAtOnce`, how many rows of a matrix it reads best in one `each`.
struct RowKernel : AnyKernel {
  static constexpr int kPack = 1;
  OVERLAP_KERNEL bool packs() const { return false; }
  /// By which a GPU chooses the team's size.
  OVERLAP_KERNEL int64_t row_length() const { return 0; }
};

/// One whose rows are `width` elements of T.
template <class T>
struct WideRowKernel : RowKernel {
  static constexpr int kPack = kPackOf<T>;
  int64_t width;

  OVERLAP_KERNEL int64_t row_length() const { return width; }
  template <class... U>
  OVERLAP_KERNEL bool rows_aligned(const U*... matrices) const {
    return width % kPack == 0 && aligned(matrices...);
  }
};

}  // namespace overlap::kernels
