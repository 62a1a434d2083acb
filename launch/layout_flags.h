#pragma once

#include "launch/flags.h"
#include "workloads/parallel/layout.h"

namespace overlap::launch {

/// The flags that say how a step is spread over ranks.
struct LayoutFlags {
  void declare(Flags& flags);
  /// With defaults for what was not given. `parallel` stays `none` there.
  workloads::Layout layout() const;

  std::optional<int> tp, pp, cp, ep, virtual_stages;
  bool sequence_parallel = false;
  std::optional<workloads::Parallel> parallel;
  std::optional<workloads::Recompute> recompute;
  std::optional<workloads::CommOverlap> comm_overlap;
};

}  // namespace overlap::launch
