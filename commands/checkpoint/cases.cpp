#include <algorithm>
#include <cmath>

#include "results/step_case.h"

namespace overlap::results {
namespace {

/// cuDNN's backward pass adds in an order that differs from run to run, so the same plan twice
/// gives losses that differ a little. They may do so by this share of what training has moved the
/// loss.
constexpr double kRoundingShareOfProgress = 0.02;

bool have_same_losses(const Timed& one, const Timed& other) {
  const bool rounds_alike = one.attention_method != "cuDNN";
  double progress = 0;
  return std::ranges::equal(one.losses, other.losses, [&](Number a, Number b) {
    if (!a.known() || !b.known()) return a.known() == b.known();
    progress = std::max(progress, std::abs(a - one.losses[0]));
    return std::abs(a - b) <= (rounds_alike ? 0 : kRoundingShareOfProgress * progress);
  });
}

void compare_losses(Json& document) {
  std::vector<Timed> plans = Launch(document).cases_as<Timed>();
  std::erase_if(plans, [](const Timed& plan) { return plan.losses.empty(); });
  SameLosses found;
  if (plans.size() > 1) {
    found.same_losses = std::ranges::all_of(
        plans, [&](const Timed& plan) { return have_same_losses(plans[0], plan); });
  }
  put(document, found);
}

/// Its plans are predicted, and unless --plan-only is given they are also run.
CaseKind checkpoint_kind() {
  CaseKind kind = step_kind(CaseKind::Origin::predicted);
  kind.type = typeid(CheckpointCase);
  kind.origin = CaseKind::Origin::measured;
  kind.times = keys_of(&CheckpointCase::step_s, &CheckpointCase::predicted_s);
  kind.add_verdicts = compare_losses;
  return kind;
}

const bool kCheckpointCases = case_kinds().add("checkpoint", checkpoint_kind());

}  // namespace
}  // namespace overlap::results
