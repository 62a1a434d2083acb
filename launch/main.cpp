#include <unistd.h>

#include "launch/command_line.h"
#include "launch/endings.h"
#include "launch/measuring_command.h"

namespace overlap::launch {
namespace {

Exit run_program(int count, char** arguments, Console& console) {
  Invocation invocation{{}, normalise_arguments(count, arguments), console};
  std::unique_ptr<Command> command;
  try {
    command = parse_command_line(invocation);
  } catch (const Error& error) {
    return refuse_arguments(error, console);
  }
  return command ? command->run(invocation) : Exit::done;
}

}  // namespace
}  // namespace overlap::launch

int main(int count, char** arguments) {
  using namespace overlap;
  launch::prepare_for_bad_endings();
  launch::Console console;
  try {
    prefer_own_mpi();
    console.muted = Launcher::detect().rank != 0;
    return static_cast<int>(launch::run_program(count, arguments, console));
  } catch (const std::exception& exception) {
    // A launcher ends the job when the first rank leaves, so the one that speaks must be first.
    if (console.muted) sleep(1);
    const Error error = as_error(exception);
    console.notice(error.what());
    return static_cast<int>(error.status());
  }
}
