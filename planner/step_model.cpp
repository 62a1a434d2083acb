#include "planner/step_model.h"

#include <algorithm>
#include <numeric>

#include "support/error.h"
#include "support/units.h"

namespace overlap::planner {
namespace {

using workloads::Training;

/// The most that a stage holds at once, where each of its chunks keeps so much of a micro-batch.
std::int64_t most_in_flight(const workloads::Pipeline& pipeline, int stage,
                            const std::vector<std::int64_t>& kept) {
  workloads::Pipeline filled = pipeline;  // from here on it only repeats
  filled.micro_batches =
      std::min<std::int64_t>(pipeline.micro_batches, 3 * std::int64_t{pipeline.stages});
  std::int64_t held = 0, most = 0;
  for (const workloads::Turn& turn : workloads::pipeline_schedule(filled, stage)) {
    const auto* move = std::get_if<workloads::Move>(&turn);
    if (move == nullptr) continue;
    held += kept[move->chunk / pipeline.stages] * (move->backward ? -1 : 1);
    if (held > kMaxSize * 1024) throw bad_input("the buffers add up to more than 2^60 bytes");
    most = std::max(most, held);
  }
  return most;
}

}  // namespace

StepModel::StepModel(const Training& training, const Software& software,
                     std::int64_t most_whole_runs)
    : training_(training) {
  workloads::require_modelled(training);
  const bool whole = training.model.layers * training.accumulate <= most_whole_runs ||
                     (training.layout.pp == 1 && training.accumulate <= kKindsOfMicroBatch);
  if (whole) {
    programs_ = workloads::stage_programs(training);
    for (Program& program : programs_) {
      adapt(program, training, software);
      counts_.repeats.emplace_back(program.ops.size(), 1);
      counts_.stages.push_back(1);
      if (MemoryPlan own = plan_memory(program, software.is_plain());
          own.arena_bytes > memory().arena_bytes)
        counts_.memory = std::move(own);
    }
  } else {
    abridge(software);
  }
  simulator_.emplace(programs_, /*together=*/whole);
}

/// A stage has as many layers whether or not they are interleaved. So the brief step is not, and
/// its model's layers are put in the order in which the stages hold them.
void StepModel::abridge(const Software& software) {
  const workloads::Pipeline pipeline = training_.pipeline();
  pipeline_.emplace(pipeline);
  Training brief = training_;
  brief.accumulate = std::min<std::int64_t>(training_.accumulate, kKindsOfMicroBatch);
  brief.layout.virtual_stages = 1;
  brief.model.experts.dense_layers.clear();
  const std::vector<std::int64_t> starts = chunk_starts(pipeline, training_.model.layers);
  std::vector<std::vector<bool>> kinds(pipeline.stages);  // its ends, and which layers have experts
  for (int index = 0, placed = 0; index < pipeline.stages; ++index) {
    Stage& stage = stages_.emplace_back();
    kinds[index] = {index == 0, index + 1 == pipeline.stages};
    for (int chunk = 0; chunk < pipeline.chunks; ++chunk) {
      const int among_all = chunk * pipeline.stages + index;
      for (auto layer = starts[among_all]; layer < starts[among_all + 1]; ++layer, ++placed) {
        stage.layers.push_back(layer);
        stage.chunks.push_back(chunk);
        kinds[index].push_back(training_.model.has_experts(layer));
        if (!kinds[index].back()) brief.model.experts.dense_layers.push_back(placed);
      }
    }
  }
  const std::vector<int> ranks = training_.mesh().group(workloads::Axis::pp, 0);
  for (int index = 0; index < pipeline.stages; ++index) {
    const auto like = std::ranges::find(kinds, kinds[index]) - kinds.begin();
    brief.rank = ranks[index];
    if (like == index) add_sample(brief, software);
    stages_[index].program = like == index ? programs_.size() - 1 : stages_[like].program;
    ++counts_.stages[stages_[index].program];
    // A later stage of the same kind has no more in flight, unless its chunks differ.
    if (like != index && stages_[index].chunks == stages_[like].chunks) continue;
    if (MemoryPlan own = memory_of(index); own.arena_bytes > memory().arena_bytes)
      counts_.memory = std::move(own);
  }
}

void StepModel::add_sample(const Training& brief, const Software& software) {
  Program& program = programs_.emplace_back(workloads::training_step(brief));
  adapt(program, brief, software);
  const int index = brief.mesh().index(workloads::Axis::pp, brief.rank);
  Sample& sample =
      samples_.emplace_back(Sample{chunk_starts(brief.pipeline(), brief.model.layers)[index],
                                   visits_of(program, brief.accumulate), kept_bytes(program, brief),
                                   plan_memory(program, software.is_plain())});
  counts_.stages.push_back(0);
  std::vector<double>& repeats = counts_.repeats.emplace_back();
  for (const Visit& visit : sample.visits)
    repeats.resize(visit.last_op + 1, visit.kind == (visit.backward ? kMiddleBatch : kLastBatch)
                                          ? training_.accumulate - 2
                                          : 1);
  repeats.resize(program.ops.size(), 1);
  const int ends = (index == 0 ? 1 : 0) + (index + 1 == brief.layout.pp ? 1 : 0);
  for (std::size_t i = 0; i < program.ops.size(); ++i) {
    const op::Communicate* call = program.ops[i].communication();
    if (call == nullptr || !call->handoff) continue;
    if (call->from) sample.handoff = *call;
    repeats[i] = 1.0 * training_.accumulate / brief.accumulate *
                 (2 * training_.layout.virtual_stages - ends) / (2 - ends);
  }
}

/// `chain_stage` is of the stage's brief Program.
int StepModel::chunk_of(const Stage& stage, int chain_stage) const {
  const std::int64_t layer = training_.layer_of(chain_stage) - samples_[stage.program].first_layer;
  return stage.chunks[std::clamp<std::int64_t>(layer, 0, std::ssize(stage.chunks) - 1)];
}

MemoryPlan StepModel::memory_of(int stage) const {
  const Stage& own = stages_[stage];
  const Sample& sample = samples_[own.program];
  std::vector<std::int64_t> kept(training_.layout.virtual_stages);
  for (int i = 0; i < training_.stages(); ++i) kept[chunk_of(own, i)] += sample.kept_bytes[i];
  const std::int64_t batches = std::min<std::int64_t>(training_.accumulate, kKindsOfMicroBatch);
  const int sampled = training_.mesh().index(workloads::Axis::pp, programs_[own.program].rank);
  MemoryPlan plan = sample.memory;
  const auto add = [&](Role role, std::int64_t bytes) {
    for (std::int64_t* sum :
         {&plan.arena_bytes, &plan.live_bytes, &plan.role_bytes[static_cast<int>(role)]})
      *sum += bytes;
  };
  add(Role::activation, most_in_flight(training_.pipeline(), stage, kept) -
                            most_in_flight({training_.layout.pp, 1, batches}, sampled,
                                           {std::reduce(kept.begin(), kept.end())}));
  for (const char* labels : {"tokens", "targets"})
    add(Role::data,
        programs_[own.program].view(labels).bytes() / batches * (training_.accumulate - batches));
  return plan;
}

void StepModel::use(const Machine& machine) {
  simulator_->use(machine);
  workspace_bytes_ = machine.workspace_bytes;
  handoffs_s_.assign(stages_.size(), {});
  if (stages_.size() < 2) return;
  const std::vector<int> ranks = training_.mesh().group(workloads::Axis::pp, 0);
  op::Communicate one_way = samples_[0].handoff, both = one_way;
  one_way.to = {};
  both.to = both.from;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    // With the further of its neighbours.
    const bool ring = training_.layout.virtual_stages > 1;
    std::vector<int> ends{ranks[i]};
    if (i > 0 || ring) ends.push_back(ranks[(i + ranks.size() - 1) % ranks.size()]);
    if (i + 1 < ranks.size() || ring) ends.push_back(ranks[(i + 1) % ranks.size()]);
    const Links links = machine.links.among(ends);
    handoffs_s_[i] = {links.seconds(one_way), links.seconds(both)};
  }
}

