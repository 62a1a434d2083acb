#include "reports/launch_pages.h"

#include "reports/report.h"
#include "support/whole_file.h"

namespace overlap::reports {

void write_launch_pages(const std::filesystem::path& folder, const Json& document) {
  write_whole(folder / "report.html", launch_page(document));
  if (text_at(document, "command") != "checkpoint") return;
  const std::vector<Chart> charts = checkpoint_charts(document);
  write_whole(folder / "peak_against_budget.svg", to_svg(charts[0]));
  write_whole(folder / "time_against_peak.svg", to_svg(charts[1]));
}

}  // namespace overlap::reports
