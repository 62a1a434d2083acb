#pragma once

#include <sys/types.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

/// Runs the user's command as if this program were not between it and whoever started it.
namespace overlap::recording {

/// The job has this process's streams and process group. While it runs, signals that are sent to
/// this process go on to it.
class UserJob {
 public:
  UserJob(std::vector<std::string> command, std::vector<std::string> environment);
  UserJob(const UserJob&) = delete;
  UserJob& operator=(const UserJob&) = delete;
  ~UserJob();

  /// Waits for a moment at most. Returns the job's wait status once it has ended.
  std::optional<int> wait();
  /// Ends it, and what it started, with SIGTERM. Whatever ignores that for 30 s gets SIGKILL.
  /// `spared` is a child of this process that is no part of the job.
  void stop(pid_t spared);

 private:
  void wait_for_signal(pid_t receiver);

  pid_t process_ = 0;
  sigset_t watched_{}, mask_before_{};
};

/// The exit status in a wait status. Where a signal ended the job, it ends this process too.
int end_as_job_did(int wait_status);

}  // namespace overlap::recording
