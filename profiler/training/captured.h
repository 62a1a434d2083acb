#pragma once

#include "profiler/training/request.h"
#include "workloads/captured/workload.h"

/// What `estimate`, `plan` and `checkpoint` do otherwise where `--model` is a workload file.
namespace overlap::profiler {

/// Null where `model` names no such file.
std::shared_ptr<const workloads::Workload> read_workload(Session& session, const std::string& model,
                                                         std::string& digest);

/// Refuses the flags that would change what was captured.
void require_as_captured(const TrainingRequest& request, const workloads::CapturedStep& step);

/// The keys that come from the model, in place of a transformer's.
results::StepConfig describe_captured(const workloads::Training& training);

/// Its checkpoints, as stretches of the blocks that `describe_captured` lists.
std::vector<results::CheckpointSegment> captured_plan(const workloads::Training& training);

/// Warns of what in the captured step is probably not what its owner trains.
void warn_of_capture(Session& session, const workloads::CapturedStep& step);

}  // namespace overlap::profiler
