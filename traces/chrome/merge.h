#pragma once

#include <filesystem>
#include <vector>

#include "traces/analysis/rank_record.h"
#include "traces/chrome/event_stream.h"

namespace overlap::traces {

/// Writes the events of `files` into one trace, on one clock that starts at the first event, with
/// each rank's processes apart and only the arguments that we know. It reads the files twice more.
/// A name that ends in .gz is packed.
void write_merged_trace(const std::vector<Recording>& files, const std::filesystem::path& path,
                        StreamOptions options);

}  // namespace overlap::traces
