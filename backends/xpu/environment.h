#pragma once

#include <map>
#include <string>

#include "job/job.h"

/// What Intel's libraries must be told before they start. The user's own settings stand.
namespace overlap::xpu {

/// The files that were loaded, by library.
std::map<std::string, std::string> loaded_libraries();

/// Lets SYCL find the OpenCL runtime for CPUs that came with it.
void offer_cpu_device();

/// Why oneCCL cannot follow the user's settings. Empty where it can.
std::string ccl_obstacle();

void prepare_ccl_environment(const Job& job, bool on_cpu);

}  // namespace overlap::xpu
