#include "traces/analysis/matching.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "support/statistics.h"

namespace overlap::traces {
namespace {

/// Beyond this, two files are from different recordings.
constexpr double kLargestClockErrorNs = 60e9;
/// Ranks of one host share a clock, but each profiler maps the GPU's time onto it by itself.
constexpr double kLargestErrorOnOneHostNs = 1e9;
/// Fewer calls than this can agree by chance. It takes as many to move a clock or blame a rank.
constexpr std::size_t kFewestWitnesses = 3;
constexpr std::size_t kSampledCalls = 200;
constexpr std::ptrdiff_t kTriedNeighbours = 8;
/// With less waiting than this share of the matched time, there is nobody to blame.
constexpr double kNotableWaiting = 0.05;

/// A call, in nanoseconds since the job began.
struct Attendance {
  double start = 0;
  double end = 0;
  std::size_t file = 0;
  Call* call = nullptr;
  const Call* previous = nullptr;  ///< on its rank
  double length() const { return end - start; }
};

/// The calls of one collective. The first stands for it.
using Meeting = std::vector<Attendance>;

/// What partners have in common: step, collective, bytes, group and its size.
using CallIdentity =
    std::tuple<std::string, std::string, std::optional<std::int64_t>, std::string, int>;

/// A size alone does not, unless it is the whole job's.
bool names_one_group(const CallIdentity& identity, const RankRecord& file) {
  const int size = std::get<4>(identity);
  return size > 0 && (!std::get<3>(identity).empty() || size == file.world_size);
}

/// One rank's calls of one identity, and the meetings known so far. Both are in order of their
/// ends.
struct Lane {
  std::vector<Attendance> calls;
  std::vector<Meeting>* meetings = nullptr;
  bool group_known = false;
  std::size_t group_size = 0;  ///< 0 where it is not known

