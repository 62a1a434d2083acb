#pragma once

#include <list>

#include "planner/layouts/layout_search.h"
#include "profiler/calibration/cost_sources.h"

/// Turns what the user asked of `step`, `estimate`, `plan` or `checkpoint` into a training step,
/// with the defaults of the hardware that it is for.
namespace overlap::profiler {

/// What a command trains where no flag says otherwise.
struct TrainingDefaults {
  workloads::Model model;
  std::int64_t seq_len = 0;
  std::int64_t batch = 0;

  /// GPT-2 on a GPU, and on a CPU a small model that answers in seconds.
  static TrainingDefaults of_step(bool for_cpu);
};

class TrainingRequest {
 public:
  std::string model, family;
  workloads::Sizes sizes;
  std::optional<std::int64_t> seq_len, batch, accumulate, budget_bytes;
  double dropout = 0;
  std::optional<DType> dtype;
  std::optional<op::Optimizer> optimizer;
  std::optional<double> lr;
  workloads::LayoutChoices layout;
  std::optional<int> node_size;  ///< for `hsdp`, where it is not the job's or the target's
  std::vector<std::int64_t> bucket_sizes;
  std::optional<int> depth;  ///< of the module tree
  StepOptions options;
  Settings settings;
  Target target;  ///< has the first of each of the next two
  std::vector<std::string> all_hardware;
  std::vector<int> world_sizes;
  std::optional<double> measured_step_s, tokens;
  std::vector<double> gpu_hour_prices;  ///< one, or one for each hardware
  std::string profile_path;

  /// A request for each hardware and each world size. Only those can be resolved.
  std::list<TrainingRequest> for_each_cluster() const;

  /// Returns a Training for each bucket size, for this rank.
  std::vector<workloads::Training> resolve(Session& session,
                                           TrainingDefaults (*defaults_for)(bool cpu));
  /// For `plan`, where what `layout` has pins a choice.
  planner::LayoutSearch resolve_search(Session& session);
  /// Either of those two makes it.
  std::optional<CostSources> sources;

  /// With its tree cut to `depth`, and what `tokens` would cost.
  Json encoded(results::StepCase result) const;

 private:
  /// Makes `sources`, for the model if that is a workload file.
  void open_sources(Session& session, const workloads::Layout& chosen);
  workloads::Layout settled_layout(Session& session) const;
  workloads::Training training_for(Session& session, const workloads::Layout& chosen,
                                   const TrainingDefaults& defaults);
};

}  // namespace overlap::profiler
