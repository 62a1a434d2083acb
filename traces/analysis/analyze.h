#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "traces/analysis/findings.h"
#include "traces/chrome/reader.h"
#include "traces/diagnosis/job_changes.h"

/// `analyze`, from paths to its part of the Results document.
namespace overlap::traces {

struct AnalyzeRequest {
  std::vector<std::string> paths;  ///< files and folders
  ReadOptions reading;
  std::string merge_into;  ///< empty for no merged trace; whatever is there is replaced
  JobChanges what_if;
  std::optional<double> untraced_step_s;    ///< what a step takes without the profiler
  std::optional<NamePattern> step_pattern;  ///< of the annotation that ends each step
  /// Called from any thread.
  std::function<void(std::string_view)> progress;
};

/// Reads the files in parallel. One bad file does not stop the others.
Analysis analyze(const AnalyzeRequest& request);

}  // namespace overlap::traces