std::vector<Simulation> StepModel::play(const WhatIf& what_if) const {
  WhatIf own = what_if;
  own.hands_off = !abridged();
  return simulator_->play(own);
}

StageTimes StepModel::times_of(const Stage& stage, const Simulation& played) const {
  StageTimes times{.queued = training_.layout.comm_overlap != workloads::CommOverlap::none};
  times.chunks.resize(training_.layout.virtual_stages);
  double now_s = 0;
  for (const Visit& visit : samples_[stage.program].visits) {
    const double end_s = played.ops[visit.last_op].end_s;
    times.chunks[chunk_of(stage, visit.stage)][visit.backward ? 1 : 0][visit.kind] += end_s - now_s;
    now_s = end_s;
  }
  const std::vector<Op>& ops = programs_[stage.program].ops;
  for (std::size_t i = ops.size() - 1; ops[i].pass == Pass::optimizer; --i)
    times.ending_s += played.ops[i].end_s - played.ops[i].start_s;
  times.reducing_s = std::max(0.0, played.both_s - now_s - times.ending_s);
  // A stage may gather its weights while it waits for its first input.
  for (auto& chunk : times.chunks) {
    auto& forward = chunk[0];
    if (training_.accumulate == 1) break;
    const double later_s = forward[training_.accumulate > 2 ? kLastBatch : kMiddleBatch];
    times.gathering_s += std::max(0.0, forward[kFirstBatch] - later_s);
    forward[kFirstBatch] = std::min(forward[kFirstBatch], later_s);
  }
  return times;
}

