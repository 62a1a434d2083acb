#pragma once

#include "hangs/dumps/dump_files.h"
#include "hangs/records.h"

/// From a job's dumps to the answer: which ranks hung it.
namespace overlap::hangs {

struct DumpVerdict : HangAnalysis {
  std::vector<std::string> warnings;
};

DumpVerdict analyze_dumps(JobDumps& dumps);

}  // namespace overlap::hangs
