#pragma once

#include <string>
#include <vector>

#include "launch/command.h"
#include "reports/files.h"

namespace overlap::launch {

/// What `report` and `compare` share.
struct ReportFlags {
  std::string collective;
  Rate least_busbw_GBps;
  reports::ReportFiles files;

  void declare(Flags& flags);
  /// Prints the notices, and unless JSON is asked for the Report. Writes the files, whose sheets
  /// are of `documents`.
  void deliver(Console& console, const std::vector<std::string>& notices,
               const std::vector<Json>& documents,
               const std::function<reports::Report()>& make_report) const;
};

}  // namespace overlap::launch
