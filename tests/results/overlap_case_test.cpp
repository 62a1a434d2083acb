#include "results/overlap_case.h"

#include <catch2/catch.hpp>
#include <random>

using namespace overlap;

namespace {

results::Rounds steady_rounds(double compute, double comm, double both, double compute_beside,
                              double comm_beside) {
  const auto twenty = [](double value) { return std::vector<double>(20, value); };
  return {twenty(compute), twenty(comm), twenty(both), twenty(compute_beside), twenty(comm_beside)};
}

}  // namespace

TEST_CASE("the three-way figures follow their definitions") {
  const results::Rounds rounds = steady_rounds(0.040, 0.025, 0.048, 0.046, 0.048);
  const Json figures =
      encode(results::run_case({.bytes = 250'000'000}, {.slowest = rounds,
                                                        .ranks = {{"a", rounds}, {"b", rounds}},
                                                        .comm_under_load_s = 0.05,
                                                        .flops = 8e11,
                                                        .bus_factor = 1.5}));
  const std::map<std::string, double> expected{{"hidden_share", 0.68},
                                               {"efficiency", 0.68},
                                               {"exposed_s", 0.008},
                                               {"interference_s", 0.006},
                                               {"uncovered_s", 0.002},
                                               {"compute_slowdown", 1.15},
                                               {"comm_slowdown", 1.92},
                                               {"tflops", 20},
                                               {"algbw_GBps", 10},
                                               {"busbw_GBps", 15},
                                               {"busbw_under_load_GBps", 7.5}};
  for (const auto& [key, value] : expected) CHECK(figures[key].get<double>() == Approx(value));
  CHECK(figures["tflops_under_load"].is_null());
}

TEST_CASE("efficiency is over the shorter side, and nothing is clamped") {
  const Json covered = encode(results::three_way(steady_rounds(1, 4, 4, 1, 4), true));
  CHECK(covered["efficiency"] == 1);
  CHECK(covered["hidden_share"] == 0.25);
  CHECK(encode(results::three_way(steady_rounds(1, 1, 3, 3, 3), true))["efficiency"] == -1);
}

TEST_CASE("a share that noise leaves open is null") {
  results::Rounds rounds = steady_rounds(1, 0.001, 1, 1, 0.001);
  std::mt19937 random(6);
  for (double& both : rounds.both) both += std::normal_distribution(0.0, 0.02)(random);
  const Json figures = encode(results::three_way(rounds, true));
  CHECK(figures["hidden_share"].is_null());
  CHECK(figures["efficiency"].is_null());
  CHECK(figures["efficiency_interval"].size() == 2);
}

TEST_CASE("a slow rank is named, with whether it computes slowly or arrives late") {
  std::vector<results::RankRounds> ranks(4, {"node", steady_rounds(1, 1, 2, 1, 2)});
  CHECK(encode(results::by_rank(ranks))["slowest_rank"]["cause"].is_null());
  ranks[2].rounds.compute.assign(20, 1.3);
  CHECK(encode(results::by_rank(ranks))["slowest_rank"]["rank"] == 2);
  CHECK(encode(results::by_rank(ranks))["slowest_rank"]["cause"] == "computes slowly");
  CHECK(encode(results::by_rank(ranks))["slowest_rank"]["excess_s"].get<double>() == Approx(0.3));
  ranks[1].late_s = 0.5;
  CHECK(encode(results::by_rank(ranks))["slowest_rank"]["rank"] == 1);
  CHECK(encode(results::by_rank(ranks))["slowest_rank"]["cause"] == "arrives late");
}
