#include "program/schedule.h"

#include <algorithm>

namespace overlap {

std::vector<RecomputedStretch> recomputed_stretches(const Schedule& schedule) {
  std::vector<RecomputedStretch> stretches;
  for (const Action& action : schedule) {
    if (action.kind == Action::Kind::checkpoint)
      stretches.push_back({action.sublayer, action.sublayer});
    if (action.kind == Action::Kind::forward) stretches.back().last = action.sublayer;
  }
  std::ranges::sort(stretches, {}, [](auto& one) { return std::pair(one.first, -one.last); });
  std::vector<int> open_ends;
  for (RecomputedStretch& stretch : stretches) {
    while (!open_ends.empty() && open_ends.back() < stretch.first) open_ends.pop_back();
    stretch.depth = static_cast<int>(open_ends.size());
    open_ends.push_back(stretch.last);
  }
  return stretches;
}

}  // namespace overlap
