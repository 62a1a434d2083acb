#pragma once

#include <algorithm>
#include <bitset>

#include "planner/cost_model.h"
#include "planner/links.h"
#include "planner/meetings.h"
#include "program/order.h"
#include "results/step_case.h"
#include "traces/timeline.h"

namespace overlap::planner {

/// Everything that a prediction rests on.
struct Machine {
  OpCost local;
  Links links;
  double launch_s = 0;  ///< the host's time to issue one op
  std::int64_t workspace_bytes = 0;
  double module_s = 0;  ///< and to enter a module
  OpCost slowdown;      ///< where empty, the links' one factor
};

struct Played {
  double issued_s = 0, start_s = 0, end_s = 0;
};

struct Simulation {
  std::vector<Played> ops;  ///< one iteration, from time zero
  double compute_s = 0;     ///< alone
  double comm_s = 0;        ///< alone
  double both_s = 0;

  results::OpSpans spans() const;
};

/// The kinds of parallelism, as a ProcessGroup's `axis` names them. The last stands for any other.
inline constexpr std::array<std::string_view, 6> kAxes{"dp", "tp", "pp", "cp", "ep", ""};
using Axes = std::bitset<kAxes.size()>;

inline std::uint8_t axis_index(std::string_view axis) {
  return static_cast<std::uint8_t>(std::find(kAxes.begin(), kAxes.end() - 1, axis) - kAxes.begin());
}

/// What takes time in a play. The rest keeps its place in the order, and takes none.
struct WhatIf {
  bool computes = true;
  Axes axes = ~Axes();  ///< whose calls do
  bool hands_off = true;
  bool slows = true;  ///< whether each side slows the other
  bool meets = true;  ///< whether a call waits for its partners
};

/// Plays some ranks' Programs; a rank that is not among them is never waited for. An op starts once
/// it is issued, its stream is free, what it waits for has ended, and for a call, once its partners
/// are as far. While both sides of a rank run, each runs slower. Ops share equally what they have
/// in common: the device, a node's links, or the network.
class Simulator {
 public:
  /// `ranks` must outlive it. Unless they play `together`, none ever waits for another.
  explicit Simulator(std::span<const Program> ranks, bool together = true);

  /// For the plays that follow.
  void use(const Machine& machine);
  /// A Simulation for each Program, without the times alone.
  std::vector<Simulation> play(const WhatIf& what_if) const;

  /// What playing an op takes.
  struct Task {
    enum class Resource : std::uint8_t { device, node, network };
    double cost_s = 0;
    double issue_s = 0;  ///< of the host's time
    /// On the device, the share more that it takes beside a full load. On a link, its load.
    double contention = 0;
    int stream = 0;
    Resource resource = Resource::device;
    std::uint8_t axis = 0;
    bool handoff = false;
    int holds_host_at = -1;  ///< of a handoff: the first op that is not issued ahead while it waits
  };

 private:
  std::span<const Program> ranks_;
  std::optional<Meetings> meetings_;
  std::vector<Waits> waits_;
  std::vector<std::vector<Task>> tasks_;
  double comm_slowdown_ = 1;
};

/// Both sides together, and each alone.
std::vector<Simulation> simulate(std::span<const Program> ranks, const Machine& machine);

/// Where all ranks are alike.
inline Simulation simulate(const Program& program, const Machine& machine) {
  return simulate(std::span(&program, 1), machine)[0];
}

traces::Timeline predicted_timeline(const Program& program, const Simulation& simulation,
                                    const std::string& device, int ranks);

}  // namespace overlap::planner
