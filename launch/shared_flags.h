#pragma once

#include <optional>

#include "collectives/collective.h"
#include "launch/command.h"
#include "profiler/settings.h"

/// Flags that several commands have, with the same words in each.
namespace overlap::launch {

void declare_dtype(Flags& flags, std::optional<DType>& target, const std::string& default_text);

void declare_imbalance(Flags& flags, std::optional<double>& target);
/// Refuses an imbalance that a group of this size cannot have.
collectives::Traffic imbalanced_traffic(double imbalance, const Group& group);

/// Every knob, or with `backend_only` those that any command follows.
void declare_settings(Flags& flags, profiler::Settings& target, bool backend_only = false);

struct GroupFlags {
  std::optional<int> size;
  bool strided = false;

  void declare(Flags& flags);
  /// Also records the groups in the session's results.
  Group resolve(Session& session) const;
};

/// Refuses a plug-in that was written for another back end.
const collectives::Collective& find_collective(const std::string& name,
                                               const backends::Device& device);

}  // namespace overlap::launch