  bool has_room(const Meeting& meeting) const {
    return group_size == 0 || meeting.size() < group_size;
  }
};

std::vector<Meeting>::iterator nearest_meeting(std::vector<Meeting>& meetings, double end) {
  auto after = std::partition_point(meetings.begin(), meetings.end(),
                                    [&](const Meeting& meeting) { return meeting[0].end < end; });
  if (after == meetings.begin()) return after;
  const auto before = after - 1;
  return after == meetings.end() || end - (*before)[0].end <= (*after)[0].end - end ? before
                                                                                    : after;
}

double end_tolerance(const Attendance& a, const Attendance& b) {
  return std::max(50e3, 0.1 * std::min(a.length(), b.length()));
}

struct ClockFit {
  double offset = 0;
  double score = 0;
  std::vector<double> errors;  // of the calls that agree
};

using SampledCalls = std::vector<std::pair<const Lane*, std::ptrdiff_t>>;

ClockFit try_offset(const SampledCalls& sample, double offset) {
  ClockFit fit{offset};
  for (const auto& [lane, index] : sample) {
    const Attendance& call = lane->calls[index];
    const Meeting& meeting = *nearest_meeting(*lane->meetings, call.end + offset);
    const Attendance& partner = meeting[0];
    const double error = partner.end - (call.end + offset);
    const double tolerance = end_tolerance(call, partner);
    if (std::abs(error) > tolerance || !lane->has_room(meeting)) continue;
    fit.score += 1 - std::abs(error) / tolerance / 2;
    fit.errors.push_back(error);
  }
  return fit;
}

/// What to add to a rank's times so that most of its calls end with a known meeting.
double estimate_clock_offset(const std::vector<Lane>& lanes, bool same_host) {
  SampledCalls all, sample;
  for (const Lane& lane : lanes) {
    if (lane.meetings->empty()) continue;
    for (std::ptrdiff_t i = 0; i < std::ssize(lane.calls); ++i) all.emplace_back(&lane, i);
  }
  const std::size_t count = std::min(all.size(), kSampledCalls);
  for (std::size_t i = 0; i < count; ++i) sample.push_back(all[i * all.size() / count]);

  const ClockFit as_recorded = try_offset(sample, 0);
  if (same_host && 2 * as_recorded.errors.size() >= count) return 0;
  ClockFit best = as_recorded;
  for (std::size_t i = 0; i < count; i += 1 + count / 16) {
    const auto [lane, index] = sample[i];
    const std::ptrdiff_t end = std::min(index + kTriedNeighbours + 1, std::ssize(*lane->meetings));
    for (auto other = std::max<std::ptrdiff_t>(index - kTriedNeighbours, 0); other < end; ++other) {
      const double offset = (*lane->meetings)[other][0].end - lane->calls[index].end;
      if (std::abs(offset) > (same_host ? kLargestErrorOnOneHostNs : kLargestClockErrorNs))
        continue;
      ClockFit fit = try_offset(sample, offset);
      // Regular calls also agree when shifted by one, so the recorded clock wins a near tie.
      const bool convincing =
          2 * fit.errors.size() >= count && fit.score > 1.25 * as_recorded.score;
      if (convincing && fit.score > best.score) best = std::move(fit);
    }
  }
  return best.errors.size() < kFewestWitnesses ? 0 : best.offset + median(best.errors);
}

void join_meetings(const Lane& lane, double offset) {
  std::vector<Meeting>& meetings = *lane.meetings;
  std::vector<Meeting> fresh;
  for (Attendance call : lane.calls) {
    call.start += offset;
    call.end += offset;
    const auto meeting = nearest_meeting(meetings, call.end);
    if (meeting == meetings.end()) {
      fresh.push_back({call});
      continue;
    }
    const Attendance& partner = (*meeting)[0];
    const double error = std::abs(partner.end - call.end);
    // Without the group's name, only ending together shows that two calls belong together.
    const bool together = std::max(call.start, partner.start) <= std::min(call.end, partner.end) &&
                          (lane.group_known || error <= end_tolerance(call, partner));
    Attendance& rival = meeting->back();
    const bool taken = rival.file == call.file;
    if (together && !taken && lane.has_room(*meeting)) {
      meeting->push_back(call);
    } else if (together && taken && error < std::abs(partner.end - rival.end)) {
      fresh.push_back({std::exchange(rival, call)});
    } else {
      fresh.push_back({call});
    }
  }
  if (fresh.empty()) return;
  std::move(fresh.begin(), fresh.end(), std::back_inserter(meetings));
  std::stable_sort(meetings.begin(), meetings.end(),
                   [](auto& a, auto& b) { return a[0].end < b[0].end; });
}

std::vector<Lane> lanes_of(RankRecord& file, std::size_t index, long double origin,
                           std::map<CallIdentity, std::vector<Meeting>>& meetings) {
  std::map<CallIdentity, Lane> lanes;
  for (Call& call : file.calls.calls) {
    const CallKind& kind = file.calls.kinds[call.kind];
    if (kind.collective == kPeerCopy) continue;
    const Call* previous = &call == file.calls.calls.data() ? nullptr : &call - 1;
    const bool paired = kind.collective == "send" || kind.collective == "recv";
    const bool uneven = kind.collective == "all_to_all";
    lanes[{call.step < 0 ? "" : file.step_names[call.step], paired ? "sendrecv" : kind.collective,
           uneven ? std::nullopt : kind.bytes, kind.group, kind.group_size}]
        .calls.push_back({static_cast<double>(file.unix_ns(call.start_ns) - origin),
                          static_cast<double>(file.unix_ns(call.end_ns) - origin), index, &call,
                          previous});
  }
  std::vector<Lane> result;
  for (auto& [identity, lane] : lanes) {
    std::sort(lane.calls.begin(), lane.calls.end(), [](auto& a, auto& b) { return a.end < b.end; });
    lane.meetings = &meetings[identity];
    lane.group_size = std::max(std::get<4>(identity), 0);
    // Only some of a group's ranks take part in a send.
    lane.group_known = names_one_group(identity, file) && std::get<1>(identity) != "sendrecv";
    result.push_back(std::move(lane));
  }
  return result;
}

std::int64_t whole_ns(double ns) { return std::llround(std::min(ns, 9e18)); }

/// When each rank would have come, had all left their previous collective together. A ring lets its
/// ranks go one by one, and what one of them brings along from there is the link's time, not its
/// own.
std::vector<double> own_arrivals(const Meeting& meeting) {
  std::vector<double> arrivals, exits;
  for (const Attendance& call : meeting) arrivals.push_back(call.start);
  double last_entry = -INFINITY;
  for (const Attendance& call : meeting) {
    const Call* previous = call.previous;
    if (previous == nullptr || previous->meeting < 0 ||
        previous->meeting != meeting[0].previous->meeting ||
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
void account_for(const Meeting& meeting, bool one_clock, MatchedJob& job) {
  const auto arrival = [&](const Attendance& call) {
    return one_clock ? call.start : -call.length();
  };
  std::vector<double> arrivals(meeting.size());
  if (one_clock) {
    arrivals = own_arrivals(meeting);
  } else {
    std::ranges::transform(meeting, arrivals.begin(), arrival);
  }
  const auto latest = std::ranges::max_element(arrivals);
  const Attendance& last = meeting[latest - arrivals.begin()];
  const double all_there = arrival(std::ranges::max(meeting, {}, arrival));
  std::int64_t caused_ns = 0;
  for (const Attendance& call : meeting) {
    const std::int64_t waiting =
        whole_ns(std::min(std::max(0.0, *latest - arrival(call)), call.length()));
    RankWaits& rank = job.ranks[call.file];
    call.call->early_ns = whole_ns(std::min(all_there - arrival(call), call.length()));
    call.call->waiting_ns = waiting;
    ++rank.matched;
    rank.waiting_ns = saturating_sum(rank.waiting_ns, waiting);
    rank.transfer_ns = saturating_sum(rank.transfer_ns, whole_ns(call.length()) - waiting);
    caused_ns = saturating_sum(caused_ns, waiting);
  }
  RankWaits& late = job.ranks[last.file];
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
  if (std::cmp_less(worst->times_last, kFewestWitnesses) ||
      waiting < kNotableWaiting * (waiting + transfer) ||
      worst->caused_ns <= clear_share * waiting) {
    return std::nullopt;
  }
  return worst - job.ranks.begin();
}

}  // namespace

MatchedJob match_collectives(const JobRanks& files) {
  const RankRecord& first = *files[0];
  const long double origin = first.unix_ns(first.first_ns.value_or(0));
  MatchedJob job{.ranks = std::vector<RankWaits>(files.size())};
  std::map<CallIdentity, std::vector<Meeting>> meetings;
  bool one_clock = true;
  for (std::size_t i = 0; i < files.size(); ++i) {
    RankRecord& file = *files[i];
    const std::vector<Lane> lanes = lanes_of(file, i, origin, meetings);
    const bool aligned = (first.written_by_us && file.written_by_us) || file.is_device;
    const bool same_host = !file.host.empty() && file.host == first.host;
    const double offset = aligned ? 0 : estimate_clock_offset(lanes, same_host);
    file.clock_offset_ns = std::llround(offset);
    one_clock = one_clock && (aligned || (same_host && offset == 0));
    for (const Lane& lane : lanes) join_meetings(lane, offset);
  }
  std::vector<const Meeting*> matched;
  for (const auto& [identity, list] : meetings) {
    for (const Meeting& meeting : list) {
      ++(meeting.size() > 1 ? job.matched : job.unmatched);
      if (meeting.size() == 1) continue;
      job.groups_known = job.groups_known && names_one_group(identity, first);
      for (const Attendance& call : meeting)
        call.call->meeting = static_cast<std::int32_t>(matched.size());
      matched.push_back(&meeting);
    }
  }
  for (const Meeting* meeting : matched) account_for(*meeting, one_clock, job);
  job.straggler = find_straggler(job);
  return job;
}

}  // namespace overlap::traces
