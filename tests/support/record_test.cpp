#include "support/record.h"

#include <catch2/catch.hpp>

using namespace overlap;

namespace {

OVERLAP_ENUM(Grade, ok, slow)
OVERLAP_ENUM(Culprit, network, other)

}  // namespace

TEST_CASE("a word that an enum lacks is refused, unless the enum has a member for that") {
  CHECK(read<Grade>("slow") == Grade::slow);
  for (const Json& word : {Json("degraded"), Json("OK"), Json(""), Json(0), Json(true)}) {
    CHECK_THROWS_WITH(read<Grade>(word), Catch::Contains("(ok, slow)"));
    CHECK(read<Culprit>(word) == Culprit::other);
  }
  CHECK(name_of(read<Culprit>("network")) == "network");
  CHECK(name_of(read<Grade>("ok")) == "ok");
}
