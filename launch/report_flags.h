#pragma once

#include <string>
#include <vector>

#include "launch/command.h"
#include "reports/files.h"

namespace overlap::launch {

/// What `report` and `compare` share.
struct ReportFlags {
  std::string collective;
  reports::ReportFiles files;

  void declare(Flags& flags);
  /// Prints the notices, and unless JSON is asked for the Report of `launches`. Writes the files.
  void deliver(Console& console, const std::vector<std::string>& notices,
               const std::vector<Json>& launches) const;
};

}  // namespace overlap::launch