double StepModel::step_s(const WhatIf& what_if) const {
  const std::vector<Simulation> played = play(what_if);
  if (!abridged()) return std::ranges::max_element(played, {}, &Simulation::both_s)->both_s;
  std::vector<StageTimes> times;
  for (std::size_t i = 0; i < stages_.size(); ++i) {
    StageTimes& own = times.emplace_back(times_of(stages_[i], played[stages_[i].program]));
    if (what_if.axes[axis_index("pp")])
      std::tie(own.one_way_s, own.handoff_s) = std::pair(handoffs_s_[i][0], handoffs_s_[i][1]);
  }
  return pipeline_->play(times, training_.layout.comm_overlap != workloads::CommOverlap::all,
                         what_if.meets);
}

results::StepCase StepModel::counted(const results::Trained& trained, bool details) const {
  std::vector<results::OpSpans> spans;
  for (const Simulation& own : play()) spans.push_back(own.spans());
  results::Abridged counts = counts_;
  counts.details = details;
  results::StepCase result =
      results::step_case(trained, programs_, spans, step_s(), workspace_bytes_, &counts);
  if (stages_.size() > 1) result.modules = for_all_layers(result.modules);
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
  std::vector<std::int64_t> stand_ins(training_.model.layers);
  for (const Stage& stage : stages_) {
    for (std::int64_t i = 0; i < std::ssize(stage.layers); ++i)
      stand_ins[stage.layers[i]] = samples_[stage.program].first_layer + i;
  }
  const std::string blocks = names.root + "." + names.blocks;
  const auto list = std::ranges::find(sampled, blocks, &results::ModuleTime::name);
  if (list == sampled.end()) return sampled;
  std::vector<results::ModuleTime> all(sampled.begin(), list + 1);
  const std::size_t before = all.size();
  double forward_s = -list->forward_s, backward_s = -list->backward_s;
  for (std::int64_t layer = 0; layer < std::ssize(stand_ins); ++layer) {
    const std::string from = block(stand_ins[layer]);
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
