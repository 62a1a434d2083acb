#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "traces/analysis/calls.h"
#include "traces/analysis/findings.h"
#include "traces/analysis/steps.h"
#include "traces/chrome/reader.h"

namespace overlap::traces {

/// What is kept of a trace once it is analysed, so that many files need the memory of few.
struct FileAnalysis {
  std::string file;
  TraceCase result;  ///< its case in the Results document
  std::vector<std::string> notices;

  // For matching ranks and merging them.
  std::optional<int> rank;
  std::optional<int> world_size;
  std::string host;
  bool written_by_us = false;
  std::int64_t base_time_ns = 0;
  std::optional<std::int64_t> first_ns, last_ns;
  std::vector<std::string> step_names;
  Calls calls;
  /// What to add to its times to bring them onto the clock of its job's first rank.
  std::int64_t clock_offset_ns = 0;

  /// A time of this file as Unix time. No sum of them overflows, and no nanosecond is lost.
  long double unix_ns(std::int64_t time_ns) const {
    return static_cast<long double>(base_time_ns) + time_ns + clock_offset_ns;
  }
};

FileAnalysis analyse_trace(std::string file, const ImportedTrace& trace);

/// Empty without device work.
Nullable<TimelineSample> sample_timeline(const Timeline& timeline, const Activity& activity,
                                         const Steps& steps);

}  // namespace overlap::traces
