#include "launch/endings.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <exception>

#include "support/error.h"
#include "support/process.h"
#include "support/whole_file.h"

namespace overlap::launch {
namespace {

/// How long a signal waits for a reader that takes nothing.
constexpr unsigned kReaderPatienceS = 5;

std::atomic<bool> holding_signals = false;
std::atomic<int> held_signal = 0;

void die_tidily(int signal) {
  discard_unfinished_files();
  if (held_signal != 0) signal = held_signal;
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void hold_or_die(int signal) {
  if (!holding_signals) return die_tidily(signal);
  if (held_signal.exchange(signal) == 0) alarm(kReaderPatienceS);
}

/// Freeing a JSON document takes memory, so running out of it can happen where no `catch` helps.
[[noreturn]] void end_on_uncaught() {
  discard_unfinished_files();
  const char* cause = "an internal error";
  try {
    if (const std::exception_ptr thrown = std::current_exception()) std::rethrow_exception(thrown);
  } catch (const std::bad_alloc&) {
    cause = "out of host memory";
  } catch (const std::exception& exception) {
    cause = exception.what();
  }
  for (const char* piece : {"overlap: ", cause, "\n"}) write_all(STDERR_FILENO, piece);
  _exit(static_cast<int>(Exit::run_failed));
}

}  // namespace

void prepare_for_bad_endings() {
  // The next file to be opened would take a closed stream's place, and get its output.
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(descriptor, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
  std::signal(SIGXFSZ, SIG_IGN);
  const auto handle = [](int signal, void (*handler)(int)) {
    if (std::signal(signal, handler) == SIG_IGN) std::signal(signal, SIG_IGN);  // as under nohup
  };
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2}) handle(signal, hold_or_die);
  for (const int signal : {SIGQUIT, SIGPIPE, SIGALRM, SIGXCPU}) handle(signal, die_tidily);
  std::set_terminate(end_on_uncaught);
}

void hold_signals() {
  holding_signals = true;
  if (held_signal != 0) alarm(kReaderPatienceS);
}

void obey_held_signal() {
  holding_signals = false;
  if (held_signal != 0) die_tidily(held_signal);
}

}  // namespace overlap::launch
