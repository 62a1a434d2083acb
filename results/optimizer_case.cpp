#include "results/optimizer_case.h"

#include <algorithm>

namespace overlap::results {

void judge_losses(std::vector<OptimizerCase>& forms, DType dtype) {
  const double tolerance = (is_half(dtype) ? 4 : 64) * epsilon_of(dtype);
  const auto close = [&](double a, double b) { return std::abs(a - b) <= tolerance * std::abs(b); };
  std::vector<OptimizerCase*> finite;
  for (OptimizerCase& form : forms) {
    form.finite = std::ranges::all_of(form.losses, &Number::known);
    form.tolerance = tolerance;
    if (*form.finite) finite.push_back(&form);
  }
  if (finite.size() < 2) return;
  for (OptimizerCase* form : finite)
    form->agrees = std::ranges::equal(form->losses, finite[0]->losses, close);
}

}  // namespace overlap::results
