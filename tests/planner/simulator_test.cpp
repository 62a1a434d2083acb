#include "planner/simulation/simulator.h"

#include <catch2/catch.hpp>

#include <random>

#include "program/order.h"

using namespace overlap;

namespace {

planner::Hardware plain_hardware() {
  return {.memory_GBps = 1000,
          .dtypes = {{DType::fp32, {.gemm_tflops = 10}}},
          .node_busbw_GBps = 1,
          .network_gbps = 1,
          .compute_slowdown = 1.25,
          .comm_slowdown = 2};
}

op::Communicate all_reduce_of(View view) { return {op::Primitive::all_reduce, view, view}; }

planner::LinkMeasurement measured_on(int ranks, int hosts, double bytes, double time_s) {
  return {"all_reduce", "cuda", ranks, hosts, bytes, time_s};
}

double seconds_of(const Program& program, const planner::CostModel& costs,
                  const planner::Scenario& scenario = {}) {
  return planner::Simulator(planner::task_graph(program), costs).step_s(scenario);
}

}  // namespace

TEST_CASE("streams wait for each other, and slow each other only while both run") {
  ProgramBuilder builder;
  const View gradient = builder.buffer("gradient", DType::fp32, 250'000'000);  // 1 s on the link
  builder.add(op::Fill{gradient, {}});
  builder.side = Side::comm;
  builder.add(all_reduce_of(gradient));
  builder.side = Side::compute;
  builder.add(op::Fill{builder.buffer("other", DType::fp32, 1), {}});
  builder.add(op::Fill{gradient, {}});
  const Program program = builder.finish();
  const planner::CostModel costs{[](const Op&) { return 1.0; }, {plain_hardware(), 2, 8}};
  CHECK(seconds_of(program, costs, {.axes = {}}) == Approx(3));
  CHECK(seconds_of(program, costs, {.computes = false}) == Approx(1));
  // The middle op takes 1.25 s, in which 0.625 of the collective is done.
  CHECK(seconds_of(program, costs) == Approx(1 + 1.25 + 0.375 + 1));
}

TEST_CASE("two streams take as long as if both were slowed, moment by moment, while both run") {
  std::mt19937 random(7);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int trial = 0; trial < 200; ++trial) {
    ProgramBuilder builder;
    std::vector<View> buffers(5);
    for (View& view : buffers)
      view = builder.buffer("x", DType::uint8, (1 + random() % 9) * 100'000'000);
    std::array<std::vector<int>, 2> ops;  // by stream
    std::vector<double> left_s;
    for (int i = 0; i < 20; ++i) {
      const View view = buffers[random() % buffers.size()];
      const bool computes = random() % 2 == 0;
      builder.side = computes ? Side::compute : Side::comm;
      computes ? builder.add(op::Fill{view, {}}) : builder.add(all_reduce_of(view));
      ops[computes ? 0 : 1].push_back(i);
      left_s.push_back(computes ? 0.5 : view.bytes() / 1e9);
    }
    const Program program = builder.finish();
    const Waits waits = Order(program).waits();
    double now_s = 0;
    while (!ops[0].empty() || !ops[1].empty()) {
      const auto runs = [&](int stream) {
        return !ops[stream].empty() &&
               std::ranges::all_of(waits[ops[stream][0]], [&](int op) { return left_s[op] == 0; });
      };
      const std::array speeds{runs(0) ? (runs(1) ? 1 / 1.25 : 1) : 0,
                              runs(1) ? (runs(0) ? 0.5 : 1) : 0};
      double passed_s = INFINITY;
      for (const int s : {0, 1}) {
        if (speeds[s] > 0) passed_s = std::min(passed_s, left_s[ops[s][0]] / speeds[s]);
      }
      now_s += passed_s;
      for (const int s : {0, 1}) {
        if (speeds[s] == 0 || (left_s[ops[s][0]] -= passed_s * speeds[s]) > 1e-12) continue;
        left_s[ops[s][0]] = 0;
        ops[s].erase(ops[s].begin());
      }
    }
    CHECK(seconds_of(program, {[](const Op&) { return 0.5; }, {plain_hardware(), 2, 8}}) ==
          Approx(now_s));
  }
}

TEST_CASE("short ops take as long as it takes to issue them") {
  ProgramBuilder builder;
  for (int i = 0; i < 11; ++i) builder.add(op::Fill{builder.buffer("x", DType::fp32, 1), {}});
  CHECK(seconds_of(builder.finish(),
                   {[](const Op&) { return 0.001; }, {plain_hardware(), 1, 1}, 0.1}) ==
        Approx(1.001));
}

TEST_CASE("an op is bound by its arithmetic or by its traffic") {
  const planner::OpCost cost = planner::op_costs(plain_hardware(), DType::fp32);
  const View square{0, DType::fp32, 0, 1'000'000};
  CHECK(cost({op::Gemm{square, square, square, {}, 1000, 1000, 1000}}) == Approx(2e9 / 10e12));
  CHECK(cost({op::Copy{square, square}}) == Approx(8e6 / 1000e9));
}

