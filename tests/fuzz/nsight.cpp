#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "support/error.h"
#include "traces/analysis/analyze.h"

using namespace overlap;

/// All that `analyze` does, on a file that starts as an SQLite database does.
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  static const std::filesystem::path path =
      std::filesystem::temp_directory_path() / fmt::format("overlap-fuzz-{}.sqlite", getpid());
  std::ofstream(path, std::ios::binary).write(bytes, static_cast<std::streamsize>(size));
  encode(traces::analyze({.paths = {path}, .what_if = {.comm_scale = 2}}));
  std::filesystem::remove(path);
  return 0;
}
