#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>

/// The signals that end a job, as a rank's watchdog sees them.
///
/// Open MPI's mpirun ends its ranks with SIGCONT, SIGTERM and SIGKILL, a second apart in version 4
/// and a quarter of a second in version 5. From the first on, it passes no output along.
namespace overlap {

/// From now on SIGINT, SIGTERM and SIGUSR1 are only noted, and wake the watchdog.
void catch_job_signals(bool under_mpirun);
/// The last of those, or 0.
int caught_signal();
/// When the last SIGCONT came under mpirun, if that may be the start of its ending. Otherwise 0.
std::int64_t warned_by_mpirun_ns();
/// Whether SIGKILL is about to follow.
bool mpirun_is_ending_us();
/// The same, but after a SIGCONT it waits to see whether that only resumed the job.
bool wait_whether_mpirun_ends_us();

/// Returns early after a signal, or `wake_watchdog`.
void sleep_until_woken(std::chrono::milliseconds longest);
void wake_watchdog();

/// Held while a document is printed. A watchdog takes it before it ends the job.
std::recursive_mutex& printing_a_document();

/// Exits as a failed run, without unwinding. A signal handler may call it.
[[noreturn]] void end_failed_process();

}  // namespace overlap
