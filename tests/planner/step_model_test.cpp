#include <catch2/catch.hpp>

#include "planner/costs/trainer_program.h"
#include "planner/costs/uncertainty.h"
#include "planner/layouts/layout_search.h"
#include "planner/layouts/lower_bound.h"
#include "planner/simulation/measured_step.h"
#include "tests/workloads/random_layouts.h"

using namespace overlap;
using planner::CostInputs;
using planner::Simulator;
using planner::StepModel;
using workloads::Training;

namespace {

/// Tiny models' ops, transfers and launches take about as long as each other on these.
CostInputs random_cluster(std::mt19937& random, const Training& training) {
  const auto about = [&](double usual) { return usual * std::exp2(random() % 601 / 100.0 - 3); };
  CostInputs inputs{
      {.memory_bytes = 1 << 30,
       .memory_GBps = about(1),
       .launch_s = about(1e-7),
       .dtypes = {{DType::fp64, {.gemm_tflops = about(1e-3), .attention_tflops = about(1e-3)}}},
       .gpus_per_node = training.layout.node_size,
       .node_busbw_GBps = about(1),
       .node_latency_s = about(1e-7),
       .network_gbps = about(1),
       .network_latency_s = about(1e-6),
       .compute_slowdown = 1 + about(0.2),
       .comm_slowdown = 1 + about(0.2)},
      {},
      DType::fp64,
      training.ranks};
  if (random() % 2 == 0) inputs.software.trainer.module_s = about(1e-5);
  if (random() % 2 == 0) {
    inputs.hardware.sms = 4;
    inputs.hardware.nccl_sms = 1;
    inputs.hardware.memory_slowdown = 1.5;
  }
  return inputs;
}

template <class Check>
void for_random_jobs(unsigned seed, int count, Check check) {
  std::mt19937 random(seed);
  const auto models = small_families(9);
  for (int i = 0; i < count; ++i) {
    Training training = random_layout(random, 4 << i % 3, models);
    training.accumulate *= 1 + i % 2;
    INFO("job " << i << ", " << in_words(training));
    check(training, random_cluster(random, training));
  }
}

results::StepConfig described(const Training& training) {
  return {.world_size = training.ranks, .mesh = {.pp = training.layout.pp}};
}

double step_s(const Training& training, const CostInputs& inputs) {
  return Simulator(StepModel(training, {}).graph(), inputs.cost_model()).step_s();
}

}  // namespace

TEST_CASE("a faster link, device or host never gives a slower step") {
  for_random_jobs(1, 80, [](const Training& training, const CostInputs& inputs) {
    const StepModel model(training, {});
    const double before_s = Simulator(model.graph(), inputs.cost_model()).step_s();
    for (const double factor : {1.01, 4.0}) {
      std::vector faster(6, inputs);
      faster[0].hardware.network_gbps *= factor;
      faster[1].hardware.node_busbw_GBps *= factor;
      faster[2].hardware.memory_GBps *= factor;
      faster[3].hardware.sustained_share *= factor;
      faster[4].hardware.network_latency_s /= factor;
      faster[5].software.trainer.module_s /= factor;
      for (const CostInputs& other : faster)
        CHECK(Simulator(model.graph(), other.cost_model()).step_s() <= before_s);
    }
  });
}

TEST_CASE("more work never gives a faster step") {
  for_random_jobs(2, 40, [](const Training& training, const CostInputs& inputs) {
    std::vector more(4, training);
    more[0].accumulate += training.layout.virtual_stages > 1 ? training.layout.pp : 1;
    more[1].batch *= 2;
    // Tokens that do not go round the experts evenly are routed in many small pieces.
    if (!training.model.has_experts()) more[2].seq_len *= 2;
    more[3].model.layers += training.pipeline().all_chunks();
    for (std::int64_t& layers : more[3].layout.stage_layers) ++layers;
    // Windows and dense layers would move to other stages.
    if (training.layout.pp > 1 && training.model.window > 0) more.pop_back();
    const double before_s = step_s(training, inputs);
    for (const Training& other : more) {
      INFO(in_words(other) << ", " << other.model.layers << " layers");
      CHECK(step_s(other, inputs) >= before_s);
    }
  });
}

TEST_CASE("no exposed time or other part of a step is negative, and the parts add up") {
  for_random_jobs(3, 80, [](const Training& training, const CostInputs& inputs) {
    const results::StepCase step =
        planner::forecast(StepModel(training, {}), inputs, described(training), false);
    double sum_s = 0;
    for (const results::StepPart& part : step.breakdown) {
      CHECK(+part.time_s >= 0);
      sum_s += part.time_s;
    }
    CHECK(sum_s == Approx(step.step_s).epsilon(1e-9));
    CHECK(+step.exposed_s >= 0);
    CHECK(+step.hidden_share <= 1);
    for (const results::GroupTime& group : step.groups) CHECK(+group.exposed_s >= 0);
  });
}

