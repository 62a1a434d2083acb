#include "collectives/traffic.h"

#include <catch2/catch.hpp>
#include <numeric>
#include <random>

using namespace overlap;
using collectives::Traffic;

namespace {

std::vector<std::int64_t> sent_by(int from, const Traffic& traffic, const Traffic::Size& size) {
  std::vector<std::int64_t> row;
  for (int to = 0; to < size.ranks; ++to) row.push_back(traffic.elements(from, to, size));
  return row;
}

}  // namespace

TEST_CASE(
    "under any imbalance every rank sends its whole message, and rank 0 gets that many means") {
  std::mt19937 random(23);
  for (int trial = 0; trial < 2000; ++trial) {
    const int ranks = 2 + static_cast<int>(random() % 70);
    const std::int64_t shard = 1 + random() % (trial % 2 == 0 ? 50 : 1 << 20);
    const double share = trial % 10 < 2 ? trial % 10 : std::uniform_real_distribution()(random);
    const double factor = 1 + share * (ranks - 1);
    const Traffic traffic = Traffic::imbalanced(factor);
    const Traffic::Size size{ranks * shard, DType::bf16, ranks};
    CAPTURE(ranks, shard, factor);
    const std::vector<std::int64_t> row =
        sent_by(static_cast<int>(random() % ranks), traffic, size);
    const std::int64_t rounding = shard >= 4096 ? 8 : 1;
    REQUIRE(std::accumulate(row.begin(), row.end(), std::int64_t{0}) == size.count);
    REQUIRE(std::ranges::min(row) >= 0);
    REQUIRE(std::abs(row[0] - factor * shard) <= rounding);
    const auto [least, most] = std::minmax_element(row.begin() + 1, row.end());
    REQUIRE(*most - *least <= rounding);
    REQUIRE(traffic.busiest(size) == ranks * std::ranges::max(row));
  }
}

TEST_CASE("nccl-tests' spread gives ranks that are further on more, in multiples of 16 bytes") {
  // 1 MiB on 4 ranks: the distances sum to 6, and a sixth is 174,762 bytes.
  const Traffic::Size size{1 << 18, DType::fp32, 4};
  using Row = std::vector<std::int64_t>;
  CHECK(sent_by(1, Traffic::by_distance(1), size) == Row{524'288 / 4, 0, 174'752 / 4, 349'520 / 4});
  CHECK(Traffic::by_distance(1).busiest(size) == 1'048'560 / 4);
  CHECK(sent_by(2, Traffic::by_distance(0), size) == Row(4, 1 << 16));
  CHECK(Traffic::by_distance(0.5).elements(0, 3, size) == (131'072 + 262'144) / 4);
}

TEST_CASE("a matrix gives each pair's bytes, of which a smaller group takes the first") {
  const char* text = "100  200  150\r\n\r\n50\t100 75\n3e2 150 200";
  const Traffic::Size three{0, DType::fp32, 3}, two{0, DType::fp32, 2};
  CHECK(sent_by(2, Traffic::from_matrix(text, 1, 3), three) ==
        std::vector<std::int64_t>{72, 36, 48});
  CHECK(Traffic::from_matrix(text, 1, 3).busiest(three) == 72 + 36 + 48);
  CHECK(Traffic::from_matrix(text, 2, 2).busiest(two) == (192 + 400) / 4);
  CHECK(Traffic::from_matrix(text, 1, 3).label() != Traffic::from_matrix(text, 2, 3).label());
}

TEST_CASE("what is no matrix for the group is refused, with the place") {
  const auto [text, words] =
      GENERATE(table<const char*, const char*>({{"", "it is empty"},
                                                {"1 2\n3", "line 2 has 1 value"},
                                                {"1 2 3\n4 5 6", "must be square"},
                                                {"1", "the group has 2 ranks"},
                                                {"1 2\n3 -4", "value 2 of line 2"},
                                                {"1,2\n3,4", "value 1 of line 1"},
                                                {"1 nan\n3 4", "value 2 of line 1"},
                                                {"1 2\n1e30 4", "value 1 of line 2"}}));
  CHECK_THROWS_WITH(Traffic::from_matrix(text, 1, 2), Catch::Contains(words));
}
