#pragma once

#include "traces/diagnosis/advice.h"
#include "traces/diagnosis/what_if.h"

/// A setting of DDP or FSDP is advised only once a replay with it has shown a gain.
namespace overlap::traces {

/// Advises on exposed communication at `places`, from the table. The setting that replays best is
/// part of the evidence.
void advise_on_settings(Finding& finding, Evidence evidence, const JobModel& job,
                        const WhatIfModel& model, const std::vector<Stretch>& places);

}  // namespace overlap::traces
