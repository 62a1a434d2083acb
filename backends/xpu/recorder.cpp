#include "backends/xpu/recorder.h"

#include "support/clock.h"

namespace overlap::xpu {

/// The host learns of a mark late, so the least difference is the truest.
std::int64_t XpuRecorder::host_ahead_ns() {
  std::int64_t least = INT64_MAX;
  for (int trial = 0; trial < 5; ++trial) {
    sycl::event now = mark(queue_);
    now.wait_and_throw();
    const std::int64_t host_ns = now_ns();
    least = std::min(least, host_ns - passed_ns(now));
  }
  return least;
}

void XpuRecorder::start() {
  marked_.reserve(4096);
  host_ahead_ns_ = host_ahead_ns();
  on_ = true;
}

void XpuRecorder::add(backends::Activity activity, sycl::event before, sycl::event after) {
  const std::scoped_lock lock(mutex_);
  marked_.push_back({std::move(activity), std::move(before), std::move(after)});
}

backends::Recording XpuRecorder::stop() {
  on_ = false;
  backends::Recording recording{
      .source = "events",
      .caveat =
          "the trace is timed with SYCL events: its slices include any wait for the device, and "
          "lack kernel names"};
  for (Marked& marked : std::exchange(marked_, {})) {
    marked.activity.launch_name = "enqueue";
    marked.activity.start_ns = passed_ns(marked.before) + host_ahead_ns_;
    marked.activity.end_ns = passed_ns(marked.after) + host_ahead_ns_;
    recording.activities.push_back(std::move(marked.activity));
  }
  return recording;
}

}  // namespace overlap::xpu
