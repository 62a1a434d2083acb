#include "workloads/parallel/weights.h"

#include "workloads/parallel/shards.h"

namespace overlap::workloads {
namespace {

/// The first stage and the last, where both hold the embedding.
GroupStream both_ends(ProgramBuilder& program, const Training& training) {
  const std::vector<int> stages = training.mesh().group(Axis::pp, training.rank);
  if (training.pipeline().head_stage() == 0 || !training.model.tied_head) return {};
  const bool at_end = training.rank == stages.front() || training.rank == stages.back();
  return {program,
          training,
          {"embedding",
           at_end ? std::vector{stages.front(), stages.back()} : std::vector{training.rank}, "pp"},
          kMainStream};
}

}  // namespace

Weights::Weights(ProgramBuilder& program, const Training& training, const GroupStream& tensor_ranks)
    : program_(program), by_unit_(training.model.layers + 1) {
  const Layout& layout = training.layout;
  const bool two_ends = training.pipeline().head_stage() > 0;
  const bool experts_apart = training.mesh().experts_apart();
  std::vector<Tensor> dense, experts, partial, tied;
  for (const Tensor& tensor : own_tensors(training)) {
    const bool in_parts = tensor.split == Split::by_head ||
                          (tensor.split == Split::by_token && layout.sequence_parallel);
    (layout.tp > 1 && in_parts                         ? partial
     : two_ends && tensor.at_input && tensor.at_output ? tied
     : experts_apart && tensor.experts > 0             ? experts
                                                       : dense)
        .push_back(tensor);
  }
  const Copies of_dense = copies_along(program, training, Axis::replicas, "dp");
  const Copies of_experts =
      experts_apart ? copies_along(program, training, Axis::expert_replicas, "expert_dp")
                    : Copies();
  const GroupStream ends = both_ends(program, training);
  const auto add = [&](const std::vector<Tensor>& tensors, const Copies& copies,
                       const GroupStream& sum_over) {
    if (tensors.empty()) return;
    const bool shards_state = layout.parallel != Parallel::none &&
                              layout.parallel != Parallel::ddp &&
                              (layout.parallel != Parallel::hsdp || copies.shards.size() > 1);
    keep(tensors,
         copies.shards.size() > 1
             ? sharded_storage(program, training, tensors, copies.shards, copies.of_shard)
             : replicated_storage(program, training, tensors, copies.all, shards_state),
         sum_over);
  };
  add(tied, of_dense, ends);
  // These are too small to be worth gathering block by block.
  add(partial, {of_dense.all}, tensor_ranks);
  add(dense, of_dense, {});
  add(experts, of_experts, {});
}

void Weights::keep(const std::vector<Tensor>& tensors, std::unique_ptr<ParameterStorage> storage,
                   const GroupStream& sum_over) {
  for (const Tensor& tensor : tensors)
    by_unit_[tensor.unit].push_back(&(entries_[tensor.name] = {tensor, storage.get()}));
  kept_.push_back({std::move(storage), sum_over});
}

View Weights::parameter(const std::string& name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? View{} : found->second.storage->parameter(found->second.tensor);
}

std::pair<View, bool> Weights::gradient(const std::string& name) {
  Entry& entry = entries_.at(name);
  return {entry.storage->gradient(entry.tensor), std::exchange(entry.written, true)};
}

void Weights::enter(int unit, int next) {
  for (const Kept& kept : kept_) kept.storage->enter(unit, next);
}

void Weights::finish(int unit, std::int64_t micro_batch) {
  for (const Kept& kept : kept_) {
    if (!kept.storage->finish(unit, micro_batch)) continue;
    for (Entry* entry : by_unit_[unit]) entry->written &= entry->storage != kept.storage.get();
  }
}

void Weights::reduce() {
  for (const Kept& kept : kept_) kept.storage->reduce();
  program_.module = "shared gradients";
  for (const Kept& kept : kept_) {
    for (const Segment& segment : kept.storage->segments) {
      if (kept.sum_over.size() > 1)
        kept.sum_over.call(op::Primitive::all_reduce, segment.gradients, segment.gradients);
    }
  }
}

std::vector<Segment> Weights::segments() const {
  std::vector<Segment> all;
  for (const Kept& kept : kept_)
    all.insert(all.end(), kept.storage->segments.begin(), kept.storage->segments.end());
  return all;
}

}  // namespace overlap::workloads
