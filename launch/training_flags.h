#pragma once

#include "launch/layout_flags.h"
#include "launch/shared_flags.h"
#include "planner/layouts/layout_search.h"
#include "profiler/predict/prediction.h"

namespace overlap::launch {

/// What a command trains where no flag says otherwise.
struct TrainingDefaults {
  workloads::Model model;
  std::int64_t seq_len = 0;
  std::int64_t batch = 0;

  /// GPT-2 on a GPU, and on a CPU a small model that answers in seconds.
  static TrainingDefaults of_step(bool for_cpu);
};

/// The flags of `step`, which `estimate` and `checkpoint` have too.
class TrainingFlags {
 public:
  /// `any_hardware` adds the flags for a machine other than this one.
  void declare(Flags& flags, bool any_hardware);
  /// Settles `prediction`. Returns a Training for each bucket size, for this rank.
  std::vector<workloads::Training> resolve(Session& session,
                                           TrainingDefaults (*defaults_for)(bool cpu));

  /// For `plan`, where the layout's flags pin a choice.
  planner::LayoutSearch resolve_search(Session& session);

  /// With its tree cut to --depth.
  Json encoded(results::StepCase result) const;

  profiler::StepOptions options;
  profiler::Settings settings;
  profiler::Target target;
  std::optional<profiler::Prediction> prediction;
  LayoutFlags layout;
  std::optional<int> node_size;  ///< for `hsdp`, where it is not the job's or the target's

 private:
  workloads::Layout settled_layout(Session& session) const;
  workloads::Training training_for(Session& session, const workloads::Layout& chosen,
                                   const TrainingDefaults& defaults);

  std::string model_;
  workloads::Sizes sizes_;
  std::optional<std::int64_t> seq_len_, batch_, accumulate_;
  double dropout_ = 0;
  std::optional<DType> dtype_;
  op::Optimizer optimizer_ = op::Optimizer::adamw;
  std::optional<double> lr_;
  std::vector<std::int64_t> bucket_sizes_;
  std::optional<std::int64_t> budget_bytes_;
  std::optional<int> depth_;
};

}  // namespace overlap::launch
