#include "profiler/bandwidth.h"

#include <algorithm>
#include <cmath>

#include "profiler/conditions.h"
#include "support/units.h"
#include "workloads/gemm_stack.h"

namespace overlap::profiler {

std::vector<std::int64_t> SizeSweep::sizes() const {
  constexpr std::size_t most = 100'000;
  if (min_bytes > max_bytes) {
    throw bad_input("-b ({}) is above -e ({}).", format_bytes(min_bytes), format_bytes(max_bytes));
  }
  std::vector<std::int64_t> all;
  for (std::int64_t size = min_bytes; size <= max_bytes;
       size = step_factor > 1 ? size * step_factor : size + step_bytes) {
    if (all.size() == most)
      throw bad_input("the sweep has more than {} sizes. Step by a factor: -f 2.", most);
    all.push_back(size);
  }
  return all;
}

std::int64_t nccl_tests_count(std::int64_t bytes, DType dtype, int shards, bool sharded) {
  if (!sharded) return bytes / size_of(dtype);
  return bytes / shards / 16 * 16 / size_of(dtype) * shards;
}

namespace {

/// How many calls get buffers of their own. As in nccl-tests, calls move through a buffer of the
/// largest size, so that small ones do not stay in a cache.
std::int64_t rotation(const SizeSweep& sweep, std::int64_t bytes, std::int64_t iterations) {
  return std::min(
      {sweep.max_bytes / std::max<std::int64_t>(bytes, 1), iterations, std::int64_t{1024}});
}

double seconds_a_call(Executable& executable, std::int64_t ops_per_call,
                      const BandwidthOptions& options) {
  Job& job = executable.rig().job;
  const Phase phase(executable.rig(), "timing back-to-back calls");
  // nccl-tests makes one call before each timing, whatever -w says.
  // That one may connect the ranks, which says nothing of how long the others will take.
  executable.run_back_to_back(ops_per_call);
  const double first_s = executable.rig().device.info().is_host
                             ? 0
                             : max_over_ranks(job, executable.run_back_to_back(ops_per_call));
  // A GPU shows no progress until it is waited for, so a very long timing goes in batches.
  const auto batch =
      static_cast<std::int64_t>(std::clamp(job.timeout_s / 4 / (first_s + 1e-9), 1.0, 1e9));
  const auto time_calls = [&](std::int64_t count) {
    double seconds = 0;
    for (; count > 0; count -= batch)
      seconds += executable.run_back_to_back(std::min(count, batch) * ops_per_call);
    return seconds;
  };
  time_calls(options.warmup);
  const double own = time_calls(options.iterations) / options.iterations;

  switch (options.average) {
    case Average::first_rank:
      return sum_over_ranks(job, job.rank == 0 ? own : 0);
    case Average::min:
      return -max_over_ranks(job, -own);
    case Average::max:
      return max_over_ranks(job, own);
    default:
      return sum_over_ranks(job, own) / job.size;
  }
}

}  // namespace

results::BandwidthCase measure_bandwidth(Session& session, Rig& rig,
                                         const collectives::Collective& collective,
                                         const collectives::Message& message,
                                         const SizeSweep& sweep, const BandwidthOptions& options,
                                         bool with_conditions) {
  const std::int64_t calls =
      rotation(sweep, message.count * size_of(message.dtype), options.iterations);
  Executable executable(rig, workloads::collective_calls(collective, message, calls));
  const std::int64_t ops_per_call = std::ssize(executable.program().ops) / calls;
  const double time_s = seconds_a_call(executable, ops_per_call, options);
  const std::int64_t checks = message.in_place && !collective.checked_in_place ? 0 : options.checks;
  Count wrong;
  for (std::int64_t check = 0; check < checks && !(wrong > 0); ++check) {
    const Phase phase(rig, "checking the results");
    executable.reset();
    executable.run_back_to_back(ops_per_call);
    wrong = sum_over_ranks(rig.job, executable.count_wrong());
  }
  if (with_conditions)
    session.update(encode(results::BandwidthLaunch{conditions_under_load(executable, kCommAlone)}));
  results::BandwidthCase result = results::bandwidth_case(collective, message, time_s, wrong);
  session.add_case(encode(result));
  session.note_wrong(std::llround(wrong.or_else(0)));
  return result;
}

}  // namespace overlap::profiler
