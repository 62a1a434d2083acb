#include <catch2/catch.hpp>

#include <random>
#include "results/load.h"
#include "support/files.h"
#include "support/text.h"

using namespace overlap;
using namespace overlap::results;
using Catch::Contains;

namespace {

std::string log_fixture(const std::string& name) {
  return read_file("fixtures/logs/" + name, kMiB);
}

Json only_run(const std::string& text, std::string_view collective = {}) {
  const std::vector<Json> runs = parse_results(text, "x.log", {collective});
  REQUIRE(runs.size() == 1);
  return runs[0];
}

std::string replaced(std::string text, const std::string& old, const std::string& with) {
  return text.replace(text.find(old), old.size(), with);
}

/// A run on `ranks` ranks that does not name its collective.
std::string unnamed(int ranks, const std::string& header, const std::string& row) {
  std::string text = "# nThread 1 nGpus 1 minBytes 8 maxBytes 8\n# Using devices\n";
  for (int rank = 0; rank < ranks; ++rank)
    text += fmt::format("#   Rank {} on h device 0 [0x00] GPU\n", rank);
  return text + header + "\n" + row + "\n# Out of bounds values : 0 OK\n";
}

const std::string kTwice = " time algbw busbw #wrong time algbw busbw #wrong";
const std::string kCurrent = "# size count type redop root" + kTwice;

}  // namespace

TEST_CASE("a log gives bandwidth's cases, and a bandwidth that rounds to zero is worked out") {
  const Json run = only_run(log_fixture("all_gather.log"));
  CHECK(run["complete"] == true);
  CHECK(run["environment"]["ranks"] == 4);
  CHECK(run["environment"]["hosts"] == Json{"node1", "node2"});
  CHECK(run["environment"]["versions"]["nccl"] == "2.29.2");
  REQUIRE(run["cases"].size() == 6);
  CHECK(run["cases"][0]["busbw_GBps"].get<double>() == Approx(64 / 20e3 * 0.75));
  const Json& last = run["cases"][5];
  CHECK(last["collective"] == "all_gather_into_tensor");
  CHECK(last["in_place"] == true);
  CHECK(last["time_s"].get<double>() == Approx(0.02));
  CHECK(last["busbw_GBps"] == 40.27);
}

TEST_CASE("prefixes, colours and line ends change nothing") {
  const std::string clean = log_fixture("all_gather.log");
  const std::string prefix =
      GENERATE(" 0: ", "[1,0]<stdout>:", "[job@1,0]<stdout>: ", "> ", "\x1b[0;32m",
               "node1: ", "2026-01-29T18:02:19.1Z ", "(worker, pid=7) ");
  const std::string end = GENERATE("\n", "\r\n", "\r", "\x1b[0m\n", "\n\n");
  std::string text = "Here is the Test failure that I mentioned:\n```\n";
  for (const std::string& line : split(clean, '\n')) text.append(prefix).append(line).append(end);
  const Json run = only_run(text + "```\nThanks");
  CHECK(run["cases"] == only_run(clean)["cases"]);
  CHECK(run["environment"] == only_run(clean)["environment"]);
  CHECK(run["complete"] == true);
}

TEST_CASE("debug output may break into a row at any column") {
  const std::string clean = log_fixture("all_gather.log");
  const std::string after = GENERATE("16384     float    none      -1", "4.92       0", "32.00");
  const Json run =
      only_run(replaced(clean, after,
                        after + "node1:100:100 [0] NCCL INFO NCCL_ALGO set by environment to Tree\n"
                                "node2:200:7 [1] NCCL INFO 8 2 float 1 2 3\n"));
  CHECK(run["cases"] == only_run(clean)["cases"]);
  CHECK(run["environment"]["settings"] == Json{{"NCCL_ALGO", "Tree"}});
}

TEST_CASE("a log cut off anywhere gives only whole rows, and is not complete") {
  for (const char* name : {"all_gather.log", "all_reduce.json"}) {
    const std::string text = log_fixture(name);
    const Json whole = only_run(text)["cases"];
    const std::size_t end = std::min(text.find("Out of bounds"), text.find("out_of_bounds"));
    for (std::size_t size = text.find("size"); size < end; ++size) {
      const Json run = only_run(text.substr(0, size));
      REQUIRE(run["complete"] == false);
      REQUIRE(std::equal(run["cases"].begin(), run["cases"].end(), whole.begin()));
    }
  }
}

