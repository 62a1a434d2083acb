#include <catch2/catch.hpp>

#include "results/bandwidth_case.h"

TEST_CASE("iterations are summed up as nccl-tests does it, without those that are skipped") {
  std::vector<double> seconds{1000, 500};
  for (int i = 200; i >= 1; --i) seconds.push_back(i);
  const auto times = overlap::results::iteration_times(seconds, 2);
  CHECK(std::vector<double>{times.min, times.median, times.p95, times.p99, times.max, times.mean} ==
        std::vector<double>{1, 101, 190, 198, 200, 100.5});
  CHECK(+times.stdev == Approx(std::sqrt((200 * 200 - 1) / 12.0)));
  CHECK(times.all.size() == 202);
  CHECK(overlap::results::iteration_times({3, 1, 2}, 0).p99 == 3);
}
