#include "support/whole_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstring>
#include <utility>

#include "support/process.h"
#include "support/text.h"

namespace overlap {
namespace {

/// The temporary files that exist now. A process writes one or two at a time.
std::array<std::atomic<const char*>, 8> unfinished_files;

void replace_unfinished(const char* before, const char* after) {
  for (std::atomic<const char*>& place : unfinished_files) {
    if (const char* expected = before; place.compare_exchange_strong(expected, after)) return;
  }
}

/// The descriptor of our standard output or error, where `path` leads to the same file. Else -1.
int standard_stream_at(const std::filesystem::path& path) {
  struct stat named {};
  if (::stat(path.c_str(), &named) != 0) return -1;
  for (const int descriptor : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat own {};
    if (::fstat(descriptor, &own) == 0 && own.st_dev == named.st_dev && own.st_ino == named.st_ino)
      return descriptor;
  }
  return -1;
}

}  // namespace

bool is_stream(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_other(path, ignored) || standard_stream_at(path) >= 0;
}

WholeFile::WholeFile(std::filesystem::path path) : path_(std::move(path)) {
  struct stat old {};
  const bool exists = ::stat(path_.c_str(), &old) == 0;
  if (exists && (is_stream(path_) || S_ISDIR(old.st_mode))) {
    const int standard = standard_stream_at(path_);
    descriptor_ = standard >= 0 ? ::fcntl(standard, F_DUPFD_CLOEXEC, 0)
                                : ::open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) fail();
    return;
  }
  if (exists && std::filesystem::is_symlink(path_)) path_ = std::filesystem::canonical(path_);
  temporary_ = path_.parent_path() /
               fmt::format(".{}.{}.part", path_.filename().string().substr(0, 200), getpid());
  replace_unfinished(nullptr, temporary_.c_str());
  descriptor_ =
      ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, exists ? 0600 : 0666);
  if (descriptor_ < 0) {
    replace_unfinished(temporary_.c_str(), nullptr);
    fail();
  }
  if (!exists) return;
  // Only root may give a file away, and some file systems have no owners or modes at all.
  if (::fchown(descriptor_, old.st_uid, old.st_gid) != 0)
    std::ignore = ::fchown(descriptor_, -1, old.st_gid);
  ::fchmod(descriptor_, old.st_mode & 0777);
}

WholeFile::~WholeFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (temporary_.empty()) return;
  ::unlink(temporary_.c_str());
  replace_unfinished(temporary_.c_str(), nullptr);
}

void WholeFile::write(std::string_view bytes) {
  constexpr std::size_t piece = 1 << 20;
  for (; !bytes.empty(); bytes.remove_prefix(std::min(bytes.size(), piece))) {
    gathered_ += bytes.substr(0, piece);
    if (gathered_.size() >= piece) flush();
  }
}

void WholeFile::flush() {
  if (!write_all(descriptor_, gathered_)) fail();
  gathered_.clear();
}

void WholeFile::commit() {
  flush();
  // Network file systems report a full disk or a quota only here.
  if (!temporary_.empty() && ::fsync(descriptor_) != 0 && errno != EINVAL) fail();
  if (::close(std::exchange(descriptor_, -1)) != 0) fail();
  if (!temporary_.empty() && ::rename(temporary_.c_str(), path_.c_str()) != 0) fail();
}

void WholeFile::fail() const {
  const char* cause = std::strerror(errno);
  throw run_failure("cannot write {}: {}", printable(path_.string()), cause);
}

void write_whole(const std::filesystem::path& path, std::string_view bytes) {
  WholeFile file(path);
  file.write(bytes);
  file.commit();
}

void require_writable(const std::filesystem::path& path) {
  // Opening and closing a named pipe would end its reader.
  if (is_stream(path)) return;
  try {
    const WholeFile unused(path);
  } catch (const Error& error) {
    throw bad_input("{}", error.what());
  }
}

void discard_unfinished_files() {
  for (const std::atomic<const char*>& place : unfinished_files) {
    if (const char* name = place; name != nullptr) ::unlink(name);
  }
}

}  // namespace overlap
