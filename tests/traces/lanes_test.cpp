#include "traces/chrome/lanes.h"

#include <catch2/catch.hpp>
#include <random>

using overlap::traces::Lanes;

TEST_CASE("slices that share a lane nest or are apart, and an arrow's end lies within one") {
  std::mt19937_64 random(3);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<std::pair<int, int>> slices(1 + random() % 20);
    constexpr int first_arrow = 100, times = 70;
    Lanes lanes;
    for (std::size_t i = 0; i < slices.size(); ++i) {
      slices[i].first = static_cast<int>(random() % 50);
      slices[i].second = slices[i].first + 1 + static_cast<int>(random() % 12);
      lanes.add_slice(i, 0, slices[i].first, slices[i].second);
    }
    for (int time = 0; time < times; ++time)
      lanes.add_arrow_end(first_arrow + time, 0, time, false);
    lanes.arrange();
    for (std::size_t a = 0; a < slices.size(); ++a) {
      for (std::size_t b = 0; b < slices.size(); ++b) {
        const bool cross = slices[a].first < slices[b].first &&
                           slices[b].first < slices[a].second &&
                           slices[a].second < slices[b].second;
        REQUIRE(!(cross && lanes.lane_of(a) == lanes.lane_of(b)));
      }
    }
    for (int time = 0; time < times; ++time) {
      bool within_its_lane = false, within_any = false;
      for (std::size_t i = 0; i < slices.size(); ++i) {
        if (time < slices[i].first || time >= slices[i].second) continue;
        within_any = true;
        within_its_lane = within_its_lane || lanes.lane_of(i) == lanes.lane_of(first_arrow + time);
      }
      REQUIRE(within_its_lane == within_any);
    }
  }
}

TEST_CASE("slices that nest, or are on other rows, stay where they are") {
  Lanes lanes;
  lanes.add_slice(0, 0, 5, 10);
  lanes.add_slice(1, 0, 0, 10);
  lanes.add_slice(2, 0, 10, 20);
  lanes.add_slice(3, 1, 7, 15);
  lanes.add_arrow_end(4, 1, 30, false);
  lanes.arrange();
  for (int event = 0; event < 4; ++event) CHECK(lanes.lane_of(event) == 0);
  CHECK(!lanes.lane_of(4));
}
