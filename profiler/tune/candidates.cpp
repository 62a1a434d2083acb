#include "profiler/tune/candidates.h"

#include <algorithm>
#include <random>

namespace overlap::profiler {
namespace {

constexpr std::size_t kMostCandidates = 100;

struct Combination {
  Settings settings;
  int changes = 0;
  bool reconnects = false;
};

std::vector<std::string> other_values(Job& job, const Knob& knob, const Settings& base,
                                      const backends::Tuned& tuned) {
  if (knob.only_independent && tuned.coupled) return {};
  std::vector<std::string> values = knob.worth_trying(tuned);
  if (knob.pinned && !values.empty()) {
    if (const std::string reason = first_text(job, knob.pinned(tuned)); !reason.empty()) {
      job.notices.push_back(fmt::format("not tried: {}. {}", knob.flag(), reason));
      return {};
    }
  }
  std::erase_if(values, [&](const std::string& value) {
    if (value == base.text(knob.key)) return true;
    if (!knob.obstacle || value.empty()) return false;
    const std::string obstacle = first_text(job, knob.obstacle(value, tuned.device));
    if (!obstacle.empty()) job.notices.push_back("not tried: " + obstacle);
    return !obstacle.empty();
  });
  return values;
}

}  // namespace

Candidates list_candidates(Job& job, const Settings& base, const backends::Tuned& tuned) {
  std::vector<Combination> all{{base}};
  for (const Knob* knob : knobs_of(tuned.device.backend)) {
    const std::size_t before = all.size();
    for (const std::string& value : other_values(job, *knob, base, tuned)) {
      for (std::size_t i = 0; i < before; ++i) {
        // So that the communicators of the single changes serve every combination.
        if (all[i].reconnects && knob->of_communicator) continue;
        Combination wider{all[i].settings, all[i].changes + 1,
                          all[i].reconnects || knob->of_communicator};
        knob->set(wider.settings, value);
        all.push_back(std::move(wider));
      }
    }
  }
  const auto combined =
      std::stable_partition(all.begin(), all.end(), [](auto& c) { return c.changes <= 1; });
  std::shuffle(combined, all.end(), std::mt19937(1));
  std::stable_sort(combined, all.end(), [](auto& a, auto& b) { return a.changes < b.changes; });

  Candidates candidates{.before_combinations = static_cast<std::size_t>(combined - all.begin())};
  for (std::size_t i = 0; i < std::min(all.size(), kMostCandidates); ++i)
    candidates.all.push_back(all[i].settings);
  return candidates;
}

}  // namespace overlap::profiler
