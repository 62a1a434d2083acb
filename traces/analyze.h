#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "support/json.h"
#include "traces/reader.h"

namespace overlap::traces {

struct AnalyzeRequest {
  std::vector<std::string> paths;  ///< files and folders
  ReadOptions reading;
  std::string merge_into;  ///< empty for no merged trace; whatever is there is replaced
  /// Called from any thread.
  std::function<void(std::string_view)> progress;
};

/// Reads the files in parallel and fills in `document`: a case per trace, the matched `jobs`, the
/// files that were `refused`, and the notices. One bad file does not stop the others.
void analyze(const AnalyzeRequest& request, Json& document);

}  // namespace overlap::traces
