#include "workloads/parallel/weights.h"

#include <algorithm>
#include <array>

#include "support/error.h"
#include "support/units.h"

namespace overlap::workloads {
namespace {

View within(const View& flat, const FlatLayout& layout, const std::string& name) {
  const auto place = layout.places.find(name);
  return place == layout.places.end() ? View{}
                                      : flat.slice(place->second.first, place->second.second);
}

View zeroed(ProgramBuilder& program, const char* name, DType dtype, std::int64_t count, Role role) {
  const View view = program.buffer(name, dtype, count, role);
  program.initialise(view, Pattern::constant(0));
  return view;
}

/// Every rank has all the weights. With DDP, gradients are all-reduced in buckets.
class Replicated final : public Weights {
 public:
  Replicated(ProgramBuilder& program, const Training& training)
      : program_(program),
        bucket_bytes_(training.parallel == Parallel::ddp ? training.bucket_bytes : 0) {
    for (const Tensor& tensor : tensors_of(training.model)) layout_.add(tensor);
    allocate(program, training.dtype, layout_.count);
    initialise(program, layout_, 0, layout_.count, 0);
  }

  View parameter(const std::string& name) const override {
    return within(parameters, layout_, name);
  }
  View gradient(const std::string& name) const override { return within(gradients, layout_, name); }
  void enter(int /*unit*/, int /*next*/) override {}
  bool finish(int /*unit*/, std::int64_t /*micro_batch*/) override { return false; }

  /// Each bucket goes right behind the last op that writes to it, and as in PyTorch never ahead of
  /// an earlier bucket.
  void reduce() override {
    if (bucket_bytes_ == 0) return;
    const std::vector<View> buckets = make_buckets();
    std::vector<Op> ops = std::move(program_.program().ops);
    std::vector<std::size_t> ready(buckets.size());
    for (std::size_t index = 0; index < ops.size(); ++index) {
      for (const Access& access : ops[index].accesses()) {
        if (!access.writes || access.view.buffer != gradients.buffer) continue;
        const auto bucket = std::partition_point(
            buckets.begin(), buckets.end(), [&](auto& b) { return b.offset > access.view.offset; });
        ready[bucket - buckets.begin()] = index;
      }
    }
    std::vector<Op>& all = program_.program().ops;
    all.clear();
    for (std::size_t index = 0, next = 0; index < ops.size(); ++index) {
      all.push_back(std::move(ops[index]));
      for (; next < buckets.size() && ready[next] <= index; ++next) {
        all.push_back({op::Communicate{op::Primitive::all_reduce, buckets[next], buckets[next]},
                       Side::comm, Pass::backward, fmt::format("bucket {}", next)});
      }
    }
  }

 private:
  /// From the last tensor to the first. A bucket closes with the tensor that fills it.
  std::vector<View> make_buckets() const {
    std::vector<View> buckets;
    std::int64_t end = layout_.count;
    for (auto tensor = layout_.tensors.rbegin(); tensor != layout_.tensors.rend(); ++tensor) {
      const std::int64_t start = layout_.places.at(tensor->name).first;
      const View bucket = gradients.slice(start, end - start);
      if (bucket.bytes() < bucket_bytes_ && start > 0) continue;
      buckets.push_back(bucket);
      end = start;
    }
    return buckets;
  }

  ProgramBuilder& program_;
  std::int64_t bucket_bytes_;
  FlatLayout layout_;
};

/// FSDP. A rank keeps a shard of each unit. Blocks take turns in two whole buffers, so one can be
/// gathered, or its gradients scattered, while the other is in use. The root unit stays gathered.
class Sharded final : public Weights {
 public:
  Sharded(ProgramBuilder& program, const Training& training)
      : program_(program),
        names_(ModuleNames::of(training.model.family)),
        units_(training.model.layers + 1) {
    for (const Tensor& tensor : tensors_of(training.model)) {
      units_[tensor.unit].layout.add(tensor);
      unit_of_[tensor.name] = tensor.unit;
    }
    std::int64_t total = 0;
    for (Unit& unit : units_) {
      // Shards stay 16-byte aligned, which NCCL needs to be fast.
      unit.shard_count = round_up(ceil_div(unit.layout.count, training.ranks), 8);
      unit.at = std::exchange(total, total + unit.shard_count);
    }
    allocate(program, training.dtype, total);
    for (const Unit& unit : units_)
      initialise(program, unit.layout, training.rank * unit.shard_count, unit.shard_count, unit.at);
    for (int place = 0; place < 3; ++place) {
      const std::int64_t count = units_[std::min(place, 1)].shard_count * training.ranks;
      whole_parameters_[place] =
          zeroed(program, "gathered parameters", training.dtype, count, Role::parameter);
      whole_gradients_[place] =
          zeroed(program, "whole gradients", training.dtype, count, Role::gradient);
    }
    if (training.accumulate > 1) {
      incoming_ = zeroed(program, "scattered gradients", training.dtype,
                         std::max(units_[0].shard_count, units_[1].shard_count), Role::gradient);
    }
    gather(0, 0);
  }

