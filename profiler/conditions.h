#pragma once

#include "profiler/executable.h"
#include "support/json.h"

namespace overlap::profiler {

/// Every rank's clocks and throttle reasons, read while the device runs `repeats` once more. On
/// rank 0 it is an object of arrays by rank.
Json conditions_under_load(Executable& executable, Repeats repeats);

/// The `environment` of a Results document, on rank 0.
Json describe_environment(Job& job, const backends::Device& device, const std::string& mpi_version);

}  // namespace overlap::profiler
