#include "hangs/outcomes.h"

#include <algorithm>

namespace overlap::hangs {
namespace {

/// A rank gives up some time before or after its time-out by another host's clock.
constexpr double kNearlyTimeout = 0.95;
/// Gloo marks a call as ended just after it has let the caller go on, who may dump at once.
constexpr std::int64_t kMomentAfterCallNs = 1'000'000'000;

const Call* end_of(const Dump& dump) { return dump.calls.data() + dump.calls.size(); }

/// Whether the rank went round its loop after this call. More calls alone do not show that the call
/// finished, since DDP issues all its buckets before it waits for one.
bool went_on(const Dump& dump, const Call& call) {
  const std::int64_t timeout_ns = dump.groups[call.group].timeout_ns;
  bool made_another = false;
  for (const Call* later = &call + 1; later != end_of(dump); ++later) {
    if (timeout_ns > 0 && later->issued_ns - later[-1].issued_ns > kNearlyTimeout * timeout_ns)
      return false;
    const bool is_same =
        later->channel == call.channel && later->what->place_hash == call.what->place_hash;
    if (is_same && made_another) return true;
    made_another |= !is_same;
  }
  return false;
}

void leave_out_from(Job& job, Dump& dump, std::size_t first) {
  while (dump.calls.size() > first) {
    const Call& call = dump.calls.back();
    Member& member =
        *std::ranges::lower_bound(job.channels[call.channel].members, dump.rank, {}, &Member::rank);
    member.calls.pop_back();
    member.issued = std::int64_t{call.number} - 1;
    dump.calls.pop_back();
  }
}

/// A rank that wakes after the others have timed out issues its call too, and all dumps look alike.
/// Only the times differ.
void leave_out_late_calls(Job& job, Channel& channel) {
  const std::int64_t timeout_ns = channel.group->timeout_ns;
  if (timeout_ns <= 0) return;
  std::map<std::uint32_t, std::int64_t> given_up_ns;  // by number
  for (const Member& member : channel.members) {
    for (auto i = member.calls.rbegin(); i != member.calls.rend(); ++i) {
      const Call& call = member.dump->calls[*i];
      if (member.dump->calls.back().issued_ns - call.issued_ns > timeout_ns ||
          i - member.calls.rbegin() >= 256)
        break;
      std::int64_t& earliest = given_up_ns.try_emplace(call.number, INT64_MAX).first->second;
      earliest = std::min(earliest, member.dump->calls.back().issued_ns + timeout_ns);
    }
  }
  for (Member& member : channel.members) {
    for (const auto& [number, moment_ns] : given_up_ns) {
      const Call* call = member.call(number);
      if (call == nullptr || call->issued_ns <= moment_ns) continue;
      // Clocks that are far apart make every call look late.
      const Call* first = member.dump->calls.data();
      if (call != first && call[-1].issued_ns > moment_ns) break;
      job.ranks[member.rank].late_call = *call;
      job.ranks[member.rank].late_s = 1e-9 * static_cast<double>(call->issued_ns - moment_ns);
      leave_out_from(job, *member.dump, call - first);
      break;
    }
  }
}

/// A process can end while its device still has calls to run, and it waits for none of them.
/// Nor does it wait for a call that gloo's thread has yet to mark as over.
void leave_out_abandoned_calls(Job& job, const RankState& rank) {
  if (!(rank.ended(Ending::exited) || rank.ended(Ending::raised)) || rank.note->has_stalled) return;
  for (Dump* dump : rank.dumps) {
    const auto first = std::ranges::find_if(dump->calls, [&](const Call& call) {
      return call.is_open() && !dump->groups[call.group].on_host;
    });
    for (auto call = dump->calls.begin(); call != first; ++call) {
      if (call->is_open() && !dump->is_of_messages) call->state = CallState::ended;
    }
    leave_out_from(job, *dump, first - dump->calls.begin());
  }
}

/// Of a call that the member has finished, and that needs every member.
std::int64_t last_surely_finished(const Member& member, std::int64_t after) {
  for (const std::uint32_t i : member.calls) {
    const Call& call = member.dump->calls[i];
    if (call.number <= after || !call.what->needs_all || call.is_open()) continue;
    if (call.state == CallState::ended && !went_on(*member.dump, call)) break;
    after = call.number;
  }
  return after;
}

std::int64_t issued_by_all(const Job& job, const Channel& channel) {
  std::int64_t least = INT64_MAX;
  for (const Member& member : channel.members) {
    if (member.issued && job.ranks[member.rank].shows_position())
      least = std::min(least, *member.issued);
  }
  return least;
}

void find_outdated_dumps(Job& job, const Channel& channel) {
  std::int64_t finished = issued_by_all(job, channel);
  if (finished == INT64_MAX) return;
  for (const Member& member : channel.members) finished = last_surely_finished(member, finished);
  for (const Member& member : channel.members) {
    if (member.issued && *member.issued < finished && job.ranks[member.rank].shows_position())
      job.ranks[member.rank].is_outdated = true;
  }
}

void find_mismatch(Channel& channel) {
  std::unordered_map<std::uint32_t, std::pair<const Dump*, const Call*>> first_seen;
  const auto got_over = [](const Dump& dump, const Call& call) {
    return !call.is_open() && went_on(dump, call);
  };
  for (const Member& member : channel.members) {
    for (const std::uint32_t i : member.calls) {
      const Call& call = member.dump->calls[i];
      if (channel.mismatch && call.number >= *channel.mismatch) break;
      const auto [dump, other] =
          first_seen.try_emplace(call.number, member.dump, &call).first->second;
      if (agree(*call.what, *other->what)) continue;
      if (!channel.has_exact_numbers && !(call.is_open() && other->is_open())) continue;
      if (!got_over(*member.dump, call) || !got_over(*dump, *other)) channel.mismatch = call.number;
    }
  }
}

void reopen_failed_calls(const Job& job, const Channel& channel) {
  const std::int64_t matched = issued_by_all(job, channel);
  for (const Member& member : channel.members) {
    for (const std::uint32_t i : member.calls) {
      Call& call = member.dump->calls[i];
      if (call.state == CallState::ended &&
          (call.number > matched || call.number == channel.mismatch))
        call.state = CallState::issued;
    }
  }
}

/// The opposite: a call that still shows as open on some ranks, though all came and it is over.
void close_calls_that_just_ended(const Job& job, const Channel& channel) {
  std::map<std::uint32_t, std::vector<Call*>> open;
  for (const Member& member : channel.members) {
    const RankState& rank = job.ranks[member.rank];
    if (!rank.shows_position() || rank.ended(Ending::communication_error)) return;
    for (const std::uint32_t i : member.calls) {
      Call& call = member.dump->calls[i];
      if (call.is_open()) open[call.number].push_back(&call);
    }
  }
  const std::int64_t matched = issued_by_all(job, channel);
  for (const auto& [number, calls] : open) {
    if (number > matched || number == channel.mismatch) return;
    const bool is_fresh = std::ranges::all_of(channel.members, [&, n = number](const Member& one) {
      const Call* call = one.call(n);
      if (call == nullptr || !call->is_open() || job.ranks[one.rank].ended(Ending::exited))
        return true;
      const std::int64_t age_ns = one.dump->written_ns - call->issued_ns;
      return !job.has_notes && std::abs(age_ns) < kMomentAfterCallNs;
    });
    const bool may_lack_a_rank = !channel.has_all_members &&
                                 calls.size() == channel.members.size() &&
                                 !std::ranges::all_of(job.ranks, &RankState::shows_position);
    if (may_lack_a_rank || (!is_fresh && 2 * calls.size() > channel.members.size())) return;
    for (Call* call : calls) call->state = CallState::ended;
  }
}

}  // namespace

bool agree(const Description& one, const Description& other) {
  return &one == &other ||
         ((one.op == other.op || (one.is_message() && other.is_message())) &&
          (one.compared == other.compared || one.compared.empty() || other.compared.empty()));
}

void settle_outcomes(Job& job) {
  for (const RankState& rank : job.ranks) leave_out_abandoned_calls(job, rank);
  for (Channel& channel : job.channels) {
    if (channel.group->on_host) leave_out_late_calls(job, channel);
  }
  // A rank that `record` watches takes its dump back as soon as it goes on.
  for (const Channel& channel : job.channels) {
    if (channel.has_exact_numbers && !job.has_notes) find_outdated_dumps(job, channel);
  }
  for (Channel& channel : job.channels) {
    find_mismatch(channel);
    if (!channel.group->on_host) continue;
    close_calls_that_just_ended(job, channel);
    reopen_failed_calls(job, channel);
  }
}

}  // namespace overlap::hangs
