#include "workloads/captured/captured_step.h"

#include <algorithm>
#include <cmath>
#include <queue>
#include <set>

#include "support/error.h"
#include "support/units.h"
#include "workloads/captured/passes.h"
#include "workloads/parallel/group_stream.h"

namespace overlap::workloads {
namespace {

constexpr std::int64_t kMostCapturedOps = 4'000'000;
/// DDP keeps its first bucket small, so that communication starts early.
constexpr std::int64_t kFirstBucketBytes = kMiB;

/// Puts a micro-batch's ops into the Program, with what data parallelism adds to them.
class GradientFlow {
 public:
  GradientFlow(ProgramBuilder& program, const Training& training)
      : program_(program), training_(training), step_(*training.captured) {}
  virtual ~GradientFlow() = default;

  virtual void add_micro_batch(std::vector<PlacedOp> ops, bool is_last) = 0;

  /// What the optimizer reads.
  std::vector<View> gradients;

 protected:
  /// Ops that are added next go with this one.
  void place(Op op) {
    follow(op);
    program_.program().ops.push_back(std::move(op));
  }
  void follow(const Op& op) {
    program_.pass = op.pass;
    program_.sublayer = op.sublayer;
    program_.schedule_entry = op.schedule_entry;
    program_.module = op.module;
  }
  /// Work on the compute stream that only communication needs.
  void add_copy(op::Captured work) {
    program_.add(std::move(work));
    program_.program().ops.back().side = Side::comm;
  }

  ProgramBuilder& program_;
  const Training& training_;
  const CapturedStep& step_;
};

/// Each gradient is copied to its bucket, summed there, and copied back at the end of backward.
/// With micro-batches that happens once, as under `no_sync`.
class ReplicatedFlow final : public GradientFlow {
 public:
  ReplicatedFlow(ProgramBuilder& program, const Training& training, const GroupStream& copies)
      : GradientFlow(program, training), copies_(copies) {
    gradients.resize(step_.parameters.size());
  }

  void add_micro_batch(std::vector<PlacedOp> ops, bool is_last) override {
    const bool reduces = is_last && copies_.size() > 1;
    for (PlacedOp& placed : ops) {
      place(std::move(placed.op));
      for (const auto& [parameter, view] : placed.gradients) {
        const std::int64_t bytes = step_.parameters[parameter].gradient_bytes;
        if (!gradients[parameter]) {
          gradients[parameter] = view;
        } else {
          program_.add(moving("aten.add_.Tensor", 3 * bytes, {view}, {gradients[parameter]}));
        }
        if (reduces) fill_bucket(bytes);
      }
    }
    if (!reduces) return;
    if (!buckets_.empty() && !buckets_.back().whole) reduce_bucket();
    for (const Bucket& bucket : buckets_) {
      for (const std::int64_t bytes : bucket.parts)
        add_copy(moving("aten.copy_", 2 * bytes, {bucket.whole}, {}));
    }
  }

 private:
  struct Bucket {
    std::vector<std::int64_t> parts;
    std::int64_t bytes = 0;
    View whole;
  };

  void fill_bucket(std::int64_t bytes) {
    if (buckets_.empty() || buckets_.back().whole) buckets_.emplace_back();
    Bucket& bucket = buckets_.back();
    bucket.parts.push_back(bytes);
    bucket.bytes += bytes;
    add_copy(moving("aten.mul.out", 2 * bytes, {}, {}));
    const bool small = buckets_.size() == 1 && training_.bucket_bytes == Training().bucket_bytes;
    if (bucket.bytes >= (small ? kFirstBucketBytes : training_.bucket_bytes)) reduce_bucket();
  }

  void reduce_bucket() {
    Bucket& bucket = buckets_.back();
    program_.module = fmt::format("bucket {}", buckets_.size() - 1);
    bucket.whole = program_.buffer(program_.module, step_.dtype,
                                   ceil_div(bucket.bytes, size_of(step_.dtype)), Role::gradient);
    copies_.call_in_turn({op::Primitive::all_reduce, bucket.whole, bucket.whole});
  }

  GroupStream copies_;
  std::vector<Bucket> buckets_;
};

/// A unit's weights are gathered one unit ahead, copied out, and freed after each pass through it.
/// Its gradients are copied together and scattered once they are all there. The root stays
/// gathered.
class ShardedFlow final : public GradientFlow {
 public:
  ShardedFlow(ProgramBuilder& program, const Training& training, const Copies& copies)
      : GradientFlow(program, training),
        copies_(copies),
        found_(sharded_units(step_)),
        units_(found_.modules.size()),
        shard_(program.buffer("a rank's shard", step_.dtype, 0)) {
    gradients.resize(units_.size());
    std::set<int> counted;
    for (std::size_t i = 0; i < step_.parameters.size(); ++i) {
      const CapturedParameter& parameter = step_.parameters[i];
      Unit& unit = units_[found_.of_parameter[i]];
      if (counted.insert(parameter.tensor).second)
        unit.bytes += step_.tensors[parameter.tensor].bytes;
      unit.gradient_bytes += parameter.gradient_bytes;
      unit.trained += parameter.gradient ? 1 : 0;
    }
  }

