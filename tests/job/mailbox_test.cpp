#include "job/mailbox.h"

#include <catch2/catch.hpp>

using namespace overlap;

TEST_CASE("a letter needs the job's secret and its own rank, and can be answered unintroduced") {
  Mailbox first(0, "secret", true), other(5, "secret", true), stranger(5, "guess!", true);
  stranger.introduce(0, first.address());
  stranger.post(0, 1, "forged");
  other.introduce(3, first.address());
  other.post(3, 1, "for another rank");
  CHECK_FALSE(first.take());

  other.introduce(0, first.address());
  other.post(0, 2, std::string(100'000, 'x'));
  const auto letter = first.take();
  REQUIRE(letter);
  CHECK((letter->from == 5 && letter->tag == 2 && letter->text.starts_with("xxxx")));
  first.post(5, 3, "answer");
  CHECK(other.take().value().text == "answer");
}
