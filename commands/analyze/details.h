#pragma once

#include "reports/report.h"
#include "traces/analysis/findings.h"

/// What the parts of `analyze`'s Report share.
namespace overlap::reports {

/// A case, with a label that tells it from the others: its rank where that is enough.
struct AnalyzedRank {
  const traces::TraceCase* found;
  std::string label;
};

/// Without what dumps and a recording's watch add.
Report report_traces(const results::Launch& launch, const Options& options);

/// Each of these sums over the ranks.
Section steps_section(const std::vector<AnalyzedRank>& ranks);
Section parts_section(const std::vector<AnalyzedRank>& ranks, const char* title, const char* part,
                      std::vector<traces::PartTimes> traces::TraceCase::*parts);
Section idle_section(const std::vector<AnalyzedRank>& ranks);
Section collectives_section(const std::vector<AnalyzedRank>& ranks, const BandwidthUnit& unit);
Section exposed_calls_section(const std::vector<AnalyzedRank>& ranks);
Section slowdown_section(const std::vector<AnalyzedRank>& ranks);

/// Times count from `origin_ns`, which the first call sets.
TimelineChart::Track timeline_track(const traces::TimelineSample& sample, std::string label,
                                    std::optional<long double>& origin_ns);

}  // namespace overlap::reports
