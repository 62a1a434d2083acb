#include "traces/gloo_calls.h"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "support/units.h"
#include "traces/names.h"

namespace overlap::traces {
namespace {

/// gloo's threads take calls in order, but may record their starts in another.
constexpr std::ptrdiff_t kMostOvertaken = 4;

/// The collective that gloo runs for the one that is named.
std::string run_by_gloo_as(std::string_view name) {
  std::string collective = collective_named_in(name);
  if (collective.starts_with("reduce_scatter")) return "all_reduce";
  return collective.starts_with("all_gather") ? "all_gather" : collective;
}

}  // namespace

std::vector<std::optional<std::size_t>> match_issues(const std::vector<GlooEvent>& issues,
                                                     const std::vector<GlooEvent>& runs) {
  struct Queue {
    std::deque<std::size_t> waiting;
    std::optional<std::size_t> last;  // A coalesced op issues several runs.
  };
  std::map<std::string, Queue> queues;
  std::vector<std::optional<std::size_t>> matches;
  std::size_t issued = 0;
  for (const GlooEvent& run : runs) {
    for (; issued < issues.size() && issues[issued].place.start_ns <= run.place.start_ns; ++issued)
      queues[run_by_gloo_as(issues[issued].name)].waiting.push_back(issued);
    auto& [waiting, last] = queues[run_by_gloo_as(run.name)];
    if (!waiting.empty()) {
      const auto near_end = waiting.begin() + std::min(kMostOvertaken, std::ssize(waiting));
      auto found = std::find_if(waiting.begin(), near_end, [&](std::size_t issue) {
        return issues[issue].input_dims.find(run.input_dims) != std::string::npos;
      });
      if (found == near_end) found = waiting.begin();
      last = *found;
      waiting.erase(found);
    }
    matches.push_back(last);
  }
  return matches;
}

CollectiveInfo gloo_collective(const GlooEvent& run, std::string_view called_as,
                               const GlooGroup& group) {
  CollectiveInfo info{.name = collective_named_in(called_as),
                      .dtype = dtype_of_input(run.input_types, 0),
                      .in_count = elements_in(run.input_dims),
                      .group_size = group.size,
                      .group = group.name,
                      .group_description = group.description};
  if (info.name.empty()) info.name = run.name;
  if (info.name == "barrier") return info;
  if (info.name.starts_with("all_gather")) {
    // Its size is that of its output.
    if (group.size == 0 || info.in_count > kMaxSize / group.size) return info;
    info.out_count = info.in_count * group.size;
  }
  derive_sizes(info);
  return info;
}

RowInterval time_in_transfer(const GlooEvent& run, const std::vector<HostCalls::Launch>& busy) {
  RowInterval place = run.place;
  const auto first_from = [&](std::int64_t time_ns) {
    return std::partition_point(busy.begin(), busy.end(), [&](const HostCalls::Launch& work) {
      return std::pair(work.row, work.start_ns) < std::pair(place.row, time_ns);
    });
  };
  const auto first = first_from(place.start_ns + 1);
  const auto end = first_from(place.end_ns);
  if (first >= end) return place;
  if (run.name == "gloo:send") {
    place.end_ns = first->start_ns;
  } else {
    place.start_ns = std::min(place.end_ns, (end - 1)->end_ns);
  }
  return place;
}

}  // namespace overlap::traces
