#include "launch/report_flags.h"

#include "collectives/collective.h"

namespace overlap::launch {

void ReportFlags::declare(Flags& flags) {
  flags.add("-c,--collective", "NAME", "The collective of nccl-tests logs that do not name theirs",
            [this](const std::string& name) { collective = collectives::find(name).name; });
  flags.group = "Files";
  flags.text("--html", "FILE", "Write a page with charts, which works offline", files.html);
  flags.text("--markdown", "FILE", "Write Markdown, as for a pull request", files.markdown);
  flags.text("--csv", "FILE", "Write a row per case", files.csv);
  flags.text("--xlsx", "FILE", "Write a workbook", files.xlsx);
}

void ReportFlags::deliver(Console& console, const std::vector<std::string>& notices,
                          const std::vector<Json>& launches) const {
  for (const std::string& notice : notices) console.notice(notice);
  reports::View view = reports::view_of(launches, console.options);
  if (!console.json) console.print(reports::to_terminal(view));
  view.sections.push_back({"Notices", notices});
  files.write(view, launches);
}

}  // namespace overlap::launch
