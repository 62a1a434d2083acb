#include "job/signals.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <thread>

#include "support/clock.h"
#include "support/error.h"
#include "support/whole_file.h"

namespace overlap {
namespace {

/// Longer than any mpirun waits between SIGCONT and SIGTERM.
constexpr double kLongestWarningS = 1.5;

std::atomic<int> last_signal = 0;
std::atomic<std::int64_t> continued_ns = 0;
std::atomic<bool> terminated_after_warning = false;
std::atomic<int> wake_event = -1;

void note_signal(int signal) {
  const int cause = errno;
  if (signal == SIGCONT) {
    continued_ns = now_ns();
  } else {
    if (signal == SIGTERM && warned_by_mpirun_ns() != 0) terminated_after_warning = true;
    last_signal = signal;
  }
  wake_watchdog();
  errno = cause;
}

}  // namespace

void catch_job_signals(bool under_mpirun) {
  if (wake_event < 0) wake_event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  struct sigaction action {};
  action.sa_flags = SA_RESTART;
  action.sa_handler = note_signal;
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) sigaction(signal, &action, nullptr);
  if (under_mpirun) sigaction(SIGCONT, &action, nullptr);
  // The last resort, should ending the job itself block.
  action.sa_handler = [](int) { end_failed_process(); };
  sigaction(SIGALRM, &action, nullptr);
}

int caught_signal() { return last_signal; }

std::int64_t warned_by_mpirun_ns() {
  const std::int64_t time_ns = continued_ns;
  return terminated_after_warning || seconds_since(time_ns) < kLongestWarningS ? time_ns : 0;
}

// Both signals may be pending at once, and then their handlers run in either order.
bool mpirun_is_ending_us() { return last_signal == SIGTERM && warned_by_mpirun_ns() != 0; }

bool wait_whether_mpirun_ends_us() {
  while (warned_by_mpirun_ns() != 0 && !mpirun_is_ending_us())
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return mpirun_is_ending_us();
}

void sleep_until_woken(std::chrono::milliseconds longest) {
  pollfd event{wake_event, POLLIN};
  eventfd_t count = 0;
  if (poll(&event, 1, static_cast<int>(longest.count())) > 0) eventfd_read(wake_event, &count);
}

void wake_watchdog() { eventfd_write(wake_event, 1); }

std::recursive_mutex& printing_a_document() {
  static std::recursive_mutex mutex;
  return mutex;
}

void end_failed_process() {
  discard_unfinished_files();
  _exit(static_cast<int>(Exit::run_failed));
}

}  // namespace overlap
