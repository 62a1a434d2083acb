#pragma once

#include <span>

#include "results/document.h"

/// Which hosts are slow, or fail.
namespace overlap::results {

OVERLAP_ENUM(State, ok, slow, failed)

struct HostHealth {
  std::string host;
  State verdict{};
  Change change;  ///< of its speed, against the median host's
  Count measurements;
  OVERLAP_KEYS(host, verdict, change, measurements)
};

struct Health {
  std::vector<HostHealth> hosts;  ///< the worst first
  OVERLAP_KEYS(hosts)
};

struct WithHealth {
  Health health;
  OVERLAP_KEYS(health)
};

Health health_of(std::span<const Launch> launches);

}  // namespace overlap::results
