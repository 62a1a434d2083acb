#include "traces/host_calls.h"

#include <algorithm>
#include <map>

#include "traces/names.h"

namespace overlap::traces {
namespace {

/// How many enclosing calls are looked at.
constexpr std::size_t kMaxOpenRanges = 256;

/// Profilers write nearly everything in order already.
template <class Items, class Less>
void sort_unless_sorted(Items& items, Less less) {
  if (!std::is_sorted(items.begin(), items.end(), less)) {
    std::stable_sort(items.begin(), items.end(), less);
  }
}

}  // namespace

HostCalls::Thread& HostCalls::thread(std::int32_t row) {
  if (row >= std::ssize(threads_)) threads_.resize(row + 1);
  return threads_[row];
}

void HostCalls::add_range(std::int32_t row, std::int64_t start_ns, std::int64_t end_ns,
                          std::string_view name, std::string_view input_dims, bool annotation) {
  const std::int32_t text = texts_(name);
  if (text >= std::ssize(phases_)) {
    phases_.resize(text + 1);
    phases_[text] = phase_named_in(name);
  }
  thread(row).ranges.push_back(
      {start_ns, end_ns, text, input_dims.empty() ? -1 : texts_(input_dims), annotation});
}

void HostCalls::add_described_call(std::int32_t row, std::int64_t start_ns, std::int64_t end_ns,
                                   std::int32_t description) {
  thread(row).ranges.push_back({start_ns, end_ns, -1, description, false});
}

void HostCalls::add_launch(const Launch& launch) { thread(launch.row).launches.push_back(launch); }

HostCalls::Origin HostCalls::origin_within(const std::vector<Range>& open,
                                           std::int64_t time_ns) const {
  Origin origin;
  for (const Range& range : open) {
    if (range.end_ns <= time_ns) continue;
    if (range.name < 0) {
      origin.described = range.input_dims;
      continue;
    }
    const std::string& name = texts_[range.name];
    // Recomputation is a forward pass within the backward one.
    if (origin.phase != StepPhase::backward)
      origin.phase = phases_[range.name] == StepPhase::other ? origin.phase : phases_[range.name];
    if (name.starts_with("nccl:")) origin.call = range.name;
    if (is_communication_plumbing(name)) continue;
    origin.op = range.name;
    origin.input_dims = range.input_dims;
    if (range.annotation) origin.annotation = range.name;
  }
  return origin;
}

void HostCalls::resolve() {
  std::map<Origin, std::int32_t> numbers;
  for (; !threads_.empty(); threads_.pop_front()) {
    auto& [ranges, launches] = threads_.front();
    if (launches.empty()) continue;
    sort_unless_sorted(launches, [](auto& a, auto& b) { return a.start_ns < b.start_ns; });
    sort_unless_sorted(ranges, [](auto& a, auto& b) {
      return a.start_ns != b.start_ns ? a.start_ns < b.start_ns : a.end_ns > b.end_ns;
    });
    std::vector<Range> open;  // outermost first
    for (; !launches.empty(); launches.pop_front()) {
      Launch& launch = launches.front();
      for (; !ranges.empty() && ranges.front().start_ns <= launch.start_ns; ranges.pop_front()) {
        if (ranges.front().end_ns <= launch.start_ns) continue;
        while (!open.empty() && open.back().end_ns <= launch.start_ns) open.pop_back();
        if (open.size() == kMaxOpenRanges) open.pop_back();
        open.push_back(ranges.front());
      }
      const Origin origin = origin_within(open, launch.start_ns);
      const auto [entry, added] = numbers.try_emplace(origin, origins_.size());
      if (added) origins_.push_back(origin);
      launch.origin = entry->second;
      launches_.push_back(launch);
    }
  }
  sort_unless_sorted(launches_, [](auto& a, auto& b) { return a.correlation < b.correlation; });
}

const HostCalls::Launch* HostCalls::find_launch(std::int64_t correlation) const {
  const auto found =
      std::partition_point(launches_.begin(), launches_.end(),
                           [&](const Launch& launch) { return launch.correlation < correlation; });
  return found != launches_.end() && found->correlation == correlation ? &*found : nullptr;
}

}  // namespace overlap::traces
