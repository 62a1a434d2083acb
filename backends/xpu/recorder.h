#pragma once

#include <mutex>

#include "backends/device.h"
#include "backends/xpu/marks.h"

namespace overlap::xpu {

/// Records with a pair of marks around each launch.
class XpuRecorder final : public backends::Recorder {
 public:
  explicit XpuRecorder(const sycl::device& device) : queue_(make_queue(device)) {}

  void start() override;
  backends::Recording stop() override;

  bool on() const { return on_; }
  /// Any stream's thread may call it.
  void add(backends::Activity activity, sycl::event before, sycl::event after);

 private:
  struct Marked {
    backends::Activity activity;
    sycl::event before, after;
  };

  std::int64_t host_ahead_ns();

  sycl::queue queue_;
  bool on_ = false;
  std::int64_t host_ahead_ns_ = 0;
  std::mutex mutex_;
  std::vector<Marked> marked_;
};

}  // namespace overlap::xpu
