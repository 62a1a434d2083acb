#include "workloads/training_step.h"

#include <algorithm>
#include <numeric>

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
  const Layout& layout = training.layout;
  require_modelled(training);
  if (model.layers * training.accumulate > kMostBlockRuns * layout.pp) {
    throw bad_input("--layers times --accumulate is more than the limit of {} for each stage.",
                    kMostBlockRuns);
  }
  model.positions = std::max(model.positions, training.seq_len);
  model.joined_qkv &= layout.tp == 1 && layout.cp == 1;
  if (!layout.communicates()) {
    training.rank = 0;
    training.ranks = 1;
  }
}

/// What a chunk's forward and its backward are made of.
std::array<Schedule, 2> chunk_schedule(const Training& training, int first, int end) {
  using Kind = Action::Kind;
  const Schedule& given = training.schedule;
  if (!given.empty()) {
    const auto turn = std::ranges::find(given, Kind::backward, &Action::kind);
    return {Schedule(given.begin(), turn), Schedule(turn, given.end())};
  }
  const auto recomputed = [&](int stage) {
    return training.layout.recompute == Recompute::full && stage > 0 &&
           stage + 1 < training.stages();
  };
  const auto starts_block = [&](int stage) {
    return training.layer_of(stage) != training.layer_of(stage - 1);
  };
  std::array<Schedule, 2> passes;
  for (int stage = first; stage < end; ++stage)
    passes[0].push_back({!recomputed(stage)    ? Kind::record
                         : starts_block(stage) ? Kind::checkpoint
                                               : Kind::forward,
                         stage});
  for (int stage = end; stage-- > first;) {
    if (recomputed(stage) && starts_block(stage + 1)) {
      for (int again = stage + 1 - training.stages_per_block(); again <= stage; ++again)
        passes[1].push_back({Kind::record, again});
    }
    passes[1].push_back({Kind::backward, stage});
  }
  return passes;
}

/// Takes a rank through its turns in the pipeline, which may have just one stage.
class Passes {
 public:
  Passes(ProgramBuilder& program, const Training& training, Transformer& model, Weights& weights)
      : program_(program),
        training_(training),
        model_(model),
        weights_(weights),
        stages_(Channel::along(program, training, Axis::pp, "pp")),
        turns_(pipeline_schedule(training.pipeline(), stages_.index())) {
    const std::vector<std::int64_t> starts =
        chunk_starts(training.pipeline(), training.model.layers);
    const auto stage_at = [&](std::size_t chunk) {
      return chunk == 0 ? 0
             : chunk + 1 == starts.size()
                 ? training.stages()
                 : static_cast<int>(1 + starts[chunk] * training.stages_per_block());
    };
    for (std::size_t chunk = stages_.index(); chunk + 1 < starts.size(); chunk += stages_.size())
      schedules_[chunk] = chunk_schedule(training, stage_at(chunk), stage_at(chunk + 1));
    for (const ScheduleEntry& turn : turns_) {
      const PipelineAction* move = std::get_if<PipelineAction>(&turn);
      if (move == nullptr) continue;
      for (const Action& action : actions_of(*move)) units_.push_back(unit_of(action.stage));
    }
  }

  void add_all() {
    for (const ScheduleEntry& turn : turns_) std::visit([&](const auto& own) { add(own); }, turn);
  }

 private:
  const Schedule& actions_of(const PipelineAction& move) const {
    return schedules_.at(move.chunk)[move.backward];
  }
  int unit_of(int stage) const {
    return stage + 1 == training_.stages() ? 0 : training_.layer_of(stage) + 1;
  }

  /// The embedding and the head are one unit, which ends with whichever the rank has last.
  bool ends_unit(int stage) const {
    if (stage + 1 == training_.stages()) return stages_.size() > 1;
    return stage == 0 || unit_of(stage) != unit_of(stage - 1);
  }

  void add(const PipelineAction& move) {
    const Schedule& actions = actions_of(move);
    std::vector<View>& inputs = inputs_[move.micro_batch];
    inputs.resize(training_.stages() + 1);
    View flowing = std::exchange(flowing_[move], {});
    if (!move.backward) inputs[actions[0].stage] = flowing;
    for (const auto& [kind, stage] : actions) {
      const bool backward = kind == Action::Kind::backward;
      program_.pass = backward ? Pass::backward : move.backward ? Pass::recompute : Pass::forward;
      program_.stage = stage;
      const int unit = units_[done_++];
      const auto next = std::find_if(units_.begin() + done_, units_.end(),
                                     [&](int other) { return other != unit && other != 0; });
      weights_.enter(unit, next == units_.end() ? 0 : *next);
      if (!backward) inputs[stage + 1] = model_.forward(stage, move.micro_batch, inputs[stage]);
      if (backward) flowing = model_.backward(stage, move.micro_batch, flowing);
      if (backward && ends_unit(stage)) weights_.finish(unit, move.micro_batch);
    }
    flowing_[move] = move.backward ? flowing : inputs[actions.back().stage + 1];
  }

