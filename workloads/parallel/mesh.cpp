#include "workloads/parallel/mesh.h"

#include <array>

namespace overlap::workloads {

int Mesh::size(Axis axis) const {
  return std::array{
      tp, cp, dp, pp, ep, dp * cp, tp * dp * cp / etp / ep, etp}[static_cast<int>(axis)];
}

int Mesh::stride(Axis axis) const {
  return std::array{1, tp, tp * cp, tp * cp * dp, etp, tp, etp * ep, 1}[static_cast<int>(axis)];
}

std::vector<int> Mesh::group(Axis axis, int rank) const {
  std::vector<int> ranks(size(axis));
  for (int i = 0; i < size(axis); ++i) ranks[i] = rank + (i - index(axis, rank)) * stride(axis);
  return ranks;
}

}  // namespace overlap::workloads