TEST_CASE("a step of sampled passes is that of the whole Programs") {
  for_random_jobs(4, 60, [](const Training& training, CostInputs inputs) {
    inputs.software.trainer.name = "other";  // so that the memory too comes from the samples
    const StepModel model(training, inputs.software);
    const planner::CostModel costs = inputs.cost_model();
    const auto sampled =
        model.counted(Simulator(model.graph(), costs), described(training), 0, true);
    const std::vector<Program> stages = workloads::stage_programs(training);
    const auto whole = results::step_case(described(training), stages,
                                          std::vector<results::OpSpans>(stages.size()), 1, 0);
    if (training.layout.pp == 1) {
      CHECK(+sampled.step_s ==
            Approx(Simulator(planner::task_graph(stages[0]), costs).step_s()).epsilon(1e-9));
    }
    CHECK(+sampled.matmul_flops == Approx(whole.matmul_flops));
    CHECK(+sampled.memory.live_bytes == Approx(whole.memory.live_bytes).epsilon(0.1));
    CHECK(sampled.modules.size() == whole.modules.size());
    // Between interleaved chunks, FSDP finds other blocks still gathered than in a sample.
    if (training.layout.virtual_stages > 1 && training.shards() > 1) return;
    for (std::size_t group = 0; group < whole.groups.size(); ++group)
      CHECK(+sampled.groups[group].sent_bytes ==
            Approx(whole.groups[group].sent_bytes).epsilon(0.02));
  });
}

TEST_CASE("equal stages have the textbook's bubble, however slow their host") {
  for (const auto& [stages, chunks, batches] :
       {std::tuple{4, 1, 7}, {8, 1, 3}, {4, 3, 8}, {16, 2, 64}}) {
    const Training training{.model = small_families(stages * chunks)[1],
                            .dtype = DType::fp64,
                            .seq_len = 4,
                            .batch = 1,
                            .accumulate = batches,
                            .layout = {.pp = stages, .virtual_stages = chunks},
                            .ranks = stages};
    const StepModel model(training, {});
    // A block's forward takes 1 s, and its backward 2 s.
    const auto attention_alone = [](const Op& op) {
      return std::holds_alternative<op::Attention>(op.work)           ? 1.0
             : std::holds_alternative<op::AttentionBackward>(op.work) ? 2.0
                                                                      : 0.0;
    };
    const planner::Links links({.node_busbw_GBps = 1}, stages, stages);
    CHECK(Simulator(model.graph(), {attention_alone, links}).step_s({.axes = {}}) ==
          3 * (batches * chunks + stages - 1));
    const Simulator host_bound(model.graph(), {[](const Op&) { return 0.0; }, links, 0, 0, 1});
    CHECK(host_bound.step_s() > host_bound.step_s({.waits_for_partners = false}) *
                                    (1 + 0.5 * (stages - 1) / (batches * chunks)));
  }
}

TEST_CASE("a split backward shortens a step, however its time is shared among the passes") {
  using workloads::ScheduleKind;
  for (const double weights_s : {0.2, 1.0, 2.0}) {
    const auto costs = [&](const Op& op) {
      const auto* gemm = std::get_if<op::Gemm>(&op.work);
      if (gemm != nullptr && gemm->transpose_a && op.module.ends_with("o_proj")) return weights_s;
      return std::holds_alternative<op::Attention>(op.work)           ? 1.0
             : std::holds_alternative<op::AttentionBackward>(op.work) ? 2.0
                                                                      : 0.0;
    };
    const auto bubble_s = [&](ScheduleKind kind, int chunks) {
      const Training training{.model = small_families(8)[1],
                              .dtype = DType::fp64,
                              .seq_len = 4,
                              .batch = 1,
                              .accumulate = 32,
                              .layout = {.pp = 4, .virtual_stages = chunks, .schedule = kind},
                              .ranks = 4};
      const planner::Links links({.node_busbw_GBps = 1}, 4, 4);
      return Simulator(StepModel(training, {}).graph(), {costs, links}).step_s({.axes = {}}) -
             32 * 2 * (3 + weights_s);
    };
    CAPTURE(weights_s);
    CHECK(bubble_s(ScheduleKind::zero_bubble, 1) < bubble_s(ScheduleKind::one_f_one_b, 1));
    CHECK(bubble_s(ScheduleKind::zero_bubble, 2) < bubble_s(ScheduleKind::one_f_one_b, 2));
    CHECK(bubble_s(ScheduleKind::dualpipe_v, 2) < bubble_s(ScheduleKind::one_f_one_b, 1));
  }
}

TEST_CASE("the lower bound is one, and a close one") {
  std::vector<double> shares;
  for_random_jobs(5, 120, [&](Training training, const CostInputs& inputs) {
    if (shares.size() % 4 == 0) training.batch *= 5;  // such sizes are scaled from larger ones
    const StepModel model(training, {});
    const planner::LowerBound bound = planner::LowerBounds(inputs)(training);
    shares.push_back(bound.step_s / Simulator(model.graph(), inputs.cost_model()).step_s());
    CHECK(shares.back() <= 1);
    CHECK(bound.peak_bytes <= model.memory().arena_bytes);
  });
  CHECK(median(shares) > 0.6);
}

