#include "commands/analyze/details.h"
#include "commands/analyze/watch.h"
#include "recording/records.h"
#include "reports/formats/terminal.h"
#include "reports/words/overlap.h"
#include "support/text.h"

namespace overlap::reports {
namespace {

using recording::LeftOut;
using recording::MeasuredOverlap;

std::string left_out_words(LeftOut reason) {
  switch (reason) {
    case LeftOut::point_to_point:
      return "Sends and receives, since waiting for them could deadlock.";
    case LeftOut::unlike_order:
      return "Collectives in groups whose ranks do not all make the same calls in the same order.";
    case LeftOut::cuda_graph:
      return "Collectives inside CUDA graphs.";
    case LeftOut::other_thread:
      return "Collectives that other threads issue beside the training loop.";
    case LeftOut::timed_out:
      return "The steps after one in which a partner did not come to a collective in time.";
    default:
      return "Some calls, for a reason that this release does not know.";
  }
}

std::string measured_headline(const MeasuredOverlap& measured) {
  if (!measured.hidden_share.known())
    return fmt::format("The hidden share cannot be told: {}.", measured.no_figure.c_str());
  if (measured.hidden_share <= 0 || measured.hidden_share_interval.low <= 0)
    return "No communication is measurably hidden behind compute.";
  return format_share(std::min(1.0, +measured.hidden_share)) +
         " of communication is hidden behind compute.";
}

std::vector<Line> measured_lines(const MeasuredOverlap& measured) {
  std::vector<Line> lines;
  if (measured.hidden_share.known()) {
    const double compute_s = measured.in_turn_s - measured.comm_s;
    lines = hidden_and_exposed({.comm_s = measured.comm_s,
                                .hidden_share = measured.hidden_share,
                                .hidden_share_interval = measured.hidden_share_interval,
                                .exposed_s = std::max(0.0, measured.step_s - compute_s)});
  }
  if (measured.in_turn_s.known()) {
    lines.emplace_back(
        "MEASURED",
        fmt::format("A step takes {} as it is, and {} with its {} in turn (medians of {})",
                    show(measured.step_s), show(measured.in_turn_s),
                    plural(std::llround(measured.collectives), "collective"),
                    plural(std::llround(measured.rounds), "step")));
  }
  for (const LeftOut reason : measured.left_out)
    lines.emplace_back("LEFT OUT", left_out_words(reason));
  return lines;
}

Report report_recording(const results::Launch& launch, const Options& options) {
  const auto [job, measured] = read<recording::Recording>(*launch.document);
  Report report =
      launch.cases->empty() ? Report{"Nothing was traced."} : report_traces(launch, options);
  if (job.traced_steps.known()) {
    report.title = fmt::format("overlap record: {}, steps {} to {}, PyTorch {}",
                               plural(launch.cases->size(), "rank"), show(job.first_traced_step),
                               show(Unit::count, job.first_traced_step + job.traced_steps - 1),
                               job.pytorch.c_str());
  }
  if (measured) {
    std::vector<Line> lines = measured_lines(*measured);
    lines.emplace_back(std::exchange(report.headline, measured_headline(*measured)));
    report.answer.insert(report.answer.begin(), lines.begin(), lines.end());
  }
  add_hang_and_slowdowns(report, launch);
  return report;
}

/// The job has printed much by now, so the tables are left to the page and to --verbose.
std::string summarize_recording(const results::Launch& /*launch*/, const Report& report,
                                const std::vector<Line>& files, const Options& options) {
  Report shown = report;
  if (!options.verbose) shown.sections.clear();
  return "\n" + to_terminal(shown, options.verbose) + to_terminal(files);
}

const bool kRecordReport = reporters().add("record", {report_recording, summarize_recording});

}  // namespace
}  // namespace overlap::reports
