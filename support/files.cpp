#include "support/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <ctime>
#include <fstream>

#include "support/error.h"
#include "support/text.h"
#include "support/units.h"

namespace overlap {

namespace fs = std::filesystem;

std::string read_file(const fs::path& path, std::int64_t max_bytes) {
  const std::string name = printable(path.string());
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) throw bad_input("cannot read {}: it is a folder", name);
  const auto too_large = [&] {
    return bad_input("{} is larger than the limit of {}", name, format_bytes(max_bytes));
  };
  if (fs::is_regular_file(path, ignored) && std::cmp_greater(fs::file_size(path), max_bytes)) {
    throw too_large();
  }
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 65536> block;
  while (file.read(block.data(), block.size()) || file.gcount() > 0) {
    text.append(block.data(), file.gcount());
    if (std::ssize(text) > max_bytes) throw too_large();
  }
  if (!file.eof()) throw bad_input("cannot read {}: {}", name, std::strerror(errno));
  return text;
}

std::string read_system_file(const fs::path& path) {
  try {
    return read_file(path, 16 * kMiB);
  } catch (const Error&) {
    return {};
  }
}

fs::path make_new_directory(const fs::path& base, std::string_view label) {
  const auto refusal = [&](const std::string& cause) {
    return bad_input("cannot make a folder in {}: {}. Choose another with --base-dir.",
                     printable(base.string()), cause);
  };
  std::error_code error;
  fs::create_directories(base, error);
  if (error) throw refusal(error.message());
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%Y-%m-%d_%H%M%S", localtime_r(&now, &local));
  for (int attempt = 1;; ++attempt) {
    const std::string suffix = attempt == 1 ? "" : fmt::format("_{}", attempt);
    fs::path path = base / fmt::format("{}_{}{}", stamp.data(), label, suffix);
    if (::mkdir(path.c_str(), 0777) == 0) return path;
    if (errno != EEXIST) throw refusal(std::strerror(errno));
  }
}

fs::path install_prefix() { return fs::read_symlink("/proc/self/exe").parent_path().parent_path(); }

fs::path library_folder() { return install_prefix() / OVERLAP_LIBDIR; }

}  // namespace overlap
