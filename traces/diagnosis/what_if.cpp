#include "traces/diagnosis/what_if.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>

#include "support/units.h"
#include "traces/diagnosis/summary.h"
#include "traces/diagnosis/wording.h"
#include "traces/names.h"

namespace overlap::traces {
namespace {

/// What an element costs beyond its transfer when it is reduced in a type that is not its own.
/// DDP's hook makes three passes over a GPU's memory, and gloo adds 16-bit numbers slowly.
constexpr double kConversionOnGpuNs = 0.01, kConversionOnCpuNs = 3.5;
/// Of two caps that differ by less than this share of a step, the larger makes fewer calls.
constexpr double kEqualTails = 0.005;
constexpr double kMostBuckets = 200;

bool has_floats(const CallKind& kind) {
  return kind.bytes && element_bytes(kind.dtype) && !is_integer_type(kind.dtype);
}

}  // namespace

/// How many times as long each node takes, for the ranks in which anything changes.
class WhatIfModel::Scales {
 public:
  explicit Scales(const JobModel& job) : job_(job), calls_(job.ranks.size()) {}

  struct OfCall {
    double transfer = 1;
    double host = 1;  ///< the work of making the call
  };
  OfCall& of(std::size_t rank, std::int32_t call) {
    calls_[rank].resize(job_.ranks[rank]->calls.calls.size());
    return calls_[rank][call];
  }

  /// A replay cannot add calls. So the last one takes all that stays exposed, and the others none.
  void replace(std::size_t rank, const ReducedPass& pass, GradientBuckets::Outcome outcome) {
    const double fewer = std::min(1.0, 1.0 * outcome.calls / pass.calls.size());
    for (const Node* node : pass.calls) of(rank, node->call) = {0, fewer};
    const std::int32_t last = pass.calls.back()->call;
    of(rank, last).transfer =
        outcome.tail / std::max(job_.ranks[rank]->calls.calls[last].transfer_ns(), 1.0);
  }

  ReplayScenario scenario() && {
    return {[calls = std::make_shared<decltype(calls_)>(std::move(calls_))](std::size_t rank,
                                                                            const Node& task) {
      if (task.call < 0 || (*calls)[rank].empty()) return 1.0;
      const OfCall& scales = (*calls)[rank][task.call];
      return task.category == TimeCategory::transfer ? scales.transfer : scales.host;
    }};
  }

