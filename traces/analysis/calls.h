#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "traces/analysis/overlap.h"
#include "traces/analysis/steps.h"
#include "traces/timeline.h"

/// A rank's calls of collectives, put together from its communication kernels.
namespace overlap::traces {

inline constexpr std::string_view kPeerCopy = "peer copy";

/// A collective and its size. All but the name need NCCL's metadata.
struct CallKind {
  std::string collective;
  std::optional<std::int64_t> bytes;
  std::string dtype;
  int group_size = 0;
  std::string group;
  std::optional<double> bus_factor;
  std::string group_description;

  /// A send or a receive: only some of its group's ranks take part.
  bool is_paired() const {
    return collective == "send" || collective == "recv" || collective == "sendrecv";
  }
  /// Its description, or else its name. Without either, the collective's.
  std::string group_label() const;
  bool operator<(const CallKind& other) const;
};

/// One call of a collective on one rank.
struct Call {
  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  std::int64_t time_ns = 0;    ///< in its kernels: NCCL may split a call into several
  std::int64_t hidden_ns = 0;  ///< of that, beside compute
  std::int32_t kind = 0;
  std::int32_t step = -1;
  std::int32_t span = 0;     ///< its first kernel, in Timeline::spans
  std::int64_t late_ns = 0;  ///< of `time_ns`, what gloo recorded after the host had gone on
  // From `match_collectives`.
  std::int32_t match = -1;      ///< the same for its partners on other ranks; -1 without any
  std::int64_t early_ns = 0;    ///< until the last of them arrived, though it may have ended
  std::int64_t waiting_ns = 0;  ///< of that, what their previous collective does not explain

  /// As a buffered send does, or a broadcast's root.
  bool leaves_before_all_came() const { return early_ns > end_ns - start_ns; }
  /// Its time once all had come.
  double transfer_ns() const {
    return time_ns - late_ns - (early_ns < time_ns - late_ns ? early_ns : 0);
  }
};

struct Calls {
  std::vector<CallKind> kinds;
  std::vector<Call> calls;  ///< in order of their starts

  const CallKind& kind_of(std::int32_t call) const { return kinds[calls[call].kind]; }
};

/// `of_work` gets the call that each of the device's work is part of, or -1.
Calls find_calls(const Timeline& timeline, const Activity& activity, const Steps& steps,
                 std::vector<std::int32_t>& of_work);

}  // namespace overlap::traces
