#pragma once

#include "hangs/job.h"

/// Who waits for whom. A rank stands at its oldest open call, and there it waits for the members
/// that are not at that call: they have not issued it, or it is queued behind an open call of
/// theirs. Ranks point to calls and calls to ranks, so the graph grows only with the ranks.
namespace overlap::hangs {

/// One rank's part in a call.
struct Position {
  const Dump* dump = nullptr;
  const Call* call = nullptr;

  int rank() const { return dump->rank; }
};

inline Ranks ranks_at(const std::vector<Position>& positions) {
  Ranks ranks;
  for (const Position& one : positions) ranks.push_back(one.rank());
  return ranks;
}

struct Blocker {
  int rank = 0;
  /// Otherwise the dumps do not show whether it is a member, or whether it has issued the call.
  bool is_certain = true;
};

struct StuckCall {
  const Channel* channel = nullptr;
  std::uint32_t number = 0;
  std::vector<Position> waiters;
  std::vector<Blocker> blockers;
  std::vector<int> unknown;  ///< the members whose dumps do not show where they are
  int finished = 0;          ///< the members that are past it
  /// Where the members disagree: those that agree with each other, the most first.
  std::vector<std::vector<Position>> sides;
  /// Gloo has ended it, and no rank went on from it. It may have failed.
  bool is_doubtful = false;
};

struct RankWaits {
  std::vector<std::size_t> calls;  ///< that it waits in
  bool is_waited_for = false;
  /// It has finished later calls, so it may not be waiting for these at all.
  bool is_in_background = false;
  /// An open call that the other members have finished, or have started and it has not.
  Position device_stopped_at;
};

struct WaitGraph {
  explicit WaitGraph(const Job& job);

  /// The ranks that wait for each other in circles, and for no rank outside that waits for no one.
  Ranks deadlocked() const;

  std::vector<StuckCall> calls;
  std::vector<RankWaits> ranks;
};

}  // namespace overlap::hangs
