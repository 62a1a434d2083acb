#pragma once

#include <string>

#include "support/error.h"
#include "support/process.h"

namespace overlap {

/// What started this process, as its environment tells before MPI is up.
struct Launcher {
  std::string name = "none";  ///< "mpirun", "srun", "torchrun" or "none"
  int rank = 0;
  int size = 1;

  static Launcher detect();
  /// Whether this process is one rank of a job, and so must not start ranks itself.
  bool started_ranks() const { return name == "mpirun" || size > 1; }
  /// Throws where MPI could not connect these ranks.
  void require_usable() const;
};

/// The variables by which `run_local_ranks` tells its ranks of itself.
inline constexpr const char* kParentVariable = "OVERLAP_PARENT";
inline constexpr const char* kTerminalVariable = "OVERLAP_TERMINAL";

/// Whether `run_local_ranks` started this process.
bool started_by_overlap();

/// Unsets what a launcher further out has left in the environment. Open MPI would go by that, and
/// look for its ranks.
void forget_outer_launchers();

/// The mpirun of the MPI that this program runs on: a package's own, or else the build's.
std::string find_mpirun();

/// A package has an Open MPI of its own, which must not follow the paths that a cluster's module or
/// a container has set for another.
void prefer_own_mpi();

/// Whether standard error reaches a person. A launcher puts a pipe in between, so a rank is told
/// by the process that started it, or else asks about its launcher.
bool on_terminal();

/// The standard error of the Open MPI 5 mpirun that started this process. Not open where there is
/// none on this host.
Descriptor error_stream_of_prterun();

}  // namespace overlap
