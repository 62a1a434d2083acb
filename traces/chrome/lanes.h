#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

namespace overlap::traces {

/// Where the events of one trace go in a viewer. The slices of a row must nest, or Perfetto drops
/// them, and kernels of one stream can overlap. Such a slice moves to a further lane, and takes its
/// arrows along. Events are known by their numbers in the file.
class Lanes {
 public:
  void add_slice(std::int64_t event, std::int32_t row, std::int64_t start_ns, std::int64_t end_ns);
  /// `to_next` for an arrow's head that points at the next slice, and not at the one around it.
  void add_arrow_end(std::int64_t event, std::int32_t row, std::int64_t time_ns, bool to_next);

  /// Call it once, after all have been added.
  void arrange();
  /// 0 for the event's own row. Empty for the end of an arrow that touches no slice.
  std::optional<int> lane_of(std::int64_t event) const;

 private:
  enum class Kind : std::uint8_t { slice, arrow, arrow_to_next };
  struct Item {
    std::int64_t event, start_ns, end_ns;
    std::int32_t row;
    Kind kind;
  };

  std::vector<Item> items_;
  std::unordered_map<std::int64_t, std::optional<int>> moved_;
};

}  // namespace overlap::traces
