#include "job/deputy/deputy.h"

#include <array>
#include <catch2/catch.hpp>
#include <csignal>
#include <random>

#include "job/deputy/deputy_job.h"
#include "job/solo_job.h"

using namespace overlap;

TEST_CASE("as a deputy", "[.]") {
  DeputyJob job;
  const std::string place =
      job.broadcast(fmt::format("{} of {} on {}", job.rank, job.size, job.host), 0);
  job.serve([&](const std::string& request) -> std::string {
    if (request == "place") return place;
    if (request == "refuse") agree(job, [] { throw bad_input("not that"); });
    if (request == "fail") throw run_failure("it broke");
    if (request == "die") std::raise(SIGKILL);
    if (request == "interrupt") std::raise(SIGTERM);
    if (request == "hang") pause();
    job.barrier();
    std::array values{0.1, -3.0};
    job.max(values);
    job.sum(values);
    if (values != std::array{0.1, -3.0}) return "other values";
    return job.share_on_host(job.gather(job.broadcast(request, 0)).at(0)).at(0);
  });
}

TEST_CASE("a deputy's calls go through its rank, with any bytes") {
  SoloJob job;
  job.host = "node 7";
  job.timeout_s = 60;
  Deputy deputy(job, {"as a deputy"});
  CHECK(deputy.ask("place") == "0 of 1 on node 7");
  std::mt19937 random(1);
  for (const std::size_t size : {0, 1, 255, 1 << 20}) {
    std::string bytes(size, 0);
    for (char& byte : bytes) byte = static_cast<char>(random());
    CHECK((deputy.ask(bytes) == bytes));
  }
  CHECK_THROWS_WITH(deputy.ask("refuse"), "not that");
  CHECK(deputy.ask("interrupt") == "interrupt");
}

TEST_CASE("a deputy that fails, dies or hangs is an error of all ranks, and stays one") {
  const auto [request, words] = GENERATE(table<std::string, std::string>(
      {{"fail", "it broke"}, {"die", "died (Killed)"}, {"hang", "timed out (--timeout 1)"}}));
  SoloJob job;
  job.timeout_s = 60;
  Deputy deputy(job, {"as a deputy"});
  REQUIRE(deputy.ask("ready") == "ready");
  if (request == "hang") job.timeout_s = 1;
  CHECK_FALSE(deputy.worth_replacing());
  CHECK_THROWS_AS(deputy.ask(request), AgreedError);
  CHECK_THROWS_WITH(deputy.ask("place"), Catch::Contains(words));
  CHECK(deputy.worth_replacing());
}
