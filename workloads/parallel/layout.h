#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "workloads/parallel/pipeline_schedule.h"

/// The degrees and kinds of parallelism, and which of them can work together.
namespace overlap::workloads {

enum class Parallel { none, ddp, fsdp, zero1, hsdp };
enum class Recompute { none, selective, full };
enum class CommOverlap { none, dp, all };

std::vector<std::string> parallel_names();
std::vector<std::string> recompute_names();
std::vector<std::string> comm_overlap_names();

/// How a step is spread over ranks. What `tp`, `pp` and `cp` leave of them is `dp`.
struct Layout {
  int tp = 1, pp = 1, cp = 1, ep = 1;
  int virtual_stages = 1;  ///< chunks of the model on each stage of the pipeline
  bool sequence_parallel = false;
  /// With `none`, each rank trains by itself, unless the model is split: then it means `ddp`.
  Parallel parallel = Parallel::none;
  Recompute recompute = Recompute::none;
  CommOverlap comm_overlap = CommOverlap::dp;
  int node_size = 8;  ///< the ranks of a node, within which `hsdp` shards
  int etp = 0;        ///< the ranks that split one expert; 0 for `tp`
  ScheduleKind schedule = ScheduleKind::one_f_one_b;
  std::vector<std::int64_t> stage_layers;  ///< as in a Pipeline

  bool splits_model() const { return tp > 1 || pp > 1 || cp > 1 || ep > 1 || etp > 1; }
  bool communicates() const { return splits_model() || parallel != Parallel::none; }
  bool has_buckets() const { return parallel == Parallel::ddp || parallel == Parallel::zero1; }
  bool operator==(const Layout&) const = default;
};

/// The parts of a Layout that the user gave. `plan` searches the rest, and other commands take
/// defaults.
struct LayoutChoices {
  std::optional<int> tp, pp, cp, ep, etp, virtual_stages;
  std::optional<ScheduleKind> schedule;
  std::vector<std::int64_t> stage_layers;
  std::optional<bool> sequence_parallel;
  std::optional<Parallel> parallel;
  std::optional<Recompute> recompute;
  std::optional<CommOverlap> comm_overlap;

  /// `stage_layers` gives `pp` or `virtual_stages` where that is left out.
  Layout with_defaults() const;
};

/// "0,1x126,0", where `1x126` stands for so many ones. The second is the way back, and refuses any
/// other text.
std::string stage_layers_text(const std::vector<std::int64_t>& layers);
std::vector<std::int64_t> parse_stage_layers(const std::string& text);

struct Training;

/// Why its layout cannot work. Empty where it can.
std::string obstacle(const Training& training);

/// Where no `etp` is given and `tp` cannot be it, the largest that makes the layout work, if any.
std::optional<int> etp_that_works(Training training);

/// Refuses a layout that cannot work, with the flags of the nearest that would.
void require_workable(const Training& training);

}  // namespace overlap::workloads
