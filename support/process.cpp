#include "support/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <poll.h>
#include <array>
#include <cstring>
#include <thread>

#include "support/error.h"
#include "support/text.h"

namespace overlap {

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
    if (written > 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd room{descriptor, POLLOUT};
      poll(&room, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

std::vector<char*> exec_arguments(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::string output_of(std::vector<std::string> words) {
  const auto refusal = [&](int cause) {
    return run_failure("cannot start {}: {}", printable(words[0]), std::strerror(cause));
  };
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw refusal(errno);
  const Descriptor reading(ends[0]);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int status = posix_spawnp(&child, words[0].c_str(), &actions, nullptr,
                                  exec_arguments(words).data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (status != 0) throw refusal(status);
  std::thread([child] { waitpid(child, nullptr, 0); }).detach();

  std::string text;
  std::array<char, 4096> block{};
  for (ssize_t got = 0; (got = read(reading.get(), block.data(), block.size())) != 0;) {
    if (got < 0 && errno != EINTR) throw refusal(errno);
    if (got > 0) text.append(block.data(), got);
  }
  return text;
}

}  // namespace overlap
