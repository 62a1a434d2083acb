#pragma once

#include <memory>

#include "hangs/dumps/rank_note.h"
#include "support/input_files.h"

/// Finds the dumps among a user's files, and reads them.
namespace overlap::hangs {

struct DumpFiles {
  std::vector<std::filesystem::path> dumps, notes;
  std::vector<InputFile> others;

  bool empty() const { return dumps.empty() && notes.empty(); }
};

/// A dump is told by its first bytes. One that is empty or damaged is told by its name, which
/// differs only in a number from that of another.
DumpFiles find_dumps(const std::vector<std::string>& paths);

struct RefusedDump {
  std::string file, error;
};

struct JobDumps {
  std::unique_ptr<SharedTables> tables = std::make_unique<SharedTables>();
  std::vector<Dump> dumps;  ///< a rank has one for each of PyTorch's two recorders at most
  std::vector<RankNote> notes;
  std::vector<RefusedDump> refused;
  std::vector<std::string> warnings;
};

/// Reads them in parallel. One bad file does not stop the others, but the dumps of two jobs do.
JobDumps read_dumps(const DumpFiles& files);

}  // namespace overlap::hangs
