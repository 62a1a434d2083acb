#include "planner/layouts/lower_bound.h"

#include <numeric>

#include "planner/costs/trainer_program.h"
#include "planner/simulation/simulator.h"
#include "planner/simulation/stage_memory.h"
#include "support/units.h"
#include "workloads/parallel/shards.h"

namespace overlap::planner {

using workloads::Axis;
using workloads::CommOverlap;

using workloads::Training;

void LowerBounds::Share::add(const Share& other, double count) {
  for (const auto sum : {&Share::device_s, &Share::unslowed_s, &Share::host_s, &Share::kept_bytes,
                         &Share::dispatch_s})
    this->*sum += count * other.*sum;
  for (const int kind : {0, 1}) parameters[kind] += count * other.parameters[kind];
}

const LowerBounds::Probe& LowerBounds::probe(const Training& training, workloads::LayerKind kind) {
  const workloads::Layout& layout = training.layout;
  const int ep = kind.experts ? layout.ep : 1;
  const int etp = kind.experts ? training.mesh().etp : layout.tp;
  const auto [entry, added] = probes_.try_emplace(
      {kind.experts, kind.window, layout.tp, layout.cp, ep, etp,
       kind.experts ? static_cast<int>(training.dispatch_overlap) : 0, training.batch,
       layout.sequence_parallel, layout.comm_overlap == CommOverlap::all,
       static_cast<int>(layout.recompute)});
  Probe& found = entry->second;
  if (!added) return found;
  Training one = training;
  // A sequence costs no less in a smaller micro-batch, but for waves of tiles, which the 2% allow
  // for. So a few large micro-batches stand for all the others.
  for (one.batch = std::min<std::int64_t>(training.batch, 4); one.batch < training.batch;)
    one.batch *= 4;
  if (one.batch > training.batch && obstacle(one).empty()) {
    const double share = static_cast<double>(training.batch) / one.batch;
    found = probe(one, kind);
    found.passing_bytes *= share;
    found.recomputed_bytes *= share;
    for (Share* part : {&found.embedding, &found.block, &found.head}) {
      part->device_s *= 0.98 * share;
      part->unslowed_s *= 0.98 * share;
      part->kept_bytes *= share;
      part->dispatch_s *= share;
    }
    return found;
  }
  one.batch = training.batch;
  one.model.experts.dense_layers.assign(kind.experts ? 0 : 1, 0);
  one.model.windowed = {kind.window};
  one.layout.schedule = workloads::ScheduleKind::one_f_one_b;
  one.layout.stage_layers.clear();
  one.model.layers = one.accumulate = one.layout.pp = one.layout.virtual_stages = 1;
  one.layout.ep = ep;
  one.layout.etp = kind.experts ? etp : 0;
  one.layout.parallel = workloads::Parallel::none;
  one.ranks = std::lcm(layout.tp * layout.cp, etp * ep);
  one.rank = 0;
  one.bucket_bytes = kMaxSize;
  const Program program = trainer_program(one, inputs_.software);
  const TaskGraph graph = task_graph(program);
  const Simulator simulator(graph, costs_);

  const auto share_of = [&](int sublayer) -> Share& {
    return sublayer == 0                     ? found.embedding
           : sublayer + 1 == one.sublayers() ? found.head
                                             : found.block;
  };
  // The embedding's time is left out, since its first backward is longer than the others.
  const auto timed_share = [&](const Op& op) {
    return op.sublayer > 0 ? &share_of(op.sublayer) : nullptr;
  };
  for (const bool slows : {true, false}) {
    const Op* before = nullptr;
    double before_s = 0;
    for (const auto& [op, start_s, end_s] :
         simulator.timeline({.axes = Axes().set(axis_index("dp")).flip(),
         .slows = slows,
         .waits_for_host = false})) {
      if (op->stream != kMainStream || timed_share(*op) == nullptr) continue;
      // A wait at the start of a pass depends on what comes before it, so it does not count.
      const bool continues = before != nullptr && timed_share(*before) == timed_share(*op) &&
                             (before->pass == Pass::forward) == (op->pass == Pass::forward);
      timed_share(*op)->*(slows ? &Share::device_s : &Share::unslowed_s) +=
          end_s - (continues ? before_s : start_s);
      before = op;
      before_s = end_s;
    }
  }
  for (std::size_t i = 0; i < program.ops.size(); ++i) {
    const Op& op = program.ops[i];
    const OpTime& time = simulator.op_times(0)[i];
    if (Share* share = timed_share(op)) share->host_s += time.issue_s;
    if (time.axis == axis_index("ep")) found.block.dispatch_s += time.seconds;
    // Its fixed costs do not grow with the parameters.
    if (std::holds_alternative<op::Update>(op.work)) found.update_s += 0.9 * time.seconds;
  }
  const std::vector<std::int64_t> kept = kept_bytes(program, one.sublayers());
  for (int i = 0; i < one.sublayers(); ++i) share_of(i).kept_bytes += kept[i];
  double parameters = 0;
  one.model.positions = std::max(one.model.positions, one.seq_len);
  for (const workloads::Tensor& tensor : own_tensors(one)) {
    parameters += tensor.count;
    // Tensor parallelism keeps these small ones apart.
    if (tensor.split == workloads::Split::by_head || tensor.split == workloads::Split::by_token)
      continue;
    Share& share = tensor.unit > 0 ? found.block : tensor.at_input ? found.embedding : found.head;
    share.parameters[one.mesh().experts_apart() && tensor.experts > 0 ? 1 : 0] += tensor.count;
  }
  const auto held = plan_memory(program, /*packed=*/false).role_bytes;
  found.passing_bytes =
      held[static_cast<int>(Role::activation)] - std::reduce(kept.begin(), kept.end());
  if (layout.recompute == workloads::Recompute::full) {
    one = training;
    one.layout.recompute = workloads::Recompute::none;
    found.recomputed_bytes = probe(one, kind).block.kept_bytes - found.block.kept_bytes;
  }
  found.update_s /= parameters;
  found.state_bytes = std::floor(held[static_cast<int>(Role::optimizer_state)] / parameters);
  return found;
}

const std::vector<LowerBounds::StageLayers>& LowerBounds::layers_by_stage(
    const Training& training) {
  const workloads::Pipeline pipeline = training.pipeline();
  std::vector<StageLayers>& stages = layers_[{pipeline.stages, pipeline.chunks}];
  if (!stages.empty()) return stages;
  stages.resize(pipeline.stages);
  const std::vector<std::int64_t> starts = chunk_starts(pipeline, training.model.layers);
  for (int chunk = 0; chunk + 1 < std::ssize(starts); ++chunk) {
    for (auto layer = starts[chunk]; layer < starts[chunk + 1]; ++layer) {
      const auto kind = std::ranges::find(kinds_, training.kind_of(layer)) - kinds_.begin();
      if (kind == std::ssize(kinds_)) kinds_.push_back(training.kind_of(layer));
      ++stages[pipeline.stage_of(chunk)].all[kind];
      if (chunk < pipeline.stages) ++stages[chunk].in_first_chunk[kind];
    }
  }
  return stages;
}

std::pair<double, double> LowerBounds::per_byte(op::Primitive primitive, int size, int stride) {
  if (size == 1) return {};
  const auto [entry, added] = rates_.try_emplace({primitive, size, stride});
  if (!added) return entry->second;
  std::vector<int> ranks(size);
  for (int i = 0; i < size; ++i) ranks[i] = i * stride;
  const Links group = costs_.links.among(ranks);
  // So large that its latency is nothing. One direction is never slower than both.
  const op::Communicate call{primitive, {0, DType::uint8, 0, std::int64_t{1} << 46}};
  try {
    entry->second = {group.seconds(call) / call.bytes(),
                     costs_.links.delay_to_compute_s(group, call) / call.bytes()};
  } catch (const Error&) {
    entry->second = {};  // the links were measured only at small sizes
  }
  return entry->second;
}

double LowerBounds::gradient_bytes(const Training& training) const {
  const bool wide = inputs_.software.trainer.wide_gradients && training.dtype == DType::bf16;
  return size_of(wide ? DType::fp32 : training.dtype);
}

LowerBounds::Copies LowerBounds::copies_of(const Share& share, const Training& training) {
  using op::Primitive;
  const workloads::Mesh mesh = training.mesh();
  const double weight = size_of(training.dtype), gradient = gradient_bytes(training);
  const bool zero1 = training.shards_only_optimizer();
  Copies sum;
  for (const Axis axis : {Axis::replicas, Axis::expert_replicas}) {
    const double count = share.parameters[axis == Axis::replicas ? 0 : 1];
    if (count == 0) continue;
    const int size = mesh.size(axis), stride = mesh.stride(axis), shards = training.shards(axis);
    const auto [gather_s, gather_delay_s] =
        per_byte(Primitive::all_gather, zero1 ? size : shards, stride);
    const auto [scatter_s, scatter_delay_s] =
        per_byte(Primitive::reduce_scatter, zero1 ? size : shards, stride);
    sum.stored += count / shards;
    sum.updated += count / (zero1 ? size : shards);
    if (zero1) {
      sum.per_step_s += count * (weight * gather_s + gradient * scatter_s);
      continue;
    }
    sum.per_step_s += count / shards * gradient *
                      per_byte(Primitive::all_reduce, size / shards, stride * shards).first;
    sum.gather_s += count * weight * gather_s;
    sum.gather_delay_s += count * weight * gather_delay_s;
    sum.scatter_s += count * gradient * scatter_s;
    sum.scatter_delay_s += count * gradient * scatter_delay_s;
    sum.gathered += shards > 1 ? count : 0;
  }
  return sum;
}

/// Between two stages, over the faster of the links that they may have.
double LowerBounds::transfer_s(const Training& training) {
  const workloads::Layout& layout = training.layout;
  if (layout.pp == 1) return 0;
  const bool in_parts = layout.sequence_parallel || inputs_.software.trainer.scattered_handoffs;
  const std::int64_t elements = training.batch * training.seq_len / layout.cp *
                                training.model.d_model / (in_parts ? layout.tp : 1);
  const int stride = training.mesh().stride(Axis::pp);
  const int furthest = std::max(stride, inputs_.hardware.linked_gpus(inputs_.ranks));
  return static_cast<double>(elements) * size_of(training.dtype) *
         std::min(per_byte(op::Primitive::sendrecv, 2, stride).first,
                  per_byte(op::Primitive::sendrecv, 2, furthest).first);
}

LowerBound LowerBounds::operator()(const Training& training) {
  const workloads::Layout& layout = training.layout;
  const std::vector<StageLayers>& stages = layers_by_stage(training);
  const std::size_t kinds = kinds_.size();
  std::array<const Probe*, 4> probes{};
  std::array<Copies, 4> copies;
  for (std::size_t kind = 0; kind < kinds; ++kind) {
    probes[kind] = &probe(training, kinds_[kind]);
    copies[kind] = copies_of(probes[kind]->block, training);
  }
  const Probe& main = *probes[std::ranges::max_element(kinds_) - kinds_.begin()];
  const auto share_of = [&](const Layers& layers) {
    Share sum;
    for (std::size_t kind = 0; kind < kinds; ++kind) sum.add(probes[kind]->block, layers[kind]);
    return sum;
  };
  // A schedule that splits backward may fill its waits, so none of them counts.
  const bool fills_waits = layout.schedule != workloads::ScheduleKind::one_f_one_b;
  const bool goes_back_up = layout.schedule == workloads::ScheduleKind::dualpipe_v;
  const int head_stage = goes_back_up ? 0 : layout.pp - 1;
  const double batches = training.accumulate, slowdown = costs_.links.most_slowdown();
  const auto slowed_s = [&](const Share& share, double delay_s) {
    return std::min(share.device_s + delay_s, slowdown * share.unslowed_s);
  };
  const bool overlaps = layout.comm_overlap != CommOverlap::none;
  const bool sends_block = layout.comm_overlap != CommOverlap::all;
  const double hop_s = fills_waits ? 0 : transfer_s(training);

  // The first micro-batch reaches a stage, the stage does all its work, and the last one returns.
  // Or else its host, or one of its streams of calls, sets the pace.
  double path_s = 0, other_paths_s = 0, reach_s = 0, first_stage_s = 0, first_stage_busy_s = 0;
  for (int stage = 0; stage < layout.pp; ++stage) {
    const Layers& layers = stages[stage].all;
    Share own = share_of(layers);
    if (stage == head_stage) own.add(main.head);
    double calls_s = 0, delay_s = 0;
    for (std::size_t kind = 0; kind < kinds; ++kind) {
      const double gathers = 2 * std::max(0.0, layers[kind] - 2);  // FSDP may still hold two blocks
      calls_s += gathers * copies[kind].gather_s + layers[kind] * copies[kind].scatter_s;
      delay_s +=
          gathers * copies[kind].gather_delay_s + layers[kind] * copies[kind].scatter_delay_s;
    }
    const int ends = (stage == 0 ? 1 : 0) + (stage + 1 == layout.pp ? 1 : 0);
    const double sends_s = (2 * layout.virtual_stages - ends) * hop_s;
    // In a pipeline each pass limits its own slowdown, and the forward's is the smaller.
    const double passes_s =
        overlaps ? slowed_s(own, delay_s / (layout.pp > 1 ? 2 : 1)) : own.device_s + calls_s;
    const double busy_s = sends_block ? passes_s + sends_s : passes_s;
    path_s = std::max(path_s, reach_s + batches * busy_s - (stage > 0 ? hop_s : 0));
    const double issuing_s = batches * own.host_s - costs_.module_s - costs_.launch_s;
    other_paths_s = std::max({other_paths_s, batches * calls_s, batches * sends_s,
                              batches * own.dispatch_s, (sends_block ? reach_s : 0) + issuing_s});
    if (!fills_waits) reach_s += slowed_s(share_of(stages[stage].in_first_chunk), 0) + 2 * hop_s;
    if (stage == 0)
      std::tie(first_stage_s, first_stage_busy_s) = std::pair(slowed_s(own, 0), busy_s);
  }

  // The first stage gathers its weights during its first forward, reduces its gradients during its
  // last backward, and then updates.
  Share first = share_of(stages[0].all), ends = main.embedding;
  if (head_stage == 0) ends.add(main.head);
  first.add(ends);
  const Copies held = copies_of(first, training);
  const bool interleaved = layout.virtual_stages > 1;
  double between_s = (batches - (interleaved ? layout.pp : 1)) * first_stage_s;
  if (goes_back_up) between_s = 0;
  if (layout.has_buckets() && !(overlaps && interleaved) && !fills_waits)
    between_s = path_s - (overlaps ? first_stage_busy_s : 0);
  // The first stage ends last, unless others still have weights' gradients to make.
  const double update_s = fills_waits ? 0 : held.updated * main.update_s;
  const double step_s =
      std::max(other_paths_s, std::max(path_s, between_s + held.per_step_s) + update_s);

  // The second stage may have more layers than the first, and the last has the head.
  const double parameter_bytes = size_of(training.dtype) + gradient_bytes(training);
  double peak_bytes = 0;
  for (const int stage : {0, std::min(1, layout.pp - 1), layout.pp - 1}) {
    const auto& [layers, in_first_chunk] = stages[stage];
    const bool last = stage + 1 == layout.pp;
    const Share own = stage == 0 ? first : share_of(layers);
    const Copies stored = stage == 0 ? held : copies_of(own, training);
    double largest_block = 0, recomputed_bytes = INFINITY;
    for (std::size_t kind = 0; kind < kinds; ++kind) {
      if (layers[kind] == 0) continue;
      largest_block = std::max(largest_block, copies[kind].gathered);
      recomputed_bytes = std::min(recomputed_bytes, probes[kind]->recomputed_bytes);
    }
    const double gathered =
        2 * largest_block + (stage == 0 ? copies_of(ends, training).gathered : 0);
    const double in_flight =
        goes_back_up
            ? 1
            : std::min<double>(batches, interleaved && !last ? layout.pp : layout.pp - stage);
    const double more_of_first_chunk =
        interleaved && !last ? std::min<double>(batches, 2 * (layout.pp - stage) - 1) - in_flight
                             : 0;
    // The head's peak is with one micro-batch in flight.
    const double passing_bytes = last && !goes_back_up && layers != Layers{} ? main.passing_bytes
                                 : std::isfinite(recomputed_bytes)           ? recomputed_bytes
                                                                             : 0;
    peak_bytes = std::max(
        peak_bytes, (stored.stored + gathered) * parameter_bytes +
                        stored.updated * main.state_bytes + in_flight * own.kept_bytes +
                        more_of_first_chunk * share_of(in_first_chunk).kept_bytes + passing_bytes);
  }
  return {step_s, peak_bytes};
}

}  // namespace overlap::planner
