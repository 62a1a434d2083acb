#pragma once

#include <set>

#include "traces/diagnosis/job_model.h"

/// Advice is a table. Each row names the evidence that it needs, and a finding that no row fits
/// gives its facts alone.
namespace overlap::traces {

enum class Fact : std::uint8_t {
  // Of the job.
  on_gpu,
  ddp,
  fsdp,
  cuda_graphs,
  python_stacks,
  pipeline,
  all_ranks,  ///< so that waiting can be told from transferring
  // Of the place that loses the time.
  unnamed,  ///< the trace has no name for it, or only that of a whole pass
  users_code,
  optimizer_on_gpu,
  empties_cache,
  data_loader,
  no_loader_workers,
  reads_a_value,   ///< as .item() does
  synchronizes,    ///< in so many words
  moves_a_tensor,  ///< as .to() does
  pageable,
  between_host_and_gpu,
  checkpoint,
  compiles,
  fused,
  // Of the collectives.
  all_reduce,
  all_gather,
  all_to_all,
  between_layers,
  gradients,
  ddps,  ///< they are its buckets
  fp32,
  // The setting that gains most in a replay.
  bucket_cap_gains,
  no_sync_gains,
  keeping_weights_gains,
  half_gains,
};
using Evidence = std::set<Fact>;

/// What is known of a job, and of one place in it.
Evidence evidence_in(const JobModel& job, const CodePlace& place);

/// Sets `advice` and `change` from the first row that fits the finding's cause and reason. A
/// row's `{what_if}` stands for the finding's.
void advise(Finding& finding, const Evidence& evidence);

}  // namespace overlap::traces
