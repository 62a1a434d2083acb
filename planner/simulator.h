#pragma once

#include "planner/cost_model.h"
#include "planner/links.h"
#include "results/step_case.h"
#include "traces/timeline.h"

namespace overlap::planner {

/// Everything that a prediction rests on.
struct Machine {
  OpCost local;
  Links links;
  double launch_s = 0;  ///< the host's time to issue one op
  std::int64_t workspace_bytes = 0;
};

struct Simulation {
  results::OpSpans spans;  ///< one iteration, from time zero
  double compute_s = 0;    ///< alone
  double comm_s = 0;       ///< alone
  double both_s = 0;
};

/// Plays some ranks' Programs; a rank that is not among them is never waited for. An op starts once
/// it is issued, its stream is free, what it waits for has ended, and for a call, once its partners
/// are as far. While both sides of a rank run, each runs slower, and ops of one side share the
/// device equally. A Simulation for each Program.
std::vector<Simulation> simulate(std::span<const Program> ranks, const Machine& machine);

/// Where all ranks are alike.
inline Simulation simulate(const Program& program, const Machine& machine) {
  return simulate(std::span(&program, 1), machine)[0];
}

results::StepCase predicted_case(const results::Trained& trained, std::span<const Program> stages,
                                 const Machine& machine, std::span<const Simulation> simulations);

traces::Timeline predicted_timeline(const Program& program, const Simulation& simulation,
                                    const std::string& device, int ranks);

}  // namespace overlap::planner
