#include "traces/analysis/gloo_groups.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <tuple>

#include "support/statistics.h"

namespace overlap::traces {
namespace {

/// Each rank is held against every other.
constexpr std::size_t kMostRanksInferred = 64;

/// One rank's runs of one of its step's calls, by the step's name.
using CallRepeats = std::map<std::string, std::int32_t>;

/// How far apart their ends usually are. Empty unless they meet in every step that both have.
std::optional<double> distance_of_ends(const RankRecord& a, const CallRepeats& of_a,
                                       const RankRecord& b, const CallRepeats& of_b) {
  std::vector<double> distances;
  for (const auto& [step, index] : of_a) {
    const auto same = of_b.find(step);
    if (same == of_b.end()) continue;
    const Call &one = a.calls.calls[index], &other = b.calls.calls[same->second];
    if (a.unix_ns(one.start_ns) > b.unix_ns(other.end_ns) ||
        b.unix_ns(other.start_ns) > a.unix_ns(one.end_ns))
      return {};
    distances.push_back(static_cast<double>(
        std::abs(a.unix_ns(one.end_ns - one.late_ns) - b.unix_ns(other.end_ns - other.late_ns))));
  }
  return distances.empty() ? std::nullopt : std::optional(median(distances));
}

/// For each rank, one rank of its group. Those that end closest together are joined first, so that
/// a rank which waits long is not taken for a partner of all that pass meanwhile.
std::vector<std::size_t> group_leaders(const JobRanks& ranks,
                                       const std::vector<CallRepeats>& repeats) {
  const std::size_t count = ranks.size();
  std::vector<std::tuple<double, std::size_t, std::size_t>> pairs;
  std::vector<std::vector<bool>> meet(count, std::vector<bool>(count));
  for (std::size_t a = 0; a < count; ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      const auto distance = distance_of_ends(*ranks[a], repeats[a], *ranks[b], repeats[b]);
      if (distance) pairs.emplace_back(*distance, a, b);
      meet[a][b] = meet[b][a] = distance.has_value();
    }
  }
  std::ranges::sort(pairs);
  std::vector<std::size_t> leaders(count);
  std::iota(leaders.begin(), leaders.end(), 0);
  for (const auto& [distance, a, b] : pairs) {
    const std::size_t one = leaders[a], other = leaders[b];
    bool all_meet = one != other;
    for (std::size_t i = 0; all_meet && i < count; ++i) {
      for (std::size_t j = 0; leaders[i] == one && j < count; ++j)
        all_meet = all_meet && (leaders[j] != other || meet[i][j]);
    }
    if (all_meet) std::ranges::replace(leaders, other, one);
  }
  return leaders;
}

}  // namespace

std::vector<std::vector<InferredGroup>> infer_gloo_groups(const JobRanks& ranks) {
  using Kind = std::pair<std::string, std::optional<std::int64_t>>;
  std::map<std::pair<Kind, int>, std::vector<CallRepeats>> by_turn;
  std::vector<std::vector<InferredGroup>> groups(ranks.size());
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    const RankRecord& record = *ranks[rank];
    groups[rank].resize(record.calls.calls.size());
    if (!record.on_cpu || ranks.size() > kMostRanksInferred) continue;
    std::map<std::pair<Kind, std::int32_t>, int> turns;  // by step
    for (std::int32_t i = 0; i < std::ssize(record.calls.calls); ++i) {
      const CallKind& kind = record.calls.kind_of(i);
      const std::int32_t step = record.calls.calls[i].step;
      const bool is_named = !kind.group.empty() || kind.group_size == record.world_size;
      if (step < 0 || is_named || kind.is_paired()) continue;
      const Kind alike{kind.collective,
                       kind.collective == "all_to_all" ? std::nullopt : kind.bytes};
      std::vector<CallRepeats>& repeats = by_turn[{alike, ++turns[{alike, step}]}];
      repeats.resize(ranks.size());
      repeats[rank].emplace(record.step_names[step], i);
    }
  }
  int first_number = 0;
  for (const auto& [turn, repeats] : by_turn) {
    const std::vector<std::size_t> leaders = group_leaders(ranks, repeats);
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
      const InferredGroup group{first_number + static_cast<int>(leaders[rank]),
                                static_cast<int>(std::ranges::count(leaders, leaders[rank]))};
      if (group.size == 1) continue;
      for (const auto& [step, call] : repeats[rank]) groups[rank][call] = group;
    }
    first_number += static_cast<int>(ranks.size());
  }
  return groups;
}

}  // namespace overlap::traces
