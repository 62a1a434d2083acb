#pragma once

#include "reports/report.h"

namespace overlap::reports {

/// The Report of any launches, of any commands.
Report report_of(const std::vector<results::Launch>& launches, const Options& options);

/// What a command prints on a terminal, from the document that it made.
std::string summary(const Json& document, const Options& options);

}  // namespace overlap::reports
