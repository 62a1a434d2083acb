#pragma once

#include <cstdint>
#include <optional>

#include "traces/builder.h"
#include "traces/chrome/event_stream.h"

namespace overlap::traces {

struct ReadOptions {
  StreamOptions stream;
  KernelClassifier kernels;
};

/// Reads a Chrome trace by the rules in docs/analyze.md.
ImportedTrace read_trace(ByteSource source, const ReadOptions& options = {});

/// A complete event's start and length. Empty where it has no place in time.
std::optional<std::pair<std::int64_t, std::int64_t>> place_in_time(const Event& event);

}  // namespace overlap::traces
