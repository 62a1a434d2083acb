#pragma once

#include <filesystem>
#include <string_view>

namespace overlap {

/// A file that appears whole at `commit`, or not at all. It keeps the mode of one that it replaces.
/// Errors name the file and the cause.
class WholeFile {
 public:
  explicit WholeFile(std::filesystem::path path);
  WholeFile(const WholeFile&) = delete;
  WholeFile& operator=(const WholeFile&) = delete;
  ~WholeFile();

  /// Small pieces are gathered.
  void write(std::string_view bytes);
  void commit();

 private:
  void flush();
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;  // empty for a stream
  std::string gathered_;
  int descriptor_ = -1;
};

void write_whole(const std::filesystem::path& path, std::string_view bytes);

/// Whether output to `path` flows on and replaces nothing: a device, a pipe, or our own standard
/// output or error.
bool is_stream(const std::filesystem::path& path);

/// Refuses a file that could not be written, as bad input, before any work is done for it.
void require_writable(const std::filesystem::path& path);

/// For a process that is about to end without unwinding. A signal handler may call it.
void discard_unfinished_files();

}  // namespace overlap
