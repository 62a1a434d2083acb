#include "workloads/parallel/group_stream.h"

#include <algorithm>

namespace overlap::workloads {

GroupStream::GroupStream(ProgramBuilder& program, const Training& training, ProcessGroup group,
                         int stream)
    : program_(&program),
      stream_(stream),
      size_(static_cast<int>(group.ranks.size())),
      index_(
          static_cast<int>(std::ranges::find(group.ranks, training.rank) - group.ranks.begin())) {
  if (group.name == "dp" && size_ == training.ranks) {
    program.program().groups[0] = {
        group.name, {}, group.axis};  // the launch's own is connected already
  } else {
    group_ = program.add_group(std::move(group));
  }
}

GroupStream GroupStream::along(ProgramBuilder& program, const Training& training, Axis axis,
                               const std::string& name) {
  const Mesh mesh = training.mesh();
  if (mesh.size(axis) == 1) return {};
  // A schedule that splits backward counts on transfers that do not block, as PyTorch's are.
  const CommOverlap overlap = training.layout.comm_overlap;
  const bool beside =
      overlap == CommOverlap::all || (axis == Axis::pp && overlap == CommOverlap::dp &&
                                      training.layout.schedule != ScheduleKind::one_f_one_b);
  return {program,
          training,
          {name, mesh.group(axis, training.rank), axis == Axis::etp ? "tp" : name},
          beside ? program.add_stream({name, Side::comm}) : kMainStream};
}

void GroupStream::call_in_turn(const op::Communicate& call) const {
  add(call);
  program_->program().ops.back().behind = kMainStream;
}

Op GroupStream::placed(Work work) const {
  if (auto* call = std::get_if<op::Communicate>(&work)) call->group = group_;
  return {
      std::move(work), Side::comm, program_->pass,          program_->module, program_->sublayer,
      stream_,         {},         program_->schedule_entry};
}

Copies copies_along(ProgramBuilder& program, const Training& training, Axis axis,
                    const std::string& name) {
  const Mesh mesh = training.mesh();
  const std::vector<int> ranks = mesh.group(axis, training.rank);
  const int stream = training.layout.comm_overlap == CommOverlap::none ? kMainStream : kCommStream;
  const auto group_stream = [&](const std::string& own_name, const std::vector<int>& members) {
    return members.size() == 1 ? GroupStream()
                               : GroupStream(program, training, {own_name, members, "dp"}, stream);
  };
  Copies copies{group_stream(name, ranks)};
  const int shards = training.shards(axis);
  if (shards == mesh.size(axis)) copies.shards = copies.all;
  if (shards == mesh.size(axis) || shards == 1) return copies;
  std::vector<int> sharing, alike;
  for (int i = 0, own = mesh.index(axis, training.rank); i < mesh.size(axis); ++i) {
    if (i / shards == own / shards) sharing.push_back(ranks[i]);
    if (i % shards == own % shards) alike.push_back(ranks[i]);
  }
  copies.shards = group_stream(name + "_shard", sharing);
  copies.of_shard = group_stream(name + "_replicate", alike);
  return copies;
}

}  // namespace overlap::workloads
