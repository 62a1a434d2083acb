#include "job/launcher.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "support/environment.h"
#include "support/files.h"
#include "support/process.h"
#include "support/text.h"

namespace overlap {
namespace {

std::filesystem::path own_mpirun() { return install_prefix() / "lib/mpi/bin/mpirun"; }

/// The nearest ancestor with this name, or 0. A script may stand between a rank and its launcher.
pid_t ancestor_named(std::string_view name) {
  for (pid_t process = getppid(); process > 0;) {
    // PID (NAME) STATE PARENT ...
    const std::string status = read_system_file(fmt::format("/proc/{}/stat", process));
    const std::size_t end = status.rfind(')');
    if (end == std::string::npos || end + 4 >= status.size()) break;
    if (status.substr(0, end) == fmt::format("{} ({}", process, name)) return process;
    process = static_cast<pid_t>(std::strtol(&status[end + 4], nullptr, 10));
  }
  return 0;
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

std::string find_mpirun() {
  for (const std::filesystem::path& path : {own_mpirun(), std::filesystem::path(OVERLAP_MPIEXEC)}) {
    if (access(path.c_str(), X_OK) == 0) return path;
  }
  return "mpirun";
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

Descriptor error_stream_of_prterun() {
  const pid_t launcher = ancestor_named("prterun");
  if (launcher == 0) return Descriptor();
#ifdef SYS_pidfd_getfd
  // A true copy shares the position in a file, but needs the right to trace the launcher.
  const Descriptor handle(static_cast<int>(syscall(SYS_pidfd_open, launcher, 0)));
  Descriptor copy(static_cast<int>(syscall(SYS_pidfd_getfd, handle.get(), STDERR_FILENO, 0)));
  if (copy) return copy;
#endif
  return Descriptor(open(fmt::format("/proc/{}/fd/2", launcher).c_str(),
                         O_WRONLY | O_APPEND | O_NOCTTY | O_NONBLOCK | O_CLOEXEC));
}

}  // namespace overlap
