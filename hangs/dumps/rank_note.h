#pragma once

#include <filesystem>

#include "hangs/dumps/dump.h"

/// What `record`'s hooks write beside a rank's dumps, which those cannot say. The keys are set in
/// recording/hooks/overlap_hooks/watch.py.
namespace overlap::hangs {

inline constexpr std::string_view kNoteSuffix = ".note.json";

enum class Ending {
  silent,   ///< it has written nothing since it last made progress
  stalled,  ///< it was alive, and had stood still for long
  exited,
  raised,  ///< an exception of its own
  communication_error,
  interrupted,  ///< by SIGTERM or Ctrl-C
};

struct RankNote {
  int rank = -1, world_size = 0;
  std::string host;
  Ending ending = Ending::silent;
  std::int64_t ended_ns = 0;
  std::string exception;  ///< its type
  bool has_stalled = false;
  std::string line;  ///< where it was
  std::string line_of_last_stall;
  bool is_in_c10d = false;
  bool receives_from_any = false;  ///< so the counts of messages cannot be paired
  std::vector<DumpGroup> groups;
  Dump messages;  ///< the last send to each peer, and the last receive from each, under gloo
};

RankNote read_rank_note(const std::filesystem::path& file, SharedTables& tables);

}  // namespace overlap::hangs
