#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "traces/chrome/event_stream.h"
#include "traces/names.h"
#include "traces/timeline.h"

namespace overlap::traces {

/// A time must lie within these, so that no sum or difference of two overflows.
inline constexpr std::int64_t kEarliestNs = -1'000'000'000'000'000'000;
inline constexpr std::int64_t kLatestNs = 4'000'000'000'000'000'000;

struct ReadOptions {
  StreamOptions stream;
  KernelClassifier kernels;
};

struct ImportedTrace {
  /// All device work, the steps, and when the work was launched. Other host calls are not kept:
  /// each span's Detail names those that issued it.
  Timeline timeline;
  std::int64_t events = 0;    ///< objects with a phase
  std::int64_t kernels = 0;   ///< with a place in time or without
  std::int64_t unplaced = 0;  ///< device work whose times were lost
  /// Over host and device. Empty where nothing has a place in time.
  std::optional<std::int64_t> first_ns, last_ns;
  /// Categories that we do not know, of events on a device's stream.
  std::set<std::string> foreign_categories;
  /// Ours are on one clock already.
  bool written_by_us = false;
};

/// Reads a Chrome trace by the rules in docs/analyze.md.
ImportedTrace read_trace(ByteSource source, const ReadOptions& options = {});

/// A complete event's start and length. Empty where it has no place in time.
std::optional<std::pair<std::int64_t, std::int64_t>> place_in_time(const Event& event);

}  // namespace overlap::traces