TEST_CASE("calibration recovers the costs that made its observations") {
  const auto gemm = [](std::int64_t m, std::int64_t n, std::int64_t k) {
    return Op{op::Gemm{{0, DType::fp32, 0, m * k},
                       {1, DType::fp32, 0, k * n},
                       {2, DType::fp32, 0, m * n},
                       {},
                       m,
                       n,
                       k}};
  };
  const auto truth = [](const Op& op) { return 1e-5 + op.flops() / 50e9 + op.bytes() / 5e9; };
  std::vector<planner::Observation> seen;
  for (const Op& op : {gemm(8, 8, 8), gemm(512, 512, 512), gemm(2048, 16, 256), gemm(64, 64, 64)})
    seen.push_back({op, truth(op)});
  planner::Hardware hardware;
  planner::calibrate(hardware, DType::fp32, seen);
  CHECK(planner::op_costs(hardware, DType::fp32)(gemm(3000, 700, 90)) ==
        Approx(truth(gemm(3000, 700, 90))).epsilon(0.01));
}

TEST_CASE("links measured on two nodes carry their busbw to a hundred") {
  const double time_s = 1e8 * 30 / 16 / 50e9;
  planner::Links links(plain_hardware(), 800, 8);
  links.learn({measured_on(8, 1, 1e8, time_s), measured_on(16, 2, 1e8, time_s)});
  CHECK(links.seconds(all_reduce_of({0, DType::uint8, 0, 1'000'000'000})) ==
        Approx(1e9 * 2 * 799 / 800 / 50e9));
}

TEST_CASE("links measured on one host do not stand for the network") {
  planner::Links links(plain_hardware(), 16, 8);
  links.learn({measured_on(8, 1, 1e8, 1e-3)});
  CHECK(links.seconds(all_reduce_of({0, DType::uint8, 0, 1'000'000'000})) == Approx(1.875 / 0.9));
}

TEST_CASE("an all_gather does not borrow more from all_reduce than a GPU's links carry") {
  planner::Hardware gpu = plain_hardware();
  gpu.sms = 100;
  planner::Links links(gpu, 2, 8);
  links.learn({measured_on(2, 1, 1e8, 0.05)});
  const View whole{0, DType::uint8, 0, 1'000'000'000};
  CHECK(links.seconds(all_reduce_of(whole)) == Approx(0.5));
  CHECK(links.seconds({op::Primitive::all_gather, {0, DType::uint8, 0, 500'000'000}, whole}) ==
        Approx(0.5));
}

TEST_CASE("a latency is not stretched into a bandwidth") {
  planner::Links links(plain_hardware(), 2, 8);
  links.learn({measured_on(2, 1, 8, 21e-6), measured_on(2, 1, 4096, 20e-6)});
  CHECK_THROWS_WITH(links.seconds(all_reduce_of({0, DType::uint8, 0, 25 << 20})),
                    Catch::Contains("-e 32M"));
}

TEST_CASE("a group has the ports of its own GPUs, and the links of a node within one") {
  planner::Hardware hardware = plain_hardware();
  hardware.node_busbw_GBps = 100;
  hardware.network_gbps = 8 / 0.9;  // 1 GB/s
  const planner::Links job(hardware, 16, 8);
  const View whole{0, DType::uint8, 0, 1'000'000'000};
  CHECK(job.among({0, 1}).seconds(all_reduce_of(whole)) == Approx(0.01));
  CHECK(job.among({0, 8}).seconds(all_reduce_of(whole)) == Approx(1));
  CHECK(job.among({0, 4, 8, 12}).seconds(all_reduce_of(whole)) == Approx(1.5 / 2));
  CHECK(job.among({0, 4, 8, 12}).seconds({op::Primitive::all_to_all, whole, whole}) == Approx(0.5));
  CHECK(job.among({0, 8}).seconds({op::Primitive::sendrecv, whole}) == Approx(1));
}

TEST_CASE("eight groups side by side each get an eighth of a node's measured network") {
  planner::Links job(plain_hardware(), 16, 8);
  job.learn({measured_on(16, 2, 1e8, 1e8 * 30 / 16 / 80e9)});
  CHECK(job.among({0, 8}).seconds(all_reduce_of({0, DType::uint8, 0, 1'000'000'000})) ==
        Approx(0.1));
}

TEST_CASE("calls share the network with each other, and not with those within a node") {
  const auto both_s = [](std::vector<int> other) {
    ProgramBuilder builder;
    builder.side = Side::comm;
    for (const std::vector<int>& ranks : {std::vector{0, 8}, other}) {
      builder.stream = builder.add_stream({"own", Side::comm});
      op::Communicate call = all_reduce_of(builder.buffer("x", DType::uint8, 1'000'000'000));
      call.group = builder.add_group({"own", ranks});
      builder.add(call);
    }
    planner::Hardware hardware = plain_hardware();
    hardware.network_gbps = 8 / 0.9;
    return seconds_of(builder.finish(), {{}, {hardware, 24, 8}}, {.computes = false});
  };
  CHECK(both_s({0, 1}) == Approx(1));
  CHECK(both_s({0, 16}) == Approx(2));
}

TEST_CASE("a call delays compute by the SMs and bandwidth that it takes, and less on a slow link") {
  const auto share_at = [](double network_GBps) {
    const planner::Links links({.sms = 100,
                                .node_busbw_GBps = 100,
                                .network_gbps = network_GBps * 8 / 0.9,
                                .nccl_sms = 20,
                                .memory_slowdown = 1.5},
                               2, 1);
    const op::Communicate call = all_reduce_of({0, DType::uint8, 0, 1'000'000'000});
    return links.delay_to_compute_s(links, call) / links.seconds(call);
  };
  const double whole = 1 - 1 / (0.8 * 1.25 + 0.2 * 1.5);
  CHECK(share_at(100) == Approx(whole));
  CHECK(share_at(50) == Approx(whole / 2));
  CHECK(share_at(1) == Approx(whole / 4));
}
