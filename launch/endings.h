#pragma once

namespace overlap::launch {

/// Sees to it that however the process ends, it leaves no half-written file, and that a file size
/// limit, a closed standard output and a lack of memory are errors with a message.
void prepare_for_bad_endings();

}  // namespace overlap::launch
