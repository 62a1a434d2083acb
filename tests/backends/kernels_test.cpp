#include <catch2/catch.hpp>
#include <numeric>
#include <random>

#include "backends/kernels/data.h"
#include "backends/kernels/grid.h"
#include "backends/kernels/softmax.h"
#include "job/job.h"
#include "tests/standins/grid.h"

using namespace overlap;
using namespace overlap::kernels;

namespace {

int value_at(const Pattern& pattern, std::int64_t index) {
  return with_values<BFloat16>(pattern, [&](auto value) { return value(index); });
}

struct AddIndex : MapKernel<std::int64_t> {
  std::int64_t* x;
  bool packs() const { return aligned(x); }
  template <class I>
  auto read(I i) const {
    return load(x, i);
  }
  template <class I, class V>
  void write(I i, V value) const {
    store(x, i, by_lane([](auto old, auto index) { return old + index + 1; }, value, i));
  }
};

struct TakeIndex : ElementKernel {
  std::int64_t* x;
  void operator()(std::int64_t i) const { x[i] -= i + 1; }
};

}  // namespace

TEST_CASE("a GPU's threads take each element once, whatever the count and the grid") {
  constexpr int tile = tile_of<AddIndex>();
  std::mt19937 random(9);
  std::vector<std::int64_t> counts{1, kBlock, tile - kBlock, tile - 1, tile, tile + 1};
  while (counts.size() < 60) counts.push_back(1 + random() % 20'000);
  for (const std::int64_t count : counts) {
    const std::int64_t blocks = 1 + random() % 12;
    const auto run_grid = [&](const auto& kernel) {
      for (int thread = 0; thread < blocks * kBlock; ++thread)
        run_thread(kernel, count, thread / kBlock, blocks, thread % kBlock);
    };
    std::vector<std::int64_t> x(count + tile);
    std::vector<std::int64_t> expected = x;
    std::iota(expected.begin(), expected.begin() + count, 1);
    const std::int64_t skew = random() % 2;  // an array that does not start on 16 bytes
    std::rotate(expected.rbegin(), expected.rbegin() + skew, expected.rend());
    run_grid(AddIndex{{}, x.data() + skew});
    REQUIRE(x == expected);
    run_grid(TakeIndex{{}, x.data() + skew});
    REQUIRE(x == std::vector<std::int64_t>(x.size()));
  }
}

TEST_CASE("in packs, the loss of rows of any length and alignment is the plain formula's") {
  std::mt19937 random(3);
  for (int trial = 0; trial < 60; ++trial) {
    const std::int64_t vocab = 2 + random() % (trial % 2 == 0 ? 40 : 5000);
    const std::vector<int> targets{0, static_cast<int>(vocab - 1),
                                   static_cast<int>(random() % vocab)};
    std::vector<BFloat16> logits(3 * vocab + 1);
    for (BFloat16& logit : logits) store(logit, std::normal_distribution(0.0, 2.0)(random));
    const std::vector<BFloat16> given = logits;
    std::vector<float> losses(3);
    const CrossEntropy<BFloat16> kernel{
        {{}, vocab}, logits.data(), targets.data(), losses.data(), 1};
    standin::run_as_grid<CrossEntropy<BFloat16>>(&kernel, 3, 1);
    REQUIRE(logits.back().bits == given.back().bits);
    for (int row = 0; row < 3; ++row) {
      double sum = 0;
      for (int j = 0; j < vocab; ++j) sum += std::exp(load(given[row * vocab + j]));
      REQUIRE(losses[row] ==
              Approx(std::log(sum) - load(given[row * vocab + targets[row]])).margin(1e-4));
      double worst = 0;
      for (int j = 0; j < vocab; ++j) {
        const double gradient =
            std::exp(load(given[row * vocab + j])) / sum - (j == targets[row] ? 1 : 0);
        worst = std::max(worst, std::abs(load(logits[row * vocab + j]) / gradient - 1));
      }
      REQUIRE(worst < 0.01);
    }
  }
}

TEST_CASE("every finite 16-bit value survives widening, and midpoints round to even") {
  for (int bits = 0; bits < 0x7bff; ++bits) {
    const auto low = static_cast<std::uint16_t>(bits);
    const auto high = static_cast<std::uint16_t>(bits + 1);
    const int exponent = bits >> 10;
    const float value = widen(Half{low});
    REQUIRE(value ==
            std::ldexp((bits & 1023) + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25));
    REQUIRE(to_half(-value).bits == (bits | 0x8000));
    REQUIRE(to_half((value + widen(Half{high})) / 2).bits == (bits % 2 == 0 ? low : high));
    REQUIRE(to_bfloat16(widen(BFloat16{low}) / 2 + widen(BFloat16{high}) / 2).bits ==
            (bits % 2 == 0 ? low : high));
  }
  CHECK(std::isinf(widen(to_half(65520))));
  CHECK(std::isnan(widen(to_half(NAN))));
  CHECK(std::isnan(widen(to_bfloat16(bits_as<float>(0x7fffffff)))));
}

TEST_CASE("contributions reduce exactly in bf16, in any order and at any rank count") {
  std::mt19937 random(5);
  for (const int ranks : {2, 3, 16, 17, 100, 4096}) {
    std::vector<int> order(ranks);
    std::iota(order.begin(), order.end(), 0);
    for (int trial = 0; trial < 80; ++trial) {
      const auto op = static_cast<ReduceOp>(trial % 4);
      const std::int64_t index = (std::int64_t{1} << 33) + random();
      std::shuffle(order.begin(), order.end(), random);
      float result = NAN;
      for (const int rank : order) {
        const auto term =
            static_cast<float>(value_at({Pattern::Kind::contribution, op, rank, ranks}, index));
        const std::array folded{result + term, result * term, std::min(result, term),
                                std::max(result, term)};
        result = std::isnan(result) ? term : widen(to_bfloat16(folded[trial % 4]));
      }
      REQUIRE(result == value_at({Pattern::Kind::reduction, op, 0, ranks}, index));
    }
  }
}

TEST_CASE("data does not repeat where a 32-bit index would wrap") {
  int same = 0;
  for (std::int64_t i = 0; i < 1000; ++i)
    same += random_bits(0, i) == random_bits(0, i + (std::int64_t{1} << 32));
  CHECK(same == 0);
}

TEST_CASE("groups are consecutive or strided") {
  const auto consecutive = Group::of(5, 8, 4, false);
  const auto strided = Group::of(5, 8, 4, true);
  CHECK(std::pair(consecutive.index, consecutive.rank) == std::pair(1, 1));
  CHECK(std::pair(strided.index, strided.rank) == std::pair(1, 2));
  CHECK_THROWS_WITH(Group::of(0, 8, 3, false), Catch::Contains("does not divide"));
}