TEST_CASE("each trainer's choices keep the bounds, and its memory lies within its range") {
  int job = 0;
  for_random_jobs(7, 60, [&](Training training, CostInputs inputs) {
    const std::string name = std::array{"megatron", "pytorch", "compiled"}[job++ % 3];
    inputs.software.trainer =
        planner::trainer_from_json(Json::parse(planner::read_trainer(name)), name);
    inputs.software.linked_gpus = training.layout.node_size;
    adapt(training, inputs.software, true);
    INFO(name);
    const StepModel model(training, inputs.software);
    const planner::LowerBound bound = planner::LowerBounds(inputs)(training);
    CHECK(bound.step_s <= Simulator(model.graph(), inputs.cost_model()).step_s());
    CHECK(bound.peak_bytes <= model.memory().arena_bytes);
    const Interval needed = planner::needed_interval_bytes(model, inputs);
    CHECK(needed.low < planner::needed_bytes(model, inputs));
    CHECK(needed.high > planner::needed_bytes(model, inputs));
  });
}

TEST_CASE("a calibrated step takes as long as it was measured to") {
  double factor = 0.5;
  for_random_jobs(8, 12, [&](const Training& training, CostInputs inputs) {
    const StepModel model(training, {});
    const double measured_s = (factor *= 1.16) * step_s(training, inputs);
    inputs.hardware.measured_step =
        planner::calibrate_to(measured_s, model, inputs, described(training));
    CHECK(step_s(training, inputs) == Approx(measured_s).epsilon(1e-5));
  });
}

TEST_CASE("a job gets equal parts of as few NVLink domains as it can") {
  const planner::Hardware rack{.gpus_per_node = 4, .nvlink_domain = 72};
  for (const auto& [ranks, linked] :
       {std::pair{8, 72}, {72, 72}, {96, 48}, {144, 72}, {256, 64}, {1024, 64}})
    CHECK(rack.linked_gpus(ranks) == linked);
}

TEST_CASE("the search finds the layout that brute force does") {
  using namespace workloads;
  std::mt19937 random(6);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto models = small_families(2);
  for (const int family : {0, 4}) {
    Training training{.model = models[family],
                      .dtype = DType::fp64,
                      .seq_len = 8,
                      .layout = {.node_size = 2},
                      .ranks = 4};
    CostInputs inputs = random_cluster(random, training);
    std::vector<std::pair<std::int64_t, double>> all;  // bytes and seconds
    for (int code = 0; code < 3 * 2 * 2 * 3 * 2 * 4 * 3 * 3 * 3 * (family == 0 ? 1 : 2); ++code) {
      auto pick = [rest = code](int values) mutable {
        return std::exchange(rest, rest / values) % values;
      };
      training.layout = {1 << pick(3),
                         1 << pick(2),
                         1 << pick(2),
                         1 << pick(3),
                         1,
                         pick(2) == 1,
                         static_cast<Parallel>(1 + pick(4)),
                         static_cast<Recompute>(pick(3)),
                         static_cast<CommOverlap>(pick(3)),
                         2};
      training.batch = 1 << pick(3);
      training.layout.etp = pick(2);
      const Layout& layout = training.layout;
      if (layout.tp * layout.pp * layout.cp > 4 ||
          ((layout.sequence_parallel || layout.etp > 0) && layout.tp == 1))
        continue;
      training.accumulate = 4 / training.mesh().dp / training.batch;
      if (training.accumulate == 0 || !obstacle(training).empty()) continue;
      const StepModel model(training, {});
      all.emplace_back(planner::needed_bytes(model, inputs),
                       Simulator(model.graph(), inputs.cost_model()).step_s());
    }
    // Only the smallest third fits.
    std::ranges::sort(all);
    inputs.hardware.memory_bytes = all[all.size() / 3].first;
    std::erase_if(all, [&](auto& one) { return one.first > inputs.hardware.memory_bytes; });
    training.layout = {.node_size = 2};
    planner::Pins pins;
    pins.virtual_stages = 1;
    const planner::SearchedLayouts found =
        planner::search_layouts({training, 4, pins}, inputs, described);
    const double best_s = found.layouts.at(0).second.step_s;
    CHECK(best_s == std::ranges::min(all, {}, [](auto& one) { return one.second; }).second);
    CHECK(found.unsimulated_s >= best_s);
  }
}

TEST_CASE("an interval widens with each step away from what was checked") {
  const planner::Checked checked{{0.9, 1.2}, {{"ranks", {8, 64}}}, {"tp"}};
  const auto width = [&](std::vector<std::string> features, double ranks) {
    return planner::uncertainty_of({std::move(features), {{"ranks", ranks}}}, checked)
        .measured_over_predicted.width();
  };
  CHECK(width({"tp"}, 64) == Approx(0.3));
  CHECK(width({"tp"}, 128) > width({"tp"}, 64));
  CHECK(width({"tp"}, 1024) > width({"tp"}, 128));
  CHECK(width({"tp"}, 4) == Approx(width({"tp"}, 128)));
  CHECK(width({"tp", "ep"}, 64) > width({"tp"}, 64));
}
