#include "reports/words/training.h"

#include <catch2/catch.hpp>

using namespace overlap;
using Rows = std::vector<std::vector<std::string>>;

TEST_CASE("like layers fold into their mean, and an odd one keeps its row") {
  std::vector<results::ModuleTime> modules{{"m", 9, 9}};
  for (const double seconds : {1.0, 1.1, 2.0, 1.2})
    modules.push_back({"m." + std::to_string(modules.size() - 1), seconds, 1});
  CHECK(reports::modules_section(modules, {}).table.rows ==
        Rows{{"m", "9.00 s", "9.00 s"},
             {"  layers 0-1, 3, each", "1.10 s", "1.00 s"},
             {"  m.2", "2.00 s", "1.00 s"}});
  CHECK(reports::modules_section(modules, {.verbose = true}).table.rows.size() == 5);
}

TEST_CASE("a plan's repeats fold, but not over a stretch that others nest in") {
  const std::vector<results::CheckpointSegment> plan{{"h.0.attn", "h.1.mlp", 0},
                                                     {"h.2.attn", "h.3.mlp", 0},
                                                     {"h.4.attn", "h.5.mlp", 0},
                                                     {"h.4.mlp", "h.4.mlp", 1}};
  CHECK(reports::plan_section({}, plan, {}).table.rows ==
        Rows{{"h.0.attn to h.1.mlp", "and likewise every 2 layers, as far as h.3.mlp"},
             {"h.4.attn to h.5.mlp", ""},
             {"  h.4.mlp", ""}});
}