  void add_micro_batch(std::vector<PlacedOp> ops, bool is_last) override {
    const std::vector<Visit> visits = visits_in(ops);
    follow(ops[0].op);
    const View root = copy_out(0, gather(0));
    View arriving, whole;
    auto visit = visits.begin();
    if (visit != visits.end()) arriving = gather(visit->unit);
    for (std::size_t i = 0; i < ops.size(); ++i) {
      if (visit != visits.end() && visit->first == i) {
        follow(ops[i].op);
        whole = copy_out(visit->unit, arriving);
        if (visit + 1 != visits.end()) arriving = gather((visit + 1)->unit);
      }
      const bool leaves = visit != visits.end() && visit->last == i;
      std::vector<View>& held = std::get<op::Captured>(ops[i].op.work).held;
      if (leaves) held.push_back(whole);
      if (i + 1 == ops.size()) held.push_back(root);
      place(std::move(ops[i].op));
      for (const auto& [parameter, view] : ops[i].gradients)
        units_[found_.of_parameter[parameter]].ready.push_back(view);
      if (leaves) reduce((visit++)->unit, is_last);
    }
    for (int unit = static_cast<int>(units_.size()); unit-- > 0;) reduce(unit, is_last);
  }

 private:
  struct Unit {
    std::int64_t bytes = 0, gradient_bytes = 0;
    std::size_t trained = 0;
    std::vector<View> ready;
  };
  /// Ops between which no other unit runs. A unit's recomputation and its backward are one.
  struct Visit {
    int unit = 0;
    std::size_t first = 0, last = 0;
  };

  std::vector<Visit> visits_in(const std::vector<PlacedOp>& ops) const {
    std::vector<Visit> visits;
    for (std::size_t i = 0; i < ops.size(); ++i) {
      const int unit = ops[i].call == kNoCall ? 0 : found_.of_call[ops[i].call];
      if (unit == 0) continue;
      if (visits.empty() || visits.back().unit != unit ||
          ops[visits.back().last].op.schedule_entry != ops[i].op.schedule_entry)
        visits.push_back({unit, i});
      visits.back().last = i;
    }
    return visits;
  }

  /// Padded, so that all shards are of one size.
  View whole_buffer(std::int64_t bytes, Role role) {
    return transient_buffer(program_, step_.dtype,
                            round_up(bytes, size_of(step_.dtype) * copies_.shards.size()), role);
  }

  void name(int unit) {
    program_.module = step_.name + (unit == 0 ? "" : "." + found_.modules[unit]);
  }

  View gather(int unit) {
    if (units_[unit].bytes == 0) return {};
    name(unit);
    const View all = whole_buffer(units_[unit].bytes, Role::parameter);
    copies_.shards.call_in_turn(
        {op::Primitive::all_gather, shard_.slice(0, all.count / copies_.shards.size()), all});
    return all;
  }

  View copy_out(int unit, const View& gathered) {
    if (!gathered) return {};
    name(unit);
    const View own = whole_buffer(units_[unit].bytes, Role::parameter);
    add_copy(moving("fsdp.split_with_sizes_copy", 2 * own.bytes(), {gathered}, {own}));
    return own;
  }

  void reduce(int index, bool is_last) {
    Unit& unit = units_[index];
    if (unit.ready.empty() || unit.ready.size() < unit.trained) return;
    name(index);
    const View all = whole_buffer(unit.gradient_bytes, Role::gradient);
    const View own = transient_buffer(program_, step_.dtype, all.bytes() / copies_.shards.size(),
                                      Role::gradient);
    add_copy(moving("fsdp.chunk_cat", 2 * all.bytes(), std::exchange(unit.ready, {}), {all}));
    copies_.shards.call(op::Primitive::reduce_scatter, all, own);
    View& sum = gradients[index];
    if (sum) copies_.shards.add(moving("aten.add_.Tensor", 3 * own.bytes(), {own}, {sum}));
    if (!sum) sum = own;
    if (is_last && copies_.of_shard.size() > 1)
      copies_.of_shard.call(op::Primitive::all_reduce, sum, sum);
  }

