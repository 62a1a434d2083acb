#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "traces/diagnosis/records.h"

/// What a stretch of time was spent on, in the trace's own names.
namespace overlap::traces {

/// The first three are work. In a job without GPUs, the host's ops are the compute.
enum class TimeCategory : std::uint8_t { compute, transfer, copy, host, not_recorded };
inline constexpr std::array kCategoryNames{"compute", "transfer", "copy", "host", "not_recorded"};

/// What stands as the name of the host's time where the trace has none for it.
inline constexpr const char* kNoRecordedCall = "outside any recorded call";

/// A Python function that is not PyTorch's or the standard library's.
struct UserFunction {
  std::string name;
  std::string source;  ///< file:line of its `def`
  auto operator<=>(const UserFunction&) const = default;
};

/// What DDP or FSDP does around the model's own work.
enum class WrapperWork : std::uint8_t { none, gathers_weights, reduces_gradients };

struct Label {
  TimeCategory category = TimeCategory::not_recorded;
  /// For the host: input, allocator, garbage_collection, optimizer, launches, cpu_work or unknown.
  FindingReason reason = FindingReason::unknown;
  bool launches = false;   ///< whether the host was launching work at the time
  std::string name;        ///< the kernel, op, annotation or Python function. Never empty
  std::string issuer;      ///< for a device's work, the op or annotation that launched it
  std::string annotation;  ///< the innermost
  std::vector<UserFunction> callers;  ///< outermost first
  bool users_code = false;            ///< the host was in the user's own function or annotation
  WrapperWork wrapper = WrapperWork::none;

  /// The innermost, or an empty one.
  const UserFunction& caller() const {
    static const UserFunction none;
    return callers.empty() ? none : callers.back();
  }
  /// The host's time that is no input, allocator, garbage collection or optimizer.
  bool is_plain_host() const {
    return category == TimeCategory::host &&
           (reason == FindingReason::launches || reason == FindingReason::cpu_work ||
            reason == FindingReason::unknown);
  }
  /// What to look for in the user's code.
  const std::string& place() const { return issuer.empty() ? name : issuer; }
  auto operator<=>(const Label&) const = default;
};

}  // namespace overlap::traces
