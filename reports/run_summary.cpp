#include <algorithm>
#include <cmath>

#include "reports/overlap_words.h"
#include "reports/summary.h"
#include "reports/table.h"
#include "support/text.h"

namespace overlap::reports {
namespace {

/// A case's numbers, with NaN for what is not known: that prints as n/a, and fails every test.
struct RunFigures {
  const Json& result;
  double operator()(std::string_view key) const { return number_at(result, key).value_or(NAN); }
  double end_of(std::string_view key, int end) const {
    const Json& interval = field(result, key);
    return interval.is_array() && interval.size() == 2 && interval[end].is_number()
               ? interval[end].get<double>()
               : NAN;
  }
};

std::string gemm_words(const Json& result) {
  const RunFigures f{result};
  return fmt::format("{:.0f} x GEMM {:.0f}x{:.0f}x{:.0f} {}", f("layers"), f("seq_len"),
                     f("d_model"), f("d_model"), text_at(result, "dtype"));
}

std::string job_words(const Json& document) {
  const RunFigures groups{field(document, "groups")};
  if (!(groups("count") > 1)) return describe_job(document);
  return fmt::format("{}, {} groups of {:.0f}", describe_job(document),
                     printable(text_at(groups.result, "layout")), groups("size"));
}

std::string three_way_table(const Json& result, const BandwidthUnit& unit) {
  const RunFigures f{result};
  const double serial = f("compute_s") + f("comm_s");
  Table table{{left(""), right("alone"), right("together"), right("change"),
               left(" alone -> under steady load")}};
  table.rows.push_back({"compute", format_seconds(f("compute_s")),
                        format_seconds(f("compute_s") * f("compute_slowdown")),
                        format_change(f("compute_slowdown") - 1),
                        fmt::format(" {} -> {} TFLOP/s", format_number(f("tflops")),
                                    format_number(f("tflops_under_load")))});
  table.rows.push_back(
      {text_at(result, "collective"), format_seconds(f("comm_s")),
       format_seconds(f("comm_s") * f("comm_slowdown")), format_change(f("comm_slowdown") - 1),
       field(result, "loopback") == true
           ? fmt::format(" copies at {} {} alone", unit.format(f("algbw_GBps")), unit.name)
           : fmt::format(" {} -> {} {} busbw (algbw alone {})", unit.format(f("busbw_GBps")),
                         unit.format(f("busbw_under_load_GBps")), unit.name,
                         unit.format(f("algbw_GBps")))});
  table.rows.push_back({"both", format_seconds(serial), format_seconds(f("both_s")),
                        format_change(f("both_s") / serial - 1),
                        fmt::format(" {:.2f}x; perfect overlap would take {}", serial / f("both_s"),
                                    format_seconds(std::max(f("compute_s"), f("comm_s"))))});
  return to_terminal(table);
}

/// The noise of so long a collective leaves the efficiency open, but not the answer.
bool dwarfs_compute(const RunFigures& f) {
  return std::isnan(f("efficiency")) && f("comm_s") > 5 * f("compute_s") &&
         f("hidden_share") > -0.2;
}

std::string why(const Json& result) {
  const RunFigures f{result};
  if (dwarfs_compute(f)) {
    return fmt::format(
        "The collective takes {:.0f} times as long as compute, so little can hide it.",
        f("comm_s") / f("compute_s"));
  }
  const double low = f.end_of("efficiency_interval", 0);
  const double high = f.end_of("efficiency_interval", 1);
  if (std::isnan(f("efficiency")) && !(high < 0)) return "The noise is too large to say.";
  std::string text;
  if (high < 0) text = "Together is slower than one after the other. ";
  if (low <= 0 && high >= 0) text = "Together is not measurably faster than one after the other. ";
  if (f("efficiency") >= 0.9 && text.empty()) {
    return f("comm_s") <= f("compute_s")
               ? "The collective fits behind compute, and barely slows it."
               : "Compute is covered; the collective simply outlasts it.";
  }
  if (std::isnan(f("interference_s")))
    return text + "With all streams in one queue, it cannot be told which side is slowed.";
  if (f("interference_s") >= f("uncovered_s")) {
    text += fmt::format("Compute runs {} longer while the collective is active",
                        format_share(f("compute_slowdown") - 1));
  } else if (f("comm_slowdown") > 1.1) {
    text += fmt::format("The collective takes {} longer beside compute, and outlasts it",
                        format_share(f("comm_slowdown") - 1));
  } else {
    text += "The collective outlasts compute";
  }
  if (f("timeline_overlap") > f("hidden_share") + 0.15) {
    text += fmt::format(", which a timeline does not show: there {} of it looks overlapped",
                        format_share(f("timeline_overlap")));
  }
  return text + ".";
}

std::string what_to_change(const Json& document, const Json& result) {
  const RunFigures f{result};
  const Json& environment = field(document, "environment");
  if (std::isnan(f("efficiency")) && !dwarfs_compute(f)) {
    return "Raise --rounds, quieten the machine, or bring the two sides closer in length "
           "(--comms-numel, --seq-len).";
  }
  if (f("efficiency") >= 0.9 || dwarfs_compute(f)) {
    if (f("comm_s") <= f("compute_s")) return "Nothing.";
    return fmt::format("Only less data{} or {} more compute would hide the rest.",
                       field(result, "loopback") == true ? "" : ", a faster link",
                       format_seconds(f("comm_s") - f("compute_s")));
  }
  if (text_at(field(environment, "settings"), "CUDA_DEVICE_MAX_CONNECTIONS") == "1") {
    return "CUDA_DEVICE_MAX_CONNECTIONS=1 puts both streams in one queue. Unset it, or try --order "
           "comm-first.";
  }
  if (text_at(environment, "backend") == "cpu") {
    return "On a CPU, MPI moves the data with the cores that compute needs. Give each rank a core "
           "to spare; `overlap tune` tries the ways of waiting.";
  }
  return f("interference_s") >= f("uncovered_s")
             ? "NCCL takes SMs and memory bandwidth from the GEMMs. Try --nccl-max-ctas; `overlap "
               "tune` searches such settings."
             : "The collective may be waiting for free SMs. Try --comm-priority high or --order "
               "comm-first; `overlap tune` searches such settings.";
}

std::string correctness(const Json& cases) {
  double wrong = 0;
  for (const Json& result : cases) wrong += number_at(result, "wrong").value_or(0);
  return labelled("results", wrong > 0 ? fmt::format("WRONG in {:.0f} elements", wrong)
                                       : "correct on every rank, alone and together");
}

std::string one_case(const Json& document, const Json& result, const BandwidthUnit& unit) {
  const RunFigures f{result};
  std::string text = printable(fmt::format("{} of {} beside {}", text_at(result, "collective"),
                                           format_bytes(f("bytes")), gemm_words(result))) +
                     "\n";
  text += fmt::format("{}; medians of the slowest rank over {:.0f} rounds\n\n", job_words(document),
                      f("rounds"));
  text += three_way_table(result, unit) + "\n" + hidden_and_exposed(result);
  text +=
      labelled("WHY", why(result)) + labelled("TO CHANGE", what_to_change(document, result)) + "\n";
  const std::string interval = share_interval(result, "efficiency_interval");
  text += labelled("efficiency", format_share(f("efficiency")) + " of the shorter side" +
                                     (interval.empty() ? "" : " (" + interval + ")"));
  if (!field(result, "traces").empty()) {
    text += labelled("trace", fmt::format("{} timeline overlap; tracing cost {} ({})",
                                          format_share(f("timeline_overlap")),
                                          format_change(f("tracing_overhead")),
                                          share_interval(result, "tracing_overhead_interval")));
  }
  text += labelled("slowest rank", slowest_rank_words(result));
  const std::string throttled = throttling_words(field(result, "conditions"));
  return throttled.empty() ? text : text + labelled("throttled", throttled);
}

std::string sweep(const Json& document, const Json& cases, const BandwidthUnit& unit) {
  Table table{{left("collective"), right("size"), right("compute"), right("comm"), right("both"),
               right("hidden"), right("95% interval"), right("exposed"),
               right("busbw " + unit.name), right("under load"), right("wrong")}};
  std::string notes;
  for (const Json& result : cases) {
    const RunFigures f{result};
    table.rows.push_back(
        {text_at(result, "collective"), format_bytes(f("bytes")), format_seconds(f("compute_s")),
         format_seconds(f("comm_s")), format_seconds(f("both_s")), format_share(f("hidden_share")),
         share_interval(result, "hidden_share_interval"), format_seconds(f("exposed_s")),
         unit.format(f("busbw_GBps")), unit.format(f("busbw_under_load_GBps")),
         fmt::format("{:.0f}", f("wrong"))});
    const std::string which = fmt::format(" ({}, {})", table.rows.back()[0], table.rows.back()[1]);
    if (!text_at(field(result, "slowest_rank"), "cause").empty())
      notes += labelled("slowest rank", slowest_rank_words(result) + which);
    if (const std::string words = throttling_words(field(result, "conditions")); !words.empty())
      notes += labelled("throttled", words + which);
  }
  const bool unknown = std::any_of(cases.begin(), cases.end(),
                                   [](const Json& c) { return !number_at(c, "hidden_share"); });
  if (unknown) notes = labelled("n/a", "the noise is larger than the collective's time") + notes;
  return fmt::format("Collectives beside {}\n{}; medians of the slowest rank\n\n{}\n{}",
                     printable(gemm_words(cases[0])), job_words(document), to_terminal(table),
                     notes);
}

std::string summarise_run(const Json& document, const SummaryOptions& options) {
  const Json& cases = field(document, "cases");
  if (cases.empty()) return closing_lines(document);
  return (cases.size() == 1 ? one_case(document, cases[0], options.unit)
                            : sweep(document, cases, options.unit)) +
         correctness(cases) + closing_lines(document);
}

const bool kRunSummary = summarisers().add("run", summarise_run);

}  // namespace
}  // namespace overlap::reports
