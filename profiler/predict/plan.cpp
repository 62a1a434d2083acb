#include "profiler/predict/plan.h"

#include "planner/command_lines.h"
#include "support/clock.h"

namespace overlap::profiler {

Json plan_layouts(Prediction& prediction, const planner::LayoutSearch& search,
                  const CommonFlags& common) {
  const planner::Basis basis = prediction.basis(search.training, {}, Mode::cost_model);
  prediction.session.progress("searching layouts");
  const std::int64_t start_ns = now_ns();
  planner::Found found = planner::search_layouts(search, basis, describe);
  Json cases = Json::array();
  for (auto& [training, step] : found.layouts) {
    if (cases.empty()) {
      planner::StepModel model(training, basis.software);
      step = planner::forecast(model, basis, describe(training), /*details=*/true);
    }
    prediction.label(step, basis);
    results::Planned planned{common.of_estimate, common.of_step,
                             planner::megatron_flags(training, basis.software),
                             planner::torchtitan_flags(training, basis.software)};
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
