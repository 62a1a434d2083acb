#include "results/step_case.h"

namespace overlap::results {
namespace {

/// Layouts are equally fast where the error of their difference does not tell them apart.
CaseKind plan_kind() {
  CaseKind kind = step_kind(CaseKind::Origin::predicted);
  kind.add_verdicts = [](Json& document) {
    rank_steps(document, [](const StepCase& step, const StepCase& best) {
      if (step.hardware != best.hardware || step.world_size != best.world_size) return false;
      // Earlier releases knew only the error of one prediction.
      if (!best.difference_error.known()) return step.step_s <= best.step_interval_s.high;
      return step.memory_verdict == best.memory_verdict &&
             step.step_s <= best.step_s * (1 + best.difference_error);
    });
  };
  return kind;
}

const bool kPlanCases = case_kinds().add("plan", plan_kind());

}  // namespace
}  // namespace overlap::results
