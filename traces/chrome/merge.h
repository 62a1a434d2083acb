#pragma once

#include <filesystem>
#include <vector>

#include "traces/analysis/rank_record.h"
#include "traces/chrome/event_stream.h"

namespace overlap::traces {

/// Writes every event of `files` into one trace, on one clock that starts at the first event, and
/// with each rank's processes apart. It reads the files again. A name that ends in .gz is packed.
void write_merged_trace(const std::vector<Recording>& files, const std::filesystem::path& path,
                        StreamOptions options);

}  // namespace overlap::traces
