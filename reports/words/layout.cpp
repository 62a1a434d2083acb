#include "reports/words/layout.h"

#include <algorithm>

#include "support/text.h"

namespace overlap::reports {
namespace {

using results::GroupTime;

bool only_data_parallel(const results::StepCase& step) {
  return std::ranges::all_of(step.groups,
                             [](const GroupTime& group) { return group.name == "dp"; });
}

/// A difference of two times is below zero only by noise.
std::string exposed_words(const GroupTime& group) {
  return group.exposed_s < 0 ? "none measurable" : show(group.exposed_s);
}

double bubble_share(const results::StepCase& step) {
  return step.bubble_s / (step.compute_s - step.optimizer_s.or_else(0));
}

double even_bubble(const results::StepCase& step) {
  return (step.mesh.pp - 1) / step.accumulate / step.virtual_stages;
}

bool splits_backward(const results::StepCase& step) {
  return !step.schedule.empty() && step.schedule != "1f1b";
}

std::string bubble_advice(const results::StepCase& step) {
  if (splits_backward(step))
    return "The bubble costs most. Raise --accumulate, even out --stage-layers, or lower --pp.";
  if (bubble_share(step) > 1.5 * even_bubble(step) + 0.05)
    return "The schedule does not explain so large a bubble. Ranks may share cores, or the work "
           "between two handoffs may be too short for their latency.";
  return "The bubble costs most. Raise --accumulate or --virtual-stages, or lower --pp.";
}

std::string group_advice(const results::StepCase& step, const std::string& axis) {
  if (axis == "dp")
    return step.comm_overlap == "none"
               ? "--comm-overlap dp runs it beside backward."
               : "More tokens on a rank, or a faster link, would hide more of it.";
  if (axis == "pp" && !(step.virtual_stages > 1) && !splits_backward(step))
    return "1F1B has no work to put beside a transfer; --virtual-stages with --comm-overlap all "
           "has.";
  if (step.comm_overlap != "all") return "--comm-overlap all runs it beside compute.";
  return fmt::format("Lower --{}, or keep its ranks on a faster link.", axis);
}

}  // namespace

std::vector<Line> groups_and_bubble(const results::StepCase& step) {
  if (only_data_parallel(step) || !step.groups[0].exposed_s.known()) return {};
  std::vector<GroupTime> groups = step.groups;
  std::ranges::stable_sort(groups, std::greater<double>(), &GroupTime::exposed_s);
  std::vector<std::string> words;
  words.reserve(groups.size());
  for (const GroupTime& group : groups) words.push_back(group.name + " " + exposed_words(group));
  std::vector<Line> lines;
  if (groups.size() > 1) lines.emplace_back("BY GROUP", join(words, ", "));
  if (step.mesh.pp > 1) {
    lines.emplace_back(
        "BUBBLE",
        fmt::format("{} besides: {} of the busiest stage's passes. Equal stages would give {}{}",
                    show(step.bubble_s), format_share(bubble_share(step)),
                    format_share(even_bubble(step)), splits_backward(step) ? " under 1F1B" : ""));
  }
  if (step.fits != false &&
      std::max<double>(step.bubble_s, groups[0].exposed_s) >= 0.05 * step.step_s)
    lines.emplace_back("TO CHANGE",
                       step.bubble_s > groups[0].exposed_s
                           ? bubble_advice(step)
                           : groups[0].name + " costs most. " + group_advice(step, groups[0].name));
  return lines;
}

Section groups_section(const results::StepCase& step) {
  if (only_data_parallel(step)) return {};
  BarChart chart{"Communication by group", "group", "time", "ms", {"hidden", "exposed"}};
  Table table{
      {left("group"), right("calls"), right("sent by a rank"), right("alone"), right("exposed")}};
  for (const GroupTime& group : step.groups) {
    const double exposed_s = std::max<double>(group.exposed_s, 0);
    chart.bars.push_back(
        {group.name, {std::max(group.comm_s - exposed_s, 0.0) * 1e3, exposed_s * 1e3}});
    table.rows.push_back({group.name, show(group.calls), show(group.sent_bytes), show(group.comm_s),
                          exposed_words(group)});
  }
  return {"Groups",
          {chart},
          table,
          {{"exposed", "how much shorter the step is without that group's calls"}}};
}

}  // namespace overlap::reports
