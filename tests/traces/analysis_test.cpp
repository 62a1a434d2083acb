#include <catch2/catch.hpp>
#include <random>

#include "tests/traces/trace_text.h"
#include "traces/analysis/jobs.h"
#include "traces/analysis/matching.h"

using namespace overlap;
using namespace overlap::traces;
using namespace overlap::traces::testing;

namespace {

std::string launch_of(int correlation, double ts) {
  return event("cuda_runtime", "cudaLaunchKernel", ts, 1,
               fmt::format(R"("correlation":{})", correlation));
}

/// Runs of one kernel: `alone` of 100 us, and `beside` of 150 us under a collective.
Events contended(int alone, int beside, const char* args = R"("grid":[8,1,1])") {
  Events events{nccl(10'000, 10'000)};
  for (int i = 0; i < alone; ++i) events.push_back(gemm(1000 + 200 * i, 100, args));
  for (int i = 0; i < beside; ++i) events.push_back(gemm(10'000 + 200 * i, 150, args));
  return events;
}

MatchedJob match_all(std::vector<FileAnalysis>& files) {
  std::vector<std::string> notices;
  const std::vector<JobRanks> jobs = group_into_jobs(files, notices);
  REQUIRE(jobs.size() == 1);
  return match_collectives(jobs[0]);
}

using FileNumbers = std::vector<std::vector<std::ptrdiff_t>>;

FileNumbers files_by_job(std::vector<FileAnalysis>& files, std::vector<std::string>& notices) {
  FileNumbers jobs;
  for (const JobRanks& job : group_into_jobs(files, notices)) {
    auto& numbers = jobs.emplace_back();
    for (const RankRecord* rank : job) {
      const auto holds_it = [&](const FileAnalysis& file) { return file.devices.data() == rank; };
      numbers.push_back(std::ranges::find_if(files, holds_it) - files.begin());
    }
  }
  return jobs;
}

}  // namespace

TEST_CASE("work belongs to the step that launched it, and a wait for it is that step's idle time") {
  const std::string word = GENERATE("ProfilerStep#", "iteration ");
  const Json steps =
      encode(analysed({event("user_annotation", word + "1", 100, 100),
                       event("user_annotation", word + "2", 200, 400), launch_of(5, 110),
                       launch_of(6, 120), launch_of(7, 210),
                       gemm(101, 9, R"("correlation":1)"),  // launched before the recording
                       gemm(150, 100, R"("correlation":5)"), nccl(220, 80, R"("correlation":6)"),
                       gemm(400, 100, R"("correlation":7)")})
                 .result)["steps"];
  REQUIRE(steps.size() == 2);
  CHECK(steps[0]["compute_ns"] == 100'000);
  CHECK(steps[0]["overlap_ns"] == 30'000);
  CHECK(steps[0]["exposed_ns"] == 50'000);
  CHECK(steps[0]["idle_ns"] == 0);
  CHECK(steps[1]["idle_ns"] == 100'000);
  CHECK(steps[1]["timeline_overlap"].is_null());
}

TEST_CASE("sizes and bandwidths follow nccl-tests") {
  const auto [name, in, out, factor] =
      GENERATE(table<const char*, int, int, double>({{"allreduce", 4000, 4000, 1.5},
                                                     {"_allgather_base", 1000, 4000, 0.75},
                                                     {"_reduce_scatter_base", 4000, 1000, 0.75},
                                                     {"broadcast", 4000, 4000, 1},
                                                     {"send", 4000, 4000, 1}}));
  const std::string args = metadata(name, in, out, 4);
  const Json row = encode(
      analysed({nccl(10, 2, args), nccl(20, 6, args), gemm(20, 2)}).result)["collectives"][0];
  CHECK(row["count"] == 2);
  CHECK(row["bytes"] == 16'000);
  CHECK(row["algbw_GBps"] == 4.0);
  CHECK(row["busbw_GBps"] == 4 * factor);
  CHECK(row["best_busbw_GBps"] == 8 * factor);
  CHECK(row["timeline_overlap"] == 0.25);
  CHECK(row["time_ns"] == 8000);
  CHECK(row["exposed_ns"] == 6000);
}

TEST_CASE("a call that NCCL splits into two kernels moves its bytes once") {
  const std::string args = metadata("broadcast", 1000, 1000, 2) + R"(,"External id":9)";
  const Json row =
      encode(analysed({nccl(10, 2, args), nccl(12, 2, args)}).result)["collectives"][0];
  CHECK(row["count"] == 1);
  CHECK(row["algbw_GBps"] == 1.0);
}

TEST_CASE("an exposed collective names the user's op, not PyTorch's plumbing") {
  const Json calls = encode(
      analysed({event("user_annotation", "optimizer", 1, 50), event("cpu_op", "earlier", 2, 3),
                event("cpu_op", "clip", 10, 20), event("cpu_op", "c10d::alltoall_", 11, 9),
                event("user_annotation", "nccl:all_to_all", 12, 5),
                event("cpu_op", "other thread", 12.5, 5, "", 2), launch_of(3, 13), nccl(100, 10),
                nccl(200, 50, R"("correlation":3)"), gemm(200, 20)})
          .result)["most_exposed"];
  CHECK(calls[0]["collective"] == "all_to_all");
  CHECK(calls[0]["exposed_ns"] == 30'000);
  CHECK(calls[0]["issued_by"] == "clip");
  CHECK(calls[0]["annotation"] == "optimizer");
  CHECK(calls[1]["issued_by"].is_null());
}

TEST_CASE("a slowdown needs enough runs of the same work on both sides") {
  const auto first = [](const Events& events) {
    return encode(analysed(events).result)["interference"]["kernels"][0];
  };
  Events events = contended(8, 6);
  events.push_back(gemm(9'950, 100, R"("grid":[8,1,1])"));  // half covered
  events.push_back(gemm(5'000, 900, R"("grid":[64,1,1])"));
  const Json measured = first(events);
  CHECK(measured["slowdown"] == 1.5);
  CHECK(measured["alone_count"] == 8);
  CHECK(measured["beside_count"] == 6);
  CHECK(measured["lost_ns"] == 300'000);

  CHECK(first(contended(8, 5))["slowdown"].is_null());
  CHECK(first(contended(5, 8))["no_figure"] == "too few samples");
  CHECK(first(contended(8, 8, ""))["no_figure"] == "launch shape unknown");
  for (int i = 0; i < 4; ++i) events.push_back(gemm(6'000 + 500 * i, 400, R"("grid":[8,1,1])"));
  CHECK(first(events)["no_figure"] == "its work varies");
}

TEST_CASE("the slowdown of a whole trace weighs its kernels by time, and says what it covers") {
  Events events = contended(8, 6);
  for (int i = 0; i < 6; ++i) {
    events.push_back(gemm(3'000 + 400 * i, 300, R"("grid":[2,1,1])"));
    events.push_back(gemm(12'000 + 400 * i, 330, R"("grid":[2,1,1])"));
  }
  events.push_back(gemm(15'000, 720, R"("grid":[3,1,1])"));  // never runs alone
  const Json found = encode(analysed(events).result)["interference"];
  CHECK(found["slowdown"].get<double>() == Approx((150.0 + 330) / (100 + 300)));
  CHECK(found["lost_ns"] == 6 * (50'000 + 30'000));
  CHECK(found["kernels_beside"] == 3);
  CHECK(found["kernels_measured"] == 2);
  CHECK(found["measured_share"].get<double>() == Approx(6 * 480.0 / (6 * 480 + 720)));
  CHECK(found["kernels"][0]["alone_ns"] == 100'000);
  CHECK(found["kernels"][0]["beside_ns"] == 150'000);
}

TEST_CASE("a slowdown from six runs a side may lie anywhere between their extremes") {
  Events events{nccl(10'000, 10'000)};
  for (int i = 0; i < 6; ++i) {
    events.push_back(gemm(1000 + 200 * i, 100 + i, R"("grid":[8,1,1])"));
    events.push_back(gemm(10'000 + 200 * i, 150 + i, R"("grid":[8,1,1])"));
  }
  const Json interval =
      encode(analysed(events).result)["interference"]["kernels"][0]["slowdown_interval"];
  CHECK(interval[0].get<double>() == Approx(150.0 / 105));
  CHECK(interval[1].get<double>() == Approx(155.0 / 100));
}

TEST_CASE("the timeline's strip shows when each stream was busy") {
  const Json strip = encode(analysed({gemm(1000, 100), nccl(1050, 350)}).result)["timeline"];
  const std::vector<int> compute = strip["compute_percent"], comm = strip["comm_percent"];
  REQUIRE(compute.size() == 400);
  for (std::size_t us = 0; us < compute.size(); ++us) {
    REQUIRE(compute[us] == (us < 100 ? 100 : 0));
    REQUIRE(comm[us] == (us < 50 ? 0 : 100));
  }
}

TEST_CASE("the late rank and each clock's error are found, though calls are missing") {
  std::mt19937 random(7);
  for (int trial = 0; trial < 30; ++trial) {
    const int ranks = 2 + trial % 4, late = random() % ranks;
    const std::string args = trial % 2 == 0 ? metadata("allreduce", 8, 8, ranks) : "";
    std::vector<double> ends(40);
    double end = 1e6;
    for (double& each : ends) each = end += 2000 + random() % 1000;
    std::vector<FileAnalysis> files;
    std::vector<int> errors;
    for (int rank = 0; rank < ranks; ++rank) {
      errors.push_back(rank == 0 ? 0 : static_cast<int>(random() % 40'000) - 20'000);
      const double length = rank == late ? 400 : 1000;
      Events events;
      for (std::size_t i = rank == late ? 0 : 2; i < ends.size(); ++i) {
        events.push_back(nccl(ends[i] - length + errors[rank], length, args));
      }
      files.push_back(analysed(events, rank));
    }
    const MatchedJob job = match_all(files);
    REQUIRE(job.matched == 38);
    REQUIRE(job.unmatched == 2);
    REQUIRE(job.straggler == static_cast<std::size_t>(late));
    for (int rank = 0; rank < ranks; ++rank) {
      REQUIRE(files[rank].recording().clock_offset_ns == -1000 * errors[rank]);
      REQUIRE(job.ranks[rank].waiting_ns == (rank == late ? 0 : 38 * 600'000));
      REQUIRE(job.ranks[rank].transfer_ns == 38 * 400'000);
    }
  }
}

TEST_CASE("nobody is blamed where ranks take turns at being late") {
  std::vector<Events> events(2);
  for (int i = 1; i <= 10; ++i) {
    events[i % 2].push_back(nccl(5000 * i, 1000));
    events[1 - i % 2].push_back(nccl(5000 * i + 600, 400));
  }
  std::vector files{analysed(events[0], 0), analysed(events[1], 1)};
  const MatchedJob job = match_all(files);
  CHECK(job.matched == 10);
  CHECK_FALSE(job.straggler);
}

TEST_CASE("a rank that the link lets go last is late only by what it adds to that") {
  std::mt19937 random(11);
  for (int trial = 0; trial < 30; ++trial) {
    const int ranks = 2 + trial % 3, late = random() % ranks;
    const int lag = 100 + random() % 300, pause = random() % 500, own = trial % 2 == 0 ? 0 : 700;
    std::vector<FileAnalysis> files;
    for (int rank = 0; rank < ranks; ++rank) {
      Events events;
      double start = 1000;
      for (int i = 1; i <= 10; ++i) {
        const double end = 1000 + (2000 + own) * i + (rank == late ? lag : 0);
        events.push_back(nccl(start, end - start, metadata("allreduce", 8, 8, ranks)));
        start = end + pause + (rank == late ? own : 0);
      }
      files.push_back(analysed(events, rank));
      files.back().devices[0].written_by_us = true;
    }
    const MatchedJob job = match_all(files);
    REQUIRE(job.matched == 10);
    REQUIRE(job.straggler.has_value() == (own > 0));
    for (int rank = 0; rank < ranks; ++rank)
      REQUIRE(job.ranks[rank].waiting_ns == (rank == late ? 0 : 9 * 1000 * own));
  }
}

TEST_CASE("calls of different process groups are never partners") {
  std::vector files{analysed({nccl(100, 50, metadata("allreduce", 8, 8, 2, "1"))}, 0),
                    analysed({nccl(100, 50, metadata("allreduce", 8, 8, 2, "2"))}, 1)};
  CHECK(match_all(files).matched == 0);
}

TEST_CASE("two recordings of the same ranks are told apart by time, or not matched at all") {
  std::vector files{analysed({nccl(100, 50)}, 0), analysed({nccl(900, 50)}, 0),
                    analysed({nccl(100, 50)}, 1), analysed({nccl(900, 50)}, 1)};
  std::vector<std::string> notices;
  CHECK(files_by_job(files, notices) == FileNumbers{{0, 2}, {1, 3}});
  files[1] = files[0];
  CHECK(files_by_job(files, notices).size() == files.size());
  CHECK_THAT(notices.at(0), Catch::Contains("both hold rank 0"));
}

TEST_CASE("recordings on clocks that are far apart are paired in their order") {
  std::vector files{analysed({nccl(100, 50)}, 0), analysed({nccl(900, 50)}, 0),
                    analysed({nccl(5e6 + 100, 50)}, 1), analysed({nccl(5e6 + 900, 50)}, 1)};
  std::vector<std::string> notices;
  CHECK(files_by_job(files, notices) == FileNumbers{{0, 2}, {1, 3}});
  CHECK(notices.empty());
  files.pop_back();
  CHECK(files_by_job(files, notices).size() == files.size());
  CHECK_THAT(notices.at(0), Catch::Contains("was not matched"));
}

TEST_CASE("regular calls do not make partners of ranks that cannot be") {
  const auto regular = [](int rank, double start, double length) {
    Events events;
    for (int i = 1; i <= 10; ++i)
      events.push_back(nccl(start + 10'000 * i, length, metadata("allreduce", 8, 8, 2, "")));
    FileAnalysis file = analysed(events, rank);
    file.devices[0].host = "one";
    return file;
  };
  std::vector apart{regular(0, 0, 1000), regular(1, 30e6, 400)};
  CHECK(match_all(apart).matched == 0);
  std::vector two_pairs{regular(0, 0, 4000), regular(1, 0, 4000), regular(2, 2500, 800),
                        regular(3, 2500, 800)};
  const MatchedJob job = match_all(two_pairs);
  CHECK(job.matched == 20);
  CHECK(two_pairs[2].recording().clock_offset_ns == 0);
  CHECK_FALSE(job.straggler);
}

TEST_CASE("a count that another tool rewrote as a double is still a count") {
  const char* args = R"("Collective name":"allreduce","In msg nelems":8.0,"dtype":"Half")";
  CHECK(encode(analysed({nccl(10, 2, args)}).result)["collectives"][0]["bytes"] == 16);
}
