#include "recording/slowdowns.h"

#include <catch2/catch.hpp>
#include <functional>
#include <random>

#include "recording/late_ranks.h"

using namespace overlap;
using namespace overlap::recording;

namespace {

/// Steps of about a second, with 1.5% of noise, a log line in every tenth, and a checkpoint of
/// three slow steps in every hundred.
std::vector<StepTime> noisy_steps(std::mt19937& random, std::uint32_t count,
                                  const std::function<double(std::uint32_t)>& level) {
  std::normal_distribution noise(1.0, 0.015);
  std::vector<StepTime> steps;
  for (std::uint32_t step = 0; step < count; ++step) {
    const double extra = step % 100 > 96 ? 20 : step % 10 == 0 ? 0.3 : 0;
    steps.push_back({step, static_cast<float>(level(step) * noise(random) + extra)});
  }
  return steps;
}

}  // namespace

TEST_CASE("a slowdown of a tenth is placed within 5 steps, whatever pauses the job has") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 30; ++trial) {
    const std::uint32_t count = 100 + random() % 2000, start = 30 + random() % (count - 60);
    const auto steps = noisy_steps(random, count, [&](auto i) { return i < start ? 1 : 1.1; });
    const auto found = find_slow_stretches(steps, kLeastSlowdown);
    REQUIRE(found.size() == 1);
    REQUIRE(std::abs(static_cast<double>(found[0].begin) - start) <= 5);
    REQUIRE(found[0].end == count);
    REQUIRE(found[0].change() == Approx(0.1).margin(0.02));
  }
}

TEST_CASE("a steady job, one that speeds up, and one that is quick for a while have none") {
  std::mt19937 random(2);
  for (int trial = 0; trial < 30; ++trial) {
    const auto level = [&](std::uint32_t i) {
      return trial % 3 == 0 ? 1 : trial % 3 == 1 ? (i < 50 ? 1.5 : 1) : (i / 50 == 9 ? 0.8 : 1);
    };
    REQUIRE(find_slow_stretches(noisy_steps(random, 1000, level), kLeastSlowdown).empty());
  }
}

TEST_CASE("a slowdown that passes has an end, and one on top of another is a second") {
  std::mt19937 random(3);
  const auto level = [](std::uint32_t i) {
    return i >= 9020 ? 1.8 : i >= 8020 ? 1.2 : i >= 3020 && i < 3080 ? 1.3 : 1;
  };
  const auto found = find_slow_stretches(noisy_steps(random, 10'000, level), kLeastSlowdown);
  REQUIRE(found.size() == 3);
  CHECK(found[0].end == Approx(3080).margin(2));
  CHECK(found[1].change() == Approx(0.2).margin(0.01));
  CHECK(found[2].begin == Approx(9020).margin(2));
  CHECK(found[2].change() == Approx(0.5).margin(0.01));
}

TEST_CASE("a creeping slowdown is found too") {
  std::mt19937 random(4);
  const auto steps = noisy_steps(random, 5000, [](auto i) { return 1 + i * 4e-5; });
  CHECK_FALSE(find_slow_stretches(steps, kLeastSlowdown).empty());
}

TEST_CASE("the late rank is found behind the rank that it delays, whatever the hosts' clocks say") {
  // Ranks 0 and 1 meet, as do 2 and 3, and then all. From step 20 on, rank 3 is 0.1 s late.
  const hangs::Description all_reduce{.op = "all_reduce"};
  const bool is_all_slow = GENERATE(false, true);
  std::vector<StepTime> steps;
  hangs::JobDumps dumps;
  for (int rank = 0; rank < 4; ++rank) {
    hangs::Dump& dump = dumps.dumps.emplace_back(hangs::Dump{.rank = rank});
    dump.groups = {{.name = "0"}, {.name = rank < 2 ? "1" : "2"}};
    steps.clear();
    double start_s = 100;
    for (std::uint32_t step = 0; step < 40; ++step) {
      const double delay_s = step < 20 ? 0 : 0.1;
      for (const std::uint16_t group : {1, 0}) {
        const bool is_late = is_all_slow || rank == 3 || (rank == 2 && group == 0);
        const double at_s = start_s + 0.6 - 0.2 * group + (is_late ? delay_s : 0) + rank % 3 * 0.25;
        dump.calls.push_back({std::llround(at_s * 1e9), &all_reduce, step + 1, 0, group});
      }
      start_s += 1 + delay_s;
      steps.push_back({step, static_cast<float>(1 + delay_s), start_s});
    }
  }
  Arrivals arrivals(steps);
  arrivals.add(hangs::Job(dumps));
  CHECK(arrivals.late_ranks({0, 20, 40, 1, 1.1}) ==
        (is_all_slow ? hangs::Ranks() : hangs::Ranks{3}));
}
