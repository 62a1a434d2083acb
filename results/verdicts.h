#pragma once

#include "results/overlap_case.h"

/// What follows from one launch's figures. Reports only put it into words.
namespace overlap::results {

/// Both together, against one after the other.
enum class Outcome { unknown, slower, no_gain, gain };
NLOHMANN_JSON_SERIALIZE_ENUM(Outcome, {{Outcome::unknown, "unknown"},
                                       {Outcome::slower, "slower"},
                                       {Outcome::no_gain, "no_gain"},
                                       {Outcome::gain, "gain"}})

enum class Cause {
  noise,
  little_compute,
  all_hidden,
  compute_covered,
  one_queue,
  slower_compute,
  slower_collective,
  longer_collective
};
NLOHMANN_JSON_SERIALIZE_ENUM(Cause, {{Cause::noise, "noise"},
                                     {Cause::little_compute, "little_compute"},
                                     {Cause::all_hidden, "all_hidden"},
                                     {Cause::compute_covered, "compute_covered"},
                                     {Cause::one_queue, "one_queue"},
                                     {Cause::slower_compute, "slower_compute"},
                                     {Cause::slower_collective, "slower_collective"},
                                     {Cause::longer_collective, "longer_collective"}})

enum class Remedy { less_noise, nothing, less_data, more_queues, spare_core, fewer_sms, priority };
NLOHMANN_JSON_SERIALIZE_ENUM(Remedy, {{Remedy::less_noise, "less_noise"},
                                      {Remedy::nothing, "nothing"},
                                      {Remedy::less_data, "less_data"},
                                      {Remedy::more_queues, "more_queues"},
                                      {Remedy::spare_core, "spare_core"},
                                      {Remedy::fewer_sms, "fewer_sms"},
                                      {Remedy::priority, "priority"}})

/// Of a case of `run`.
struct Diagnosis {
  Outcome outcome{};
  Cause why{};
  Remedy to_change{};
  bool timeline_misleads = false;  ///< a trace shows much more overlap than there is gain
  OVERLAP_KEYS(outcome, why, to_change, timeline_misleads)
};

/// Of a case of `step` or `estimate`, among its launch's.
struct Standing {
  bool fastest = false;
  bool as_fast = false;  ///< within the noise of the fastest
  OVERLAP_KEYS(fastest, as_fast)
};

/// Of a launch of `checkpoint`.
struct SameLosses {
  Nullable<bool> same_losses;  ///< not known unless two plans ran
  OVERLAP_KEYS(same_losses)
};

/// Adds these, and the hosts' health, to a document, which an earlier release may have written.
void add_verdicts(Json& document);

}  // namespace overlap::results
