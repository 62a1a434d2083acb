#include "planner/step_model.h"

#include <catch2/catch.hpp>

#include "planner/basis.h"
#include "planner/interval.h"
#include "tests/workloads/random_layouts.h"

using namespace overlap;

namespace {

/// Tiny models' ops and transfers take about as long as each other on it.
planner::Basis slow_cluster(const workloads::Training& training) {
  return {{.memory_GBps = 1,
           .dtypes = {{DType::fp64, {.gemm_tflops = 1e-3, .attention_tflops = 1e-3}}},
           .gpus_per_node = training.layout.node_size,
           .node_busbw_GBps = 1,
           .network_gbps = 2,
           .compute_slowdown = 1.1},
          {},
          DType::fp64,
          training.ranks};
}

results::StepCase counted(const workloads::Training& training, std::int64_t most_whole_runs) {
  planner::StepModel model(training, {}, most_whole_runs);
  model.use(slow_cluster(training).machine());
  return model.counted({.world_size = training.ranks, .mesh = {.pp = training.layout.pp}}, true);
}

}  // namespace

TEST_CASE("an abridged step is close to the whole one") {
  std::mt19937 random(17);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto models = small_families(9);
  std::vector<double> errors;
  for (int i = 0; i < 120; ++i) {
    workloads::Training training = random_layout(random, 4 << i % 3, models);
    training.accumulate *= 2;
    INFO(in_words(training));
    const results::StepCase whole = counted(training, INT64_MAX), brief = counted(training, 0);
    errors.push_back(std::abs(brief.step_s / whole.step_s - 1));
    CHECK(errors.back() < (training.layout.pp == 1 ? 1e-6 : 0.1));
    CHECK(+brief.matmul_flops == Approx(whole.matmul_flops));
    CHECK(+brief.memory.live_bytes == Approx(whole.memory.live_bytes).epsilon(0.1));
    REQUIRE(brief.modules.size() == whole.modules.size());
    CHECK(+brief.modules[0].forward_s == Approx(whole.modules[0].forward_s).epsilon(0.05));
    // FSDP finds more blocks still gathered where a stage turns more often than in three
    // micro-batches.
    if (training.layout.pp > 1 && training.shards(workloads::Axis::replicas) > 1) continue;
    for (std::size_t group = 0; group < whole.groups.size(); ++group)
      CHECK(+brief.groups[group].sent_bytes ==
            Approx(whole.groups[group].sent_bytes).epsilon(0.02));
  }
  CHECK(median(errors) < 0.005);
}

TEST_CASE("a host that is slower than its device gains nothing from a pipeline's bubble") {
  std::mt19937 random(23);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto models = small_families(9);
  std::vector<double> errors;
  while (errors.size() < 60) {
    const workloads::Training training = random_layout(random, 4 << errors.size() % 3, models);
    if (training.layout.pp == 1) continue;
    INFO(in_words(training));
    planner::Basis basis = slow_cluster(training);
    basis.software.trainer.module_s = errors.size() % 2 == 0 ? 1e-2 : 1e-5;
    const auto step_s = [&](std::int64_t most_whole_runs) {
      planner::StepModel model(training, {}, most_whole_runs);
      model.use(basis.machine());
      return model.step_s();
    };
    errors.push_back(std::abs(step_s(0) / step_s(INT64_MAX) - 1));
    // Played whole, a stage recomputes a block while its gradient is still on the way.
    const bool early = training.layout.recompute == workloads::Recompute::full &&
                       training.layout.comm_overlap == workloads::CommOverlap::all;
    CHECK(errors.back() < (early ? 0.3 : 0.1));
  }
  CHECK(median(errors) < 0.01);
}

TEST_CASE("equal stages have the textbook's bubble") {
  for (const auto& [stages, chunks, batches] :
       {std::tuple{4, 1, 7}, {8, 1, 3}, {4, 3, 8}, {64, 2, 512}}) {
    planner::StageTimes times;
    times.chunks.assign(chunks, {{{1, 1, 1}, {2, 2, 2}}});
    const planner::PipelinePlay pipeline({stages, chunks, batches});
    CHECK(pipeline.play(std::vector(stages, times), false, true) ==
          3 * (batches * chunks + stages - 1));
  }
}

TEST_CASE("an interval widens with each step away from what was checked") {
  const planner::Checked checked{{0.9, 1.2}, {{"ranks", {8, 64}}}, {"tp"}};
  const auto width = [&](std::vector<std::string> features, double ranks) {
    return planner::doubt_about({std::move(features), {{"ranks", ranks}}}, checked)
        .measured_over_predicted.width();
  };
  CHECK(width({"tp"}, 64) == Approx(0.3));
  CHECK(width({"tp"}, 128) > width({"tp"}, 64));
  CHECK(width({"tp"}, 1024) > width({"tp"}, 128));
  CHECK(width({"tp"}, 4) == Approx(width({"tp"}, 128)));
  CHECK(width({"tp", "ep"}, 64) > width({"tp"}, 64));
}
