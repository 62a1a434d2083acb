#pragma once

#include "support/record.h"

/// What `record` adds to the document of `analyze`.
namespace overlap::recording {

/// Why some communication was not made to wait.
OVERLAP_ENUM(LeftOut, other, point_to_point, unlike_order, cuda_graph, other_thread, timed_out)

/// Of the collectives that were made to wait. Times are medians over the steps of each kind.
struct MeasuredOverlap {
  Seconds step_s, in_turn_s, comm_s;
  Share hidden_share;
  Range<Share> hidden_share_interval;
  Count rounds;       ///< each is one step of each kind
  Count collectives;  ///< that a rank waited for in a step
  std::vector<LeftOut> left_out;
  Text no_figure;  ///< why not
  OVERLAP_KEYS(step_s, in_turn_s, comm_s, hidden_share, hidden_share_interval, rounds, collectives,
               left_out, no_figure)
};

struct RecordedJob {
  Count ranks, world_size;
  Text pytorch;
  Text steps_marked_by;  ///< optimizer, backward or collectives
  Count first_traced_step, traced_steps;
  Seconds untraced_step_s;
  OVERLAP_KEYS(ranks, world_size, pytorch, steps_marked_by, first_traced_step, traced_steps,
               untraced_step_s)
};

struct Slowdown {
  Count step;       ///< the first slow one
  Count last_step;  ///< not known where it lasted to the end
  Change change;
  Seconds before_s, step_s;       ///< medians
  std::vector<Count> ranks;       ///< that arrive late. None where no rank stands out
  Text traces;                    ///< the folder, within the recording's, that --when-slower filled
  Json findings = Json::array();  ///< as from `compare` of the healthy traces with those
  OVERLAP_KEYS(step, last_step, change, before_s, step_s, ranks, traces, findings)
};

struct WatchedSteps {
  Count first_step, last_step;
  Seconds step_s;  ///< the median
  OVERLAP_KEYS(first_step, last_step, step_s)
};

struct StepHistory {
  std::vector<Slowdown> slowdowns;
  Nullable<WatchedSteps> watched;
  OVERLAP_KEYS(slowdowns, watched)
};

struct Recording {
  RecordedJob recorded;
  Nullable<MeasuredOverlap> measured_overlap;
  OVERLAP_KEYS(recorded, measured_overlap)
};

}  // namespace overlap::recording