  Copies copies_;
  ShardedUnits found_;
  std::vector<Unit> units_;
  View shard_;  // stands for weights that are counted among the step's own tensors
};

/// ZeroRedundancyOptimizer hands out whole parameters, the largest first, to whoever has least.
double largest_optimizer_share(const CapturedStep& step, int ranks) {
  std::vector<double> counts;
  for (const CapturedParameter& parameter : step.parameters) {
    if (parameter.gradient) counts.push_back(static_cast<double>(parameter.count));
  }
  std::ranges::sort(counts, std::greater());
  std::priority_queue loads(std::greater<double>(),
                            std::vector<double>(std::min<std::size_t>(ranks, counts.size())));
  double total = 0, most = 0;
  for (const double count : counts) {
    const double load = loads.top() + count;
    loads.pop();
    loads.push(load);
    total += count;
    most = std::max(most, load);
  }
  return total > 0 ? most / total : 1;
}

/// Its broadcasts of the new weights, which block, count as one all-gather.
void share_updates(ProgramBuilder& program, const CapturedStep& step, const GroupStream& copies) {
  std::int64_t bytes = 0;
  for (const CapturedParameter& parameter : step.parameters) bytes += parameter.gradient_bytes;
  const std::int64_t each = ceil_div(bytes, size_of(step.dtype) * copies.size());
  const View weights = program.buffer("updated weights", step.dtype, 0);
  // It belongs with the communication, and not with the optimizer's own time.
  program.pass = Pass::backward;
  program.module = "updated weights";
  copies.call_in_turn(
      {op::Primitive::all_gather, weights.slice(0, each), weights.slice(0, each * copies.size())});
}

}  // namespace

Training training_of(const std::shared_ptr<const CapturedStep>& step) {
  return {.model = {.name = step->name, .layers = 1},
          .dtype = step->dtype,
          .batch = step->batch,
          .captured = step};
}

void require_data_parallel(const Layout& layout) {
  for (const auto& [flag, given] : {std::pair{"--tp", layout.tp > 1},
                                    {"--sequence-parallel", layout.sequence_parallel},
                                    {"--cp", layout.cp > 1},
                                    {"--ep", layout.ep > 1},
                                    {"--etp", layout.etp > 1},
                                    {"--pp", layout.pp > 1},
                                    {"--virtual-stages", layout.virtual_stages > 1},
                                    {"--schedule", layout.schedule != ScheduleKind::one_f_one_b},
                                    {"--stage-layers", !layout.stage_layers.empty()}}) {
    if (!given) continue;
    throw bad_input(
        "{} needs to know how to split the model, and a captured workload has only its ops. Use "
        "--parallel ddp, zero1, fsdp or hsdp, or for a transformer give --model its config.json.",
        flag);
  }
  if (layout.recompute == Recompute::selective)
    throw bad_input(
        "--recompute selective needs to know the model's attention. For a captured workload, use "
        "--recompute full or --budget.");
}

Training with_schedule(Training training) {
  if (training.captured && training.layout.recompute == Recompute::full)
    training.schedule = BlockChain(*training.captured, training.chain).every_layer_recomputed();
  return training;
}

Program captured_step(const Training& training) {
  const CapturedStep& step = *training.captured;
  if (step.first_update * training.accumulate > kMostCapturedOps)
    throw bad_input("the workload's ops times --accumulate are more than the limit of {}.",
                    kMostCapturedOps);
  ProgramBuilder program;
  program.program().has_arena = false;
  const Copies copies = training.layout.communicates()
                            ? copies_along(program, training, Axis::replicas, "dp")
                            : Copies();
  const bool shards = copies.shards.size() > 1;
  const bool zero = training.layout.parallel == Parallel::zero1 && copies.all.size() > 1;
  const double share = 1.0 / copies.shards.size();
  CapturedPasses passes(program, with_schedule(training),
                        {share, zero ? largest_optimizer_share(step, copies.all.size()) : share});
  const std::unique_ptr<GradientFlow> flow =
      shards
          ? std::unique_ptr<GradientFlow>(std::make_unique<ShardedFlow>(program, training, copies))
          : std::make_unique<ReplicatedFlow>(program, training, copies.all);
  for (int index = 0; index < training.accumulate; ++index)
    flow->add_micro_batch(passes.micro_batch(index), index + 1 == training.accumulate);

  program.pass = Pass::optimizer;
  program.sublayer = program.schedule_entry = -1;
  program.module = step.name;
  if (shards) program.add(moving("fsdp.wait_for_gradients", 0, flow->gradients, {}));
  for (PlacedOp& placed : passes.update()) program.program().ops.push_back(std::move(placed.op));
  program.add(moving("zero_grad", 0, flow->gradients, {}));
  if (zero) share_updates(program, step, copies.all);
  return program.finish();
}

}  // namespace overlap::workloads
