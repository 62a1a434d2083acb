#pragma once

#include "workloads/training_step.h"

namespace overlap::workloads {

/// A process group of one rank's Program, and the stream that its calls go on.
class GroupStream {
 public:
  /// One with nobody to talk to.
  GroupStream() = default;
  /// Every rank makes the same ones, in the same order. On the main stream its calls block.
  GroupStream(ProgramBuilder& program, const Training& training, ProcessGroup group, int stream);
  /// Along one axis of the mesh, with a stream of its own where the layout overlaps its calls.
  static GroupStream along(ProgramBuilder& program, const Training& training, Axis axis,
                           const std::string& name);

  int size() const { return size_; }
  int index() const { return index_; }
  bool blocks() const { return stream_ == kMainStream; }

  /// It starts as soon as its data is there.
  void call(op::Primitive primitive, View from, View to) const {
    add(op::Communicate{primitive, from, to});
  }
  /// For data that has long been there: it starts no earlier than its place among the main
  /// stream's ops, so that its buffer is not held for longer.
  void call_in_turn(const op::Communicate& call) const;
  /// A call, or local work that belongs with the calls.
  void add(Work work) const { program_->program().ops.push_back(placed(std::move(work))); }
  Op placed(Work work) const;

 private:
  ProgramBuilder* program_ = nullptr;
  int group_ = 0, stream_ = kMainStream, size_ = 1, index_ = 0;
};

/// The ranks that have copies of some tensors: all of them, or where the layout shards the weights,
/// those that share one copy and those that have the same shard.
struct Copies {
  GroupStream all, shards, of_shard;
};

Copies copies_along(ProgramBuilder& program, const Training& training, Axis axis,
                    const std::string& name);

}  // namespace overlap::workloads