  View parameter(const std::string& name) const override {
    const auto unit = unit_of_.find(name);
    if (unit == unit_of_.end()) return {};
    return within(whole_parameters_[unit->second == 0 ? 0 : in_use_], units_[unit->second].layout,
                  name);
  }

  View gradient(const std::string& name) const override {
    const int unit = unit_of_.at(name);
    return within(whole_gradients_[gradient_place(unit)], units_[unit].layout, name);
  }

  void enter(int unit, int next) override {
    if (unit != 0 && held_[in_use_] != unit) {
      in_use_ = 3 - in_use_;
      if (held_[in_use_] != unit) gather(unit, in_use_);
    }
    if (next != 0 && held_[1] != next && held_[2] != next) gather(next, 3 - in_use_);
  }

  bool finish(int unit, std::int64_t micro_batch) override {
    const View own = shard(gradients, unit);
    const View to = micro_batch == 0 ? own : incoming_.slice(0, own.count);
    on_comm_stream(unit, op::Communicate{op::Primitive::reduce_scatter,
                                         whole_gradients_[gradient_place(unit)], to});
    if (micro_batch > 0)
      on_comm_stream(unit, op::Pointwise{op::Formula::add, own, own, to, {}, 1, 1});
    return true;
  }

  void reduce() override {}

 private:
  struct Unit {
    FlatLayout layout;
    std::int64_t shard_count = 0;
    std::int64_t at = 0;  ///< within the rank's own buffers
  };

  static int gradient_place(int unit) { return unit == 0 ? 0 : 1 + unit % 2; }
  View shard(const View& flat, int unit) const {
    return flat.slice(units_[unit].at, units_[unit].shard_count);
  }

  void on_comm_stream(int unit, Work work) {
    const std::string module = unit == 0 ? names_.root : names_.root + "." + names_.block(unit - 1);
    program_.program().ops.push_back({std::move(work), Side::comm, program_.pass, module});
  }

  void gather(int unit, int place) {
    on_comm_stream(unit, op::Communicate{op::Primitive::all_gather, shard(parameters, unit),
                                         whole_parameters_[place]});
    held_[place] = unit;
  }

  ProgramBuilder& program_;
  const ModuleNames& names_;
  std::vector<Unit> units_;
  std::map<std::string, int> unit_of_;
  std::array<View, 3> whole_parameters_, whole_gradients_;  // the root's, then two for blocks
  std::array<int, 3> held_{};
  int in_use_ = 1;
  View incoming_;
};

}  // namespace

void Weights::allocate(ProgramBuilder& program, DType dtype, std::int64_t count) {
  parameters = zeroed(program, "parameters", dtype, count, Role::parameter);
  gradients = zeroed(program, "gradients", dtype, count, Role::gradient);
  master = is_half(dtype) ? zeroed(program, "master", DType::fp32, count, Role::optimizer_state)
                          : parameters;
}

void Weights::initialise(ProgramBuilder& program, const FlatLayout& layout, std::int64_t first,
                         std::int64_t count, std::int64_t at) const {
  for (const Tensor& tensor : layout.tensors) {
    const std::int64_t offset = layout.places.at(tensor.name).first;
    const std::int64_t begin = std::max(offset, first);
    const std::int64_t end = std::min(offset + tensor.count, first + count);
    if (begin >= end) continue;
    const Pattern values = tensor.initial.from(begin - offset);
    program.initialise(parameters.slice(at + begin - first, end - begin), values);
    if (is_half(parameters.dtype))
      program.initialise(master.slice(at + begin - first, end - begin), values);
  }
}

std::unique_ptr<Weights> make_weights(ProgramBuilder& program, const Training& training) {
  if (training.parallel == Parallel::fsdp) return std::make_unique<Sharded>(program, training);
  return std::make_unique<Replicated>(program, training);
}

}  // namespace overlap::workloads
