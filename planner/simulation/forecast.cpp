#include "planner/simulation/forecast.h"

#include <algorithm>
#include <cmath>

#include "planner/costs/uncertainty.h"
#include "planner/simulation/captured_figures.h"
#include "traces/chrome/writer.h"
#include "traces/program_timeline.h"
#include "workloads/captured/workload.h"

namespace overlap::planner {
namespace {

Axes only(const std::string& axis) { return Axes().set(axis_index(axis)); }

/// The parts add up, so the slowdown is taken out first, and the groups share what is then exposed
/// by what each costs by itself.
void add_times(results::StepCase& step, const Simulator& simulator) {
  const double both_s = step.step_s;
  const bool communicates = !step.groups.empty();
  const double paced_s = communicates ? simulator.step_s({.axes = {}}) : both_s;
  const double compute_s =
      step.mesh.pp > 1 ? simulator.step_s({.axes = {}, .waits_for_partners = false}) : paced_s;
  step.bubble_s = paced_s - compute_s;
  step.breakdown = {{"compute", compute_s - step.optimizer_s}};
  double slowdown_s = 0;
  if (communicates) {
    const double comm_s = simulator.step_s({.computes = false});
    results::ThreeWay& figures = step;
    figures = results::step_three_way({{compute_s}, {comm_s}, {both_s}}, {paced_s});
    figures.rounds = {};
    figures.samples = {};
    const double exposed_s = both_s - paced_s;
    slowdown_s = both_s - simulator.step_s({.slows = false});
    const bool several = step.groups.size() > 1;
    double sum_s = 0;
    for (results::GroupTime& group : step.groups) {
      group.comm_s =
          several ? simulator.step_s({.computes = false, .axes = only(group.name)}) : comm_s;
      group.exposed_s =
          several ? both_s - simulator.step_s({.axes = ~only(group.name)}) : exposed_s;
      sum_s += group.exposed_s;
    }
    for (const results::GroupTime& group : step.groups) {
      const double share = sum_s > 0 ? group.exposed_s / sum_s : 1.0 / step.groups.size();
      step.breakdown.push_back({"exposed " + group.name, share * (exposed_s - slowdown_s)});
    }
  }
  step.breakdown.insert(
      step.breakdown.end(),
      {{"slowdown", slowdown_s}, {"bubble", step.bubble_s}, {"optimizer", step.optimizer_s}});
}

results::Traits traits_of(const results::StepCase& step, const CostInputs& inputs) {
  if (step.workload) return {{"a captured model"}};
  const results::Degrees& mesh = step.mesh;
  const int node = inputs.hardware.linked_gpus(inputs.ranks);
  const bool copies = mesh.dp * mesh.cp > 1;
  results::Traits traits{
      {inputs.hardware.name, step.dtype == "fp16" || step.dtype == "bf16" ? "16 bits" : step.dtype,
       inputs.software.unfused_attention ? "unfused attention" : "fused attention"},
      {{"ranks", +step.world_size},
       {"sequence length", +step.seq_len},
       {"width", +step.d_model},
       {"tokens in a micro-batch", step.batch_size * step.seq_len / mesh.cp}}};
  const auto feature = [&](bool has, const std::string& name) {
    if (has) traits.features.push_back(name);
  };
  feature(copies, step.parallel);
  feature(copies && step.comm_overlap != "none", "overlap of dp");
  feature(mesh.dp < step.world_size && step.comm_overlap == "all", "overlap of all");
  feature(step.recompute != "none", step.recompute + " recomputation");
  feature(step.virtual_stages > 1, "interleaving");
  feature(mesh.pp > 1, "pp");
  feature(!step.schedule.empty() && step.schedule != "1f1b", step.schedule);
  for (const auto& [name, degree, stride] :
       {std::tuple<std::string, double, double>{"tp", mesh.tp, 1},
        {"cp", mesh.cp, mesh.tp},
        {"ep", mesh.ep, step.etp.or_else(mesh.tp)}}) {
    feature(degree > 1, name);
    feature(degree > 1 && step.world_size > node && std::fmod(node, degree * stride) != 0,
            name + " across nodes");
  }
  feature(step.experts.known(), "experts");
  if (step.experts.known()) traits.sizes.push_back({"experts", +step.experts});
  if (step.world_size > node) traits.sizes.push_back({"Gbit/s", inputs.hardware.network_gbps});
  return traits;
}

std::int64_t needed_for(double arena_bytes, const StepModel& model, const CostInputs& inputs) {
  const std::int64_t peak_bytes = std::llround(arena_bytes) + inputs.workspace_bytes;
  const auto communicators = std::ranges::count_if(
      model.programs()[0].groups, [](const ProcessGroup& group) { return !group.axis.empty(); });
  return peak_bytes + std::llround(peak_bytes * inputs.software.trainer.allocator_waste) +
         inputs.hardware.context_bytes + communicators * inputs.hardware.nccl_bytes;
}

void add_memory(results::StepCase& step, const StepModel& model, const CostInputs& inputs) {
  using results::MemoryVerdict;
  const Interval needed = needed_interval_bytes(model, inputs);
  step.memory_bytes = inputs.hardware.memory_bytes;
  step.needed_bytes = needed_bytes(model, inputs);
  step.needed_interval_bytes = needed;
  step.memory_verdict = needed.high <= step.memory_bytes ? MemoryVerdict::fits
                        : needed.low > step.memory_bytes ? MemoryVerdict::does_not_fit
                                                         : MemoryVerdict::borderline;
  step.fits = step.memory_verdict != MemoryVerdict::does_not_fit;
}

/// A data sheet prices a captured op at its best: the fewest bytes that it must move, and a launch
/// on a fast host. PyTorch's general kernels and a slower host can take several times as long.
double slow_captured_step_s(const StepModel& model, CostInputs inputs) {
  constexpr double kTimesAsSlow = 3;
  inputs.hardware.memory_GBps /= kTimesAsSlow;
  inputs.software.trainer.op_s *= kTimesAsSlow;
  return Simulator(model.graph(), inputs.cost_model()).step_s();
}

void add_interval(results::StepCase& step, const StepModel& model, const CostInputs& inputs) {
  const Trainer& trainer = inputs.software.trainer;
  const std::optional<MeasuredStep>& measured = inputs.hardware.measured_step;
  step.traits = traits_of(step, inputs);
  // No published step is of a captured model, so its interval is the default judgement.
  Uncertainty uncertainty = uncertainty_of(
      *step.traits, step.workload ? Checked() : trainer.checked,
      measured && measured->trainer == trainer.name ? &*measured : nullptr, step.parameters);
  if (step.workload) uncertainty.unchecked = step.traits->features;
  if (inputs.has_own_times && step.groups.empty()) uncertainty = {Checked().after_measured_step};
  Interval range{step.step_s * uncertainty.measured_over_predicted.low,
                 step.step_s * uncertainty.measured_over_predicted.high};
  if (step.workload && !inputs.hardware.is_cpu && !inputs.benchmarked && !measured)
    range.high = std::max(range.high, slow_captured_step_s(model, inputs));
  step.step_interval_s = range;
  step.unchecked = uncertainty.unchecked;
  if (uncertainty.coverage > 0) step.step_interval_coverage = uncertainty.coverage;
  step.difference_error = trainer.checked.difference_error;
  if (measured) step.measured_step_s = measured->step_s;
}

}  // namespace

std::int64_t needed_bytes(const StepModel& model, const CostInputs& inputs) {
  return needed_for(model.memory().arena_bytes, model, inputs);
}

Interval needed_interval_bytes(const StepModel& model, const CostInputs& inputs) {
  const Interval error = inputs.software.trainer.checked.memory;
  const auto usual = static_cast<double>(needed_bytes(model, inputs));
  const auto distance = [&](double arena_bytes, double factor) {
    return std::round(
        std::hypot(needed_for(arena_bytes, model, inputs) - usual, (factor - 1) * usual));
  };
  return {usual - distance(model.memory_range().low, std::min(error.low, 1.0)),
          usual + distance(model.memory_range().high, std::max(error.high, 1.0))};
}

results::StepCase forecast(const StepModel& model, const CostInputs& inputs,
                           const results::StepConfig& config, bool details) {
  const auto& [hardware, software] = std::tie(inputs.hardware, inputs.software);
  const Simulator simulator(model.graph(), inputs.cost_model());
  results::StepCase step = model.counted(simulator, config, inputs.workspace_bytes, details);
  add_times(step, simulator);
  step.predicted = true;
  step.device = hardware.summary;
  if (software.fp8) step.dtype = "fp8";
  add_memory(step, model, inputs);
  if (!inputs.benchmarked) {
    const double peak =
        (software.fp8 ? hardware.fp8_rates() : hardware.rates(inputs.dtype)).peak_tflops;
    if (peak > 0) step.mfu = step.tflops / peak;
  }
  if (const auto& captured = model.training().captured) {
    add_captured_figures(step, model, simulator, inputs);
    if (captured->tf32) step.mfu = {};  // its GEMMs and its convolutions have different peaks
  }
  if (details) {
    step.sensitivities = sensitivities(
        inputs, [&](const CostModel& costs) { return Simulator(model.graph(), costs).step_s(); });
  }
  add_interval(step, model, inputs);
  return step;
}

traces::Timeline predicted_timeline(const StepModel& model, const CostInputs& inputs, int ranks) {
  const auto [program, spans] = model.trace(Simulator(model.graph(), inputs.cost_model()));
  std::vector<traces::OpSlice> slices;
  for (std::size_t i = 0; i < program.ops.size(); ++i) {
    const auto [start, end] = spans[0][i];
    slices.push_back({.op = &program.ops[i],
                      .id = static_cast<std::int64_t>(i) + 1,
                      .start_ns = traces::kFirstTimeNs + start,
                      .end_ns = traces::kFirstTimeNs + end});
  }
  traces::Timeline timeline;
  timeline.rank = 0;
  timeline.world_size = ranks;
  timeline.host = "(predicted)";
  timeline.backend = "predicted";
  timeline.device_name = inputs.hardware.summary + " (predicted)";
  traces::add_slices(timeline, program, std::move(slices), {"predicted", ranks});
  return timeline;
}

}  // namespace overlap::planner
