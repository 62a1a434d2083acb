#include "recording/hooks.h"

#include <algorithm>
#include <fstream>

#include "recording/rank_log.h"
#include "support/environment.h"
#include "support/error.h"
#include "support/files.h"
#include "support/process.h"
#include "support/text.h"
#include "support/whole_file.h"

namespace overlap::recording {
namespace {

/// Enough for a median, which shows what tracing adds to a step.
constexpr int kUntracedSteps = 3;

}  // namespace

Hooks::Hooks(const std::filesystem::path& recording, const HookSettings& settings)
    : folder_(std::filesystem::canonical(recording) / ".hooks") {
  if (folder_.string().find(':') != std::string::npos) {
    throw bad_input("PYTHONPATH cannot hold {}, which has a colon. Choose another --base-dir.",
                    printable(folder_.string()));
  }
  std::filesystem::copy(install_prefix() / "share" / "overlap" / "hooks", folder_,
                        std::filesystem::copy_options::recursive);
  std::filesystem::create_directory(logs_folder(recording));
  std::filesystem::create_directory(watch_folder(recording));
  // The first timed step of a measurement goes to comparing the ranks' orders of calls.
  const int timed_steps = settings.measure_overlap ? 2 * settings.rounds + 1 : kUntracedSteps;
  write_whole(folder_ / "settings.json", pretty_json({{"skip", settings.skip},
                                                      {"steps", settings.steps},
                                                      {"measure_overlap", settings.measure_overlap},
                                                      {"timed_steps", timed_steps}}));
}

std::vector<std::string> Hooks::environment() const {
  // `environ` has what this program changed for its own MPI.
  std::vector<std::string> all = split(read_system_file("/proc/self/environ"), '\0');
  std::erase_if(all, [](auto& entry) { return entry.empty() || entry.starts_with("PYTHONPATH="); });
  const std::string own = variable("PYTHONPATH");
  all.push_back("PYTHONPATH=" + folder_.string() + (own.empty() ? "" : ":" + own));
  return all;
}

std::vector<std::string> Hooks::with_forwarding(std::vector<std::string> command) {
  const std::string program = std::filesystem::path(command[0]).filename();
  if (!program.starts_with("mpirun") && !program.starts_with("mpiexec")) return command;
  // Open MPI refuses -x beside this list, and other MPIs pass on all of the environment.
  if (is_set("OMPI_MCA_mca_base_env_list") || std::ranges::count(command, "mca_base_env_list") > 0)
    return command;
  if (output_of({command[0], "--version"}).find("open-mpi.org") != std::string::npos)
    command.insert(command.begin() + 1, {"-x", "PYTHONPATH"});
  return command;
}

bool Hooks::saw_pytorch() const { return std::filesystem::exists(folder_ / "imported_pytorch"); }

std::string Hooks::error() const { return read_system_file(folder_ / "error"); }

void Hooks::announce_stop() const { std::ofstream(folder_ / "stopped").flush(); }

void Hooks::remove() const {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

}  // namespace overlap::recording
