#pragma once

#include "collectives/collective.h"
#include "results/document.h"

namespace overlap::results {

/// One half of a row of nccl-tests' table.
struct BandwidthCase {
  std::string collective, dtype;
  Bytes bytes;
  Count count;
  Text op;
  Count root, group_size;
  bool in_place = false;
  Seconds time_s;
  Rate algbw_GBps, busbw_GBps;
  Count wrong;                      ///< not known where the result was not checked
  std::optional<Number> max_error;  ///< old logs have it in place of `wrong`
  OVERLAP_KEYS(collective, dtype, bytes, count, op, root, group_size, in_place, time_s, algbw_GBps,
               busbw_GBps, wrong, max_error)
};

struct BandwidthLaunch {
  Conditions conditions;
  OVERLAP_KEYS(conditions)
};

BandwidthCase bandwidth_case(const collectives::Collective& collective,
                             const collectives::Message& message, double time_s, Count wrong);

}  // namespace overlap::results
