#include "launch/endings.h"

#include <fcntl.h>

#include <csignal>
#include <exception>

#include "support/error.h"
#include "support/process.h"
#include "support/whole_file.h"

namespace overlap::launch {
namespace {

void die_tidily(int signal) {
  discard_unfinished_files();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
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
  for (const int signal :
       {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGALRM, SIGXCPU, SIGUSR1, SIGUSR2}) {
    if (std::signal(signal, die_tidily) == SIG_IGN) std::signal(signal, SIG_IGN);  // as under nohup
  }
  std::set_terminate(end_on_uncaught);
}

}  // namespace overlap::launch
