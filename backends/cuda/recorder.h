#pragma once

#include <deque>
#include <optional>

#include "backends/cuda/cupti_session.h"
#include "backends/cuda/stream.h"

namespace overlap::cuda {

/// Records through CUPTI, or where that cannot be had with a pair of events around each launch.
/// Either way each launch is an NVTX range.
class CudaRecorder final : public backends::Recorder {
 public:
  void start() override;
  backends::Recording stop() override;
  /// Disabling CUPTI and unsubscribing do not detach it.
  bool stays_attached() const override { return true; }

  bool on() const { return on_; }
  void launch(CudaStream& stream, const backends::Prepared& work, backends::Tag tag);

 private:
  struct Timed {
    CudaEvent start, end;
    backends::Activity activity;
  };

  void set_anchor();

  bool on_ = false;
  std::optional<CuptiSession> cupti_;
  std::string why_not_cupti_;
  std::deque<Timed> timed_;  // kept from one recording to the next, to reuse the events
  std::size_t used_ = 0;
  std::optional<CudaEvent> anchor_;  // an event whose time on the host's clock is known
  std::int64_t anchor_ns_ = 0;
};

}  // namespace overlap::cuda
