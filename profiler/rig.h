#pragma once

#include <array>
#include <list>

#include "backends/device.h"

namespace overlap::profiler {

using backends::Settings;

/// Connecting takes seconds, so Rigs whose settings differ only in other things share one of these.
class Communicators {
 public:
  std::shared_ptr<backends::Communicator>& for_settings(const Settings& settings);
  void clear() { all_.clear(); }

 private:
  // In the order in which they were made, which is the same on every rank.
  std::list<std::pair<Settings, std::shared_ptr<backends::Communicator>>> all_;
};

struct FusedVerdict {
  std::string refusal;  ///< empty where the fused kernels are used
  bool wrong = false;   ///< they ran, and gave other results
};

/// The streams, gate and communicator on which Programs run under one set of Settings.
class Rig {
 public:
  /// With `alone`, only one stream ever has work, and nothing is gated.
  Rig(Job& ranks, backends::Device& own, const Group& members, const Settings& chosen = {},
      bool alone = false, Communicators* kept = nullptr);

  backends::Stream& stream(StreamId id) { return *streams_[static_cast<int>(id)]; }
  backends::Gate& gate() { return *gate_; }
  /// Connects the ranks on the first call, which all must make together.
  backends::Communicator& communicator();
  void synchronize();

  Job& job;
  backends::Device& device;
  const Group group;
  const Settings settings;
  std::map<std::string, FusedVerdict> fused_verdicts;  ///< by shape

 private:
  bool alone_;
  Communicators* kept_;
  std::unique_ptr<backends::Gate> gate_;
  std::array<std::unique_ptr<backends::Stream>, 2> streams_;
  std::shared_ptr<backends::Communicator> communicator_;
};

/// Names what the job is doing, to the watchdog and to outside profilers, while it lives.
class Phase {
 public:
  Phase(Rig& rig, const std::string& name);
  Phase(const Phase&) = delete;
  Phase& operator=(const Phase&) = delete;
  ~Phase();

 private:
  Rig& rig_;
};

}  // namespace overlap::profiler
