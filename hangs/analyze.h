#pragma once

#include "hangs/dumps/dump_files.h"
#include "hangs/records.h"

/// From a job's dumps to the answer: which ranks hung it.
namespace overlap::hangs {

struct DumpVerdict : HangAnalysis {
  std::vector<std::string> warnings;
  /// The others wait for a rank that is at work, as it is while it saves a checkpoint.
  bool culprit_is_busy = false;
};

DumpVerdict analyze_dumps(JobDumps& dumps);

}  // namespace overlap::hangs
