#pragma once

#include <string>

#include "traces/chrome/event_parser.h"

/// What a merged trace keeps of an event beside its name and its time. People share that file, and
/// profilers record command lines, environments and the values of ops' inputs. So an argument
/// passes only if it is known to be a number, a shape or a name.
namespace overlap::traces {

/// Appends those members of `event`, each after a comma. Its text must be valid JSON.
void append_known_members(std::string& out, const Event& event);

}  // namespace overlap::traces
