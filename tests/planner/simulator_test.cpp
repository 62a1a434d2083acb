#include "planner/simulator.h"

#include <catch2/catch.hpp>

using namespace overlap;

namespace {

planner::Hardware plain_hardware() {
  return {.memory_GBps = 1000,
          .dtypes = {{DType::fp32, {.gemm_tflops = 10}}},
          .node_busbw_GBps = 1,
          .network_gbps = 1,
          .compute_slowdown = 2,
          .comm_slowdown = 4};
}

op::Communicate all_reduce_of(View view) { return {op::Primitive::all_reduce, view, view}; }

planner::LinkMeasurement measured_on(int ranks, int hosts, double bytes, double time_s) {
  return {"all_reduce", "cuda", ranks, hosts, bytes, time_s};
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
  const planner::Simulation s = planner::simulate(
      builder.finish(), {[](const Op&) { return 1.0; }, {plain_hardware(), 2, 8}});
  CHECK(s.compute_s == Approx(3));
  CHECK(s.comm_s == Approx(1));
  // The middle op takes 2 s, in which half of the collective is done.
  CHECK(s.both_s == Approx(1 + 2 + 0.5 + 1));
}

TEST_CASE("a pipeline's stages wait for each other's sends") {
  std::vector<Program> stages;
  for (int rank = 0; rank < 3; ++rank) {
    ProgramBuilder builder;
    builder.program().rank = rank;
    builder.stream = kMainStream;
    const int group = builder.add_group({"pp", {0, 1, 2}});
    const View x = builder.buffer("x", DType::fp32, 125'000'000);  // half a second on the link
    builder.side = Side::comm;
    if (rank > 0)
      builder.add(op::Communicate{
          .primitive = op::Primitive::sendrecv, .to = x, .group = group, .receive_from = rank - 1});
    builder.side = Side::compute;
    builder.add(op::Fill{x, {}});
    builder.side = Side::comm;
    if (rank < 2)
      builder.add(op::Communicate{
          .primitive = op::Primitive::sendrecv, .from = x, .group = group, .send_to = rank + 1});
    stages.push_back(builder.finish());
  }
  const auto played =
      planner::simulate(stages, {[](const Op&) { return 1.0; }, {plain_hardware(), 3, 8}});
  CHECK(played[0].both_s == Approx(1.5));
  CHECK(played[2].both_s == Approx(3 * 1 + 2 * 0.5));
  CHECK(played[2].compute_s == Approx(1));
}

TEST_CASE("short ops take as long as it takes to issue them") {
  ProgramBuilder builder;
  for (int i = 0; i < 11; ++i) builder.add(op::Fill{builder.buffer("x", DType::fp32, 1), {}});
  CHECK(planner::simulate(builder.finish(),
                          {[](const Op&) { return 0.001; }, {plain_hardware(), 1, 1}, 0.1})
            .both_s == Approx(1.001));
}

TEST_CASE("an op is bound by its arithmetic or by its traffic") {
  const planner::OpCost cost = planner::cost_model(plain_hardware(), DType::fp32);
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
  CHECK(planner::cost_model(hardware, DType::fp32)(gemm(3000, 700, 90)) ==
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
    return planner::simulate(builder.finish(), {{}, {hardware, 24, 8}}).both_s;
  };
  CHECK(both_s({0, 1}) == Approx(1));
  CHECK(both_s({0, 16}) == Approx(2));
}

TEST_CASE("beside NCCL a GEMM loses its SMs, and a copy its bandwidth") {
  const planner::OpCost slowdown =
      planner::slowdown_model({.sms = 100, .nccl_sms = 20, .memory_slowdown = 1.5});
  const View square{0, DType::fp32, 0, 1'000'000};
  CHECK(slowdown({op::Gemm{square, square, square, {}, 1000, 1000, 1000}}) == Approx(1.25));
  CHECK(slowdown({op::Copy{square, square}}) == Approx(1.5));
}
