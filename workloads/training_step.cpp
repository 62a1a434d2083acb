#include "workloads/training_step.h"

#include "support/error.h"
#include "workloads/models/transformer.h"
#include "workloads/optimizer.h"

namespace overlap::workloads {
namespace {

constexpr std::int64_t kMostBlockRuns = 16384;
/// The optimizer takes the weights in pieces, each small enough to be timed by itself.
constexpr std::int64_t kUpdatePiece = 1 << 24;

void settle(Training& training) {
  Model& model = training.model;
  require_modelled(training);
  model.positions = std::max(model.positions, training.seq_len);
  if (training.schedule.empty()) training.schedule = plain_schedule(training.stages());
  if (training.parallel == Parallel::none) {
    training.rank = 0;
    training.ranks = 1;
  }
}

void add_micro_batch(ProgramBuilder& program, const Training& training, Transformer& model,
                     Weights& weights, std::int64_t index) {
  const Schedule& schedule = training.schedule;
  const auto unit_of = [&](const Action& action) {
    return action.stage + 1 == training.stages() ? 0 : (action.stage + 1) / 2;
  };
  model.start_micro_batch(index);
  bool turned = false;
  for (auto action = schedule.begin(); action != schedule.end(); ++action) {
    const bool backward = action->kind == Action::Kind::backward;
    const int unit = unit_of(*action);
    turned |= backward;
    program.pass = backward ? Pass::backward : turned ? Pass::recompute : Pass::forward;
    program.stage = action->stage;
    const auto next = std::find_if(action, schedule.end(),
                                   [&](auto& a) { return unit_of(a) != unit && unit_of(a) != 0; });
    weights.enter(unit, next == schedule.end() ? 0 : unit_of(*next));
    backward ? model.backward(action->stage) : model.forward(action->stage);
    const bool ends_unit = backward && action->stage == std::max(2 * unit - 1, 0);
    if (ends_unit && weights.finish(unit, index)) model.forget_gradients(unit);
  }
}

}  // namespace

std::vector<std::string> parallel_names() { return {"none", "ddp", "fsdp"}; }

std::string Training::stage_name(int stage) const {
  const ModuleNames& names = ModuleNames::of(model.family);
  if (stage == 0) return names.tokens;
  if (stage + 1 == stages()) return "lm_head";
  return names.block((stage - 1) / 2) + "." + (stage % 2 == 1 ? names.attention : "mlp");
}

std::vector<Training> calibration_steps(DType dtype, bool for_cpu) {
  const std::int64_t x = for_cpu ? 1 : 5;
  const auto step = [&](const Model& model, std::int64_t seq_len, std::int64_t batch,
                        double dropout) {
    return Training{.model = model,
                    .dtype = dtype,
                    .seq_len = seq_len * x,
                    .batch = batch * (for_cpu ? 1 : 3),
                    .dropout = dropout,
                    .hyper = default_hyper(op::Optimizer::adamw),
                    .attention_block = attention_block(for_cpu)};
  };
  // Each kind of op comes tiny, narrow and wide, so that its fixed cost, its cost per byte and its
  // cost per FLOP can be told apart.
  return {step(gpt2_style("", 1, 16, 1, 32, 0), 8, 1, 0.1),
          step(llama_style("", 1, 16, 1, 1, 32, 32), 8, 1, 0),
          step(gpt2_style("", 1, 48 * x, 3 * x, 768 * x, 0), 96, 12, 0.1),
          step(gpt2_style("", 1, 320 * x, 5 * x, 2560 * x, 0), 640, 1, 0.1),
          step(gpt2_style("", 1, 704 * x, 11 * x, 3072 * x, 0), 160, 4, 0),
          step(llama_style("", 1, 288 * x, 6 * x, 2 * x, 800 * x, 7168 * x), 448, 2, 0),
          step(llama_style("", 1, 96 * x, 3 * x, 3 * x, 256 * x, 384 * x), 224, 6, 0)};
}

void require_modelled(const Training& training) {
  const Model& model = training.model;
  if (model.sliding_window && training.seq_len > *model.sliding_window) {
    throw bad_input(
        "sliding-window attention is not modelled. This model's window is {}, so keep --seq-len "
        "within that.",
        *model.sliding_window);
  }
  if (model.layers * training.accumulate > kMostBlockRuns) {
    throw bad_input("--layers times --accumulate is more than the limit of {}.", kMostBlockRuns);
  }
}

Program training_step(Training training) {
  settle(training);
  ProgramBuilder program;
  const View clock = make_clock(program);
  const std::unique_ptr<Weights> weights = make_weights(program, training);
  Transformer model(program, training, *weights, clock);
  for (std::int64_t index = 0; index < training.accumulate; ++index)
    add_micro_batch(program, training, model, *weights, index);
  weights->reduce();

  program.pass = Pass::optimizer;
  program.stage = -1;
  program.module.clear();
  program.add(op::Tick{clock, training.hyper});
  OptimizerState(program, training.hyper, clock, weights->master)
      .add_fused_step(weights->gradients, is_half(training.dtype) ? weights->parameters : View{},
                      1 / model.loss_scale(), kUpdatePiece);
  return program.finish();
}

}  // namespace overlap::workloads
