#include "planner/forecast.h"

#include <algorithm>
#include <cmath>

#include "planner/interval.h"
#include "support/error.h"

namespace overlap::planner {
namespace {

Axes only(const std::string& axis) { return Axes().set(axis_index(axis)); }

/// The parts add up, so the slowdown is taken out first, and the groups share what is then exposed
/// by what each costs by itself.
void add_times(results::StepCase& step, const StepModel& model) {
  const double both_s = step.step_s;
  const bool communicates = !step.groups.empty();
  const double paced_s = communicates ? model.step_s({.axes = {}}) : both_s;
  const double compute_s = step.mesh.pp > 1 ? model.step_s({.axes = {}, .meets = false}) : paced_s;
  double optimizer_s = 0;
  const std::vector<Simulation> alone = model.play({.axes = {}, .meets = false});
  for (std::size_t part = 0; part < alone.size(); ++part) {
    const std::vector<Op>& ops = model.programs()[part].ops;
    const auto first = std::ranges::find(ops, Pass::optimizer, &Op::pass) - ops.begin();
    optimizer_s = std::max(optimizer_s, alone[part].both_s - alone[part].ops[first].start_s);
  }
  step.bubble_s = std::max(0.0, paced_s - compute_s);
  step.breakdown = {{"compute", compute_s - optimizer_s}};
  double slowdown_s = 0;
  if (communicates) {
    const double comm_s = model.step_s({.computes = false});
    results::ThreeWay& figures = step;
    figures = results::step_three_way({{compute_s}, {comm_s}, {both_s}}, {paced_s});
    figures.rounds = {};
    figures.samples = {};
    const double exposed_s = std::max(0.0, both_s - paced_s);
    slowdown_s = std::clamp(both_s - model.step_s({.slows = false}), 0.0, exposed_s);
    const bool several = step.groups.size() > 1;
    double sum_s = 0;
    for (results::GroupTime& group : step.groups) {
      group.comm_s = several ? model.step_s({.computes = false, .axes = only(group.name)}) : comm_s;
      group.exposed_s =
          several ? std::max(0.0, both_s - model.step_s({.axes = ~only(group.name)})) : exposed_s;
      sum_s += group.exposed_s;
    }
    for (const results::GroupTime& group : step.groups) {
      const double share = sum_s > 0 ? group.exposed_s / sum_s : 1.0 / step.groups.size();
      step.breakdown.push_back({"exposed " + group.name, share * (exposed_s - slowdown_s)});
    }
  }
  step.breakdown.insert(
      step.breakdown.end(),
      {{"slowdown", slowdown_s}, {"bubble", step.bubble_s}, {"optimizer", optimizer_s}});
}

results::Traits traits_of(const results::StepCase& step, const Basis& basis) {
  const results::Degrees& mesh = step.mesh;
  const int node = basis.hardware.gpus_per_node;
  const bool copies = mesh.dp * mesh.cp > 1;
  results::Traits traits{
      {basis.hardware.name, step.dtype == "fp16" || step.dtype == "bf16" ? "16 bits" : step.dtype,
       basis.software.unfused_attention ? "unfused attention" : "fused attention"},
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
  for (const auto& [name, degree, stride] :
       {std::tuple<std::string, double, double>{"tp", mesh.tp, 1},
        {"cp", mesh.cp, mesh.tp},
        {"ep", mesh.ep, mesh.tp}}) {
    feature(degree > 1, name);
    feature(degree > 1 && step.world_size > node && std::fmod(node, degree * stride) != 0,
            name + " across nodes");
  }
  feature(step.experts.known(), "experts");
  if (step.experts.known()) traits.sizes.push_back({"experts", +step.experts});
  if (step.world_size > node) traits.sizes.push_back({"Gbit/s", basis.hardware.network_gbps});
  return traits;
}

}  // namespace

std::int64_t needed_bytes(const StepModel& model, const Basis& basis) {
  const std::int64_t peak_bytes = model.memory().arena_bytes + basis.workspace_bytes;
  const auto communicators = std::ranges::count_if(
      model.programs()[0].groups, [](const ProcessGroup& group) { return !group.axis.empty(); });
  return peak_bytes + std::llround(peak_bytes * basis.software.trainer.allocator_waste) +
         basis.hardware.context_bytes + communicators * basis.hardware.nccl_bytes;
}

results::StepCase forecast(StepModel& model, const Basis& basis, const results::Trained& trained,
                           bool details) {
  const auto& [hardware, software] = std::tie(basis.hardware, basis.software);
  std::vector<results::Sensitivity> moved;
  if (details) {
    moved = sensitivities(basis, [&](const Machine& machine) {
      model.use(machine);
      return model.step_s();
    });
  }
  model.use(basis.machine());
  results::StepCase step = model.counted(trained, details);
  if (!(step.step_s < 1e8))
    throw bad_input(
        "this step would take more than three years, which is beyond what is simulated.");
  add_times(step, model);
  step.predicted = true;
  step.device = hardware.summary;
  if (software.fp8) step.dtype = "fp8";
  step.memory_bytes = hardware.memory_bytes;
  step.needed_bytes = needed_bytes(model, basis);
  step.fits = step.needed_bytes <= step.memory_bytes;
  if (!basis.benchmarked) {
    const double peak =
        (software.fp8 ? hardware.fp8_rates() : hardware.rates(basis.dtype)).peak_tflops;
    if (peak > 0) step.mfu = step.tflops / peak;
  }
  step.sensitivities = std::move(moved);
  step.traits = traits_of(step, basis);
  const Doubt doubt = doubt_about(*step.traits, software.trainer.checked);
  step.step_interval_s = Interval{step.step_s * doubt.measured_over_predicted.low,
                                  step.step_s * doubt.measured_over_predicted.high};
  step.unchecked = doubt.unchecked;
  return step;
}

}  // namespace overlap::planner
