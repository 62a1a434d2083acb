#include "reports/words/training.h"

#include <algorithm>
#include <charconv>
#include <span>

#include "reports/words/captured.h"
#include "results/identity.h"
#include "support/text.h"

namespace overlap::reports {
namespace {

using results::CheckpointSegment;
using results::ModuleTime;

/// "model.layers.7.mlp" as "model.layers.*.mlp" and 7; -1 outside the layers.
std::pair<std::string, int> without_layer(const std::string& name) {
  std::vector<std::string> parts = split(name, '.');
  for (std::string& part : parts) {
    unsigned short layer = 0;
    const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), layer);
    if (error != std::errc{} || *end != '\0') continue;
    part = "*";
    return {join(parts, "."), layer};
  }
  return {name, -1};
}

/// Layers that have the same modules and about the same times, with the means of those.
struct LikeLayers {
  std::vector<int> layers;
  std::vector<ModuleTime> modules;

  bool take(int layer, std::span<const ModuleTime> others) {
    const auto near = [](double a, double b) { return std::abs(a - b) <= 0.15 * std::max(a, b); };
    const auto same = [](auto& a, auto& b) {
      return without_layer(a.name).first == without_layer(b.name).first;
    };
    if (layers[0] < 0 || layer < 0 || !near(modules[0].forward_s, others[0].forward_s) ||
        !near(modules[0].backward_s, others[0].backward_s) ||
        !std::ranges::equal(modules, others, same))
      return false;
    layers.push_back(layer);
    for (std::size_t i = 0; i < modules.size(); ++i) {
      for (const auto time : {&ModuleTime::forward_s, &ModuleTime::backward_s})
        modules[i].*time = modules[i].*time + (others[i].*time - modules[i].*time) / layers.size();
    }
    return true;
  }

  std::string name(std::size_t module) const {
    if (layers.size() == 1) return modules[module].name;
    if (module > 0) return without_layer(modules[module].name).first;
    std::vector<std::string> runs;
    for (std::size_t first = 0, last = 0; first < layers.size(); first = ++last) {
      while (last + 1 < layers.size() && layers[last + 1] == layers[last] + 1) ++last;
      runs.push_back(first == last ? std::to_string(layers[first])
                                   : fmt::format("{}-{}", layers[first], layers[last]));
    }
    return runs.size() > 5
               ? fmt::format("{} of layers {}-{}, each", layers.size(), layers[0], layers.back())
               : fmt::format("layers {}, each", join(runs, ", "));
  }
};

std::vector<LikeLayers> folded_modules(std::span<const ModuleTime> rest, bool fold) {
  constexpr std::size_t most_kinds = 256;
  std::vector<LikeLayers> kinds;
  while (!rest.empty()) {
    const int layer = without_layer(rest[0].name).second;
    std::size_t count = 1;
    while (layer >= 0 && count < rest.size() && rest[count].name.starts_with(rest[0].name + "."))
      ++count;
    const auto own = rest.first(count);
    if (!fold || kinds.size() > most_kinds ||
        std::ranges::none_of(kinds, [&](LikeLayers& kind) { return kind.take(layer, own); }))
      kinds.push_back({{layer}, {own.begin(), own.end()}});
    rest = rest.subspan(count);
  }
  return kinds;
}

/// By how many layers `b` is `a` moved on, or 0 where it is something else.
int layers_between(const CheckpointSegment& a, const CheckpointSegment& b) {
  const auto shift = [](const std::string& from, const std::string& to) {
    const auto one = without_layer(from), other = without_layer(to);
    return one.first == other.first ? other.second - one.second : 0;
  };
  return a.depth == b.depth && shift(a.first, b.first) == shift(a.last, b.last)
             ? shift(a.first, b.first)
             : 0;
}

}  // namespace

