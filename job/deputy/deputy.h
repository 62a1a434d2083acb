#pragma once

#include <sys/types.h>

#include "job/deputy/channel.h"
#include "job/job.h"

namespace overlap {

/// A process that works for this rank, where a library must start afresh. MPI cannot start twice,
/// so the ranks' deputies are a job through their ranks, which make its calls for it. Every rank
/// makes the same calls here.
class Deputy {
 public:
  /// Starts this program again, with arguments that lead it to a DeputyJob.
  Deputy(Job& job, std::vector<std::string> arguments);
  Deputy(const Deputy&) = delete;
  Deputy& operator=(const Deputy&) = delete;
  ~Deputy() { stop(); }

  /// Throws an AgreedError where the deputies refuse. Where any fails, dies or outlasts the job's
  /// time-out, all are ended, and this and every later call throw one. The job itself goes on.
  std::string ask(const std::string& request);
  /// Whether it failed after it had worked, so that a new one may work again.
  bool worth_replacing() const { return failure_ && answered_; }

 private:
  std::string relay_until_answer();
  /// What this rank's deputy says next, once every rank's has spoken.
  deputy::Parts next_in_step();
  /// Returns the status that `waitpid` gives.
  int stop();

  Job& job_;
  deputy::Channel channel_;
  pid_t process_ = 0;
  bool asked_ = false, answered_ = false;
  std::optional<Error> failure_;
};

}  // namespace overlap
