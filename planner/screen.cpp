#include "planner/screen.h"

#include <numeric>

#include "planner/passes.h"
#include "support/units.h"
#include "workloads/parallel/shards.h"

namespace overlap::planner {
namespace {

/// What a hidden transfer still costs, as a share of its time.
constexpr double kInterference = 0.1;

double beside(double compute_s, double comm_s, bool overlaps) {
  return overlaps ? std::max(compute_s + kInterference * comm_s, comm_s) : compute_s + comm_s;
}

}  // namespace

const Screen::Probe& Screen::probe(const workloads::Training& training) {
  const workloads::Layout& layout = training.layout;
  const bool overlaps_all = layout.comm_overlap == workloads::CommOverlap::all;
  const auto [entry, added] = probes_.try_emplace({layout.tp, layout.cp, layout.ep, training.batch,
                                                   layout.sequence_parallel, overlaps_all,
                                                   static_cast<int>(layout.recompute)});
  Probe& found = entry->second;
  if (!added) return found;
  workloads::Training one = training;
  if (one.model.has_experts()) one.model.experts.dense_layers.clear();
  one.model.layers = one.accumulate = one.layout.pp = one.layout.virtual_stages = 1;
  one.model.positions = std::max(one.model.positions, one.seq_len);
  one.layout.parallel = workloads::Parallel::ddp;
  one.ranks = 2 * layout.tp * std::lcm(layout.cp, layout.ep);
  one.rank = 0;
  one.bucket_bytes = kMaxSize;
  Program program = workloads::training_step(one);
  adapt(program, one, basis_.software);
  Simulator simulator({&program, 1});
  simulator.use(machine_);
  const Simulation played = simulator.play({.axes = ~Axes().set(axis_index("dp"))})[0];

  const auto piece_of = [&](int stage) -> Piece& {
    return stage == 0 ? found.embedding : stage + 1 == one.stages() ? found.head : found.block;
  };
  double now_s = 0, parameters = 0;
  for (const Visit& visit : visits_of(program, 1))
    piece_of(visit.stage).seconds +=
        played.ops[visit.last_op].end_s - std::exchange(now_s, played.ops[visit.last_op].end_s);
  const std::vector<std::int64_t> kept = kept_bytes(program, one);
  for (int stage = 0; stage < one.stages(); ++stage) piece_of(stage).kept_bytes += kept[stage];
  for (const workloads::Tensor& tensor : own_tensors(one)) {
    Piece& piece = tensor.unit > 0 ? found.block : tensor.at_input ? found.embedding : found.head;
    piece.parameters[layout.ep > 1 && tensor.experts > 0 ? 1 : 0] += tensor.count;
    parameters += tensor.count;
  }
  const auto held = plan_memory(program, /*packed=*/false).role_bytes;
  found.passing_bytes =
      held[static_cast<int>(Role::activation)] - std::reduce(kept.begin(), kept.end());
  found.state_bytes = held[static_cast<int>(Role::optimizer_state)] / parameters;
  found.update_s = (played.both_s - now_s) / parameters;
  return found;
}

double Screen::s_per_byte(int size, int stride) {
  if (size == 1) return 0;
  const auto [entry, added] = rates_.try_emplace({size, stride});
  if (!added) return entry->second;
  std::vector<int> ranks(size);
  for (int i = 0; i < size; ++i) ranks[i] = i * stride;
  const View whole{0, DType::uint8, 0, basis_.hardware.is_cpu ? kMiB : 256 * kMiB};
  return entry->second = machine_.links.of_group(ranks).seconds(
                             {op::Primitive::all_gather, whole.part(0, size), whole}) /
                         whole.bytes();
}

Rough Screen::operator()(const workloads::Training& training) {
  using workloads::Axis;
  using workloads::CommOverlap;
  using workloads::Parallel;
  const Probe& one = probe(training);
  const workloads::Layout& layout = training.layout;
  const workloads::Mesh mesh = training.mesh();
  const bool overlaps = layout.comm_overlap != CommOverlap::none;
  const double stages = layout.pp, chunks = layout.virtual_stages, batches = training.accumulate;
  const double weight_bytes = size_of(training.dtype);
  const double gradient_bytes =
      basis_.software.trainer.wide_gradients && training.dtype == DType::bf16 ? 4 : weight_bytes;
  const double layers = training.model.layers / stages;

  // For a block, and for what the first stage has beside its blocks.
  struct Copies {
    double each_batch_s = 0, each_step_s = 0, update_s = 0, bytes = 0, gathered_bytes = 0;
  };
  const auto copies_of = [&](const std::array<double, 2>& parameters) {
    Copies sum;
    for (const Axis axis : {Axis::replicas, Axis::expert_replicas}) {
      const double count = parameters[axis == Axis::replicas ? 0 : 1];
      if (count == 0) continue;
      const int size = mesh.size(axis), stride = mesh.stride(axis), shards = training.shards(axis);
      const bool zero1 = layout.parallel == Parallel::zero1;
      const double updated = count / (zero1 ? size : shards);
      sum.each_batch_s += count * (2 * weight_bytes + gradient_bytes) * s_per_byte(shards, stride);
      sum.each_step_s += count / shards *
                         (gradient_bytes + (zero1 ? weight_bytes : gradient_bytes)) *
                         s_per_byte(size / shards, stride * shards);
      sum.update_s += updated * one.update_s;
      sum.bytes += count / shards * (weight_bytes + gradient_bytes) + updated * one.state_bytes;
      sum.gathered_bytes += shards > 1 ? count * (weight_bytes + gradient_bytes) : 0;
    }
    return sum;
  };
  const Copies block = copies_of(one.block.parameters);
  const Copies ends =
      copies_of({one.embedding.parameters[0] + (layout.pp == 1 ? one.head.parameters[0] : 0), 0});

  const double block_s = beside(one.block.seconds, block.each_batch_s, overlaps);
  const double ends_s =
      one.head.seconds + ends.each_batch_s + (layout.pp == 1 ? one.embedding.seconds : 0);
  const double boundary_bytes = weight_bytes * training.batch * training.seq_len *
                                training.model.d_model / layout.cp /
                                (layout.sequence_parallel ? layout.tp : 1);
  const bool hides_handoffs =
      layout.pp == 1 || (layout.comm_overlap == CommOverlap::all && chunks > 1);
  const double handoffs_s =
      hides_handoffs ? 0 : 4 * chunks * boundary_bytes * s_per_byte(2, mesh.stride(Axis::pp));
  const double busiest_s =
      std::max(std::ceil(layers) * block_s, std::floor(layers) * block_s + ends_s) + handoffs_s;
  const double filling_s = (stages - 1) / chunks * (std::ceil(layers) * block_s + handoffs_s);
  const double cover_s = busiest_s * (chunks > 1 ? stages : 1);
  const double data_s =
      beside(cover_s, layers * block.each_step_s, overlaps) - cover_s + ends.each_step_s;
  const double in_flight = std::min(batches, chunks > 1 ? stages + (stages - 1) / chunks : stages);
  return {batches * busiest_s + filling_s + data_s + layers * block.update_s + ends.update_s,
          std::floor(layers) * (block.bytes + in_flight * one.block.kept_bytes) + ends.bytes +
              2 * block.gathered_bytes + ends.gathered_bytes + one.passing_bytes +
              (layout.pp == 1 ? one.head.kept_bytes : 0)};
}

}  // namespace overlap::planner
