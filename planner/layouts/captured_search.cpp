#include "planner/layouts/captured_search.h"

#include <algorithm>

#include "support/text.h"
#include "workloads/captured/blocks.h"
#include "workloads/captured/captured_step.h"

namespace overlap::planner {
namespace {

constexpr int kMostCapturedRanks = 1 << 17;

std::vector<workloads::Training> captured_layouts(workloads::Training training, const Pins& pins) {
  using workloads::Parallel;
  using workloads::Recompute;
  workloads::Layout& layout = training.layout;
  layout.comm_overlap = pins.comm_overlap.value_or(layout.comm_overlap);
  std::vector<workloads::Training> all;
  for (const Recompute recompute : {Recompute::none, Recompute::full}) {
    const bool possible =
        recompute == Recompute::none || checkpoint_obstacle(*training.captured).empty();
    if (pins.recompute ? pins.recompute != recompute : !possible) continue;
    for (const Parallel parallel :
         {Parallel::none, Parallel::ddp, Parallel::zero1, Parallel::fsdp, Parallel::hsdp}) {
      std::tie(layout.recompute, layout.parallel) = std::tie(recompute, parallel);
      // Within one node, or with nothing to shard over, it is one of the others.
      const bool repeats = parallel == Parallel::hsdp &&
                           (training.shards() == 1 || training.shards() == training.ranks);
      if ((parallel == Parallel::none) == (training.ranks == 1) &&
          (pins.parallel ? pins.parallel == parallel : !repeats) &&
          (!pins.bucket || layout.has_buckets()))
        all.push_back(with_schedule(training));
    }
  }
  return all;
}

}  // namespace

SearchedLayouts search_captured_layouts(
    const LayoutSearch& search, const CostInputs& inputs,
    const std::function<results::StepConfig(const workloads::Training&)>& describe) {
  workloads::Training training = search.training;
  const std::int64_t each = training.batch * training.ranks;
  training.accumulate =
      search.pins.accumulate.value_or(std::max<std::int64_t>(search.global_batch / each, 1));
  if (training.accumulate * each != search.global_batch || training.accumulate > 16384) {
    throw bad_input(
        "--global-batch must be the captured batch of {} times {} times --accumulate (up to "
        "16384), such as {}. For another micro-batch, capture the model again.",
        training.batch, plural(training.ranks, "rank"),
        std::min<std::int64_t>(training.accumulate, 16384) * each);
  }
  const std::vector<workloads::Training> layouts = captured_layouts(training, search.pins);
  if (layouts.empty())
    throw bad_input("no layout with these flags works on {}.", plural(training.ranks, "rank"));
  const std::int64_t room = inputs.hardware.memory_bytes;
  SearchedLayouts found{{.global_batch = search.global_batch,
                         .layouts_searched = layouts.size(),
                         .layouts_simulated = layouts.size(),
                         .memory_bytes = room}};
  std::int64_t least_bytes = INT64_MAX;
  for (const workloads::Training& one : layouts) {
    const StepModel model(one, inputs.software);
    const std::int64_t bytes = needed_bytes(model, inputs);
    least_bytes = std::min(least_bytes, bytes);
    if (bytes <= room)
      found.layouts.emplace_back(one, forecast(model, inputs, describe(one), /*details=*/false));
  }
  std::ranges::stable_sort(found.layouts, {}, [](const auto& one) {
    return std::pair(one.second.memory_verdict, +one.second.step_s);
  });
  if (!found.layouts.empty()) return found;
  found.summary.least_bytes = least_bytes;
  Pins leanest = search.pins;
  if (!leanest.parallel && !leanest.bucket) leanest.parallel = workloads::Parallel::fsdp;
  for (training.ranks *= 2; training.ranks <= kMostCapturedRanks; training.ranks *= 2) {
    training.accumulate = (training.accumulate + 1) / 2;
    const std::vector<workloads::Training> larger = captured_layouts(training, leanest);
    if (larger.empty() || needed_bytes(StepModel(larger.back(), inputs.software), inputs) > room)
      continue;
    found.summary.least_world_size = training.ranks;
    break;
  }
  return found;
}

}  // namespace overlap::planner
