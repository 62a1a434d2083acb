#include "traces/chrome/lanes.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace overlap::traces {
namespace {

/// Beyond this many, a row is no thread or stream, and the search for a lane would be slow.
constexpr std::size_t kMostLanes = 64;

}  // namespace

void Lanes::add_slice(std::int64_t event, std::int32_t row, std::int64_t start_ns,
                      std::int64_t end_ns) {
  items_.push_back({event, start_ns, end_ns, row, Kind::slice});
}

void Lanes::add_arrow_end(std::int64_t event, std::int32_t row, std::int64_t time_ns,
                          bool to_next) {
  items_.push_back({event, time_ns, time_ns, row, to_next ? Kind::arrow_to_next : Kind::arrow});
}

void Lanes::arrange() {
  std::vector<Item> items = std::exchange(items_, {});
  std::ranges::sort(items, {}, [](const Item& item) {
    return std::tuple(item.row, item.start_ns, item.kind, -item.end_ns, item.event);
  });
  std::vector<std::vector<const Item*>> open;  // by lane, the outermost first
  for (const Item& item : items) {
    if (&item != items.data() && item.row != (&item - 1)->row) open.clear();
    // An arrow may leave from the very end of a slice, where the next slice may also start.
    const std::int64_t over_by = item.kind == Kind::slice ? item.start_ns : item.start_ns - 1;
    for (std::vector<const Item*>& lane : open) {
      while (!lane.empty() && lane.back()->end_ns <= over_by) lane.pop_back();
    }
    auto lane = open.begin();
    if (item.kind == Kind::slice) {
      lane = std::ranges::find_if(open, [&](auto& slices) {
        return slices.empty() || slices.back()->end_ns >= item.end_ns;
      });
      if (lane == open.end())
        lane = open.size() < kMostLanes ? open.emplace(open.end()) : open.end() - 1;
      lane->push_back(&item);
    } else if (item.kind == Kind::arrow) {
      // The innermost slice that goes on, or else one that ends here.
      lane = std::ranges::max_element(open, {}, [&](auto& slices) {
        std::pair best(false, INT64_MIN);
        for (const Item* slice : slices)
          best = std::max(best, std::pair(slice->end_ns > item.start_ns, slice->start_ns));
        return best;
      });
      if (lane == open.end() || lane->empty()) {
        moved_[item.event] = std::nullopt;
        continue;
      }
    }
    if (lane != open.begin()) moved_[item.event] = lane - open.begin();
  }
}

std::optional<int> Lanes::lane_of(std::int64_t event) const {
  const auto found = moved_.find(event);
  return found == moved_.end() ? 0 : found->second;
}

}  // namespace overlap::traces
