#pragma once

#include <filesystem>

#include "traces/builder.h"

namespace overlap::traces {

/// Reads what `nsys export --type sqlite` writes, and changes nothing on disk. The tables that hold
/// the job's environment and command line are never opened.
ImportedTrace read_nsight_export(const std::filesystem::path& path,
                                 const KernelClassifier& classifier);

}  // namespace overlap::traces
