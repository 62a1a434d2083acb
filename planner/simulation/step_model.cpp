#include "planner/simulation/step_model.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "planner/costs/trainer_program.h"

namespace overlap::planner {
namespace {

/// The first, one in the middle, and the last.
constexpr std::int64_t kSampledMicroBatches = 3;
/// A step of up to so many layers times micro-batches is short enough to be held op by op.
constexpr std::int64_t kShortStep = 64;

/// Stages of one kind do the same work.
struct StageKind {
  bool first, last;
  std::vector<int> chunks;  ///< by layer, as is the next
  std::vector<workloads::LayerKind> layers;
  bool operator==(const StageKind&) const = default;
};

}  // namespace

StepModel::StepModel(const workloads::Training& training, const Software& software)
    : training_(training) {
  workloads::require_modelled(training);
  sample_stages(software);
  graph_ = task_graph(training_, samples_, sample_of_stage_);
  for (std::size_t i = 0; i < samples_.size(); ++i) {
    counts_.repeats.push_back(repeats_of_ops(i));
    counts_.stages.push_back(static_cast<int>(std::ranges::count(sample_of_stage_, i)));
  }
  find_memory(software);
}

void StepModel::sample_stages(const Software& software) {
  const workloads::Pipeline pipeline = training_.pipeline();
  const std::vector<std::int64_t> starts = chunk_starts(pipeline, training_.model.layers);
  std::vector<StageKind> kinds;
  std::vector<std::pair<int, std::vector<std::int64_t>>>
      sampled;  // by kind: a stage and its layers
  sampled_layers_.resize(training_.model.layers);
  for (int stage = 0; stage < pipeline.stages; ++stage) {
    StageKind kind{stage == 0, stage + 1 == pipeline.stages};
    std::vector<std::int64_t> layers;
    for (int index = 0; index < pipeline.chunks; ++index) {
      const int chunk = pipeline.chunk_of(stage, index);
      for (auto layer = starts[chunk]; layer < starts[chunk + 1]; ++layer) {
        layers.push_back(layer);
        kind.chunks.push_back(index);
        kind.layers.push_back(training_.kind_of(layer));
      }
    }
    const std::size_t sample = std::ranges::find(kinds, kind) - kinds.begin();
    if (sample == kinds.size()) {
      kinds.push_back(std::move(kind));
      sampled.emplace_back(stage, layers);
    }
    sample_of_stage_.push_back(sample);
    for (std::size_t i = 0; i < layers.size(); ++i)
      sampled_layers_[layers[i]] = sampled[sample].second[i];
  }
  programs_.reserve(kinds.size());  // the samples point into it
  for (const auto& [stage, layers] : sampled) add_sample(stage, software);
}

void StepModel::add_sample(int stage, const Software& software) {
  workloads::Training sampled = training_;
  const bool as_scheduled = samples_its_schedule(training_.pipeline());
  // What FSDP gathers depends on the passes before and after, so its sample gets past the warm-up.
  const int warm_up = as_scheduled && training_.shards() > 1 ? training_.layout.pp - 1 - stage : 0;
  sampled.accumulate = std::min(training_.accumulate, warm_up + kSampledMicroBatches);
  sampled.rank = training_.mesh().group(workloads::Axis::pp, 0)[stage];
  workloads::PipelineSchedule entries = as_scheduled ? pipeline_schedules(sampled.pipeline())[stage]
                                                     : one_at_a_time(sampled.pipeline(), stage);
  programs_.push_back(trainer_program(sampled, software, &entries));
  samples_.push_back({&programs_.back(), stage, sampled.accumulate, std::move(entries)});
}

void StepModel::find_memory(const Software& software) {
  const auto consider = [&](StageMemory stage) {
    memory_range_ = {std::max<double>(memory_range_.low, stage.least_bytes),
                     std::max<double>(memory_range_.high, stage.most_bytes)};
    if (stage.plan.arena_bytes > counts_.memory.arena_bytes) counts_.memory = std::move(stage.plan);
  };
  if (training_.captured) {
    const MemoryPlan plan = plan_memory(programs_[0]);
    return consider({plan, plan.arena_bytes, plan.arena_bytes});
  }
  // How `step` packs its buffers shows only in its whole Programs.
  if (software.is_plain() && training_.model.layers * training_.accumulate <= kShortStep) {
    for (const Program& stage : workloads::stage_programs(training_)) {
      const MemoryPlan plan = plan_memory(stage);
      consider({plan, plan.arena_bytes, plan.arena_bytes});
    }
    return;
  }
  for (std::size_t sample = 0; sample < samples_.size(); ++sample) {
    std::vector<int> stages;
    for (int stage = 0; stage < training_.layout.pp; ++stage) {
      if (sample_of_stage_[stage] == sample) stages.push_back(stage);
    }
    consider(stage_memory(samples_[sample], stages, training_, software));
  }
}

std::vector<double> StepModel::repeats_of_ops(std::size_t sample) const {
  const auto& [program, stage, micro_batches, entries] = samples_[sample];
  const std::vector<Task>& tasks = graph_.lists[sample].tasks;
  std::vector<double> runs(tasks.size() + 1);
  double sends = 0, transfers = 0;
  for (const TaskGraph::Node& node : graph_.nodes) {
    if (node.stage != stage) continue;
    ++runs[node.first_task];
    --runs[node.end_task];
    if (node.transfer < 0) continue;
    ++transfers;
    sends += graph_.transfers[node.transfer].op.communication()->from ? 1 : 0;
  }
  std::partial_sum(runs.begin(), runs.end(), runs.begin());
  std::vector<double> repeats(program->ops.size());
  for (std::size_t i = 0; i < tasks.size(); ++i)
    std::fill(&repeats[tasks[i].first_op], repeats.data() + tasks[i].end_op, runs[i]);
  // All transfers are of one size. The last that sends stands for all that do, and likewise the
  // rest.
  double receives = transfers - sends;
  for (std::size_t i = repeats.size(); i-- > 0;) {
    const op::Communicate* call = program->ops[i].communication();
    if (call != nullptr && call->between_stages)
      repeats[i] = std::exchange(call->from ? sends : receives, 0);
  }
  return repeats;
}

std::int64_t StepModel::traced_micro_batches() const {
  if (training_.captured) return std::min(training_.accumulate, kSampledMicroBatches);
  return std::min(training_.accumulate,
                  std::max(kSampledMicroBatches, kShortStep / training_.model.layers));
}

std::pair<Program, results::OpSpans> StepModel::trace(const Simulator& simulator) const {
  const auto is_traced = [first = traced_micro_batches() - 1,
                          last = training_.accumulate - 1](int micro_batch) {
    return micro_batch < first || micro_batch == last;
  };
  const Program& sample = programs_[0];
  Program traced{sample.rank, sample.streams, sample.groups, sample.buffers};
  results::OpSpans spans(1);
  for (const auto& [op, start_s, end_s] : simulator.timeline({}, is_traced)) {
    traced.ops.push_back(*op);
    spans[0].emplace_back(std::llround(start_s * 1e9), std::llround(end_s * 1e9));
  }
  return {std::move(traced), std::move(spans)};
}

results::StepCase StepModel::counted(const Simulator& simulator, const results::StepConfig& config,
                                     std::int64_t workspace_bytes, bool details) const {
  const double step_s = simulator.step_s();
  std::vector<results::OpSpans> lengths(samples_.size(), results::OpSpans(1));
  for (std::size_t i = 0; i < samples_.size(); ++i) {
    for (const OpTime& time : simulator.op_times(i))
      lengths[i][0].emplace_back(0, std::llround(time.seconds * 1e9));
  }
  results::Abridged counts = counts_;
  counts.details = details;
  results::StepCase result =
      results::step_case(config, programs_, lengths, step_s, workspace_bytes, &counts);
  if (!details) return result;
  if (training_.layout.pp > 1) result.modules = for_all_layers(result.modules);
  const auto [traced, spans] = trace(simulator);
  result.buckets = results::collective_calls(traced, spans);
  return result;
}

/// Each layer takes the times of the one that stands for it, and its parents change by as much.
std::vector<results::ModuleTime> StepModel::for_all_layers(
    const std::vector<results::ModuleTime>& sampled) const {
  const workloads::ModuleNames& names = training_.model.modules();
  const auto block = [&](std::int64_t layer) { return names.root + "." + names.block(layer); };
  const auto is_within = [](const std::string& name, const std::string& parent) {
    return name.starts_with(parent) && (name.size() == parent.size() || name[parent.size()] == '.');
  };
  const std::string blocks = names.root + "." + names.blocks;
  const auto list = std::ranges::find(sampled, blocks, &results::ModuleTime::name);
  if (list == sampled.end()) return sampled;
  std::vector<results::ModuleTime> all(sampled.begin(), list + 1);
  const std::size_t before = all.size();
  double forward_s = -list->forward_s, backward_s = -list->backward_s;
  for (std::int64_t layer = 0; layer < std::ssize(sampled_layers_); ++layer) {
    const std::string from = block(sampled_layers_[layer]);
    auto module = std::ranges::find(list, sampled.end(), from, &results::ModuleTime::name);
    forward_s += module->forward_s;
    backward_s += module->backward_s;
    for (; module != sampled.end() && is_within(module->name, from); ++module)
      all.push_back(
          {block(layer) + module->name.substr(from.size()), module->forward_s, module->backward_s});
  }
  for (results::ModuleTime& module : std::span(all).first(before)) {
    if (is_within(blocks, module.name))
      module = {module.name, module.forward_s + forward_s, module.backward_s + backward_s};
  }
  std::copy_if(list, sampled.end(), std::back_inserter(all),
               [&](auto& module) { return !is_within(module.name, blocks); });
  return all;
}

}  // namespace overlap::planner
