#include "workloads/training_step.h"

#include <algorithm>
#include <numeric>

#include "support/error.h"
#include "workloads/captured/blocks.h"
#include "workloads/captured/captured_step.h"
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
    const auto middle = std::ranges::find(given, Kind::backward, &Action::kind);
    return {Schedule(given.begin(), middle), Schedule(middle, given.end())};
  }
  const auto recomputed = [&](int sublayer) {
    return training.layout.recompute == Recompute::full && sublayer > 0 &&
           sublayer + 1 < training.sublayers();
  };
  const auto starts_block = [&](int sublayer) {
    return training.layer_of(sublayer) != training.layer_of(sublayer - 1);
  };
  std::array<Schedule, 2> passes;
  for (int sublayer = first; sublayer < end; ++sublayer)
    passes[0].push_back({!recomputed(sublayer)    ? Kind::record
                         : starts_block(sublayer) ? Kind::checkpoint
                                                  : Kind::forward,
                         sublayer});
  for (int sublayer = end; sublayer-- > first;) {
    if (recomputed(sublayer) && starts_block(sublayer + 1)) {
      for (int again = sublayer + 1 - training.sublayers_per_block(); again <= sublayer; ++again)
        passes[1].push_back({Kind::record, again});
    }
    passes[1].push_back({Kind::backward, sublayer});
  }
  return passes;
}

/// Takes the GEMMs that make weights' gradients out of the ops from `first` on. One stays where a
/// later op changes something that it touches.
std::vector<Op> take_weight_gradients(Program& program, std::ptrdiff_t first) {
  std::map<int, std::vector<View>> changed_later;  // by buffer
  const auto is_changed_later = [&](const Access& access) {
    return std::ranges::any_of(changed_later[access.view.buffer],
                               [&](const View& other) { return other.overlaps(access.view); });
  };
  std::vector<Op> kept, taken;
  for (; std::ssize(program.ops) > first; program.ops.pop_back()) {
    Op& op = program.ops.back();
    const std::vector<Access> accesses = op.accesses();
    const auto* gemm = std::get_if<op::Gemm>(&op.work);
    const bool waits = gemm != nullptr && program.buffers[gemm->c.buffer].role == Role::gradient &&
                       std::ranges::none_of(accesses, is_changed_later);
    for (const Access& access : accesses) {
      if (access.writes && !waits) changed_later[access.view.buffer].push_back(access.view);
    }
    (waits ? taken : kept).push_back(std::move(op));
  }
  std::move(kept.rbegin(), kept.rend(), std::back_inserter(program.ops));
  std::ranges::reverse(taken);
  return taken;
}

/// Adds the ops of a rank's pipeline schedule. The pipeline may have just one stage.
class Passes {
 public:
  Passes(ProgramBuilder& program, const Training& training, Transformer& model, Weights& weights,
         const PipelineSchedule& entries)
      : program_(program),
        training_(training),
        model_(model),
        weights_(weights),
        stages_(GroupStream::along(program, training, Axis::pp, "pp")),
        pipeline_(training.pipeline()),
        entries_(entries) {
    const std::vector<std::int64_t> starts = chunk_starts(pipeline_, training.model.layers);
    const auto sublayer_at = [&](std::size_t chunk) {
      return chunk == 0 ? 0
             : chunk + 1 == starts.size()
                 ? training.sublayers()
                 : static_cast<int>(1 + starts[chunk] * training.sublayers_per_block());
    };
    for (int index = 0; index < pipeline_.chunks; ++index) {
      const int chunk = pipeline_.chunk_of(stages_.index(), index);
      schedules_[chunk] = chunk_schedule(training, sublayer_at(chunk), sublayer_at(chunk + 1));
    }
    for (const ScheduleEntry& entry : entries_) {
      const PipelineAction* pass = std::get_if<PipelineAction>(&entry);
      if (pass == nullptr || pass->weights) continue;
      for (const Action& action : actions_of(*pass)) units_.push_back(unit_of(action.sublayer));
    }
  }

  void add_all() {
    for (const ScheduleEntry& entry : entries_) {
      ++program_.schedule_entry;
      std::visit([&](const auto& own) { add(own); }, entry);
    }
    program_.schedule_entry = -1;
  }

 private:
  const Schedule& actions_of(const PipelineAction& pass) const {
    return schedules_.at(pass.chunk)[pass.backward];
  }
  int unit_of(int sublayer) const {
    return sublayer + 1 == training_.sublayers() ? 0 : training_.layer_of(sublayer) + 1;
  }

  /// The embedding and the head are one unit, which ends with whichever the rank has last.
  bool ends_unit(int sublayer) const {
    if (sublayer + 1 == training_.sublayers()) return stages_.size() > 1;
    return sublayer == 0 || unit_of(sublayer) != unit_of(sublayer - 1);
  }

  void add(const PipelineAction& pass) {
    Program& program = program_.program();
    const std::pair which(pass.micro_batch, pass.chunk);
    if (pass.weights) {
      for (Op& op : std::exchange(put_off_[which], {}))
        program.ops.emplace_back(std::move(op)).schedule_entry = program_.schedule_entry;
      return;
    }
    const std::ptrdiff_t first = std::ssize(program.ops);
    add_sublayers(pass);
    if (pass.backward && pipeline_.splits_backward())
      put_off_[which] = take_weight_gradients(program, first);
    if (pipeline_.has(pass.next()) && pipeline_.stage_of(pass.next().chunk) == stages_.index())
      flowing_[pass.next()] = flowing_.at(pass);
  }

