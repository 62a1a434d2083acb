#include "results/bandwidth_case.h"

namespace overlap::results {

BandwidthCase bandwidth_case(const collectives::Collective& collective,
                             const collectives::Message& message, double time_s, Count wrong) {
  const std::int64_t bytes = message.count * size_of(message.dtype);
  const double algbw = bytes / time_s / 1e9;
  return {.collective = collective.name,
          .dtype = name_of(message.dtype),
          .bytes = bytes,
          .count = collective.sharded ? message.shard() : message.count,
          .op = collective.reduces ? Text(name_of(message.reduction)) : Text(),
          .root = collective.rooted ? Count(message.root) : Count(),
          .group_size = message.ranks,
          .in_place = message.in_place,
          .time_s = time_s,
          .algbw_GBps = algbw,
          .busbw_GBps = algbw * collective.bus_factor(message.ranks),
          .wrong = wrong};
}

BandwidthTotals totals_of(const Launch& launch) {
  BandwidthTotals totals{.average_GBps = 0};
  for (const BandwidthCase& half : launch.cases_as<BandwidthCase>()) {
    totals.wrong_cases += half.wrong > 0 ? 1 : 0;
    totals.average_GBps.value += half.busbw_GBps.or_else(0) / launch.cases->size();
  }
  if (launch.sweep && launch.sweep->wanted_GBps)
    totals.fast_enough = totals.average_GBps >= 0.9 * *launch.sweep->wanted_GBps;
  return totals;
}

}  // namespace overlap::results
