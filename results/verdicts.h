#pragma once

#include "results/overlap_case.h"

/// What follows from one launch's figures. Reports only put it into words.
namespace overlap::results {

/// Both together, against one after the other.
OVERLAP_ENUM(Outcome, unknown, slower, no_gain, gain)

OVERLAP_ENUM(Cause, noise, little_compute, all_hidden, compute_covered, one_queue, slower_compute,
             slower_collective, longer_collective, one_piece, small_pieces, first_and_last_piece,
             slowed_pieces)

OVERLAP_ENUM(Remedy, less_noise, nothing, less_data, more_queues, spare_core, fewer_sms, priority,
             copy_engines, more_chunks, fewer_chunks, less_memory_traffic)

/// Of a case of `run`.
struct Diagnosis {
  Outcome outcome{};
  Cause why{};
  Remedy to_change{};
  bool timeline_misleads = false;  ///< a trace shows much more overlap than there is gain
  OVERLAP_KEYS(outcome, why, to_change, timeline_misleads)
};

/// Of a case of `step`, `estimate` or `plan`, among its launch's.
struct Standing {
  bool fastest = false;
  bool as_fast = false;  ///< within the noise of the fastest, or for `plan` its error
  OVERLAP_KEYS(fastest, as_fast)
};

/// Of a launch of `checkpoint`.
struct SameLosses {
  Nullable<bool> same_losses;  ///< not known unless two plans ran
  OVERLAP_KEYS(same_losses)
};

/// Adds these, and the hosts' health, to a document, which an earlier release may have written.
void add_verdicts(Json& document);

/// Whether the device was a CPU: the cpu back end's, or one that SYCL drove.
bool ran_on_cpu(const Environment& job);

}  // namespace overlap::results
