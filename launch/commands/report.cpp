#include "launch/report_flags.h"
#include "results/load.h"

namespace overlap::launch {
namespace {

class Report final : public Command {
  void declare(Flags& flags) override {
    flags.texts("PATH", "", "Results files or nccl-tests logs, or folders of them", paths_);
    flags_.declare(flags);
  }

  Exit run(const Invocation& invocation) override {
    flags_.files.check();
    const results::Loaded loaded = results::load_results(paths_, flags_.collective);
    Console& console = invocation.console;
    flags_.deliver(console, loaded.notices, loaded.launches);
    if (console.json)
      results::write_combined_document(loaded, [&](std::string_view text) { console.print(text); });
    return Exit::done;
  }

  std::vector<std::string> paths_;
  ReportFlags flags_;
};

const bool kReport = add_command<Report>(
    "report", 32, "Turn results or nccl-tests logs into a table, page or workbook",
    "overlap report overlap-runs/ --html report.html");

}  // namespace
}  // namespace overlap::launch
