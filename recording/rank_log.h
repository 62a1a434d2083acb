#pragma once

#include <filesystem>
#include <optional>

#include "recording/records.h"

/// Reads what the hooks write: a small file for each process that takes steps.
namespace overlap::recording {

struct TimedStep {
  Count step;
  bool in_turn = false;
  Count calls, waited;
  Seconds time_s;
  Seconds comm_s;  ///< in the calls that were waited for
  OVERLAP_KEYS(step, in_turn, calls, waited, time_s, comm_s)
};

struct RankLog {
  Count rank, world_size;
  Seconds started_s;
  std::string pytorch, steps_marked_by;
  bool on_gpu = false;
  Count steps;  ///< so far
  Text trace;   ///< within the recording's folder
  Count first_traced_step, traced_steps;
  bool job_profiles = false;                  ///< the job's own profiler has been in the way
  std::vector<TimedStep> steps_before_trace;  ///< the last few, and only on a GPU
  std::vector<TimedStep> timed_steps;
  std::vector<LeftOut> left_out;
  Text error;  ///< that turned recording off
  bool done = false;
  OVERLAP_KEYS(rank, world_size, started_s, pytorch, steps_marked_by, on_gpu, steps, trace,
               first_traced_step, traced_steps, job_profiles, steps_before_trace, timed_steps,
               left_out, error, done)
};

inline std::filesystem::path logs_folder(const std::filesystem::path& recording) {
  return recording / ".ranks";
}

/// It has the steps' times, and what the program and the hooks ask and answer while the job runs.
inline std::filesystem::path watch_folder(const std::filesystem::path& recording) {
  return recording / ".watch";
}

/// One for each rank, in order. Where a rank was started more than once, it is the one that got
/// furthest.
std::vector<RankLog> read_rank_logs(const std::filesystem::path& recording);

/// Tells when every rank that writes here is done.
class ProgressWatch {
 public:
  explicit ProgressWatch(std::filesystem::path recording) : recording_(std::move(recording)) {}

  bool is_done();

 private:
  std::filesystem::path recording_;
  std::size_t looks_ = 0;
  std::optional<std::int64_t> first_done_ns_;
};

}  // namespace overlap::recording
