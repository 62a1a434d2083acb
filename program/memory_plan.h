#pragma once

#include <array>
#include <functional>
#include <vector>

#include "program/program.h"

/// Places a Program's buffers in one arena, by their lifetimes.
namespace overlap {

/// cuBLASLt's heuristics assume it.
inline constexpr std::int64_t kBufferAlignment = 256;

/// Where each buffer lies in one arena.
struct MemoryPlan {
  std::vector<std::int64_t> offsets;  ///< in bytes, by buffer
  std::int64_t arena_bytes = 0;
  std::int64_t live_bytes = 0;               ///< the most that is in use at once
  std::array<std::int64_t, 6> role_bytes{};  ///< `live_bytes` by Role
};

/// A transient buffer lives from the first op that touches it to the last, and its place is reused.
/// One that another stream touches lives until the main stream has waited for that op anyway: reuse
/// never adds a wait. Unless `packed`, activations get no offsets, and the arena is just what is
/// live.
MemoryPlan plan_memory(const Program& program, bool packed = true);

/// By op: the bytes of the `counted` buffers that are alive while it runs.
std::vector<std::int64_t> live_bytes_by_op(const Program& program,
                                           const std::function<bool(const Buffer&)>& counted);

}  // namespace overlap