std::vector<Line> training_lines(const results::StepConfig& t) {
  if (t.workload) return captured_lines(t, *t.workload);
  std::string how = fmt::format("batch {} x {} tokens", show(t.batch_size), show(t.seq_len));
  if (t.accumulate > 1) how += fmt::format(" x {} micro-batches", show(t.accumulate));
  how += fmt::format(", {}, {}", t.dtype, t.optimizer);
  if (t.dropout > 0) how += fmt::format(", dropout {}", +t.dropout);
  if (t.parallel != "none") how += fmt::format(", {} on {} ranks", t.parallel, show(t.world_size));
  std::vector<Line> lines{
      {"model",
       fmt::format("{}: {} layers, width {}, {} heads, vocabulary {}; {} million parameters",
                   t.model, show(t.layers), show(t.d_model), show(t.heads), show(t.vocab),
                   format_number(t.parameters / 1e6))},
      {"training", how}};
  if (t.experts.known()) {
    lines.emplace_back("experts",
                       fmt::format("{} of width {}, {} to a token. Routing is {}, as in vendors' "
                                   "benchmarks: real tokens load experts unevenly",
                                   show(t.experts), show(t.ffn), show(t.top_k), t.routing.c_str()));
  }
  if (!t.layout.empty())
    lines.emplace_back(
        "layout", (t.world_size > 1 ? fmt::format("dp {}, ", show(t.mesh.dp)) : "") + t.layout);
  for (const std::string& omission : t.omissions) lines.emplace_back("not as published", omission);
  return lines;
}

Section modules_section(const std::vector<ModuleTime>& modules, const Options& options) {
  const auto level = [](const ModuleTime& module) { return std::ranges::count(module.name, '.'); };
  std::vector<ModuleTime> shown;
  std::ranges::copy_if(modules, std::back_inserter(shown),
                       [&](auto& module) { return level(module) <= options.depth; });
  Table table{{left("module"), right("forward"), right("backward")}};
  BarChart chart{
      "Time by module, summed over like layers", "module", "time", "ms", {"forward", "backward"}};
  std::string parent;  // only modules without children are drawn
  for (const LikeLayers& kind : folded_modules(shown, !options.verbose)) {
    for (std::size_t i = 0; i < kind.modules.size(); ++i) {
      const ModuleTime& module = kind.modules[i];
      table.rows.push_back({std::string(2 * level(module), ' ') + kind.name(i),
                            show(module.forward_s), show(module.backward_s)});
      if (!chart.bars.empty() && module.name.starts_with(parent + ".")) chart.bars.pop_back();
      parent = module.name;
      const double each = 1e3 * kind.layers.size();
      const std::string label =
          kind.layers.size() == 1
              ? module.name
              : fmt::format("{} x {}", kind.layers.size(), without_layer(module.name).first);
      chart.bars.push_back({label, {module.forward_s * each, module.backward_s * each}});
    }
  }
  return {"Modules", {chart}, table};
}

Section plan_section(const results::StepConfig& config, const std::vector<CheckpointSegment>& plan,
                     const Options& options) {
  Section section{"Checkpoint plan", {}, {{left("modules"), left("")}}};
  for (std::size_t first = 0, last = 0; first < plan.size(); first = ++last) {
    const CheckpointSegment& stretch = plan[first];
    const int every =
        options.verbose || first + 1 == plan.size() ? 0 : layers_between(stretch, plan[first + 1]);
    // One that others nest in keeps its own row.
    while (every > 0 && last + 1 < plan.size() &&
           layers_between(plan[last], plan[last + 1]) == every &&
           (last + 2 == plan.size() || plan[last + 2].depth <= stretch.depth))
      ++last;
    const std::string indent(
        2 * static_cast<std::size_t>(std::clamp(stretch.depth.or_else(0), 0.0, 40.0)), ' ');
    section.table.rows.push_back(
        {indent + stretch.first + (stretch.first == stretch.last ? "" : " to " + stretch.last),
         last == first
             ? ""
             : fmt::format("and likewise every {}, as far as {}",
                           every == 1 ? "layer" : plural(every, "layer"), plan[last].last)});
  }
  section.lines = {plan.empty() ? "Nothing needs recomputing."
                   : config.workload
                       ? "Each row's modules run again in backward, and an indented row once more. "
                         "In Python, this result's .apply(model) makes the model do so."
                       : "Wrap each row's modules, with their norms and residual adds, in "
                         "one call of torch.utils.checkpoint.checkpoint(..., "
                         "use_reentrant=False). An indented row nests in the one above."};
  return section;
}

void add_case_column(Table& table, const results::Launch& launch,
                     const std::vector<std::string>& shows) {
  const results::CaseLabels labels = results::case_labels(launch, shows);
  if (labels.distinct.size() == 1) return;
  table.columns.insert(table.columns.begin(), left("case"));
  for (std::size_t i = 0; i < table.rows.size(); ++i)
    table.rows[i].insert(table.rows[i].begin(), labels[i]);
}

Section assumptions_section(const std::vector<std::string>& assumptions) {
  return {.title = "Assumptions", .lines = {assumptions.begin(), assumptions.end()}};
}

}  // namespace overlap::reports
