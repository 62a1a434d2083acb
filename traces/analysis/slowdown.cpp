#include "traces/analysis/slowdown.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

namespace overlap::traces {
namespace {

/// A run covered less than this, but not clear of communication either, is left out.
constexpr double kBesideShare = 0.8;
/// One launch shape can serve problems of many sizes, as a GEMM's does for any inner dimension.
/// Then the times alone spread, and a ratio would compare different work.
constexpr double kWidestSpreadAlone = 0.25;

/// What must be equal for two runs of a kernel to be the same work.
auto work_identity(const Detail& detail) {
  return std::tie(detail.grid, detail.block, detail.flops, detail.bytes, detail.origin.op,
                  detail.origin.input_dims);
}

/// The order statistics that hold the true median at least 95 times in 100.
Interval median_bounds(const std::vector<double>& sorted) {
  const double count = sorted.size();
  const auto outside = static_cast<std::size_t>(std::max(0.0, (count - 1) / 2 - std::sqrt(count)));
  return {sorted[outside], sorted[sorted.size() - 1 - outside]};
}

struct KernelRuns {
  const Span* example = nullptr;
  std::vector<double> alone, beside;
  std::vector<const Span*> touched;
};

KernelSlowdown judge_runs(KernelRuns& runs, const Detail& detail) {
  using Verdict = KernelSlowdown::Verdict;
  KernelSlowdown result{runs.example, std::ssize(runs.alone), std::ssize(runs.beside),
                        mean(runs.beside) * runs.beside.size()};
  if (std::min(result.alone_count, result.beside_count) < kFewestKernelRuns) return result;
  std::sort(runs.alone.begin(), runs.alone.end());
  std::sort(runs.beside.begin(), runs.beside.end());
  const double alone = median(runs.alone);
  if (detail.grid.empty() && !detail.flops && detail.origin.input_dims.empty()) {
    result.verdict = Verdict::shape_unknown;
  } else if (quantile(runs.alone, 0.9) - quantile(runs.alone, 0.1) > kWidestSpreadAlone * alone) {
    result.verdict = Verdict::work_varies;
  } else {
    const Interval below = median_bounds(runs.alone);
    const Interval above = median_bounds(runs.beside);
    result.verdict = Verdict::measured;
    result.touched = std::move(runs.touched);
    result.alone_ns = alone;
    result.beside_ns = median(runs.beside);
    result.interval = {above.low / below.high, above.high / below.low};
  }
  return result;
}

}  // namespace

std::vector<KernelSlowdown> kernel_slowdowns(const Timeline& timeline, const Activity& activity) {
  if (activity.comm.length() == 0) return {};
  std::map<decltype(work_identity(Detail())), std::int32_t> identities;
  std::vector<std::int32_t> identity_of;
  identity_of.reserve(timeline.details.size());
  for (const Detail& detail : timeline.details) {
    identity_of.push_back(
        identities.try_emplace(work_identity(detail), identities.size()).first->second);
  }
  std::map<std::pair<std::int32_t, std::int32_t>, KernelRuns> kernels;
  for (const Span* span : activity.work) {
    if (span->kind != SpanKind::compute || span->duration_ns() == 0) continue;
    const std::int64_t covered = activity.comm.length_within(*span);
    KernelRuns& runs = kernels[{span->name, span->detail < 0 ? -1 : identity_of[span->detail]}];
    if (covered > 0) runs.touched.push_back(span);
    if (covered > 0 && covered < kBesideShare * span->duration_ns()) continue;
    runs.example = span;
    (covered > 0 ? runs.beside : runs.alone).push_back(span->duration_ns());
  }
  std::vector<KernelSlowdown> result;
  for (auto& [key, runs] : kernels) {
    if (!runs.beside.empty()) result.push_back(judge_runs(runs, timeline.detail_of(*runs.example)));
  }
  return result;
}

}  // namespace overlap::traces
