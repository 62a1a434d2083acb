#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "hangs/analyze.h"
#include "recording/records.h"
#include "recording/slowdowns.h"

/// Keeps watch over a running job, through the files that its ranks write. It never signals the
/// job.
namespace overlap::recording {

struct WatchFindings : hangs::DumpVerdict {
  StepHistory history;
};

class Watch {
 public:
  Watch(std::filesystem::path recording, std::optional<double> when_slower,
        std::function<void(std::string_view)> notice);

  /// To be called often. True where `so_far` has changed.
  bool look();
  const WatchFindings& so_far() const { return found_; }
  /// Once the job has ended.
  WatchFindings conclude(bool succeeded, bool was_stopped) const;

 private:
  bool look_at_steps();
  bool look_at_stall();
  void ask_ranks();
  double least_change() const;
  double ranks_period_s() const;

  std::filesystem::path recording_;
  std::optional<double> when_slower_;
  std::function<void(std::string_view)> notice_;
  WatchFindings found_;
  std::int64_t next_look_ns_ = 0;
  bool has_failed_ = false;

  int samples_ = 0, traces_ = 0;
  std::optional<std::int64_t> trace_from_;
  /// The latest step at the time that each was last done for a slowdown.
  std::int64_t sampled_at_ = -1, traced_at_ = -1, told_at_ = -1;

  std::size_t ranks_ = 0;
  std::filesystem::file_time_type last_write_;
  std::int64_t last_write_seen_ns_ = 0;
  bool has_judged_stall_ = false;
};

}  // namespace overlap::recording
