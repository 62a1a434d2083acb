#include "results/bandwidth_case.h"

#include <algorithm>

namespace overlap::results {

IterationTimes iteration_times(const std::vector<double>& seconds, std::size_t skipped) {
  std::vector<double> kept(seconds.begin() + skipped, seconds.end());
  std::ranges::sort(kept);
  const std::size_t count = kept.size();
  const auto percentile = [&](std::size_t percent) {
    return kept[(count * percent + 99) / 100 - 1];
  };
  return {.min = kept.front(),
          .median = kept[count / 2],
          .p95 = percentile(95),
          .p99 = percentile(99),
          .max = kept.back(),
          .mean = mean(kept),
          .stdev = std::sqrt(variance(kept) * (count - 1) / count),
          .all = {seconds.begin(), seconds.end()}};
}

BandwidthCase bandwidth_case(const collectives::Collective& collective,
                             const collectives::Message& message, double time_s, Count wrong) {
  const std::int64_t bytes = message.bytes();
  const double algbw = bytes / time_s / 1e9;
  const bool own_traffic = message.traffic && message.traffic->label() != default_traffic().label();
  return {.collective = collective.name,
          .dtype = name_of(message.dtype),
          .bytes = bytes,
          .count = collective.sharded ? message.shard() : message.count,
          .op = collective.reduces ? Text(name_of(message.reduction)) : Text(),
          .root = collective.rooted ? Count(message.root) : Count(),
          .group_size = message.ranks,
          .in_place = message.in_place,
          .traffic = own_traffic ? std::optional(message.traffic->label()) : std::nullopt,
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