TEST_CASE("every layout gives the same time and bandwidth") {
  const auto [header, row] = GENERATE(table<std::string, std::string>({
      {"# bytes N type op time algbw busbw res time algbw busbw res",
       "1000000 250000 float sum 0.100 10.00 15.00 0e+00 0.100 10.00 15.00 0e+00"},
      {"# size count type redop time algbw busbw error time algbw busbw error",
       "1000000 250000 float sum 100.0 10.00 15.00 5e-07 100.0 10.00 15.00 5e-07"},
      {kCurrent + " timestamp",
       "1000000 250000 float sum -1 1.0e+02 10.00 15.00 0 100.0 10.00 15.00 0 2026-01-02 03:04:05"},
      {"# size count type redop root cputime algbw busbw #wrong cputime algbw busbw #wrong",
       "1000000 250000 float sum -1 3.0 10.00 15.00 0 3.0 10.00 15.00 0"},
      {"# size count type redop root time algbw busbw #wrong i_min i_max i_p99 i_cv% time algbw "
       "busbw #wrong i_min i_max i_p99 i_cv%",
       "1000000 250000 float sum -1 100.0 10.00 15.00 0 1 2 3 4 100.0 10.00 15.00 0 1 2 3 4"},
      {"# in-place\n# size count type redop root time hipevt algbw busbw #wrong",
       "1000000 250000 float sum -1 100.0 98.0 10.00 15.00 0"},
      {kCurrent + "\n# (B) (elements) (ms) (Gbit/s) (Gbit/s)",
       "1000000 250000 float sum -1 0.1000 80.00 120.00 0 0.1000 80.00 120.00 0"},
  }));
  const Json cases = only_run(unnamed(4, header, row))["cases"];
  REQUIRE_FALSE(cases.empty());
  CHECK(cases.back()["in_place"] == true);
  for (const Json& result : cases) {
    CHECK(result["collective"] == "all_reduce");
    CHECK(result["time_s"].get<double>() == Approx(1e-4));
    CHECK(result["algbw_GBps"].get<double>() == Approx(10));
    CHECK(result["busbw_GBps"].get<double>() == Approx(15));
  }
}

TEST_CASE("a collective is inferred only where no other fits") {
  const auto of = [](int ranks, const std::string& row, std::string_view given = {}) {
    return only_run(unnamed(ranks, kCurrent, row), given)["cases"][0]["collective"];
  };
  CHECK(of(4, "1000000 250000 float none 0 100.0 10.00 10.00 0 100.0 10.00 10.00 0") ==
        "broadcast");
  CHECK(of(4, "1000000 62500 float -1 100.0 10.00 7.50 0 100.0 10.00 7.50 N/A") == "all_to_all");
  const std::string rooted = "1000000 62500 float none 0 100.0 10.00 7.50 0 100.0 10.00 7.50 0";
  CHECK_THROWS_WITH(of(4, rooted), Contains("gather or scatter") && Contains("--collective"));
  CHECK(of(4, rooted, "scatter") == "scatter");
  CHECK_THROWS_WITH(of(4, rooted, "all_reduce"), Contains("says otherwise"));
  CHECK_THROWS_WITH(
      of(2, "1000000 250000 float sum -1 100.0 10.00 10.00 N/A 100.0 10.00 10.00 N/A"),
      Contains("all_reduce or sendrecv"));
}

TEST_CASE("wrong data, a failure and a damaged row are each reported") {
  const std::string clean = log_fixture("all_gather.log");
  const Json wrong =
      only_run(replaced(replaced(clean, "4.92       0", "4.92   1e+03"), "0 OK", "1 FAILED"));
  CHECK(wrong["cases"][2]["wrong"] == 1000);
  CHECK(wrong["complete"] == false);
  const std::vector<Json> runs =
      parse_results(clean.substr(0, clean.find("      262144")) +
                        "node2: Test NCCL failure common.cu:1 'remote'\n" + clean,
                    "x");
  REQUIRE(runs.size() == 2);
  CHECK_THAT(text_at(runs[0], "error"), Contains("Test NCCL failure"));
  CHECK(runs[1]["complete"] == true);
  const Json damaged = only_run(replaced(clean, "    6.55", ""));
  CHECK(damaged["cases"].size() == 4);
  CHECK_THAT(compact_json(damaged["notices"]), Contains("line 15"));
}

TEST_CASE("a log that fails early still shows its back end, and its failure in the oldest form") {
  const Json run = only_run(
      "# Using devices\n#  Rank 0 Pid 1 on a device 0 [0x63] AMD Instinct MI210\n"
      "NCCL failure common.cu:9 'unhandled system error'\n");
  CHECK(run["environment"]["backend"] == "rocm");
  CHECK(run["error"] == "line 3 reports NCCL failure at common.cu:9: unhandled system error");
}

TEST_CASE("prose about a failure is none, and settings lose their shell's quotes") {
  const Json run = only_run(
      "We got Test failure common.cu:123 yesterday. Today:\nexport NCCL_ALGO=\"Ring\"\n"
      "declare -x NCCL_PROTO='LL'\nCUDA_LICENSE_KEY=abc\n" +
      log_fixture("all_gather.log"));
  const Json& settings = run["environment"]["settings"];
  CHECK(run["complete"] == true);
  CHECK(settings["NCCL_ALGO"] == "Ring");
  CHECK(settings["NCCL_PROTO"] == "LL");
  CHECK_FALSE(settings.contains("CUDA_LICENSE_KEY"));
}

