#pragma once

#include <string>

#include "traces/diagnosis/locations.h"

/// Phrases that the findings of one job and of a comparison share.
namespace overlap::traces {

/// " in `aten::item` (log_loss at train.py:88)", or nothing where the trace has no name for it.
std::string in_place(const Location& where);
/// The same, but it says so where that is only the largest of many places.
std::string mostly_in(const CodePlace& place);

/// What a step waits for while the host is busy for this reason: "input", "the allocator".
const char* host_activity(FindingReason reason);

std::string capitalised(std::string text);

/// Appends a sentence, if there is one.
void add_sentence(Text& text, const std::string& more);

}  // namespace overlap::traces
