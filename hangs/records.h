#pragma once

#include "support/record.h"

/// What dumps add to the Results document.
namespace overlap::hangs {

OVERLAP_ENUM(HangReason, unknown, never_arrived, mismatch, device_stopped, network)

struct HangDetail {
  std::string topic, text;
  OVERLAP_KEYS(topic, text)
};

struct Hang {
  std::vector<Count> culprits;
  std::vector<Count> candidates;   ///< that may be at fault, though the dumps do not prove it
  std::vector<std::string> hosts;  ///< the culprits', where they are known
  Nullable<HangReason> reason;
  Text group, group_name, collective;  ///< where the others wait; `group_name` is c10d's own
  Text source;                         ///< the last line that the first culprit is known at
  Count waiting;                       ///< ranks
  std::string text;                    ///< the whole answer
  std::string headline;
  std::vector<HangDetail> details;
  OVERLAP_KEYS(culprits, candidates, hosts, reason, group, group_name, collective, source, waiting,
               text, headline, details)
};

struct DumpsRead {
  Count ranks, world_size;
  std::vector<Count> missing, cut;
  OVERLAP_KEYS(ranks, world_size, missing, cut)
};

struct HangAnalysis {
  Nullable<Hang> hang;
  Nullable<DumpsRead> dumps;
  OVERLAP_KEYS(hang, dumps)
};

}  // namespace overlap::hangs