TEST_CASE("JSON output counts every GPU, and gives up only NCCL's settings") {
  const Json run = only_run(log_fixture("all_reduce.json"));
  CHECK(run["environment"]["ranks"] == 4);
  CHECK(run["environment"]["settings"] == Json{{"NCCL_ALGO", "Ring"}});
  CHECK_THAT(compact_json(run), !Contains("private"));
  CHECK(run["started"] == "2026-03-01T02:00:07");
  REQUIRE(run["cases"].size() == 3);
  CHECK(run["cases"][2]["time_s"].get<double>() == Approx(2e-4));  // not the host's 7 us
  CHECK(run["cases"][2]["wrong"].is_null());
}

TEST_CASE("JSON output may be pasted into a text, more than once, or rewritten with doubles") {
  const std::string clean = log_fixture("all_reduce.json");
  const std::vector<Json> runs = parse_results(
      "See:\n```\n" + clean + "```\nand\n" + replaced(clean, "1000000,", "1000000.0,") + "Thanks",
      "x");
  REQUIRE(runs.size() == 2);
  for (const Json& run : runs) CHECK(run["cases"] == only_run(clean)["cases"]);
}

TEST_CASE("a bare table's rows give its ranks") {
  const int ranks = GENERATE(3, 8, 24, 72, 512);
  const auto bare = [](std::int64_t count, const char* op, double factor) {
    const std::string half = fmt::format(" 21000.0 204.52 {:.2f} 0", 4294967296 / 21e6 * factor);
    return only_run(
        unnamed(0, kCurrent, fmt::format("4294967296 {} float {} -1{}{}", count, op, half, half)));
  };
  const Json reduced = bare(1 << 30, "sum", 2.0 * (ranks - 1) / ranks);
  const Json gathered = bare((1 << 30) / ranks, "none", (ranks - 1.0) / ranks);
  CHECK(reduced["sweep"]["collective"] == "all_reduce");
  CHECK(gathered["sweep"]["collective"] == "all_gather_into_tensor");
  CHECK(reduced["environment"]["ranks"] == ranks);
  CHECK(gathered["environment"]["ranks"] == ranks);
}

TEST_CASE("a row whose first half is blank has only the second") {
  const std::string half = std::string(33, ' ') + "  100.0 10.00 15.00 0";
  const Json theirs = only_run(
      unnamed(4, "# in-place out-of-place\n# size count" + kTwice, "1000000 250000" + half));
  const Json replayed = only_run(unnamed(4, kCurrent, "1000000 250000 float sum -1" + half));
  REQUIRE(theirs["cases"].size() == 1);
  REQUIRE(replayed["cases"].size() == 1);
  CHECK(theirs["cases"][0]["in_place"] == false);
  CHECK(replayed["cases"][0]["in_place"] == true);
}

TEST_CASE("two runs' lines may be mixed in any order") {
  const std::string clean = log_fixture("all_gather.log");
  const std::vector<std::string> lines = split(clean, '\n');
  std::mt19937_64 random(3);
  for (int trial = 0; trial < 200; ++trial) {
    std::string text;
    // The second starts before the first has a row, and neither gets a whole table ahead.
    for (std::array<std::size_t, 2> at{}; at[0] + at[1] < 2 * lines.size();) {
      const std::size_t side = at[0] == lines.size() || at[0] > at[1] + 2   ? 1
                               : at[1] == lines.size() || at[1] > at[0] + 2 ? 0
                                                                            : random() % 2;
      text += lines[at[side]++] + '\n';
    }
    INFO(text);
    const std::vector<Json> runs = parse_results(text, "x");
    REQUIRE(runs.size() == 2);
    for (const Json& run : runs) {
      REQUIRE(run["cases"] == only_run(clean)["cases"]);
      REQUIRE(run["complete"] == true);
    }
  }
}

TEST_CASE("an exported setting holds for later runs, and a command's own for one") {
  const std::string run = log_fixture("all_gather.log");
  const std::vector<Json> runs =
      parse_results("+ export NCCL_ALGO=Ring\n+ mpirun -x NCCL_P2P_DISABLE=1 all_gather_perf\n" +
                        run + run + "+ unset NCCL_ALGO\n" + run,
                    "x");
  CHECK(runs.at(0)["environment"]["settings"] ==
        Json{{"NCCL_ALGO", "Ring"}, {"NCCL_P2P_DISABLE", "1"}});
  CHECK(runs.at(1)["environment"]["settings"] == Json{{"NCCL_ALGO", "Ring"}});
  CHECK(runs.at(2)["environment"]["settings"].empty());
}