  void add_sublayers(const PipelineAction& pass) {
    const Schedule& actions = actions_of(pass);
    std::vector<View>& inputs = inputs_[pass.micro_batch];
    inputs.resize(training_.sublayers() + 1);
    View flowing = std::exchange(flowing_[pass], {});
    if (!pass.backward) inputs[actions[0].sublayer] = flowing;
    for (const auto& [kind, sublayer] : actions) {
      const bool backward = kind == Action::Kind::backward;
      program_.pass = backward ? Pass::backward : pass.backward ? Pass::recompute : Pass::forward;
      program_.sublayer = sublayer;
      const int unit = units_[done_++];
      const auto next = std::find_if(units_.begin() + done_, units_.end(),
                                     [&](int other) { return other != unit && other != 0; });
      weights_.enter(unit, next == units_.end() ? 0 : *next);
      if (!backward)
        inputs[sublayer + 1] = model_.forward(sublayer, pass.micro_batch, inputs[sublayer]);
      if (backward) flowing = model_.backward(sublayer, pass.micro_batch, flowing);
      if (backward && ends_unit(sublayer)) weights_.finish(unit, pass.micro_batch);
    }
    flowing_[pass] = pass.backward ? flowing : inputs[actions.back().sublayer + 1];
  }

  void add(const SendRecv& exchange) {
    op::Communicate call{.primitive = op::Primitive::sendrecv, .between_stages = true};
    if (const auto& pass = exchange.sent) {
      call.from = flowing_.at(*pass);
      call.send_to = pipeline_.stage_of(pass->next().chunk);
    }
    if (const auto& pass = exchange.received) {
      call.to = flowing_[*pass] = model_.boundary();
      call.receive_from = pipeline_.stage_of(pass->previous().chunk);
    }
    program_.pass = (exchange.sent ? exchange.sent : exchange.received)->backward ? Pass::backward
                                                                                  : Pass::forward;
    program_.module = "pipeline";
    stages_.call_in_turn(call);
  }

  ProgramBuilder& program_;
  const Training& training_;
  Transformer& model_;
  Weights& weights_;
  GroupStream stages_;
  Pipeline pipeline_;
  const PipelineSchedule& entries_;
  std::map<std::size_t, std::array<Schedule, 2>> schedules_;  // by chunk
  std::vector<int> units_;                                    // of every Action, in order
  std::ptrdiff_t done_ = 0;
  std::map<std::int64_t, std::vector<View>> inputs_;  // by micro-batch and sublayer
  std::map<PipelineAction, View> flowing_;  // what a PipelineAction takes, and then what it gives
  std::map<std::pair<std::int64_t, int>, std::vector<Op>> put_off_;  // by micro-batch and chunk
};

}  // namespace

int Training::shards(Axis axis) const {
  const int copies = mesh().size(axis), apart = mesh().stride(axis);
  if (layout.parallel == Parallel::fsdp) return shards_only_optimizer() ? 1 : copies;
  if (layout.parallel != Parallel::hsdp || layout.node_size % apart != 0) return 1;
  return std::gcd(layout.node_size / apart, copies);
}

std::string Training::sublayer_name(int sublayer) const {
  const ModuleNames& names = model.modules();
  if (sublayer == 0) return names.tokens;
  if (sublayer + 1 == sublayers()) return names.head;
  const int layer = layer_of(sublayer);
  if (model.parallel_residual) return names.block(layer);
  return names.block(layer) + "." +
         (sublayer % 2 == 1          ? names.attention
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
  if (training.budget_bytes) require_plannable(training.layout);
  if (!training.captured) return require_workable(training);
  require_data_parallel(training.layout);
  if (!training.budget_bytes && training.layout.recompute == Recompute::none) return;
  if (const std::string why = checkpoint_obstacle(*training.captured); !why.empty())
    throw bad_input("{}.", why);
}

Program training_step(Training training) {
  require_modelled(training);
  if (training.model.layers * training.accumulate > kMostBlockRuns * training.layout.pp) {
    throw bad_input("--layers times --accumulate is more than the limit of {} for each stage.",
                    kMostBlockRuns);
  }
  const int stage = training.mesh().index(Axis::pp, training.rank);
  const PipelineSchedule entries = std::move(pipeline_schedules(training.pipeline())[stage]);
  return training_step(std::move(training), entries);
}

Program training_step(Training training, const PipelineSchedule& entries) {
  if (training.captured) return captured_step(training);
  settle(training);
  ProgramBuilder program;
  program.program().rank = training.rank;
  const View clock = make_clock(program);
  const GroupStream tensor_ranks = GroupStream::along(program, training, Axis::tp, "tp");
  Weights weights(program, training, tensor_ranks);
  Transformer model(program, training, weights, tensor_ranks, clock);
  Passes(program, training, model, weights, entries).add_all();
  program.pass = Pass::backward;
  program.sublayer = -1;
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
