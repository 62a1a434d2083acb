#include "results/step_case.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "collectives/collective.h"
#include "support/statistics.h"

namespace overlap::results {
namespace {

/// To about a nanosecond, in binary, so that sums are exact and children never pass their parent.
double summable(double seconds) { return std::ldexp(std::round(std::ldexp(seconds, 30)), -30); }

using Stretches = OpSpans::value_type;

/// In order, and apart, though several streams may compute at once.
Stretches compute_stretches(const Program& program, const Stretches& ops) {
  Stretches all, merged;
  for (std::size_t op = 0; op < ops.size(); ++op) {
    if (program.ops[op].side == Side::compute) all.push_back(ops[op]);
  }
  std::sort(all.begin(), all.end());
  for (const auto& [start, end] : all) {
    if (merged.empty() || start > merged.back().second) merged.emplace_back(start, end);
    merged.back().second = std::max(merged.back().second, end);
  }
  return merged;
}

double idle_seconds(const Stretches& busy, std::int64_t start, std::int64_t end) {
  std::int64_t idle = end - start;
  auto span =
      std::partition_point(busy.begin(), busy.end(), [&](auto& s) { return s.second <= start; });
  for (; span != busy.end() && span->first < end; ++span)
    idle -= std::min(end, span->second) - std::max(start, span->first);
  return std::max<std::int64_t>(idle, 0) * 1e-9;
}

/// `ops` are in the order of the model's stages.
std::vector<ModuleTime> module_tree(const std::vector<std::pair<const Op*, double>>& ops) {
  struct Node {
    std::string name;
    std::array<double, 2> seconds{};
    std::vector<std::size_t> children;
  };
  std::vector<Node> nodes(1);
  std::map<std::string, std::size_t> known;
  for (const auto& [own, seconds] : ops) {
    const Op& op = *own;
    for (std::size_t end = 1, parent = 0; end <= op.module.size(); ++end) {
      if (end < op.module.size() && op.module[end] != '.') continue;
      const auto [entry, added] = known.try_emplace(op.module.substr(0, end), nodes.size());
      if (added) {
        nodes[parent].children.push_back(nodes.size());
        nodes.push_back({entry->first});
      }
      parent = entry->second;
      nodes[parent].seconds[op.pass == Pass::forward ? 0 : 1] += summable(seconds);
    }
  }
  std::vector<ModuleTime> modules;
  std::vector<std::size_t> pending(nodes[0].children.rbegin(), nodes[0].children.rend());
  while (!pending.empty()) {
    const Node& node = nodes[pending.back()];
    pending.pop_back();
    modules.push_back({node.name, node.seconds[0], node.seconds[1]});
    pending.insert(pending.end(), node.children.rbegin(), node.children.rend());
  }
  return modules;
}

double repeats_of(const Abridged* abridged, std::span<const Program> stages, const Program& program,
                  const Op& op) {
  return abridged ? abridged->repeats[&program - stages.data()][&op - program.ops.data()] : 1;
}

std::vector<GroupTime> traffic_by_axis(std::span<const Program> stages, int ranks,
                                       const Abridged* abridged) {
  std::vector<GroupTime> groups;
  for (const std::string& axis : axes_of(stages[0])) {
    GroupTime most{{}, axis, 0, 0};
    for (const Program& program : stages) {
      double calls = 0, bytes = 0;
      for (const Op& op : program.ops) {
        const op::Communicate* call = op.communication();
        if (call == nullptr || program.groups[call->group].axis != axis) continue;
        const auto size = static_cast<int>(program.groups[call->group].ranks.size());
        const double repeats = repeats_of(abridged, stages, program, op);
        calls += repeats;
        if (call->from)
          bytes += repeats * call->bytes() *
                   collectives::of(call->primitive).bus_factor(size > 0 ? size : ranks);
      }
      if (bytes > most.sent_bytes) most = {{}, axis, std::round(calls), std::round(bytes)};
    }
    groups.push_back(most);
  }
  return groups;
}

}  // namespace

void rank_steps(Json& document, bool (*as_fast)(const StepCase& step, const StepCase& best)) {
  const auto steps = Launch(document).cases_as<StepCase>();
  const auto best = std::ranges::min_element(steps, {}, [](const StepCase& step) {
    return std::pair(step.memory_verdict.value_or(MemoryVerdict::fits),
                     step.step_s.or_else(INFINITY));
  });
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const bool fastest = &steps[i] == &*best;
    put(cases_of(document)[i], Standing{fastest, !fastest && as_fast(steps[i], *best)});
  }
}

CaseKind step_kind(CaseKind::Origin origin) {
  using S = StepCase;
  // `layout` says the first eight in words. The model's name and `settings` fix the others.
  CaseKind kind{typeid(S), origin,
                inputs_of<StepConfig>(
                    keys_of(&S::mesh, &S::etp, &S::virtual_stages, &S::schedule, &S::stage_layers,
                            &S::sequence_parallel, &S::recompute, &S::comm_overlap, &S::family,
                            &S::kv_heads, &S::ffn, &S::routing, &S::omissions, &S::workload)),
                keys_of(&S::step_s)};
  kind.keys.push_back(key_of(&S::matmul_flops));
  kind.add_verdicts = [](Json& document) {
    rank_steps(document, [](const S& step, const S& best) {
      return step.step_interval.low <= best.step_interval.high;
    });
  };
  if (origin == CaseKind::Origin::measured) return kind;
  std::ranges::copy(PredictedFor::keys(), std::back_inserter(kind.keys));
  // Releases that recorded no software predicted for this.
  kind.normalize = [](Json& identity) {
    const auto given = read<PredictedFor>(identity);
    if (given.trainer.empty()) identity[key_of(&S::trainer)] = "ideal";
    if (given.attention.empty()) identity[key_of(&S::attention)] = "fused";
  };
  return kind;
}

