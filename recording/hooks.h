#pragma once

#include <filesystem>
#include <string>
#include <vector>

/// Gets the Python code of hooks/ into a job's processes. It is copied into the recording's folder,
/// which other hosts have to see anyway, and that copy goes first on PYTHONPATH.
namespace overlap::recording {

struct HookSettings {
  int skip = 5;
  int steps = 5;  ///< that are traced
  bool measure_overlap = false;
  int rounds = 12;
};

class Hooks {
 public:
  Hooks(const std::filesystem::path& recording, const HookSettings& settings);

  /// The environment that this program was started with, and the hooks.
  std::vector<std::string> environment() const;
  /// The same command, told to pass PYTHONPATH on to other hosts where it would not.
  static std::vector<std::string> with_forwarding(std::vector<std::string> command);

  bool saw_pytorch() const;
  /// What kept them from starting in a process that did import it, if anything.
  std::string error() const;
  /// Tells them that the SIGTERM which follows is ours.
  void announce_stop() const;
  void remove() const;

 private:
  std::filesystem::path folder_;
};

}  // namespace overlap::recording
