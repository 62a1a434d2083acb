#include "traces/analysis/matching.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "support/statistics.h"
#include "traces/analysis/gloo_groups.h"
#include "traces/analysis/stages.h"

namespace overlap::traces {
namespace {

/// Beyond this, two ranks are from different recordings.
constexpr double kLargestClockErrorNs = 60e9;
/// Ranks of one host share a clock, but each profiler maps the GPU's time onto it by itself.
constexpr double kLargestErrorOnOneHostNs = 1e9;
/// Fewer calls than this can agree by chance. It takes as many to move a clock or blame a rank.
constexpr std::size_t kFewestCalls = 3;
constexpr std::size_t kSampledCalls = 200;
constexpr std::ptrdiff_t kTriedNeighbours = 8;
/// With less waiting than this share of the matched time, there is nobody to blame.
constexpr double kNotableWaiting = 0.05;

/// A call, in nanoseconds since the job began.
struct RankCall {
  double start = 0;
  double end = 0;
  std::size_t rank = 0;
  Call* call = nullptr;
  const Call* previous = nullptr;  ///< on its rank
  double length() const { return end - start; }
};

/// The calls of one collective. The first stands for it.
using MatchedCollective = std::vector<RankCall>;

/// What partners have in common: step, collective, bytes, group and its size, and on a CPU
/// their turn among such calls.
using CallIdentity =
    std::tuple<std::string, std::string, std::optional<std::int64_t>, std::string, int, int>;

/// A size alone does not, unless it is the whole job's.
bool names_one_group(const CallIdentity& identity, const RankRecord& rank) {
  const int size = std::get<4>(identity);
  return size > 0 && (!std::get<3>(identity).empty() || size == rank.world_size);
}

/// One rank's calls of one identity, and the collectives known so far. Both are in order of their
/// ends.
struct CallSeries {
  std::vector<RankCall> calls;
  std::vector<MatchedCollective>* matches = nullptr;
  bool group_known = false;
  bool need_not_meet = false;  ///< a send and its receive, which are known by their turn
  std::size_t group_size = 0;  ///< 0 where it is not known