  void add(const SendRecv& handoff) {
    op::Communicate call{.primitive = op::Primitive::sendrecv, .handoff = true};
    if (const auto& move = handoff.sent) {
      call.from = flowing_.at(*move);
      call.send_to = move->next().chunk % stages_.size();
    }
    if (const auto& move = handoff.received) {
      call.to = flowing_[*move] = model_.boundary();
      call.receive_from = move->previous().chunk % stages_.size();
    }
    program_.pass =
        (handoff.sent ? handoff.sent : handoff.received)->backward ? Pass::backward : Pass::forward;
    program_.module = "pipeline";
    stages_.call_in_turn(call);
  }

  ProgramBuilder& program_;
  const Training& training_;
  Transformer& model_;
  Weights& weights_;
  Channel stages_;
  PipelineSchedule turns_;
  std::map<std::size_t, std::array<Schedule, 2>> schedules_;  // by chunk
  std::vector<int> units_;                                    // of every Action, in order
  std::ptrdiff_t done_ = 0;
  std::map<std::int64_t, std::vector<View>> inputs_;  // by micro-batch and stage of the chain
  std::map<PipelineAction, View> flowing_;  // what a PipelineAction takes, and then what it gives
};

}  // namespace

int Training::shards(Axis axis) const {
  const int copies = mesh().size(axis), apart = mesh().stride(axis);
  if (layout.parallel == Parallel::fsdp) return copies;
  if (layout.parallel != Parallel::hsdp || layout.node_size % apart != 0) return 1;
  return std::gcd(layout.node_size / apart, copies);
}

std::string Training::stage_name(int stage) const {
  const ModuleNames& names = model.modules();
  if (stage == 0) return names.tokens;
  if (stage + 1 == stages()) return names.head;
  const int layer = layer_of(stage);
  if (model.parallel_residual) return names.block(layer);
  return names.block(layer) + "." +
         (stage % 2 == 1             ? names.attention
          : model.has_experts(layer) ? names.mixture
                                     : "mlp");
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

void require_plannable(const Layout& layout) {
  if (layout.pp > 1)
    throw bad_input("checkpoints are not planned for a pipeline. With --pp, use --recompute.");
  if (layout.recompute != Recompute::none)
    throw bad_input("a plan for a memory budget has its own recomputation. Leave out --recompute.");
}

void require_modelled(const Training& training) {
  const Model& model = training.model;
  if (model.sliding_window && training.seq_len > *model.sliding_window) {
    throw bad_input(
        "sliding-window attention is not modelled. This model's window is {}, so keep --seq-len "
        "within that.",
        *model.sliding_window);
  }
  if (training.budget_bytes) require_plannable(training.layout);
  require_workable(training);
}

Program training_step(Training training) {
  settle(training);
  ProgramBuilder program;
  program.program().rank = training.rank;
  const View clock = make_clock(program);
  const Channel tensor_ranks = Channel::along(program, training, Axis::tp, "tp");
  Weights weights(program, training, tensor_ranks);
  Transformer model(program, training, weights, tensor_ranks, clock);
  Passes(program, training, model, weights).add_all();
  program.pass = Pass::backward;
  program.stage = -1;
  weights.reduce();

  program.pass = Pass::optimizer;
  program.module.clear();
  program.add(op::Tick{clock, training.hyper});
  for (const Segment& segment : weights.segments()) {
    OptimizerState(program, training.hyper, clock, segment.master)
        .add_fused_step(segment.gradients, is_half(training.dtype) ? segment.parameters : View{},
                        1 / model.loss_scale(), kUpdatePiece);
  }
  return program.finish();
}

std::vector<Program> stage_programs(Training training) {
  require_modelled(training);
  std::vector<Program> stages;
  for (const int rank : training.mesh().group(Axis::pp, 0)) {
    training.rank = rank;
    stages.push_back(training_step(training));
  }
  return stages;
}

}  // namespace overlap::workloads
