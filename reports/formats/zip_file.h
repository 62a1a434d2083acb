#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "support/whole_file.h"
#include "traces/chrome/deflate.h"

namespace overlap::reports {

/// A ZIP archive that appears whole at `commit`, or not at all. It is without ZIP64, so it refuses
/// to grow past 4 GiB, as does each member.
class ZipFile {
 public:
  explicit ZipFile(const std::filesystem::path& path) : path_(path), file_(path) {}

  /// `fill` gives the member's bytes, a piece at a time.
  void add(const std::string& name, const std::function<void(const traces::ByteSink&)>& fill);
  void commit();

 private:
  std::filesystem::path path_;
  WholeFile file_;
  std::size_t written_ = 0;
  std::size_t members_ = 0;
  std::string directory_;
};

}  // namespace overlap::reports
