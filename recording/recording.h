#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "recording/hooks.h"
#include "results/run_folder.h"

/// `record`, from the user's command to the Results document.
namespace overlap::recording {

struct RecordRequest {
  std::vector<std::string> command;
  HookSettings settings;
  bool stop = false;
  std::optional<double> when_slower;  ///< the change in a step's time that starts another trace
  std::string base_dir = "overlap-runs";
  std::function<void(std::string_view)> notice;
  results::RunFolder::PageWriter write_pages;
};

struct FinishedRecording {
  Json document;
  int wait_status = 0;  ///< the job's, or 0 where `stop` ended it
};

/// Returns when the job has ended. Once the job has started, no failure of ours is thrown: it is
/// the document's error.
FinishedRecording record(const RecordRequest& request);

}  // namespace overlap::recording
