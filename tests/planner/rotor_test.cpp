#include "planner/checkpoints/rotor.h"

#include <catch2/catch.hpp>
#include <random>

using namespace overlap;

namespace {

planner::Chain random_chain(std::mt19937& random, int sublayers, int scale) {
  planner::Chain chain(sublayers);
  const auto up_to = [&](int most) { return static_cast<std::int64_t>(random() % (most * scale)); };
  for (int i = 0; i < sublayers; ++i) {
    planner::Sublayer& sublayer = chain[i];
    sublayer.forward_s = 1 + random() % 9;
    sublayer.backward_s = 1 + random() % 9;
    sublayer.output = i + 1 < sublayers ? 1 + up_to(4) : 0;
    sublayer.kept = sublayer.output + up_to(9);
    sublayer.forward_peak = sublayer.output + up_to(4);
    sublayer.record_peak = std::max(sublayer.kept, sublayer.forward_peak) + up_to(3);
    sublayer.backward_peak = sublayer.kept + sublayer.output + up_to(3);
  }
  return chain;
}

/// Every schedule for sublayers first..last that holds each checkpoint until its backward.
std::vector<Schedule> every_schedule(int first, int last) {
  if (first > last) return {{}};
  std::vector<Schedule> all;
  for (Schedule rest : every_schedule(first + 1, last)) {
    rest.insert(rest.begin(), {Action::Kind::record, first});
    rest.push_back({Action::Kind::backward, first});
    all.push_back(rest);
  }
  Schedule run;
  for (int split = first + 1; split <= last; ++split) {
    run.push_back({run.empty() ? Action::Kind::checkpoint : Action::Kind::forward, split - 1});
    for (const Schedule& later : every_schedule(split, last)) {
      for (const Schedule& earlier : every_schedule(first, split - 1)) {
        Schedule& whole = all.emplace_back(run);
        whole.insert(whole.end(), later.begin(), later.end());
        whole.insert(whole.end(), earlier.begin(), earlier.end());
      }
    }
  }
  return all;
}

}  // namespace

TEST_CASE("for every budget, the solver is as fast as brute force") {
  std::mt19937 random(8);
  for (int trial = 0; trial < 60; ++trial) {
    const int sublayers = 1 + trial % 6;
    const planner::Chain chain = random_chain(random, sublayers, 1);
    std::vector<planner::Replay> all;
    for (const Schedule& schedule : every_schedule(0, sublayers - 1))
      all.push_back(planner::replay(chain, schedule));
    const planner::Rotor rotor(chain, 80, 1);
    for (int budget = 0; budget <= 80; ++budget) {
      double fastest = INFINITY;
      for (const planner::Replay& one : all)
        fastest = one.peak <= budget ? std::min(fastest, one.seconds) : fastest;
      const auto schedule = rotor.schedule(budget);
      REQUIRE(schedule.has_value() == std::isfinite(fastest));
      if (!schedule) continue;
      REQUIRE(planner::replay(chain, *schedule).peak <= budget);
      REQUIRE(planner::replay(chain, *schedule).seconds == fastest);
    }
  }
}

TEST_CASE("rounding to slots never lets a plan pass its budget") {
  std::mt19937 random(9);
  for (int trial = 0; trial < 20; ++trial) {
    const planner::Chain chain = random_chain(random, 20, 1000);
    const planner::Rotor rotor(chain, 200'000, 777);
    for (std::int64_t budget = *rotor.least_bytes(); budget < 200'000; budget += 4999) {
      REQUIRE(planner::replay(chain, *rotor.schedule(budget)).peak <= budget);
    }
  }
}

TEST_CASE("a periodic plan recomputes each sublayer at most once") {
  const planner::Chain chain(9, {1, 0, 1, 3, 1, 3, 4});
  for (const Schedule& schedule : planner::periodic_schedules(9))
    CHECK(planner::replay(chain, schedule).seconds < 18);
}

TEST_CASE("the checker refuses a move that lacks what it needs") {
  using enum Action::Kind;
  const planner::Chain chain(2, {1, 1, 1, 2, 1, 2, 3});
  CHECK(planner::replay(chain, plain_schedule(2)).peak == 5);
  CHECK_THROWS(planner::replay(chain, {{record, 1}}));
  CHECK_THROWS(
      planner::replay(chain, {{checkpoint, 0}, {record, 1}, {backward, 1}, {backward, 0}}));
  CHECK_THROWS(planner::replay(chain, {{record, 0}, {record, 1}, {backward, 1}}));
}
