#include "traces/diagnosis/call_patterns.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "support/units.h"
#include "traces/names.h"

namespace overlap::traces {
namespace {

/// On any link, a message below the first size takes mostly latency. One below the second does if
/// the trace shows larger ones moving several times as fast.
constexpr std::int64_t kTinyMessageBytes = 8 * kKiB, kSmallMessageBytes = 256 * kKiB;
constexpr double kLeastSpeedup = 3;
constexpr std::ptrdiff_t kManyMessages = 8;
/// Fewer calls before the backward pass are a step's bookkeeping, and no part of its layers.
constexpr std::ptrdiff_t kFewestLayers = 3;
/// One bucket is at fault if it has this share of the bytes, and waits for this share of the pass.
constexpr double kMostOfTheBytes = 0.6, kMostOfThePass = 0.9;
/// After more buckets than this, the cap is small already, and a large bucket is a single tensor.
constexpr std::ptrdiff_t kMostOtherBuckets = 2;

/// A forward pass has about half of a backward pass's work, and at least so many kernels.
constexpr double kMostBetweenPasses = 0.2;
constexpr int kFewestForwardKernels = 8;

struct BackwardPass {
  double start = 0, end = 0, compute = 0;
  int kernels = 0;
  double next_start = INFINITY;
  bool is_applied = false;  ///< an optimizer's step follows it
};

/// By step. Compute of another phase ends a pass, unless it is little beside it, both in its time
/// and in its kernels: one kernel that was held up says nothing about the work.
std::vector<std::vector<BackwardPass>> backward_passes(const Graph& graph) {
  std::vector<std::vector<BackwardPass>> by_step(graph.steps.size());
  BackwardPass between;
  for (const Node& node : graph.nodes) {
    if (node.category != TimeCategory::compute || node.step < 0) continue;
    std::vector<BackwardPass>& passes = by_step[node.step];
    if (node.phase != StepPhase::backward) {
      between.compute += node.length();
      ++between.kernels;
      if (node.phase == StepPhase::optimizer && !passes.empty()) passes.back().is_applied = true;
      continue;
    }
    if (passes.empty() || between.compute > kMostBetweenPasses * passes.back().compute ||
        (between.kernels >= kFewestForwardKernels &&
         between.kernels > kMostBetweenPasses * passes.back().kernels))
      passes.push_back({node.start});
    ++passes.back().kernels;
    passes.back().is_applied = false;
    passes.back().end = node.end;
    passes.back().compute += node.length();
    between = {};
  }
  BackwardPass* previous = nullptr;
  for (std::vector<BackwardPass>& passes : by_step) {
    for (BackwardPass& pass : passes) {
      if (previous != nullptr) previous->next_start = pass.start;
      previous = &pass;
    }
  }
  return by_step;
}

/// By kind of call, whether latency takes most of its time.
std::vector<bool> small_kinds(const Calls& calls) {
  Columns times(calls.kinds.size());
  for (const Call& call : calls.calls) times[call.kind].push_back(call.transfer_ns());
  std::multimap<std::int64_t, std::size_t, std::greater<>> largest_first;
  for (std::size_t i = 0; i < times.size(); ++i) {
    if (calls.kinds[i].bytes) largest_first.emplace(*calls.kinds[i].bytes, i);
  }
  std::vector<bool> small(times.size());
  const auto rate_of = [&](const auto& entry) {
    return entry.first / std::max(median(times[entry.second]), 1.0);
  };
  double best_rate = 0;
  auto larger = largest_first.begin();
  for (const auto& entry : largest_first) {
    const auto [bytes, kind] = entry;
    // Latency cannot make one message slower than another by more than it is smaller.
    for (; larger != largest_first.end() && larger->first > kLeastSpeedup * bytes; ++larger)
      best_rate = std::max(best_rate, rate_of(*larger));
    small[kind] = bytes < kTinyMessageBytes ||
                  (bytes < kSmallMessageBytes && best_rate > kLeastSpeedup * rate_of(entry));
  }
  return small;
}

/// A step's calls of one collective in one role.
class CallsAlike {
 public:
  CallsAlike(const RankRecord& rank, const std::vector<bool>& small, std::vector<const Node*> nodes,
             CallPatterns& found)
      : graph_(rank.graph),
        calls_(rank.calls),
        small_(small),
        nodes_(std::move(nodes)),
        found_(found) {}

