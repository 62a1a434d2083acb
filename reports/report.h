#pragma once

#include <string>
#include <vector>

#include "reports/view.h"
#include "support/json.h"

namespace overlap::reports {

/// What there is to say about any launches, of any commands.
View view_of(const std::vector<Json>& launches, const SummaryOptions& options);

/// A launch's report.html. The timeline comes from the traces in its `directory`, if they are
/// there.
std::string launch_page(const Json& document, const SummaryOptions& options = {});

/// The files that `report` and `compare` can write. An empty name means none.
struct ReportFiles {
  std::string html, markdown, csv, xlsx;

  /// Refuses names that would replace measurements, or each other.
  void check() const;
  /// The page and the Markdown show `view`; the CSV and the workbook hold `launches`' cases.
  void write(const View& view, const std::vector<Json>& launches) const;
};

}  // namespace overlap::reports
