#include "planner/simulation/stage_memory.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "planner/costs/trainer_program.h"
#include "support/error.h"
#include "support/units.h"

namespace overlap::planner {
namespace {

using workloads::PipelineAction;

/// What one of a stage's chunks keeps of a micro-batch.
struct Held {
  std::int64_t after_forward = 0;
  std::int64_t after_backward = 0;  ///< for the weights' gradients, where those come later
};

/// The ops that touch an activation. A transfer does not count, since it may carry an activation
/// one way and a gradient the other.
struct Lifespan {
  const Op *first = nullptr, *last_in_forward = nullptr, *last = nullptr;
  bool outlives_forward() const { return last_in_forward != nullptr && last != last_in_forward; }
};

std::vector<Lifespan> lifespans(const Program& program) {
  std::vector<Lifespan> lives(program.buffers.size());
  for (const Op& op : program.ops) {
    const op::Communicate* call = op.communication();
    if (op.sublayer < 0 || (call != nullptr && call->between_stages)) continue;
    for (const Access& access : op.accesses()) {
      if (program.buffers[access.view.buffer].role != Role::activation) continue;
      Lifespan& life = lives[access.view.buffer];
      if (life.first == nullptr) life.first = &op;
      if (op.pass == Pass::forward) life.last_in_forward = &op;
      life.last = &op;
    }
  }
  return lives;
}

/// The most that a stage holds at once.
std::int64_t most_in_flight(const std::vector<PipelineAction>& order, int stages,
                            const std::vector<Held>& by_chunk) {
  std::int64_t held = 0, most = 0;
  for (const PipelineAction& action : order) {
    const auto [after_forward, after_backward] = by_chunk[action.chunk / stages];
    held += action.weights    ? -after_backward
            : action.backward ? after_backward - after_forward
                              : after_forward;
    if (held > kMaxSize * 1024) throw bad_input("the buffers add up to more than 2^60 bytes");
    most = std::max(most, held);
  }
  return most;
}

}  // namespace

std::vector<std::int64_t> kept_bytes(const Program& program, int sublayers) {
  const std::vector<Lifespan> lives = lifespans(program);
  std::vector<std::int64_t> kept(sublayers);
  for (std::size_t i = 0; i < lives.size(); ++i) {
    if (lives[i].outlives_forward())
      kept[lives[i].last_in_forward->sublayer] += program.buffers[i].bytes();
  }
  return kept;
}

StageMemory stage_memory(const StageSample& sample, const std::vector<int>& stages,
                         const workloads::Training& training, const Software& software) {
  const Program& program = *sample.program;
  MemoryPlan plan = plan_memory(program, software.is_plain());
  const auto add = [&](Role role, std::int64_t bytes) {
    for (std::int64_t* sum :
         {&plan.arena_bytes, &plan.live_bytes, &plan.role_bytes[static_cast<int>(role)]})
      *sum += bytes;
  };
  for (const char* labels : {"tokens", "targets"})
    add(Role::data, program.view(labels).bytes() / sample.micro_batches *
                        (training.accumulate - sample.micro_batches));

  workloads::Pipeline pipeline = training.pipeline();
  std::vector<Held> held(pipeline.chunks), if_unfused(pipeline.chunks);
  const std::vector<Lifespan> lives = lifespans(program);
  const std::vector<std::int64_t> unfused = unfused_bytes(program, software);
  std::map<int, std::int64_t> recomputed_if_unfused;  // by layer; one is recomputed at a time
  for (std::size_t i = 0; i < lives.size(); ++i) {
    if (lives[i].last == nullptr) continue;
    const auto& last = std::get<PipelineAction>(sample.entries[lives[i].last->schedule_entry]);
    if (last.micro_batch > 0) continue;
    const int chunk = last.chunk / pipeline.stages;
    if (last.weights) held[chunk].after_backward += program.buffers[i].bytes();
    if (lives[i].first->pass == Pass::recompute)
      recomputed_if_unfused[training.layer_of(lives[i].first->sublayer)] += unfused[i];
    if (!lives[i].outlives_forward()) continue;
    held[chunk].after_forward += program.buffers[i].bytes();
    if_unfused[chunk].after_forward += unfused[i];
  }

  // From here on a schedule only repeats.
  pipeline.micro_batches = std::min(pipeline.micro_batches, 3 * std::int64_t{pipeline.stages});
  std::int64_t most = 0, more_if_unfused = 0;
  for (const int stage : stages) {
    const std::vector<PipelineAction> order = pass_order(pipeline, stage);
    most = std::max(most, most_in_flight(order, pipeline.stages, held));
    more_if_unfused = std::max(more_if_unfused, most_in_flight(order, pipeline.stages, if_unfused));
    // Unless weights' gradients wait, no later stage holds more than the first.
    if (!pipeline.splits_backward()) break;
  }
  std::vector<PipelineAction> sampled;
  for (const workloads::ScheduleEntry& entry : sample.entries) {
    if (const auto* action = std::get_if<PipelineAction>(&entry)) sampled.push_back(*action);
  }
  add(Role::activation, most - most_in_flight(sampled, pipeline.stages, held));

  const std::int64_t peak = plan.arena_bytes;
  if (software.trainer.is_ideal()) return {std::move(plan), peak, peak};
  const std::int64_t gradients =
      is_half(training.dtype) ? plan.role_bytes[static_cast<int>(Role::gradient)] : 0;
  const bool wide = software.trainer.wide_gradients && training.dtype == DType::bf16;
  // The loss's own bytes are gone by the time that a block is recomputed.
  for (const auto& [layer, bytes] : recomputed_if_unfused)
    more_if_unfused = std::max(more_if_unfused, bytes);
  // Independent choices seldom all go one way, so they add as errors do.
  return {std::move(plan), peak - (wide ? gradients / 2 : 0),
          peak + std::llround(std::hypot(wide ? 0 : gradients, more_if_unfused))};
}

}  // namespace overlap::planner
