#include "profiler/clock_alignment.h"

#include <string>

#include "support/clock.h"
#include "traces/chrome/writer.h"

namespace overlap::profiler {

ClockAlignment align_clocks(Job& job) {
  constexpr int exchanges = 16;
  constexpr std::int64_t now_on_common_clock = traces::kFirstTimeNs;
  const std::int64_t own_shift = now_on_common_clock - now_ns();
  ClockAlignment alignment{.shift_ns = own_shift,
                           .base_time_ns = std::stoll(job.broadcast(
                               std::to_string(unix_time_ns() - now_on_common_clock), 0))};
  if (job.rank == 0) {
    for (int rank = 1; rank < job.size; ++rank) {
      for (int i = 0; i < exchanges; ++i) {
        job.receive(rank);
        job.send(rank, std::to_string(now_ns() + own_shift));
      }
    }
    return alignment;
  }
  alignment.error_ns = INT64_MAX;
  for (int i = 0; i < exchanges; ++i) {
    const std::int64_t asked = now_ns();
    job.send(0, "");
    const std::int64_t told = std::stoll(job.receive(0));
    const std::int64_t half_trip = (now_ns() - asked) / 2;
    if (half_trip >= alignment.error_ns) continue;
    alignment.error_ns = half_trip;
    alignment.shift_ns = told - (asked + half_trip);
  }
  return alignment;
}

}  // namespace overlap::profiler
