#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "traces/interner.h"
#include "traces/timeline.h"

namespace overlap::traces {

/// A trace's host side, packed small, since it is most of the trace. It answers one question: in
/// which calls was this device work launched?
class HostCalls {
 public:
  /// Numbers of texts, or -1.
  struct Origin {
    std::int32_t op = -1;          ///< the innermost op or annotation that is the user's
    std::int32_t input_dims = -1;  ///< that op's
    std::int32_t annotation = -1;  ///< the innermost annotation that is the user's
    std::int32_t call = -1;        ///< PyTorch's mark around a collective, as "nccl:all_reduce"
    std::int32_t described = -1;   ///< no text: what `add_described_call` was given
    StepPhase phase = StepPhase::other;
    auto operator<=>(const Origin&) const = default;
  };

  struct Launch {
    std::int64_t correlation = 0;
    std::int64_t start_ns = 0, end_ns = 0;
    std::int32_t row = 0;
    std::int32_t origin = -1;
  };

  void add_range(std::int32_t row, std::int64_t start_ns, std::int64_t end_ns,
                 std::string_view name, std::string_view input_dims, bool annotation);
  /// An op that describes the collective that is launched within it.
  void add_described_call(std::int32_t row, std::int64_t start_ns, std::int64_t end_ns,
                          std::int32_t description);
  void add_launch(const Launch& launch);

  /// Finds every launch's origin and lets go of the ranges. Call it once all are added.
  void resolve();

  const Launch* find_launch(std::int64_t correlation) const;
  const Origin& origin(std::int32_t number) const { return origins_[number]; }
  /// Empty for -1.
  std::string text(std::int32_t number) const { return number < 0 ? "" : texts_[number]; }

 private:
  struct Range {
    std::int64_t start_ns, end_ns;
    std::int32_t name;  // -1 for a described call, whose `input_dims` is its description
    std::int32_t input_dims : 31;
    std::uint32_t annotation : 1;
  };
  struct Thread {
    std::deque<Range> ranges;
    std::deque<Launch> launches;
  };

  Thread& thread(std::int32_t row);
  Origin origin_within(const std::vector<Range>& open, std::int64_t time_ns) const;

  Interner texts_;
  std::vector<StepPhase> phases_;  // by text
  std::deque<Thread> threads_;     // by row
  std::deque<Launch> launches_;    // once resolved, by correlation
  std::vector<Origin> origins_;
};

}  // namespace overlap::traces
