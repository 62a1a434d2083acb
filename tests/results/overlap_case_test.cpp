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
  const Json figures = results::overlap_case(
      {.bytes = 250'000'000, .bus_factor = 1.5, .flops = 8e11},
      {.slowest = rounds, .ranks = {{"a", rounds}, {"b", rounds}}, .comm_under_load_s = 0.05});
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
  const Json covered = results::overlap_figures(steady_rounds(1, 4, 4, 1, 4), true);
  CHECK(covered["efficiency"] == 1);
  CHECK(covered["hidden_share"] == 0.25);
  CHECK(results::overlap_figures(steady_rounds(1, 1, 3, 3, 3), true)["efficiency"] == -1);
}

TEST_CASE("a share that noise leaves open is null") {
  results::Rounds rounds = steady_rounds(1, 0.001, 1, 1, 0.001);
  std::mt19937 random(6);
  for (double& both : rounds.both) both += std::normal_distribution(0.0, 0.02)(random);
  const Json figures = results::overlap_figures(rounds, true);
  CHECK(figures["hidden_share"].is_null());
  CHECK(figures["efficiency"].is_null());
  CHECK(figures["efficiency_interval"].size() == 2);
}

TEST_CASE("a slow rank is named, with whether it computes slowly or arrives late") {
  std::vector<results::RankRounds> ranks(4, {"node", steady_rounds(1, 1, 2, 1, 2)});
  CHECK(results::rank_figures(ranks)["slowest_rank"]["cause"].is_null());
  ranks[2].rounds.compute.assign(20, 1.3);
  CHECK(results::rank_figures(ranks)["slowest_rank"]["rank"] == 2);
  CHECK(results::rank_figures(ranks)["slowest_rank"]["cause"] == "computes slowly");
  CHECK(results::rank_figures(ranks)["slowest_rank"]["excess_s"].get<double>() == Approx(0.3));
  ranks[1].late_s = 0.5;
  CHECK(results::rank_figures(ranks)["slowest_rank"]["rank"] == 1);
  CHECK(results::rank_figures(ranks)["slowest_rank"]["cause"] == "arrives late");
}
