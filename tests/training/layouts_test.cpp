#include "tests/training/bench.h"
#include "tests/workloads/random_layouts.h"

namespace {

std::vector<double> losses_of(const workloads::Training& training) {
  profiler::Executable step(bench().context, workloads::training_step(training));
  return profiler::train(step, 3);
}

}  // namespace

TEST_CASE("any layout has the losses of one rank on the same batch", "[layouts]") {
  const Job& job = bench().job;
  const std::vector<workloads::Model> models = small_families();
  std::mt19937 random(job.size);
  const char* asked = std::getenv("TEST_LAYOUTS");
  for (int trial = 0; trial < (asked != nullptr ? std::stoi(asked) : 26); ++trial) {
    workloads::Training split = random_layout(random, job.size, {models[trial % models.size()]});
    split.rank = job.rank;
    split.dtype = trial % 3 == 0 ? DType::fp32 : DType::fp64;
    workloads::Training alone = split;
    alone.layout = {};
    alone.batch *= split.mesh().dp * std::exchange(alone.accumulate, 1);
    INFO(in_words(split));
    const std::vector<double> expected = losses_of(alone);
    CHECK(std::abs(expected[2] - expected[0]) > 1e-3);
    CHECK(largest_difference(losses_of(split), expected) <
          (split.dtype == DType::fp32 ? 2e-5 : 1e-11));
  }
}
