#pragma once

#include <sys/types.h>

#include <set>

namespace overlap::torchrun {

/// Whether the other end of an accepted connection on the loopback is open in one of `processes`.
/// True where the kernel does not tell.
bool comes_from(int connection, const std::set<pid_t>& processes);

}  // namespace overlap::torchrun
