#include "profiler/predict/plan.h"

#include "planner/layouts/command_lines.h"
#include "support/clock.h"
#include "support/units.h"

namespace overlap::profiler {

Json plan_layouts(Prediction& prediction, const planner::LayoutSearch& search,
                  const CommonFlags& common) {
  const planner::CostInputs inputs = prediction.cost_inputs(search.training, {}, Mode::cost_model);
  prediction.session.progress("searching layouts");
  const std::int64_t start_ns = now_ns();
  planner::Found found = planner::search_layouts(search, inputs, describe);
  Json cases = Json::array();
  for (auto& [training, step] : found.layouts) {
    if (cases.empty()) {
      const planner::StepModel model(training, inputs.software);
      step = planner::forecast(model, inputs, describe(training), /*details=*/true);
    }
    prediction.label(step, inputs);
    if (cases.empty() && found.unsimulated_s < step.step_s) {
      const std::string line = fmt::format(
          "the search ended before it had ruled out every layout. None of the rest takes less "
          "than {}; pin a choice to search more of its kind",
          format_seconds(found.unsimulated_s));
      step.assumptions.push_back(line);
      if (found.unsimulated_s < step.step_interval_s.low) prediction.session.warn(line + ".");
    }
    results::Planned planned{common.of_estimate, common.of_step,
                             planner::megatron_flags(training, inputs.software),
                             planner::torchtitan_flags(training, inputs.software)};
    for (const std::string& word : planner::own_flags(training)) {
      planned.flags.push_back(word);
      planned.step_flags.push_back(word);
    }
    if (training.layout.has_buckets() && training.bucket_bytes != search.training.bucket_bytes)
      planned.step_flags.insert(planned.step_flags.end(),
                                {"--bucket-size", std::to_string(training.bucket_bytes)});
    cases.emplace_back(encode(step)).update(encode(planned));
  }
  found.summary.planning_s = seconds_since(start_ns);
  prediction.session.update(encode(found.summary));
  return cases;
}

}  // namespace overlap::profiler
