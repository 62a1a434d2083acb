#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "support/error.h"
#include "support/text_stream.h"
#include "support/units.h"
#include "traces/chrome/event_parser.h"

namespace overlap::traces {

/// Of one event, of any other top-level value, and of the blank space between two.
inline constexpr std::int64_t kMaxEventBytes = 64 * kMiB;
inline constexpr std::int64_t kDefaultMaxTraceBytes = 64 * kGiB;

/// For a file that is something else, as against a damaged trace.
class NotATrace : public Error {
 public:
  explicit NotATrace(const std::string& why) : Error(Exit::bad_input, "not a trace: " + why) {}
};

struct StreamOptions {
  std::int64_t max_bytes = kDefaultMaxTraceBytes;  ///< unpacked
  std::size_t batch_bytes = 256 * kKiB;
  /// Makes each Event's text valid JSON, at some cost in speed.
  bool mend_all = false;
};

struct StreamHandlers {
  /// An Error that it throws gets the event's place added.
  std::function<void(const Event&)> event;
  /// Each top-level member but traceEvents, as valid JSON.
  std::function<void(std::string_view key, std::string_view value)> member;
};

/// Reads a Chrome trace in bounded memory. An Error starts with its cause, as in "truncated JSON:",
/// and goes on with the place.
void stream_events(ByteSource source, const StreamOptions& options, const StreamHandlers& handlers);

}  // namespace overlap::traces
