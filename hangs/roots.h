#pragma once

#include "hangs/wait_graph.h"

/// Follows the waits to where they end, and decides how far the dumps prove who is at fault.
namespace overlap::hangs {

/// In the order in which they outrank each other as the explanation of a hang.
enum class RootKind {
  mismatch,        ///< the members of a call disagree on it
  unusual_call,    ///< one rank's call breaks the routine, and its partners left no dump
  ended,           ///< `record` saw it end, or fall silent, before the others
  deadlock,        ///< ranks wait for each other in different calls
  device_stopped,  ///< it issued a call that its device does not get through
  absent,          ///< it waits for no one, and has not issued the call
  no_dump,         ///< all others are there
  all_arrived,
  not_recorded,  ///< the dumps hold nothing to go by
};

struct Root {
  RootKind kind = RootKind::not_recorded;
  Ranks ranks;
  /// Otherwise they are only candidates.
  bool is_proven = false;
  /// Where others wait for them, or where they disagree.
  std::vector<const StuckCall*> calls;
  const Description* usual_call = nullptr;
  bool is_off_routine = false;
};

/// The first explains the hang best. None where nothing is stuck.
std::vector<Root> find_roots(const Job& job, const WaitGraph& graph);

/// Most dumps are older than others, so the job was running while they were taken.
bool was_running(const Job& job);

}  // namespace overlap::hangs
