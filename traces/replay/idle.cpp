#include "traces/replay/idle.h"

#include <algorithm>
#include <cmath>

namespace overlap::traces {

IdleTimes idle_times(const Queue& queue, const HostMoments& host,
                     const std::vector<std::pair<double, double>>& stretches) {
  std::vector<double> released;  // when a blocked host could go on
  for (const HostMoment& moment : host.moments) {
    if (moment.was_blocked) released.push_back(moment.time);
  }
  IdleTimes idle;
  auto stretch = stretches.begin();
  // The host is to blame for a gap until `issued`.
  const auto add_gap = [&](double start, double end, double issued) {
    const auto release = std::ranges::lower_bound(released, start - kWakingNs);
    const bool after_sync = release != released.end() && *release <= start + kClockSlackNs;
    while (stretch != stretches.end() && stretch->second <= start) ++stretch;
    for (auto within = stretch; within != stretches.end() && within->first < end; ++within) {
      const double from = std::max(start, within->first);
      const double to = std::max(from, std::min(end, within->second));
      const double until = std::clamp(issued, from, to);
      const double input = std::min<double>(
          host.input.length_within(std::llround(from), std::llround(until)), until - from);
      idle.input += input;
      (after_sync ? idle.sync : idle.launch) += until - from - input;
      idle.other += to - until;
    }
  };
  double reach = -INFINITY;
  for (const Queue::Work& work : queue.work) {
    if (work.start > reach)
      add_gap(reach, work.start, work.launch != nullptr ? work.issued : reach);
    reach = std::max(reach, work.end);
  }
  add_gap(reach, INFINITY, INFINITY);
  return idle;
}

}  // namespace overlap::traces
