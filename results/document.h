#pragma once

#include <string>
#include <string_view>

#include "support/json.h"

/// The Results document. Every table, file and comparison is made from it; docs/results.md lists
/// its keys. A figure that is not known is null, never 0.
namespace overlap::results {

/// Rises when a reader of the last schema would misread a document.
inline constexpr int kSchema = 1;
/// Rises when a change in the way of measuring makes figures incomparable.
inline constexpr int kMethod = 1;

/// No cases yet, and not complete.
Json new_document(std::string_view command);

Json without_cases(const Json& launch);

/// When a launch started, in seconds of Unix time.
std::optional<std::int64_t> start_of(const Json& launch);
inline constexpr std::int64_t kDaySeconds = 86'400;

}  // namespace overlap::results
