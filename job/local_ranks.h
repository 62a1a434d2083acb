#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "support/error.h"

/// `--ranks`: this program starts an mpirun, and stays as its parent. The ranks write to the parent
/// directly, since mpirun drops their output when it ends them, does not mind where it cannot write
/// it, and adds a banner of its own to every error.
namespace overlap {

struct LocalRanks {
  int count = 1;
  std::vector<std::string> arguments;
  /// Otherwise exit status 1 is mpirun's own.
  bool may_have_findings = false;
  /// Gets their standard output as it comes, on another thread. Where it throws, the ranks finish
  /// all the same.
  std::function<void(std::string_view)> print;
};

/// Runs this program on ranks of this host, and passes signals on. Returns the status with which
/// the ranks ended, and throws where they had no say in it.
Exit run_local_ranks(const LocalRanks& ranks);

/// In such a rank, points standard output and error at the parent. Elsewhere it does nothing.
void write_to_parent();

}  // namespace overlap
