#include "recording/user_job.h"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <cstring>
#include <set>
#include <sstream>

#include "support/clock.h"
#include "support/error.h"
#include "support/files.h"
#include "support/process.h"
#include "support/text.h"

namespace overlap::recording {
namespace {

constexpr double kPatienceS = 30;
constexpr long kMomentNs = 200'000'000;

std::vector<pid_t> children() {
  std::vector<pid_t> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    // PID (NAME) STATE PARENT ...
    const std::string status = read_system_file(entry.path() / "stat");
    std::istringstream rest(status.substr(status.rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    if (rest >> state >> parent && parent == getpid()) found.push_back(std::stoi(status));
  }
  return found;
}

}  // namespace

UserJob::UserJob(std::vector<std::string> command, std::vector<std::string> environment) {
  sigemptyset(&watched_);
  for (const int signal : {SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM, SIGCHLD})
    sigaddset(&watched_, signal);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &watched_, &mask_before_);

  sigset_t ignored_by_us;
  sigemptyset(&ignored_by_us);
  sigaddset(&ignored_by_us, SIGXFSZ);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &mask_before_);
  posix_spawnattr_setsigdefault(&attributes, &ignored_by_us);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  const int error =
      posix_spawnp(&process_, command[0].c_str(), nullptr, &attributes,
                   exec_arguments(command).data(), exec_arguments(environment).data());
  posix_spawnattr_destroy(&attributes);
  if (error == 0) return;
  sigprocmask(SIG_SETMASK, &mask_before_, nullptr);
  throw bad_input("cannot start {}: {}", printable(command[0]), std::strerror(error));
}

UserJob::~UserJob() {
  // One that came as the job ended was meant for the job.
  for (const timespec at_once{}; sigtimedwait(&watched_, nullptr, &at_once) > 0;) continue;
  sigprocmask(SIG_SETMASK, &mask_before_, nullptr);
}

void UserJob::wait_for_signal(pid_t receiver) {
  const timespec moment{.tv_nsec = kMomentNs};
  siginfo_t sender{};
  const int signal = sigtimedwait(&watched_, &sender, &moment);
  // A terminal sends these to the whole process group.
  const bool job_has_it = sender.si_code == SI_KERNEL && (signal == SIGINT || signal == SIGQUIT);
  if (signal > 0 && signal != SIGCHLD && !job_has_it) kill(receiver, signal);
}

std::optional<int> UserJob::wait() {
  wait_for_signal(process_);
  int status = 0;
  return waitpid(process_, &status, WNOHANG) == process_ ? std::optional(status) : std::nullopt;
}

void UserJob::stop(pid_t spared) {
  // A shell script ends without passing the signal on. Its children then become ours.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  std::set<pid_t> asked;
  for (const std::int64_t start_ns = now_ns();;) {
    std::vector<pid_t> left = children();
    std::erase_if(
        left, [&](pid_t child) { return child == spared || waitpid(child, nullptr, WNOHANG) > 0; });
    // The children of one that has just been reaped were not ours a moment ago.
    if (left.empty()) left = children();
    std::erase(left, spared);
    if (left.empty()) return;
    for (const pid_t child : left) {
      if (asked.insert(child).second) kill(child, SIGTERM);
      if (seconds_since(start_ns) > kPatienceS) kill(child, SIGKILL);
    }
    wait_for_signal(left[0]);
  }
}

int end_as_job_did(int wait_status) {
  if (!WIFSIGNALED(wait_status)) return WEXITSTATUS(wait_status);
  const rlimit no_core{};  // ours would replace the job's
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(WTERMSIG(wait_status), SIG_DFL);
  std::raise(WTERMSIG(wait_status));
  return 128 + WTERMSIG(wait_status);
}

}  // namespace overlap::recording
