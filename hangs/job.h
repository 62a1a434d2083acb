#pragma once

#include <optional>

#include "hangs/dumps/dump_files.h"

/// Puts the ranks' dumps together, so that each call can be found on the ranks that must join it.
namespace overlap::hangs {

struct Member {
  int rank = 0;
  Dump* dump = nullptr;              ///< null where it has none with this group
  std::vector<std::uint32_t> calls;  ///< in `dump`, by rising number
  /// The number of the last call that it issued, where that is known.
  std::optional<std::int64_t> issued;

  /// Null where that call was not issued, or is no longer in the dump.
  Call* call(std::int64_t number) const;
};

/// Calls that ranks must make in the same order: the collectives of a group, or one rank's sends to
/// another and that one's receives.
struct Channel {
  const DumpGroup* group = nullptr;
  std::vector<Member> members;
  bool is_for_messages = false;
  /// Otherwise the members are the ranks that were seen to call, as in gloo's dumps.
  bool has_all_members = true;
  /// Otherwise only the oldest open calls could be paired, and the numbers mean nothing to people.
  bool has_exact_numbers = true;
  /// The first call on which the members disagree, and which they did not all get over.
  std::optional<std::uint32_t> mismatch;
};

struct RankState {
  std::vector<Dump*> dumps;
  const RankNote* note = nullptr;
  /// Others have finished calls that need it, and that its dump does not have yet.
  bool is_outdated = false;
  bool is_inferred = false;  ///< no dump lists it, but a group seems to lack a member
  /// It came to a call after the others had timed out. What it did from then on is left out.
  std::optional<Call> late_call;
  double late_s = 0;

  bool shows_position() const;
  bool ended(Ending how) const { return note != nullptr && note->ending == how; }
  std::string host() const;
};

struct Job {
  /// Numbers the calls in `dumps`, which must outlive it.
  explicit Job(JobDumps& dumps);

  std::vector<RankState> ranks;
  std::vector<Channel> channels;
  bool has_notes = false;
};

}  // namespace overlap::hangs