  bool has_room(const MatchedCollective& match) const {
    return group_size == 0 || match.size() < group_size;
  }
};

std::vector<MatchedCollective>::iterator nearest_match(std::vector<MatchedCollective>& matches,
                                                       double end) {
  auto after =
      std::partition_point(matches.begin(), matches.end(),
                           [&](const MatchedCollective& match) { return match[0].end < end; });
  if (after == matches.begin()) return after;
  const auto before = after - 1;
  return after == matches.end() || end - (*before)[0].end <= (*after)[0].end - end ? before : after;
}

double end_tolerance(const RankCall& a, const RankCall& b) {
  return std::max(50e3, 0.1 * std::min(a.length(), b.length()));
}

struct ClockFit {
  double offset = 0;
  double score = 0;
  std::vector<double> errors;  // of the calls that agree
};

using SampledCalls = std::vector<std::pair<const CallSeries*, std::ptrdiff_t>>;

ClockFit try_offset(const SampledCalls& sample, double offset) {
  ClockFit fit{offset};
  for (const auto& [series, index] : sample) {
    const RankCall& call = series->calls[index];
    const MatchedCollective& match = *nearest_match(*series->matches, call.end + offset);
    const RankCall& partner = match[0];
    const double error = partner.end - (call.end + offset);
    const double tolerance = end_tolerance(call, partner);
    if (std::abs(error) > tolerance || !series->has_room(match)) continue;
    fit.score += 1 - std::abs(error) / tolerance / 2;
    fit.errors.push_back(error);
  }
  return fit;
}

/// What to add to a rank's times so that most of its calls end with a known collective.
double estimate_clock_offset(const std::vector<CallSeries>& all_series, bool same_host) {
  SampledCalls all, sample;
  for (const CallSeries& series : all_series) {
    if (series.matches->empty()) continue;
    for (std::ptrdiff_t i = 0; i < std::ssize(series.calls); ++i) all.emplace_back(&series, i);
  }
  const std::size_t count = std::min(all.size(), kSampledCalls);
  for (std::size_t i = 0; i < count; ++i) sample.push_back(all[i * all.size() / count]);

  const ClockFit as_recorded = try_offset(sample, 0);
  if (same_host && 2 * as_recorded.errors.size() >= count) return 0;
  ClockFit best = as_recorded;
  for (std::size_t i = 0; i < count; i += 1 + count / 16) {
    const auto [series, index] = sample[i];
    const std::ptrdiff_t end = std::min(index + kTriedNeighbours + 1, std::ssize(*series->matches));
    for (auto other = std::max<std::ptrdiff_t>(index - kTriedNeighbours, 0); other < end; ++other) {
      const double offset = (*series->matches)[other][0].end - series->calls[index].end;
      if (std::abs(offset) > (same_host ? kLargestErrorOnOneHostNs : kLargestClockErrorNs))
        continue;
      ClockFit fit = try_offset(sample, offset);
      // Regular calls also agree when shifted by one, so the recorded clock wins a near tie.
      const bool convincing =
          2 * fit.errors.size() >= count && fit.score > 1.25 * as_recorded.score;
      if (convincing && fit.score > best.score) best = std::move(fit);
    }
  }
  return best.errors.size() < kFewestCalls ? 0 : best.offset + median(best.errors);
}

void join_matches(const CallSeries& series, double offset) {
  std::vector<MatchedCollective>& matches = *series.matches;
  std::vector<MatchedCollective> fresh;
  for (RankCall call : series.calls) {
    call.start += offset;
    call.end += offset;
    const auto match = nearest_match(matches, call.end);
    if (match == matches.end()) {
      fresh.push_back({call});
      continue;
    }
    const RankCall& partner = (*match)[0];
    const double error = std::abs(partner.end - call.end);
    // Without the group's name, only ending together shows that two calls belong together.
    const bool meet = std::max(call.start, partner.start) <= std::min(call.end, partner.end);
    const bool together = series.need_not_meet ||
                          (meet && (series.group_known || error <= end_tolerance(call, partner)));
    RankCall& rival = match->back();
    const bool taken = rival.rank == call.rank;
    if (together && !taken && series.has_room(*match)) {
      match->push_back(call);
    } else if (together && taken && error < std::abs(partner.end - rival.end)) {
      fresh.push_back({std::exchange(rival, call)});
    } else {
      fresh.push_back({call});
    }
  }
  if (fresh.empty()) return;
  std::move(fresh.begin(), fresh.end(), std::back_inserter(matches));
  std::stable_sort(matches.begin(), matches.end(),
                   [](auto& a, auto& b) { return a[0].end < b[0].end; });
}

std::vector<CallSeries> series_of(RankRecord& rank, std::size_t index, const std::string& pipeline,
                                  const std::vector<InferredGroup>& inferred, long double origin,
                                  std::map<CallIdentity, std::vector<MatchedCollective>>& matches) {
  std::map<CallIdentity, CallSeries> all_series;
  std::map<std::pair<CallIdentity, bool>, int> turns;
  for (Call& call : rank.calls.calls) {
    call.match = -1;
    call.early_ns = call.waiting_ns = 0;
    const CallKind& kind = rank.calls.kinds[call.kind];
    if (kind.collective == kPeerCopy) continue;
    const Call* previous = &call == rank.calls.calls.data() ? nullptr : &call - 1;
    const bool paired = kind.collective == "send" || kind.collective == "recv";
    const bool uneven = kind.collective == "all_to_all";
    CallIdentity identity{call.step < 0 ? "" : rank.step_names[call.step],
                          paired ? "sendrecv" : kind.collective,
                          uneven ? std::nullopt : kind.bytes,
                          kind.is_paired() && kind.group.empty() ? pipeline : kind.group,
                          kind.group_size,
                          0};
    if (const InferredGroup& group = inferred[&call - rank.calls.calls.data()]; group.size > 0) {
      std::get<3>(identity) = std::to_string(group.number);
      std::get<4>(identity) = group.size;
    }
    // gloo's calls end when their threads get a core, so their order says more than their ends.
    // A send names no peer, which leaves no doubt only between two ranks.
    if (rank.on_cpu && (paired ? rank.world_size == 2 : names_one_group(identity, rank))) {
      const bool from_rank_0 = paired && (kind.collective == "send") == (rank.rank == 0);
      const int turn = ++turns[{identity, from_rank_0}];
      std::get<5>(identity) = from_rank_0 ? -turn : turn;
    }
    all_series[identity].calls.push_back({static_cast<double>(rank.unix_ns(call.start_ns) - origin),
                                          static_cast<double>(rank.unix_ns(call.end_ns) - origin),
                                          index, &call, previous});
  }
  std::vector<CallSeries> result;
  for (auto& [identity, series] : all_series) {
    std::sort(series.calls.begin(), series.calls.end(),
              [](auto& a, auto& b) { return a.end < b.end; });
    series.matches = &matches[identity];
    series.group_size = std::max(std::get<4>(identity), 0);
    // Only some of a group's ranks take part in a send.
    series.group_known = names_one_group(identity, rank) && std::get<1>(identity) != "sendrecv";
    series.need_not_meet = std::get<1>(identity) == "sendrecv" && std::get<5>(identity) != 0;
    result.push_back(std::move(series));
  }
  return result;
}

std::int64_t whole_ns(double ns) { return std::llround(std::min(ns, 9e18)); }

/// When each rank would have come, had all left their previous collective together. A ring lets its
/// ranks go one by one, and what one of them brings along from there is the link's time, not its
/// own.
std::vector<double> own_arrivals(const MatchedCollective& match) {
  std::vector<double> arrivals, exits;
  for (const RankCall& call : match) arrivals.push_back(call.start);
  double last_entry = -INFINITY;
  for (const RankCall& call : match) {
    const Call* previous = call.previous;
    if (previous == nullptr || previous->match < 0 || previous->match != match[0].previous->match ||
        previous->end_ns > call.call->start_ns) {
      return arrivals;
    }
    last_entry = std::max(last_entry, call.start - (call.call->start_ns - previous->start_ns));
    exits.push_back(call.start - (call.call->start_ns - previous->end_ns));
  }
  // A broadcast's root may leave before a late rank has come, and that lateness is the rank's own.
  const double first_exit = std::max(last_entry, std::ranges::min(exits));
  for (std::size_t i = 0; i < exits.size(); ++i)
    arrivals[i] -= std::max(0.0, exits[i] - first_exit);
  return arrivals;
}

/// On one clock, arrivals are compared directly. Clocks of different hosts drift, so there the
/// calls are lined up by their ends: the shortest came last.
void account_for(const MatchedCollective& match, bool one_clock, MatchedJob& job) {
  const auto arrival = [&](const RankCall& call) {
    return one_clock ? call.start : -call.length();
  };
  std::vector<double> arrivals(match.size());
  if (one_clock) {
    arrivals = own_arrivals(match);
  } else {
    std::ranges::transform(match, arrivals.begin(), arrival);
  }
  const auto latest = std::ranges::max_element(arrivals);
  const RankCall& last = match[latest - arrivals.begin()];
  const double all_there = arrival(std::ranges::max(match, {}, arrival));
  std::int64_t caused_ns = 0;
  for (const RankCall& call : match) {
    const std::int64_t waiting =
        whole_ns(std::min(std::max(0.0, *latest - arrival(call)), call.length()));
    RankWaits& rank = job.ranks[call.rank];
    call.call->early_ns = whole_ns(all_there - arrival(call));
    call.call->waiting_ns = waiting;
    ++rank.matched;
    rank.waiting_ns = saturating_sum(rank.waiting_ns, waiting);
    rank.transfer_ns = saturating_sum(rank.transfer_ns, whole_ns(call.length()) - waiting);
    caused_ns = saturating_sum(caused_ns, waiting);
  }
  RankWaits& late = job.ranks[last.rank];
  late.times_last += caused_ns > 0 ? 1 : 0;
  late.caused_ns = saturating_sum(late.caused_ns, caused_ns);
}

std::optional<std::size_t> find_straggler(const MatchedJob& job) {
  double waiting = 0, transfer = 0;
  for (const RankWaits& rank : job.ranks) {
    waiting += rank.waiting_ns;
    transfer += rank.transfer_ns;
  }
  const auto worst = std::max_element(job.ranks.begin(), job.ranks.end(),
                                      [](auto& a, auto& b) { return a.caused_ns < b.caused_ns; });
  // Of two ranks, one always causes half.
  const double clear_share = job.ranks.size() == 2 ? 2.0 / 3 : 0.5;
  if (std::cmp_less(worst->times_last, kFewestCalls) ||
      waiting < kNotableWaiting * (waiting + transfer) ||
      worst->caused_ns <= clear_share * waiting) {
    return std::nullopt;
  }
  return worst - job.ranks.begin();
}

/// `pipelines` stands in, rank by rank, for the group of sends and receives that name none.
MatchedJob match_calls(const JobRanks& ranks, const std::vector<std::string>& pipelines) {
  for (RankRecord* rank : ranks) rank->clock_offset_ns = 0;
  const RankRecord& first = *ranks[0];
  const long double origin = first.unix_ns(first.first_ns.value_or(0));
  MatchedJob job{.ranks = std::vector<RankWaits>(ranks.size())};
  std::map<CallIdentity, std::vector<MatchedCollective>> matches;
  const std::vector<std::vector<InferredGroup>> inferred = infer_gloo_groups(ranks);
  job.groups_known = std::ranges::none_of(inferred, [](const std::vector<InferredGroup>& own) {
    return std::ranges::any_of(own, [](const InferredGroup& group) { return group.size > 0; });
  });
  bool one_clock = true;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    RankRecord& rank = *ranks[i];
    const std::vector<CallSeries> all_series =
        series_of(rank, i, pipelines[i], inferred[i], origin, matches);
    const bool same_host = !rank.host.empty() && rank.host == first.host;
    const bool aligned =
        (first.written_by_us && rank.written_by_us) || rank.is_device || (rank.on_cpu && same_host);
    const double offset = aligned ? 0 : estimate_clock_offset(all_series, same_host);
    rank.clock_offset_ns = std::llround(offset);
    one_clock = one_clock && (aligned || (same_host && offset == 0));
    for (const CallSeries& series : all_series) join_matches(series, offset);
  }
  std::vector<const MatchedCollective*> matched;
  for (const auto& [identity, list] : matches) {
    for (const MatchedCollective& match : list) {
      ++(match.size() > 1 ? job.matched : job.unmatched);
      if (match.size() == 1) continue;
      job.groups_known = job.groups_known && names_one_group(identity, first);
      for (const RankCall& call : match)
        call.call->match = static_cast<std::int32_t>(matched.size());
      matched.push_back(&match);
    }
  }
  for (const MatchedCollective* match : matched) account_for(*match, one_clock, job);
  job.straggler = find_straggler(job);
  return job;
}

bool has_sends_of_no_group(const RankRecord* rank) {
  return std::ranges::any_of(rank->calls.kinds, [](const CallKind& kind) {
    return kind.is_paired() && kind.group.empty();
  });
}

}  // namespace

MatchedJob match_collectives(const JobRanks& ranks) {
  std::vector<std::string> pipelines(ranks.size());
  MatchedJob job = match_calls(ranks, pipelines);
  if (std::ranges::none_of(ranks, has_sends_of_no_group)) return job;
  // Pipelines run in step, so their sends end together. A rank's place in its stage tells them
  // apart.
  const PipelineStages stages = find_stages(ranks);
  if (stages.size() == 1 || stages[0].size() == 1) return job;
  for (const std::vector<std::size_t>& stage : stages) {
    if (stage.size() != stages[0].size()) return job;
    for (std::size_t i = 0; i < stage.size(); ++i) pipelines[stage[i]] = std::to_string(i);
  }
  return match_calls(ranks, pipelines);
}

}  // namespace overlap::traces
