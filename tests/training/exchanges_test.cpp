#include <numeric>

#include "tests/training/bench.h"

// NCCL needs all ranks to issue their calls in one order, so tests/gpu leaves this out.
TEST_CASE("streams pass large messages round rings at once, in whichever order ranks issue them",
          "[ranks][any-order]") {
  const int rank = bench().job.rank, ranks = bench().job.size;
  const int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
  std::vector<int> all(ranks);
  std::iota(all.begin(), all.end(), 0);
  ProgramBuilder builder;
  builder.program().rank = rank;
  builder.side = Side::comm;
  constexpr std::int64_t count = 200'000;  // too many for a library to send unasked
  std::vector<std::pair<int, op::Communicate>> calls;
  std::vector<double> expected;
  for (const int way : {0, 1}) {
    const std::string name = way == 0 ? "forwards" : "backwards";
    const View own = builder.buffer(name + " own", DType::fp32, count);
    builder.initialise(own, Pattern::constant(10 * way + rank + 1));
    calls.emplace_back(builder.add_stream({name, Side::comm}),
                       op::Communicate{.primitive = op::Primitive::sendrecv,
                                       .from = own,
                                       .to = builder.buffer(name, DType::fp32, count),
                                       .group = builder.add_group({name, all}),
                                       .send_to = way == 0 ? next : previous,
                                       .receive_from = way == 0 ? previous : next});
    expected.push_back(10 * way + calls.back().second.receive_from + 1);
  }
  for (const int way : {rank % 2, 1 - rank % 2}) {
    builder.stream = calls[way].first;
    builder.add(calls[way].second);
  }

  profiler::Executable executable(bench().context, builder.finish());
  executable.run_untimed({0, 10});
  for (const int way : {0, 1})
    CHECK(executable.read(calls[way].second.to) == std::vector<double>(count, expected[way]));
}
