#pragma once

#include "profiler/executable.h"
#include "profiler/session.h"
#include "results/bandwidth_case.h"

namespace overlap::profiler {

/// nccl-tests' -b, -e, -i and -f, with its defaults.
struct SizeSweep {
  std::int64_t min_bytes = 32 << 20;
  std::int64_t max_bytes = 32 << 20;
  std::int64_t step_bytes = 1 << 20;
  std::int64_t step_factor = 1;  ///< above 1, it takes the place of `step_bytes`

  std::vector<std::int64_t> sizes() const;
};

/// The elements that nccl-tests sends for a size: each shard is rounded down to 16 bytes.
std::int64_t nccl_tests_count(std::int64_t bytes, DType dtype, int shards, bool sharded);

/// As nccl-tests' -a: whose time is reported.
enum class Average { first_rank, mean, min, max };

struct BandwidthOptions {
  std::int64_t iterations = 20;
  std::int64_t warmup = 1;
  std::int64_t checks = 1;
  Average average = Average::mean;
};

/// Times back-to-back calls, and adds the case to the session. `with_conditions` also records the
/// device's clocks under this load.
results::BandwidthCase measure_bandwidth(Session& session, Rig& rig,
                                         const collectives::Collective& collective,
                                         const collectives::Message& message,
                                         const SizeSweep& sweep, const BandwidthOptions& options,
                                         bool with_conditions);

}  // namespace overlap::profiler
