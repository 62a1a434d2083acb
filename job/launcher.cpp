#include "job/launcher.h"

#include <fcntl.h>
#include <poll.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <future>

#include "job/host.h"
#include "support/environment.h"
#include "support/files.h"
#include "support/process.h"
#include "support/text.h"

namespace overlap {
namespace {

constexpr const char* kParentVariable = "OVERLAP_PARENT";

constexpr const char* kTerminalVariable = "OVERLAP_TERMINAL";

std::filesystem::path own_mpirun() { return install_prefix() / "lib/mpi/bin/mpirun"; }

/// The mpirun of the MPI that this program runs on: a package's own, or else the build's.
std::string find_mpirun() {
  for (const std::filesystem::path& path : {own_mpirun(), std::filesystem::path(OVERLAP_MPIEXEC)}) {
    if (access(path.c_str(), X_OK) == 0) return path;
  }
  return "mpirun";
}

std::vector<std::string> mpirun_command(int ranks, const std::vector<std::string>& arguments) {
  std::vector<std::string> words{find_mpirun(),     "-n",     std::to_string(ranks),
                                 "--oversubscribe", "--host", fmt::format("localhost:{}", ranks)};
  if (geteuid() == 0) words.emplace_back("--allow-run-as-root");
  const int cpus = count_cpus(affinity());
  // mpirun would bind without regard to the CPUs that this process was confined to.
  if (ranks == 1 || ranks > cpus || cpus < sysconf(_SC_NPROCESSORS_ONLN) || cpus > 2 * ranks) {
    words.insert(words.end(), {"--bind-to", "none"});
  }
  if (ranks > cpus) words.insert(words.end(), {"--mca", "mpi_yield_when_idle", "1"});
  words.push_back(std::filesystem::read_symlink("/proc/self/exe"));
  words.insert(words.end(), arguments.begin(), arguments.end());
  return words;
}

/// mpirun does not mind where its output cannot be written, so we write it ourselves. Returns the
/// `errno` of the first failure, or 0.
int relay_output(Descriptor from, const std::atomic<bool>& ended) {
  int failure = 0;
  std::array<char, 65536> block{};
  for (bool last = false;; last = ended) {
    // A process that a rank left behind may hold the pipe open.
    pollfd input{from.get(), POLLIN};
    const int ready = poll(&input, 1, last ? 0 : 100);
    if (ready == 0 && last) return failure;
    if (ready <= 0) continue;
    const ssize_t got = read(from.get(), block.data(), block.size());
    if (got <= 0) return failure;
    if (failure == 0 && !write_all(STDOUT_FILENO, {block.data(), static_cast<std::size_t>(got)}))
      failure = errno;
  }
}

[[noreturn]] void become_mpirun(std::vector<std::string> words, const sigset_t& signals,
                                int output) {
  // In a group of its own it gets only the signals that the parent chooses to send.
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  sigprocmask(SIG_SETMASK, &signals, nullptr);
  std::signal(SIGTTOU, SIG_IGN);
  dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  setenv(kTerminalVariable, on_terminal() ? "1" : "0", 0);
  setenv(kParentVariable, "1", 1);
  forget_outer_launchers();
  // No banner after our own message, from Open MPI 4 or 5.
  setenv("OMPI_MCA_orte_execute_quiet", "1", 0);
  setenv("PRTE_MCA_prte_execute_quiet", "1", 0);
  execvp(words[0].c_str(), exec_arguments(words).data());
  std::fprintf(stderr, "overlap: --ranks needs Open MPI's mpirun: %s\n", std::strerror(errno));
  _exit(static_cast<int>(Exit::run_failed));
}

}  // namespace

Launcher Launcher::detect() {
  // mpirun and srun may start torchrun, one to a node.
  if (is_set("TORCHELASTIC_RUN_ID"))
    return {"torchrun", integer_variable("RANK"), integer_variable("WORLD_SIZE")};
  if (is_set("OMPI_COMM_WORLD_SIZE"))
    return {"mpirun", integer_variable("OMPI_COMM_WORLD_RANK"),
            integer_variable("OMPI_COMM_WORLD_SIZE")};
  // A batch script has SLURM_PROCID too, but only a step has this.
  // A step of one task without PMIx is an interactive shell.
  if (integer_variable("SLURM_STEP_NUM_TASKS") > (is_set("PMIX_RANK") ? 0 : 1))
    return {"srun", integer_variable("SLURM_PROCID"), integer_variable("SLURM_STEP_NUM_TASKS")};
  if (is_set("PMI_SIZE"))
    return {"mpirun", integer_variable("PMI_RANK"), integer_variable("PMI_SIZE")};
  return {};
}

void Launcher::require_usable() const {
  if (name == "torchrun" && size > 1 && variable("TORCHELASTIC_USE_AGENT_STORE") != "True") {
    throw bad_input(
        "torchrun does not share its store with the ranks, so they cannot find each other. Start "
        "it with --master-addr and --master-port, in place of --rdzv-backend or --standalone.");
  }
  if (name == "srun" && !is_set("PMIX_RANK") && !is_set("PMI_FD")) {
    throw bad_input(
        "srun started the ranks without PMIx, so they cannot find each other. Use srun "
        "--mpi=pmix.");
  }
}

bool started_by_overlap() { return is_set(kParentVariable); }

void forget_outer_launchers() {
  std::vector<std::string> names{"SLURM_JOBID", "SLURM_NODELIST", "SLURM_STEP_ID"};
  // torchrun's own are still needed by its ranks, but not by those of an mpirun below it.
  if (is_set(kParentVariable)) names.emplace_back("TORCHELASTIC_RUN_ID");
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name = split(*entry, '=')[0];
    for (const char* prefix :
         {"OMPI_COMM_WORLD_", "PMIX_RANK", "PMIX_NAMESPACE", "PMIX_SERVER_", "OMPI_MCA_ess",
          "OMPI_MCA_orte_launch", "OMPI_MCA_orte_hnp_uri", "OMPI_MCA_orte_local_daemon_uri"}) {
      if (name.starts_with(prefix)) names.push_back(name);
    }
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

void prefer_own_mpi() {
  if (access(own_mpirun().c_str(), X_OK) != 0) return;
  for (const char* name : {"OPAL_PREFIX", "PMIX_INSTALL_PREFIX", "PMIX_PREFIX", "PRTE_PREFIX"})
    unsetenv(name);
  // Open MPI 5 does not start without a home, and containers and services often have none.
  const passwd* user = getpwuid(getuid());
  setenv("HOME", user != nullptr ? user->pw_dir : "/", /*replace=*/0);
}

bool on_terminal() {
  if (is_set(kTerminalVariable)) return variable(kTerminalVariable) == "1";
  if (isatty(STDERR_FILENO) != 0) return true;
  if (!is_set("OMPI_COMM_WORLD_RANK")) return false;
  std::error_code ignored;
  const auto target =
      std::filesystem::read_symlink(fmt::format("/proc/{}/fd/2", getppid()), ignored);
  return target.string().starts_with("/dev/pts/");
}

Exit start_local_ranks(int ranks, const std::vector<std::string>& arguments) {
  sigset_t watched;
  sigset_t before;
  sigemptyset(&watched);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGCHLD}) sigaddset(&watched, signal);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &watched, &before);
  std::array<int, 2> ends{};
  const pid_t child = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (child < 0) throw run_failure("cannot start the ranks: {}", std::strerror(errno));
  if (child == 0) become_mpirun(mpirun_command(ranks, arguments), before, ends[1]);
  close(ends[1]);
  std::signal(SIGPIPE, SIG_IGN);  // the ranks finish and save their results all the same
  std::atomic<bool> ended = false;
  auto relay = std::async(std::launch::async, relay_output, Descriptor(ends[0]), std::cref(ended));

  int status = 0;
  bool interrupted = false;
  while (waitpid(child, &status, WNOHANG) == 0) {
    int signal = 0;
    sigwait(&watched, &signal);
    // mpirun hands SIGUSR1 on and keeps relaying output, so the ranks can end in good order.
    if (signal != SIGCHLD) kill(child, std::exchange(interrupted, true) ? SIGTERM : SIGUSR1);
  }
  ended = true;
  sigprocmask(SIG_SETMASK, &before, nullptr);
  if (const int failure = relay.get(); failure != 0)
    throw run_failure("cannot write to standard output: {}", std::strerror(failure));
  const bool ours = WIFEXITED(status) && WEXITSTATUS(status) <= static_cast<int>(Exit::run_failed);
  return ours && !interrupted ? static_cast<Exit>(WEXITSTATUS(status)) : Exit::run_failed;
}

}  // namespace overlap
