#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "traces/analysis/steps.h"
#include "traces/replay/labels.h"
#include "traces/timeline.h"

/// Which code the host was in, moment by moment, from a trace's call stacks.
namespace overlap::traces {

/// What a call stack says. Any text may be empty.
struct CallSite {
  std::string name;  ///< the op that the user called, or else the annotation or Python function
  std::string annotation;
  std::vector<UserFunction> callers;
  bool users_code = false;
  FindingReason reason = FindingReason::unknown;  ///< input, allocator, optimizer or the collector
  StepPhase phase = StepPhase::other;
  bool in_op = false;            ///< or in a call of the runtime
  bool is_runtime_call = false;  ///< made from no op
  bool communicates = false;     ///< it is in torch.distributed's own code
  bool may_wait = true;          ///< for a collective: it is in no op that computes
  bool ends_gradient = false;    ///< it is in AccumulateGrad, whose hooks reduce gradients
  WrapperWork wrapper = WrapperWork::none;
  auto operator<=>(const CallSite&) const = default;
};

/// The host is taken as one thread: Python's and autograd's take turns.
class HostCode {
 public:
  /// Time in one CallSite, on the trace's clock.
  struct Run {
    std::int64_t start_ns = 0, end_ns = 0;
    std::int32_t site = 0;     ///< in `sites`
    float between_ops_ns = 0;  ///< from the op before it to the op after it; 0 within one
    std::int32_t calls = 0;    ///< that any of the threads recorded in it
  };

  /// `threads` are rows. The first speaks for the host, unless only another is in an op.
  HostCode(const Timeline& timeline, const std::vector<std::int32_t>& threads, const Steps& steps);

  /// The position in `runs` of the one that holds this time.
  std::size_t run_at(std::int64_t time_ns) const;

  std::vector<CallSite> sites;  ///< the first is empty, for where nothing was recorded
  std::vector<Run> runs;        ///< in order, and with no gap from the earliest time to the latest
};

}  // namespace overlap::traces
