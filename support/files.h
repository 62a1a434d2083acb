#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace overlap {

/// A file that appears whole at `commit`, or not at all. Errors name the file and the cause.
class WholeFile {
 public:
  explicit WholeFile(std::filesystem::path path);
  WholeFile(const WholeFile&) = delete;
  WholeFile& operator=(const WholeFile&) = delete;
  ~WholeFile();

  void write(std::string_view bytes);
  void commit();

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;  // empty where `path_` is a device or a pipe, or once committed
  int descriptor_ = -1;
};

void write_whole(const std::filesystem::path& path, std::string_view bytes);

/// Refuses a file of more than `max_bytes`.
std::string read_file(const std::filesystem::path& path, std::int64_t max_bytes);

/// The text of a small system file, as in /proc or /sys. Empty where it cannot be read.
std::string read_system_file(const std::filesystem::path& path);

/// Makes a folder under `base` that did not exist before, named after the time and `label`.
std::filesystem::path make_new_directory(const std::filesystem::path& base, std::string_view label);

/// The folder above the one that holds this program.
std::filesystem::path install_prefix();

/// Where the back ends and the helper programs are.
std::filesystem::path library_folder();

/// Refuses a file that could not be written, as bad input, before any work is done for it.
void require_writable(const std::filesystem::path& path);

}  // namespace overlap
