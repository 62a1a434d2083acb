#include "job/split.h"

#include <catch2/catch.hpp>

using overlap::split_ranks;
using Numbers = std::vector<std::int64_t>;

TEST_CASE("ranks are split as nccl-tests' variables say") {
  CHECK(split_ranks(4, "", " ").empty());
  CHECK(split_ranks(4, "1", "DIV 2") == Numbers{0, 1, 0, 1});
  CHECK(split_ranks(32, "10", "")[17] == 16);
  for (const char* text : {"AND 0x2", "&2", " and 0b10"})
    CHECK(split_ranks(4, "", text) == Numbers{0, 0, 2, 2});
  for (const char* text : {"OR 1", "| 1"}) CHECK(split_ranks(4, "", text) == Numbers{1, 1, 3, 3});
  for (const char* text : {"MOD 2", "%2"}) CHECK(split_ranks(4, "", text) == Numbers{0, 1, 0, 1});
  for (const char* text : {"DIV 2", "/2"}) CHECK(split_ranks(4, "", text) == Numbers{0, 0, 1, 1});
  for (const char* text : {"MOD 0", "XOR 1", "MOD", "8", "DIV 2x"})
    CHECK_THROWS_WITH(split_ranks(4, "", text), Catch::Contains("cannot be read"));
  CHECK_THROWS_WITH(split_ranks(4, "", "MOD 3"), Catch::Contains("groups of 1 and of 2"));
}
