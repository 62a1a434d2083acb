#pragma once

#include <queue>
#include <vector>

#include "support/json.h"

/// A year of nightly sweeps would not fit in memory, and of an old night only the largest size is
/// shown. Its other cases and its list of ranks are packed away.
namespace overlap::results {

class HistoryFolder {
 public:
  /// Call it after each launch is added. It folds the oldest, as far as memory asks for it.
  void after_adding(std::vector<Json>& launches);
  std::size_t folded() const { return folded_; }

 private:
  using Dated = std::pair<std::int64_t, std::size_t>;  // start, and position
  std::priority_queue<Dated, std::vector<Dated>, std::greater<>> whole_;
  std::int64_t latest_ = 0;
  std::size_t items_ = 0, folded_ = 0;
};

/// The launch as it was read.
Json unfolded(Json launch);
/// Folded ones too.
std::size_t count_cases(const Json& launch);

}  // namespace overlap::results
