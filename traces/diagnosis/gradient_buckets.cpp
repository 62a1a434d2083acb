#include "traces/diagnosis/gradient_buckets.h"

#include <algorithm>
#include <cmath>

#include "support/units.h"

namespace overlap::traces {
namespace {

/// For each doubling of the ranks, under the profiler. Both are on the slow side, which favours
/// larger buckets.
constexpr double kNcclLatencyNs = 30e3, kGlooLatencyNs = 600e3;
constexpr std::int64_t kMostBytesOfLatency = 2 * kKiB;
constexpr double kMostShareOfLatency = 0.9;
/// Into how many gradients a bucket is cut where they were not recorded.
constexpr int kAssumedGradients = 32;

/// When a call could have started, had no other been in its way.
double ready_time(const Graph& graph, const Node& call) {
  double ready = -INFINITY;
  for (const Edge& edge : graph.edges_into(&call - graph.nodes.data())) {
    const Node& before = graph.nodes[edge.from];
    if (before.category == TimeCategory::transfer) continue;
    const bool is_gap = before.lane == call.lane && !before.is_work();
    ready = std::max(ready, is_gap ? before.start : before.end);
  }
  return std::isinf(ready) ? call.start : ready;
}

}  // namespace

double call_latency(const RankRecord& rank, int group_size) {
  const std::vector<Call>& calls = rank.calls.calls;
  std::vector<double> times;
  std::int64_t busy_until = INT64_MIN;
  for (const Call& call : calls) {
    const CallKind& kind = rank.calls.kinds[call.kind];
    if (call.start_ns >= busy_until && call.match >= 0 && !call.leaves_before_all_came() &&
        kind.collective == "all_reduce" && kind.group_size == group_size &&
        kind.bytes.value_or(INT64_MAX) <= kMostBytesOfLatency)
      times.push_back(call.transfer_ns());
    busy_until = std::max(busy_until, call.end_ns);
  }
  if (!times.empty()) return quantile(times, 0.25);
  return (rank.graph.features.streams_are_threads ? kGlooLatencyNs : kNcclLatencyNs) *
         std::log2(std::max(group_size, 2));
}

GradientBuckets::GradientBuckets(const RankRecord& rank, const ReducedPass& pass, double latency)
    : on_threads_(rank.graph.features.streams_are_threads) {
  for (const Node* node : pass.calls) knows_bytes_ &= rank.calls.kind_of(node->call).bytes > 0;
  // gloo's calls share the link, so their own times would count it twice.
  double busy = 0, busy_until = -INFINITY, busy_periods = 0;
  for (const Node* node : pass.calls) {
    const Call& call = rank.calls.calls[node->call];
    const double end =
        node->start + static_cast<double>(call.end_ns - call.start_ns - call.late_ns);
    const double start = end - call.transfer_ns();
    busy += std::max(end - std::max(start, busy_until), 0.0);
    busy_periods += start >= busy_until ? 1 : 0;
    busy_until = std::max(busy_until, end);
    const double size =
        knows_bytes_ ? rank.calls.kind_of(node->call).bytes.value_or(0) : call.transfer_ns();
    const double ready = std::min(ready_time(rank.graph, *node), pass.end);
    recorded_.push_back(
        {std::max(ready, recorded_.empty() ? ready : recorded_.back().ready), size});
    size_ += size;
  }
  take_gradients(rank.graph, pass);
  const double paid = on_threads_ ? busy_periods : recorded_.size();
  latency_ = std::min(latency, kMostShareOfLatency * busy / paid);
  time_per_size_ = (busy - paid * latency_) / std::max(size_, 1.0);
}

void GradientBuckets::take_gradients(const Graph& graph, const ReducedPass& pass) {
  double bytes = 0;
  for (const Graph::Gradient& gradient : pass.gradients(graph)) {
    gradients_.push_back({gradient.ready, static_cast<double>(gradient.bytes)});
    bytes += gradients_.back().size;
  }
  // They are these calls' if they add up to them, perhaps in another type.
  const double doublings = std::log2(bytes / size_);
  knows_gradients_ = knows_bytes_ && std::abs(doublings) < 1.5 &&
                     std::abs(doublings - std::round(doublings)) < 0.05;
  if (knows_gradients_) {
    for (Piece& bucket : recorded_) bucket.size *= bytes / size_;
    size_ = bytes;
    return;
  }
  gradients_.clear();
  double since = pass.start;
  for (auto bucket = recorded_.begin(); bucket != recorded_.end();) {
    const double until = std::max(bucket->ready, since);
    double size = 0;
    for (; bucket != recorded_.end() && bucket->ready <= until; ++bucket) size += bucket->size;
    for (int i = 1; i <= kAssumedGradients; ++i) {
      gradients_.push_back(
          {std::lerp(since, until, 1.0 * i / kAssumedGradients), size / kAssumedGradients});
    }
    since = until;
  }
}

std::vector<GradientBuckets::Piece> GradientBuckets::fill_buckets(double cap) const {
  std::vector<Piece> buckets;
  for (const Piece& gradient : gradients_) {
    if (buckets.empty() || buckets.back().size >= cap) buckets.emplace_back();
    buckets.back() = {gradient.ready, buckets.back().size + gradient.size};
  }
  return buckets;
}

GradientBuckets::Outcome GradientBuckets::reduce(std::optional<double> cap, double byte_scale,
                                                 double call_scale) const {
  const std::vector<Piece> buckets = cap ? fill_buckets(*cap) : recorded_;
  const double latency = call_scale * latency_;
  double end = -INFINITY;
  for (std::size_t i = 0; i < buckets.size(); ++i) {
    const auto [ready, size] = buckets[i];
    const double transfer = call_scale * byte_scale * time_per_size_ * size;
    if (!on_threads_) {
      end = std::max(end, ready) + latency + transfer;
      continue;
    }
    // A thread's latency is work, which the link need not wait for, but the pass must.
    const auto earlier = std::ranges::lower_bound(recorded_, ready, {}, &Piece::ready);
    const double more_calls = static_cast<double>(i) - (earlier - recorded_.begin());
    end = std::max(end, ready + latency + std::max(more_calls, 0.0) * latency_) + transfer;
  }
  return {end - buckets.back().ready, buckets.size()};
}

}  // namespace overlap::traces
