#pragma once

#include <functional>
#include <vector>

namespace overlap {

/// Which of `count` points to show, in order. Beyond `most`, or 64 if that is more, they are the
/// lowest and the highest in each of equal ranges of x, so that no peak or dip is lost.
std::vector<std::size_t> outline(std::size_t count, std::size_t most,
                                 const std::function<std::pair<double, double>(std::size_t)>& xy);

}  // namespace overlap
