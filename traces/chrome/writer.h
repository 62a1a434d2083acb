#pragma once

#include <string>

#include "traces/chrome/deflate.h"
#include "traces/timeline.h"

namespace overlap::traces {

/// HolisticTraceAnalysis narrows its integer columns and overflows on small times, so our own
/// timelines start here.
inline constexpr std::int64_t kFirstTimeNs = 1'000'000'000'000'000;

/// The top-level member that marks a trace as ours.
inline constexpr const char* kProducerKey = "producer";
inline constexpr const char* kProducer = "overlap";

/// Writes a Chrome trace in the PyTorch profiler's conventions.
void write_chrome_trace(const Timeline& timeline, const ByteSink& sink);

/// The same, as the bytes of a .json.gz file.
std::string gzipped_chrome_trace(const Timeline& timeline);

/// `profile.rank_<R>.<label>.chrome_trace.json.gz`
std::string trace_file_name(int rank, std::string_view label);

}  // namespace overlap::traces
