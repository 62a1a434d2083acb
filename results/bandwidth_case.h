#pragma once

#include "collectives/collective.h"
#include "results/document.h"

namespace overlap::results {

/// Of a case of `bandwidth --pairs`.
struct PairCase {
  std::vector<std::string> hosts;
  Count round;           ///< not known for one that was measured again, alone
  bool control = false;  ///< measured alone though it was not slow, to show what that gains
  OVERLAP_KEYS(hosts, round, control)
};

/// One half of a row of nccl-tests' table.
struct BandwidthCase {
  std::string collective;
  Text dtype;
  Bytes bytes;
  Count count;
  Text op;
  Count root, group_size;
  bool in_place = false;
  Seconds time_s;
  Rate algbw_GBps, busbw_GBps;
  Count wrong;                           ///< not known where the result was not checked
  std::optional<Number> max_error;       ///< old logs have it in place of `wrong`
  std::optional<Count> cycle;            ///< from 1, with -N
  std::optional<Seconds> cpu_time_s;     ///< to issue a call, with -C
  std::optional<std::string> timestamp;  ///< local time, with -S
  OVERLAP_KEYS(collective, dtype, bytes, count, op, root, group_size, in_place, time_s, algbw_GBps,
               busbw_GBps, wrong, max_error, cycle, cpu_time_s, timestamp)
};

struct BandwidthLaunch {
  Conditions conditions;
  OVERLAP_KEYS(conditions)
};

BandwidthCase bandwidth_case(const collectives::Collective& collective,
                             const collectives::Message& message, double time_s, Count wrong);

/// nccl-tests' closing figures.
struct BandwidthTotals {
  std::int64_t wrong_cases = 0;
  Rate average_GBps;
  std::optional<bool> fast_enough;  ///< with NCCL_TESTS_MIN_BW: at least 0.9 of it
};

BandwidthTotals totals_of(const Launch& launch);

}  // namespace overlap::results
