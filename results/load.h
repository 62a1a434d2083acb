#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "results/logs/nccl_tests_run.h"
#include "support/json.h"
#include "support/units.h"

namespace overlap::results {

inline constexpr std::int64_t kMaxResultsBytes = 512 * kMiB;

struct Loaded {
  /// A Results document per launch. Each names its file in `source`.
  std::vector<Json> launches;
  std::vector<std::string> notices;
  /// Those of the notices that weaken any answer. Each launch has its own beside these.
  std::vector<std::string> warnings;
};

/// Reads Results files and nccl-tests logs, packed with gzip or not, and folders of them.
/// `collective` is for logs that do not name theirs. Anything damaged is an error, and so is
/// finding nothing. With `fold_history`, the oldest of very many launches are folded.
Loaded load_results(const std::vector<std::string>& paths, std::string_view collective = {},
                    bool fold_history = false);

/// The launches in one file's text. None where it is neither Results nor a log.
std::vector<Json> parse_results(std::string text, const std::string& source,
                                GivenCollective collective = {});

}  // namespace overlap::results
