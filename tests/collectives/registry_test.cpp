#include <catch2/catch.hpp>

#include "collectives/collective.h"

using namespace overlap;

TEST_CASE("each bus factor is nccl-tests'") {
  // On 8 ranks, from nccl-tests' doc/PERFORMANCE.md and its programs' GetBw functions.
  const std::map<std::string, double> factors{{"all_reduce", 1.75},
                                              {"all_gather", 0.875},
                                              {"all_gather_into_tensor", 0.875},
                                              {"reduce_scatter", 0.875},
                                              {"reduce_scatter_tensor", 0.875},
                                              {"all_to_all", 0.875},
                                              {"all_to_all_v", 0.875},
                                              {"gather", 0.875},
                                              {"scatter", 0.875},
                                              {"broadcast", 1},
                                              {"reduce", 1},
                                              {"sendrecv", 1}};
  REQUIRE(collectives::registry().names().size() == factors.size());
  for (const auto& [name, factor] : factors) CHECK(collectives::find(name).bus_factor(8) == factor);
  CHECK(collectives::find("all_reduce").bus_factor(2) == 1);
  CHECK(collectives::find("all_to_all").bus_factor(10) == Approx(0.9));
}

TEST_CASE("nccl-tests' programs are the flat forms") {
  CHECK(collectives::find("all_gather_perf").name == "all_gather_into_tensor");
  CHECK(collectives::find("./build/reduce_scatter_perf").name == "reduce_scatter_tensor");
  CHECK(collectives::find("alltoall_perf").name == "all_to_all");
  CHECK(collectives::find("all_gather").name == "all_gather");
}

TEST_CASE("a duplicate name is refused, and an unknown one gets the nearest") {
  CHECK_THROWS_WITH(collectives::add({.name = "gather"}),
                    Catch::Contains("already a collective named 'gather'"));
  CHECK_THROWS_WITH(collectives::find("brodcast"), Catch::Contains("Did you mean broadcast?"));
}