std::vector<double> op_seconds(const OpSpans& spans) {
  std::vector<double> seconds(spans.empty() ? 0 : spans[0].size());
  std::vector<double> samples(spans.size());
  for (std::size_t op = 0; op < seconds.size(); ++op) {
    for (std::size_t i = 0; i < spans.size(); ++i)
      samples[i] = (spans[i][op].second - spans[i][op].first) * 1e-9;
    seconds[op] = median(samples);
  }
  return seconds;
}

std::vector<CallTime> collective_calls(const Program& program, const OpSpans& spans) {
  OpSpans computing;
  for (const auto& iteration : spans) computing.push_back(compute_stretches(program, iteration));
  const std::vector<double> seconds = op_seconds(spans);
  std::vector<CallTime> calls;
  for (std::size_t index = 0; index < program.ops.size(); ++index) {
    const Op& op = program.ops[index];
    const op::Communicate* call = op.communication();
    if (call == nullptr || call->between_stages) continue;
    calls.push_back({op.module, collectives::of(call->primitive).name,
                     op.pass == Pass::forward ? "forward" : "backward", call->bytes()});
    if (spans.empty()) continue;
    std::vector<double> exposed;
    for (std::size_t i = 0; i < spans.size(); ++i)
      exposed.push_back(idle_seconds(computing[i], spans[i][index].first, spans[i][index].second));
    calls.back().time_s = seconds[index];
    calls.back().exposed_s = median(exposed);
  }
  return calls;
}

std::vector<std::string> axes_of(const Program& program) {
  std::vector<std::string> axes;
  for (const char* axis : {"dp", "tp", "pp", "cp", "ep"}) {
    if (std::ranges::count(program.groups, axis, &ProcessGroup::axis) > 0) axes.emplace_back(axis);
  }
  return axes;
}

ThreeWay step_three_way(const Rounds& slowest, const std::vector<double>& paced) {
  // A step's streams wait for each other, so their ends say nothing of their speeds.
  ThreeWay figures = three_way({paced, slowest.comm, slowest.both}, /*ends_apart=*/false);
  figures.compute_s = median(slowest.compute);
  figures.samples->compute_s = {slowest.compute.begin(), slowest.compute.end()};
  return figures;
}

StepCase step_case(const StepConfig& config, std::span<const Program> stages,
                   std::span<const OpSpans> spans, double step_s, std::int64_t workspace_bytes,
                   const Abridged* abridged) {
  std::array<double, 4> flops{};
  std::vector<std::pair<const Op*, double>> of_modules;
  double optimizer_s = NAN;
  MemoryPlan plan = abridged ? abridged->memory : MemoryPlan();
  const bool details = abridged == nullptr || abridged->details;
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    const std::vector<double> seconds = op_seconds(spans[stage]);
    double updating_s = 0;
    const double share = (abridged ? abridged->stages[stage] : 1) / config.mesh.pp;
    for (const Op& op : stages[stage].ops) {
      const double repeats = repeats_of(abridged, stages, stages[stage], op);
      const double own_s = seconds.empty() ? NAN : seconds[&op - stages[stage].ops.data()];
      flops[static_cast<int>(op.pass)] += op.flops() * repeats * share;
      if (op.pass == Pass::optimizer) updating_s += own_s;
      if (op.pass != Pass::optimizer && op.side == Side::compute && details)
        of_modules.emplace_back(&op, own_s * repeats);
    }
    optimizer_s = std::fmax(optimizer_s, updating_s);
    if (abridged) continue;
    if (MemoryPlan own = plan_memory(stages[stage]); own.arena_bytes > plan.arena_bytes)
      plan = std::move(own);
  }
  std::ranges::stable_sort(of_modules, {}, [](const auto& timed) { return timed.first->sublayer; });
  const double useful =
      flops[static_cast<int>(Pass::forward)] + flops[static_cast<int>(Pass::backward)];
  const auto of = [&](Role role) { return plan.role_bytes[static_cast<int>(role)]; };
  StepCase result{{config}};
  result.matmul_flops = std::round(useful);
  result.recomputed_flops = std::round(flops[static_cast<int>(Pass::recompute)]);
  result.step_s = step_s;
  result.tokens_per_s =
      config.seq_len * config.batch_size * config.accumulate * config.mesh.dp / step_s;
  result.tflops = useful / step_s / 1e12;
  result.optimizer_s = optimizer_s;
  result.peak_bytes = plan.arena_bytes + workspace_bytes;
  result.memory = {plan.live_bytes,
                   of(Role::parameter),
                   of(Role::gradient),
                   of(Role::optimizer_state),
                   of(Role::activation) + of(Role::data),
                   workspace_bytes};
  result.modules = module_tree(of_modules);
  if (details) result.buckets = collective_calls(stages[0], spans[0]);
  result.groups = traffic_by_axis(stages, static_cast<int>(config.world_size), abridged);
  if (config.mesh.pp == 1) result.bubble_s = 0;
  return result;
}

}  // namespace overlap::results
