#include "traces/diagnosis/settings_advice.h"

#include <fmt/format.h>

#include <algorithm>

#include "support/units.h"
#include "traces/diagnosis/wording.h"

namespace overlap::traces {
namespace {

/// A smaller gain, as a share of the step, is within a prediction's error.
constexpr double kLeastAdvisedGain = 0.02;
/// 16 bits change the numbers. A setting that does not comes first, if it gains this share as much.
constexpr double kLeastShareOfLossyGain = 0.5;

struct ReplayedSetting {
  Fact fact;
  JobChanges changes;
  double gain = 0;
};

/// The settings that would change these calls. The one that changes the numbers is last.
std::vector<ReplayedSetting> settings_for(FindingReason reason, const Evidence& evidence,
                                          const JobModel& job, const WhatIfModel& model,
                                          const std::vector<Stretch>& places) {
  if (reason == FindingReason::every_micro_batch) return {{Fact::no_sync_gains, {.no_sync = true}}};
  bool ddp = false, gathers = false, reduces_fp32 = false;
  for (const Stretch& stretch : places) {
    const Node& node = job.node_of(stretch);
    const CallPattern& pattern = model.pattern(stretch.rank, node.call);
    ddp |= pattern.is_ddps;
    gathers |= job.label_of(stretch).wrapper == WrapperWork::gathers_weights;
    reduces_fp32 |= pattern.reduces_gradients &&
                    job.ranks[stretch.rank]->calls.kind_of(node.call).dtype == "Float";
  }
  std::vector<ReplayedSetting> settings;
  // Without the gradients, a large bucket among others may be one tensor.
  if (ddp && (reason != FindingReason::bandwidth || model.knows_ddps_gradients())) {
    if (const std::optional<double> cap = model.best_bucket_cap_mb())
      settings.push_back({Fact::bucket_cap_gains, {.bucket_cap_mb = cap}});
  }
  // Without all ranks, a transfer may be waiting, which fewer bytes do not shorten.
  if (!evidence.contains(Fact::all_ranks)) return settings;
  if (gathers) settings.push_back({Fact::keeping_weights_gains, {.reshard_after_forward = false}});
  if (reduces_fp32) {
    // DDP has its hook for bf16 only on GPUs.
    const bool bf16 = !ddp || evidence.contains(Fact::on_gpu);
    settings.push_back({Fact::half_gains, {.reduce_dtype = bf16 ? DType::bf16 : DType::fp16}});
  }
  return settings;
}

}  // namespace

void advise_on_settings(Finding& finding, Evidence evidence, const JobModel& job,
                        const WhatIfModel& model, const std::vector<Stretch>& places) {
  const FindingReason reason = finding.reason.value_or(FindingReason::bandwidth);
  std::vector<ReplayedSetting> settings = settings_for(reason, evidence, job, model, places);
  for (ReplayedSetting& setting : settings) {
    if (model.obstacle_to(setting.changes).empty())
      setting.gain = job.gain_of(model.scenario_of(setting.changes));
  }
  const bool has_own_remedy =
      reason != FindingReason::bandwidth && reason != FindingReason::small_messages;
  std::erase_if(settings, [&](const ReplayedSetting& setting) {
    const bool is_remedy = has_own_remedy && setting.fact != Fact::half_gains;
    return setting.gain < (is_remedy ? kLeastGain : kLeastAdvisedGain) * job.usual_step_ns();
  });
  if (settings.size() > 1 && !has_own_remedy &&
      settings[0].gain < kLeastShareOfLossyGain * settings.back().gain)
    std::ranges::reverse(settings);
  auto other = settings.begin();
  if (other != settings.end() && !(has_own_remedy && other->fact == Fact::half_gains)) {
    const ReplayedSetting& best = *other++;
    evidence.insert(best.fact);
    finding.expected_gain_ns = best.gain;
    finding.what_if = best.changes.settings()[0];
  }
  advise(finding, evidence);
  if (other == settings.end()) return;
  add_sentence(
      finding.advice,
      fmt::format("{} would {}gain {}.",
                  other->fact == Fact::half_gains ? "Reducing gradients in 16 bits"
                                                  : other->changes.settings()[0],
                  finding.advice.empty() ? "" : "instead ", show(Unit::nanoseconds, other->gain)));
}

}  // namespace overlap::traces
