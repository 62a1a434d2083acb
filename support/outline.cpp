#include "support/outline.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

namespace overlap {

std::vector<std::size_t> outline(std::size_t count, std::size_t most,
                                 const std::function<std::pair<double, double>(std::size_t)>& xy) {
  most = std::max<std::size_t>(most, 64);
  if (count <= most) {
    std::vector<std::size_t> all(count);
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  double left = INFINITY, right = -INFINITY;
  for (std::size_t i = 0; i < count; ++i) {
    const double x = xy(i).first;
    left = std::min(left, x);
    right = std::max(right, x);
  }
  using Height = std::pair<double, std::size_t>;
  std::map<double, std::pair<Height, Height>> ranges;
  for (std::size_t i = 0; i < count; ++i) {
    const auto [x, y] = xy(i);
    const double range =
        right > left ? std::floor((x - left) / (right - left) * (most / 2.0 - 1)) : 0;
    const Height height(y, i);
    auto& [lowest, highest] = ranges.try_emplace(range, height, height).first->second;
    lowest = std::min(lowest, height);
    highest = std::max(highest, height);
  }
  std::set<std::size_t> kept;
  for (const auto& [range, ends] : ranges) kept.insert({ends.first.second, ends.second.second});
  return {kept.begin(), kept.end()};
}

}  // namespace overlap
