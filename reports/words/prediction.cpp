#include "reports/words/prediction.h"

#include <algorithm>
#include <cmath>

#include "reports/words/captured.h"
#include "results/identity.h"
#include "support/text.h"

namespace overlap::reports {

std::pair<double, std::string> throughput_of(const results::StepCase& step) {
  if (step.workload && !step.seq_len.known()) return {step.workload->samples_per_s, "samples"};
  return {step.tokens_per_s, "tokens"};
}

std::vector<Line> prediction_lines(const results::StepCase& step) {
  const std::string interval =
      !step.step_interval_s.known()
          ? ""
          : fmt::format(" ({} {})",
                        step.step_interval_coverage.known()
                            ? show(step.step_interval_coverage) + " of runs:"
                            : "roughly",
                        show(step.step_interval_s));
  const auto [rate, things] = throughput_of(step);
  std::vector<Line> lines{
      {"PREDICTED",
       fmt::format("{}{}: {} {}/s, {} TFLOP/s a rank{}", show(step.step_s), interval,
                   rate < 100 && step.workload ? format_number(rate) : show(Unit::count, rate),
                   things, show(step.tflops), step.mfu.known() ? ", MFU " + show(step.mfu) : "")}};
  for (const Line& line : unpriced_lines(step)) lines.push_back(line);
  if (step.workload && step.workload->host_wait_s > 0.1 * step.step_s)
    lines.emplace_back("CPU-BOUND",
                       fmt::format("the GPU waits {} a step for the CPU to launch ops. A larger "
                                   "batch, torch.compile or CUDA graphs would shorten that",
                                   show(step.workload->host_wait_s)));
  if (step.measured_step_s.known())
    lines.emplace_back("CALIBRATED", "to a measured step of " + show(step.measured_step_s));
  if (step.days.known()) {
    const auto days = [&](double step_s) {
      return format_number(step.days * step_s / step.step_s);
    };
    lines.emplace_back(
        "BUDGET",
        fmt::format(
            "{} billion tokens take {}. The interval is {} to {} days, with no restarts or saving",
            round_number(step.tokens / 1e9), cost_words(step), days(step.step_interval_s.low),
            days(step.step_interval_s.high)));
  }
  if (step.comm_s.known()) {
    lines.emplace_back("EXPOSED",
                       fmt::format("{}; {} of the communication is hidden", show(step.exposed_s),
                                   step.hidden_share < 0 ? "none" : show(step.hidden_share)));
  }
  if (!step.sensitivities.empty()) {
    const results::Sensitivity& most = step.sensitivities[0];
    lines.emplace_back("SENSITIVE TO",
                       fmt::format("{}: if that is 10% worse, the step takes {} longer", most.text,
                                   format_share(most.change, 1)));
  }
  if (!step.unchecked.empty())
    lines.emplace_back("NOT CHECKED", "against a published step, so the interval is wider: " +
                                          join(step.unchecked, "; "));
  return lines;
}

std::string round_number(double value) {
  if (!std::isfinite(value)) return "";
  if (value < 1000) return format_number(value);
  const double unit = std::pow(10, std::floor(std::log10(value)) - 2);
  std::string digits = fmt::format("{:.0f}", std::round(value / unit) * unit);
  for (auto comma = std::ssize(digits) - 3; comma > 0; comma -= 3) digits.insert(comma, ",");
  return digits;
}

std::string cost_words(const results::StepCase& step) {
  return fmt::format("{} days and {} GPU-hours{}", format_number(step.days),
                     round_number(step.gpu_hours),
                     step.cost.known() ? ", costing " + round_number(step.cost) : "");
}

std::string memory_words(const results::StepCase& step) {
  const Range<Bytes>& range = step.needed_interval_bytes;
  return fmt::format("{} of {}{}", show(step.needed_bytes), show(step.memory_bytes),
                     range.low < range.high
                         ? fmt::format(", or {} with other kernels and gradient types", show(range))
                         : "");
}

std::string memory_mark(const results::StepCase& step) {
  if (step.memory_verdict == results::MemoryVerdict::borderline) return "borderline";
  return step.fits == false ? "DOES NOT FIT" : "";
}

Section breakdown_section(const results::StepCase& step) {
  BarChart chart{"Where a step's time goes", "part", "time", "ms", {"time"}};
  Table table{{left("part"), right("time"), right("share")}};
  for (const results::StepPart& part : step.breakdown) {
    if (part.time_s == 0) continue;
    chart.bars.push_back({part.name, {part.time_s * 1e3}});
    table.rows.push_back(
        {part.name, show(part.time_s), format_share(part.time_s / step.step_s, 1)});
  }
  return {"Breakdown", {chart}, table};
}

Section sensitivities_section(const results::StepCase& step) {
  Table table{{left("if this were 10% worse"), left("key"), right("step")}};
  for (const results::Sensitivity& one : step.sensitivities) {
    if (one.change >= 0.0005)
      table.rows.push_back({one.text, one.key, format_change(one.change, 1)});
  }
  return {.title = "Sensitivity", .table = table, .brief_rows = 0};
}

bool is_network_sweep(const results::Launch& launch, const std::vector<results::StepCase>& steps) {
  return steps.size() > 1 &&
         std::ranges::all_of(steps, [](auto& step) { return step.network_gbps.known(); }) &&
         results::case_labels(launch, keys_of(&results::StepCase::network_gbps)).distinct.size() ==
             1;
}

Section network_section(const std::vector<results::StepCase>& steps) {
  const results::StepCase& first = steps[0];
  LineChart chart{"Step time against the network's rate",
                  {"Gbit/s per GPU", Axis::Scale::log},
                  {"step (s)"},
                  {{"predicted"}}};
  Table table{{right("Gbit/s per GPU"), right("step"), right("against the first"),
               right("interval"), right("exposed"), right("MFU")}};
  for (const results::StepCase& step : steps) {
    chart.series[0].points.push_back(
        {step.network_gbps, step.step_s, "", step.step_interval_s.low, step.step_interval_s.high});
    table.rows.push_back({fmt::format("{:g}", +step.network_gbps), show(step.step_s),
                          &step == &first ? "" : format_change(step.step_s / first.step_s - 1, 1),
                          show(step.step_interval_s), show(step.exposed_s), show(step.mfu)});
  }
  return {"Network", {chart}, table, {"All other figures are for the fastest step."}};
}

Line network_line(const std::vector<results::StepCase>& steps) {
  const auto [slow, fast] =
      std::ranges::minmax_element(steps, std::less<double>(), &results::StepCase::network_gbps);
  std::string words =
      fmt::format("{:g} Gbit/s saves {} of the step at {:g}", +fast->network_gbps,
                  format_share(1 - fast->step_s / slow->step_s, 1), +slow->network_gbps);
  const auto best =
      std::ranges::min_element(steps, std::less<double>(), &results::StepCase::step_s);
  const std::string shown = fmt::format(". The other figures are for {:g}", +best->network_gbps);
  if (fast->step_s >= slow->step_s)
    return {"NETWORK", fmt::format("{:g} Gbit/s is no faster than {:g}{}", +fast->network_gbps,
                                   +slow->network_gbps, shown)};
  double enough = fast->network_gbps;
  for (const results::StepCase& step : steps) {
    if (step.step_s <= 1.02 * fast->step_s) enough = std::min<double>(enough, step.network_gbps);
  }
  if (enough < fast->network_gbps)
    words += fmt::format(". {:g} is already within 2% of it", enough);
  return {"NETWORK", words + shown};
}

}  // namespace overlap::reports