  void judge(const std::vector<BackwardPass>& passes) {
    const double backward = passes.empty() ? INFINITY : passes[0].start;
    const bool between_layers =
        count([&](const Node* node) { return node->start < backward; }) >= kFewestLayers;
    const bool many = count([&](const Node* node) { return is_small(node); }) >= kManyMessages;
    for (const Node* node : nodes_) {
      found_.calls[node->call].between_layers = between_layers;
      if (many && is_small(node)) found_.calls[node->call].reason = FindingReason::small_messages;
    }
    const std::string& collective = calls_.kind_of(nodes_[0]->call).collective;
    if (between_layers || (collective != "all_reduce" && !collective.starts_with("reduce_scatter")))
      return;
    // A step may update several models, one after another.
    for (auto first = passes.begin(), last = first; last != passes.end(); ++last) {
      if (!last->is_applied && last + 1 != passes.end()) continue;
      judge_reductions({first, last + 1});
      first = last + 1;
    }
  }

 private:
  template <class Wanted>
  std::ptrdiff_t count(Wanted wanted) const {
    return std::ranges::count_if(nodes_, wanted);
  }

  bool is_small(const Node* node) const { return small_[calls_.calls[node->call].kind]; }

  double size_of(const Node* node) const {
    const std::optional<std::int64_t> bytes = calls_.kind_of(node->call).bytes;
    return bytes ? *bytes : calls_.calls[node->call].transfer_ns();
  }

  bool has_large(const std::vector<const Node*>& some) const {
    return std::ranges::any_of(some, [&](const Node* node) { return !is_small(node); });
  }

  /// Where the trace shows which calls are DDP's or FSDP's, others in the pass reduce no gradients:
  /// they may be SyncBatchNorm's. Nor do those of integers.
  std::vector<const Node*> reductions_between(double start, double end) const {
    const auto is_wrappers = [&](const Node* node) {
      return graph_.label_of(*node).wrapper == WrapperWork::reduces_gradients;
    };
    const bool are_known = count(is_wrappers) > 0;
    std::vector<const Node*> found;
    for (const Node* node : nodes_) {
      if (node->start >= start && node->start < end && (!are_known || is_wrappers(node)) &&
          !is_integer_type(calls_.kind_of(node->call).dtype))
        found.push_back(node);
    }
    return found;
  }

  double size_of(const std::vector<const Node*>& some) const {
    double size = 0;
    for (const Node* node : some) size += size_of(node);
    return size;
  }

  /// Micro-batches have the same gradients. Passes that reduce other amounts are of other models.
  bool are_micro_batches(const std::vector<std::vector<const Node*>>& by_pass) const {
    const double last = size_of(by_pass.back());
    return last == 0 || !calls_.kind_of(by_pass.back()[0]->call).bytes ||
           std::any_of(by_pass.begin(), by_pass.end() - 1,
                       [&](auto& some) { return std::abs(size_of(some) / last - 1) < 0.05; });
  }

