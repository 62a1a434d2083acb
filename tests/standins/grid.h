#pragma once

#include <cstring>

#include "backends/kernels/grid.h"

namespace standin {

/// All of a team's threads, one after the other.
struct SerialCrew {
  int size;

  template <class F>
  void as_each(F f) const {
    for (int thread = size; thread-- > 0;) f(thread);
  }
  void meet() const {}
  /// The threads have taken turns at one total already.
  template <class W, class Fold>
  W join(W total, Fold /*folded*/) const {
    return total;
  }
  template <class F>
  std::uint32_t vote(F f) const {
    std::uint32_t votes = 0;
    for (int n = 0; n < overlap::kernels::kWarp; ++n) votes |= std::uint32_t{f(n)} << n;
    return votes;
  }
  void add(unsigned long long* counter, int amount) const { *counter += amount; }
};

/// A kernel as a GPU would share it out, with its 16-byte loads, but on one thread of the host.
template <class Kernel>
void run_as_grid(const void* functor, std::int64_t count, std::int64_t blocks) {
  using namespace overlap::kernels;
  Kernel kernel;
  std::memcpy(static_cast<void*>(&kernel), functor, sizeof kernel);
  kernel.bind();
  if constexpr (std::is_base_of_v<RowKernel, Kernel>) {
    const GridTeam<Kernel::kPack, SerialCrew> team{{team_size(kernel)}, kernel.packs()};
    for (std::int64_t row = count; row-- > 0;) kernel(row, team);
  } else {
    for (std::int64_t thread = 0; thread < blocks * kBlock; ++thread)
      run_thread(kernel, count, thread / kBlock, blocks, static_cast<int>(thread % kBlock));
  }
}

}  // namespace standin