 private:
  const JobModel& job_;
  std::vector<std::vector<OfCall>> calls_;  // by rank
};

WhatIfModel::WhatIfModel(const JobModel& job)
    : job_(job), passes_(job.ranks.size()), latencies_(job.ranks.size()) {
  for (std::size_t rank = 0; rank < job.ranks.size(); ++rank)
    patterns_.push_back(find_call_patterns(job, rank));
  for (std::size_t rank = 0; rank < job.ranks.size(); ++rank) {
    const RankRecord& record = *job.ranks[rank];
    std::map<int, double> by_size;
    for (const CallKind& kind : record.calls.kinds) {
      if (!by_size.contains(kind.group_size))
        by_size[kind.group_size] = call_latency(record, kind.group_size);
      latencies_[rank].push_back(by_size[kind.group_size]);
    }
    for (const ReducedPass& pass : patterns_[rank].passes) {
      const double latency = latencies_[rank][record.calls.calls[pass.calls[0]->call].kind];
      passes_[rank].push_back({&pass, GradientBuckets(record, pass, latency)});
    }
  }
}

std::vector<const WhatIfModel::Pass*> WhatIfModel::ddps_passes(std::size_t rank) const {
  std::vector<const Pass*> found;
  for (const Pass& pass : passes_[rank]) {
    if (pattern(rank, pass.recorded->calls.back()->call).is_ddps) found.push_back(&pass);
  }
  return found;
}

bool WhatIfModel::any_call(const TaskFilter& wanted) const {
  for (std::size_t rank = 0; rank < job_.ranks.size(); ++rank) {
    for (const Node& node : job_.graph(rank).nodes) {
      if (node.opens_call && wanted(rank, node)) return true;
    }
  }
  return false;
}

bool WhatIfModel::gathers_again(std::size_t rank, const Node& task) const {
  return task.phase == StepPhase::backward &&
         job_.graph(rank).label_of(task).wrapper == WrapperWork::gathers_weights;
}

bool WhatIfModel::is_not_made(std::size_t rank, const Node& call, const JobChanges& changes) const {
  return (changes.reshard_after_forward == false && gathers_again(rank, call)) ||
         (changes.no_sync == true &&
          pattern(rank, call.call).reason == FindingReason::every_micro_batch);
}

bool WhatIfModel::knows_ddps_gradients() const {
  const std::vector<const Pass*> passes = ddps_passes(job_.reference);
  const auto known = std::ranges::count_if(
      passes, [](const Pass* pass) { return pass->buckets.knows_gradients(); });
  return 2 * known > std::ssize(passes);
}

std::string WhatIfModel::obstacle_to(const JobChanges& changes) const {
  const char* no_sizes =
      "The trace lacks the sizes of its collectives. Record it with a newer "
      "PyTorch, and with record_shapes=True.";
  const auto reduces = [&](std::size_t rank, const Node& call) {
    return pattern(rank, call.call).reduces_gradients;
  };
  if (changes.bucket_cap_mb) {
    const std::vector<const Pass*> passes = ddps_passes(job_.reference);
    if (passes.empty()) return "bucket_cap_mb is DDP's, and the trace shows no reduction by DDP.";
    if (!passes[0]->buckets.knows_bytes()) return no_sizes;
  }
  if ((changes.reduce_dtype || changes.no_sync) && !any_call(reduces))
    return "The trace shows no reduction of gradients.";
  if (changes.reduce_dtype && !any_call([&](std::size_t rank, const Node& call) {
        return reduces(rank, call) && has_floats(job_.ranks[rank]->calls.kind_of(call.call));
      }))
    return no_sizes;
  if (changes.no_sync == false && patterns_[job_.reference].skips_reductions)
    return "The job skips some reductions, and the trace cannot show what they would take.";
  if (changes.reshard_after_forward && !job_.graph(job_.reference).features.fsdp)
    return "reshard_after_forward is FSDP's, and the trace shows no FSDP.";
  if (changes.reshard_after_forward == true &&
      !any_call([&](std::size_t rank, const Node& call) { return gathers_again(rank, call); }))
    return "The job keeps its weights, and the trace cannot show what gathering them would take.";
  return {};
}

std::string WhatIfModel::caveat_of(const JobChanges& changes) const {
  Text caveat;
  if (changes.bucket_cap_mb && !knows_ddps_gradients()) {
    caveat =
        "The gradients' shapes were not recorded, so they are taken to be small and to come "
        "evenly.";
  }
  if (changes.no_sync == true && !any_call([&](std::size_t rank, const Node& call) {
        return pattern(rank, call.call).reason == FindingReason::every_micro_batch;
      }))
    add_sentence(caveat, "The job already reduces its gradients only once a step.");
  if (changes.reshard_after_forward == false &&
      !any_call([&](std::size_t rank, const Node& call) { return gathers_again(rank, call); }))
    add_sentence(caveat, "The job already keeps its weights for the backward pass.");
  return caveat;
}

double WhatIfModel::byte_scale(std::size_t rank, std::int32_t call,
                               const JobChanges& changes) const {
  const Calls& calls = job_.ranks[rank]->calls;
  const CallKind& kind = calls.kind_of(call);
  if (!changes.reduce_dtype || !pattern(rank, call).reduces_gradients || !has_floats(kind))
    return 1;
  const auto recorded = static_cast<double>(element_bytes(kind.dtype).value_or(1));
  const double scale = size_of(*changes.reduce_dtype) / recorded;
  if (scale >= 1) return scale;
  const double conversion = job_.graph(rank).features.streams_are_threads ? kConversionOnCpuNs
                            : pattern(rank, call).is_ddps                 ? kConversionOnGpuNs
                                                                          : 0;
  return scale + conversion * kind.bytes.value_or(0) / recorded /
                     std::max(calls.calls[call].transfer_ns(), 1.0);
}

void WhatIfModel::scale_rank(std::size_t rank, const JobChanges& changes, Scales& scales) const {
  const std::vector<Call>& calls = job_.ranks[rank]->calls.calls;
  const double comm_scale = changes.comm_scale.value_or(1);
  for (std::int32_t i = 0; i < std::ssize(calls); ++i) {
    const double latency =
        std::min(latencies_[rank][calls[i].kind] / std::max(calls[i].transfer_ns(), 1.0), 1.0);
    scales.of(rank, i).transfer = comm_scale * std::lerp(byte_scale(rank, i, changes), 1, latency);
  }
  if (changes.bucket_cap_mb || changes.reduce_dtype) {
    for (const Pass* pass : ddps_passes(rank)) {
      const std::vector<const Node*>& nodes = pass->recorded->calls;
      const Node* longest = std::ranges::max(nodes, {}, &Node::length);
      std::optional<double> cap = changes.bucket_cap_mb;
      if (cap) *cap *= kMiB;
      scales.replace(
          rank, *pass->recorded,
          pass->buckets.reduce(cap, byte_scale(rank, longest->call, changes), comm_scale));
    }
  }
  for (const Node& node : job_.graph(rank).nodes) {
    if (node.opens_call && is_not_made(rank, node, changes)) scales.of(rank, node.call) = {0, 0};
  }
}

ReplayScenario WhatIfModel::scenario_of(const JobChanges& changes) const {
  Scales scales(job_);
  for (std::size_t rank = 0; rank < job_.ranks.size(); ++rank) scale_rank(rank, changes, scales);
  // With a call go the copies that DDP and FSDP make for it, and what it costs the compute.
  const auto beside_calls = [this, changes](std::size_t rank, const Node& task) -> double {
    if (task.category == TimeCategory::transfer) return 1;
    if (changes.reshard_after_forward == false && gathers_again(rank, task)) return 0;
    if (changes.no_sync != true || !patterns_[rank].is_before_last_pass(task)) return 1;
    if (job_.graph(rank).label_of(task).wrapper == WrapperWork::reduces_gradients) return 0;
    return task.slowed > 0 ? 1 - task.slowed / task.length() : 1;
  };
  const auto left_out = [this, changes](std::size_t rank, const Node& call) {
    return is_not_made(rank, call, changes);
  };
  return std::move(scales).scenario() +
         ReplayScenario{.scale = beside_calls, .leaves_out = left_out};
}

/// In bytes. It tries 1, 2 and 5 times the powers of ten of a MiB, from one bucket down.
double WhatIfModel::best_cap(const std::vector<const Pass*>& passes) const {
  double size = 1;
  for (const Pass* pass : passes) size = std::max(size, pass->buckets.size());
  const auto steps = static_cast<double>(job_.steps[job_.reference].size());
  std::vector<std::pair<double, double>> tails;  // with their caps
  for (int power = static_cast<int>(std::ceil(std::log10(size / kMiB)));
       tails.empty() || tails.back().second * kMostBuckets > size; --power) {
    for (const double digit : {1.0, 0.5, 0.2}) {
      const double cap = digit * std::pow(10, power) * kMiB;
      double tail = 0;
      for (const Pass* pass : passes) tail += pass->buckets.reduce(cap).tail / steps;
      tails.emplace_back(tail, cap);
    }
  }
  const double enough = std::ranges::min(tails).first + kEqualTails * job_.usual_step_ns();
  return std::ranges::find_if(tails, [&](auto& tail) { return tail.first <= enough; })->second;
}

std::optional<double> WhatIfModel::best_bucket_cap_mb() const {
  const std::vector<const Pass*> passes = ddps_passes(job_.reference);
  if (passes.empty() || !passes[0]->buckets.knows_bytes()) return {};
  return best_cap(passes) / kMiB;
}

ReplayScenario WhatIfModel::overlapping(const TaskFilter& calls) const {
  Scales scales(job_);
  for (std::size_t rank = 0; rank < job_.ranks.size(); ++rank) {
    std::vector<const Pass*> passes;
    for (const Pass& pass : passes_[rank]) {
      if (calls(rank, *pass.recorded->calls.back())) passes.push_back(&pass);
    }
    if (passes.empty()) continue;
    const double best = best_cap(passes);
    for (const Pass* pass : passes) {
      const ReducedPass& recorded = *pass->recorded;
      // Several calls that follow the pass only start earlier.
      const bool keeps_sizes =
          recorded.calls.size() > 1 &&
          pattern(rank, recorded.calls[0]->call).reason == FindingReason::after_backward;
      const double cap = keeps_sizes ? 0.99 * pass->buckets.size() / recorded.calls.size() : best;
      scales.replace(rank, recorded, pass->buckets.reduce(cap));
    }
  }
  return std::move(scales).scenario();
}

WhatIf what_if(const JobModel& job, const WhatIfModel& model, const JobChanges& changes) {
  WhatIf answer{.comm_scale = changes.comm_scale,
                .settings = changes.settings(),
                .recorded_step_ns = std::round(job.mean_usual_step(job.steps)),
                .replayed_step_ns = std::round(job.mean_usual_step(explained_steps(job))),
                .caveat = model.obstacle_to(changes)};
  if (!answer.caveat.empty()) return answer;
  answer.step_ns =
      std::round(job.mean_usual_step(explained_steps(job, model.scenario_of(changes))));
  answer.caveat = model.caveat_of(changes);
  if (!job.missing_ranks.empty()) {
    add_sentence(answer.caveat, job.missing_ranks +
                                    ", so waiting for others is scaled too, which overstates the "
                                    "change.");
  }
  return answer;
}

}  // namespace overlap::traces