  void judge_reductions(std::span<const BackwardPass> passes) {
    const BackwardPass& last = passes.back();
    std::vector<std::vector<const Node*>> during(passes.size());
    std::vector<const Node*> earlier, after;
    for (const Node* node : reductions_between(passes[0].start, last.next_start)) {
      const auto next = std::ranges::upper_bound(passes, node->start, {}, &BackwardPass::start);
      const bool is_after = node->start >= last.end && node->phase != StepPhase::backward;
      (is_after ? after : during[next - passes.begin() - 1]).push_back(node);
      if (next != passes.end()) earlier.push_back(node);
    }
    if (has_large(earlier)) {
      for (std::size_t i = 0; i + 1 < passes.size(); ++i)
        add_pass(passes[i], during[i], /*is_during=*/true);
      if (are_micro_batches(during)) {
        mark(earlier, FindingReason::every_micro_batch);
        found_.early_passes[passes[0].start] = last.start;
      }
    }
    // With gradients reduced during the pass, what follows it is something else.
    if (has_large(after) && !has_large(during.back())) {
      mark(after, FindingReason::after_backward);
      add_pass(last, after, /*is_during=*/false);
    }
    if (during.back().empty()) return;
    found_.skips_reductions |= passes.size() > 1 && earlier.empty();
    add_pass(last, during.back(), /*is_during=*/true);
    if (is_one_bucket(found_.passes.back()))
      mark({during.back().back()}, FindingReason::one_bucket);
  }

  bool is_one_bucket(const ReducedPass& pass) const {
    double largest_gradient = 0;
    for (const Graph::Gradient& gradient : pass.gradients(graph_))
      largest_gradient = std::max<double>(largest_gradient, gradient.bytes);
    const Node* last = pass.calls.back();
    const bool is_one_tensor =
        calls_.kind_of(last->call).bytes && largest_gradient >= kMostOfTheBytes * size_of(last);
    const auto buckets =
        std::ranges::count_if(pass.calls, [&](auto* node) { return !is_small(node); });
    return !is_small(last) && !is_one_tensor && buckets <= kMostOtherBuckets + 1 &&
           size_of(last) >= kMostOfTheBytes * size_of(pass.calls) &&
           last->start >= std::lerp(pass.start, pass.end, kMostOfThePass);
  }

  void add_pass(const BackwardPass& pass, const std::vector<const Node*>& some, bool is_during) {
    if (some.empty()) return;
    found_.passes.push_back({pass.start, pass.end, pass.next_start, some});
    for (const Node* node : some) {
      found_.calls[node->call].reduces_gradients = true;
      found_.calls[node->call].is_ddps = is_during && graph_.features.ddp && !graph_.features.fsdp;
    }
  }

  void mark(const std::vector<const Node*>& some, FindingReason reason) {
    for (const Node* node : some) found_.calls[node->call].reason = reason;
  }

  const Graph& graph_;
  const Calls& calls_;
  const std::vector<bool>& small_;
  const std::vector<const Node*> nodes_;
  CallPatterns& found_;
};

}  // namespace

std::span<const Graph::Gradient> ReducedPass::gradients(const Graph& graph) const {
  const auto from = [&](double time) {
    return std::ranges::lower_bound(graph.gradients, time, {}, &Graph::Gradient::ready);
  };
  return {from(start), from(std::max(start, next_start))};
}

CallPatterns find_call_patterns(const JobModel& job, std::size_t rank) {
  const Calls& calls = job.ranks[rank]->calls;
  std::map<std::tuple<std::int32_t, std::size_t, std::string_view>, std::vector<const Node*>> alike;
  for (const Node& node : job.graph(rank).nodes) {
    if (!node.opens_call || node.step < 0) continue;
    alike[{node.step, job.roles.of(rank, node.call), calls.kind_of(node.call).collective}]
        .push_back(&node);
  }
  const std::vector<std::vector<BackwardPass>> passes = backward_passes(job.graph(rank));
  const std::vector<bool> small = small_kinds(calls);
  CallPatterns patterns{std::vector<CallPattern>(calls.calls.size())};
  for (auto& [key, nodes] : alike)
    CallsAlike(*job.ranks[rank], small, std::move(nodes), patterns).judge(passes[std::get<0>(key)]);
  return patterns;
}

}  // namespace overlap::traces
