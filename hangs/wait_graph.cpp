#include "hangs/wait_graph.h"

#include <algorithm>
#include <functional>
#include <set>
#include <span>

#include "hangs/outcomes.h"

namespace overlap::hangs {
namespace {

/// Of the ranks that may be in a group whose members are not listed.
constexpr std::size_t kMostPossibleMembers = 64;
constexpr std::int64_t kTimeToDumpNs = 1'000'000'000;

/// The calls of a dump that its rank is blocked in: one, or a batch of sends and receives.
struct Front {
  std::span<const Call> calls;
  bool is_in_background = false;
  bool has_background = false;
};

Front front_of(const Dump& dump) {
  const std::span<const Call> all(dump.calls);
  const auto first_open = std::ranges::find_if(all, &Call::is_open);
  if (first_open == all.end()) return {};
  // An open call that a later one has overtaken runs on a stream of its own, and holds nothing up.
  auto first = all.end();
  while (first != all.begin() + std::min(dump.after_gap, all.size()) &&
         first[-1].state != CallState::finished)
    --first;
  first = std::find_if(first, all.end(), std::mem_fn(&Call::is_open));
  if (first == all.end()) return {{first_open, all.end()}, true, true};
  const auto last =
      dump.is_of_messages ? all.end() : std::find_if(first + 1, all.end(), [](const Call& call) {
        return !call.joins_previous;
      });
  return {{first, last}, false, first != first_open};
}

class GraphMaker {
 public:
  GraphMaker(const Job& job, WaitGraph& graph) : job_(job), graph_(graph) {
    graph.ranks.resize(job.ranks.size());
    for_each_dump([&](const Dump& dump) { fronts_[&dump] = front_of(dump); });
    for (const Channel& channel : job.channels) find_stopped_devices(channel);
    for_each_dump([&](const Dump& dump) { add_waits(dump); });
    for_each_dump([&](const Dump& dump) { add_doubtful_wait(dump); });
    for (int rank = 0; rank < std::ssize(job.ranks); ++rank) {
      if (!job.ranks[rank].shows_position()) unknown_.push_back(rank);
    }
    for (StuckCall& call : graph.calls) find_blockers(call);
    drop_groundless_doubts();
    pass_on_waits_of_batches();
    for (const StuckCall& call : graph.calls) {
      for (const Blocker& blocker : call.blockers) graph.ranks[blocker.rank].is_waited_for = true;
    }
  }

 private:
  template <class Use>
  void for_each_dump(Use use) const {
    for (const RankState& rank : job_.ranks) {
      for (const Dump* dump : rank.dumps) {
        if (rank.shows_position()) use(*dump);
      }
    }
  }

  bool is_queued(const Dump& dump, const Call& call) const {
    const Front& front = fronts_.at(&dump);
    return !front.calls.empty() && &call > &front.calls.back();
  }

  bool has_finished(const Member& member, std::uint32_t number) const {
    const Call* call = member.call(number);
    return call != nullptr ? !call->is_open() : member.issued >= number;
  }

  void find_stopped_devices(const Channel& channel) {
    if (channel.group->on_host) return;
    std::map<std::uint32_t, std::vector<Position>> open;
    for (const Member& member : channel.members) {
      if (!job_.ranks[member.rank].shows_position()) continue;
      const auto oldest = std::ranges::find_if(
          member.calls, [&](std::uint32_t i) { return member.dump->calls[i].is_open(); });
      if (oldest == member.calls.end()) continue;
      const Call& call = member.dump->calls[*oldest];
      if (!channel.mismatch || call.number < *channel.mismatch)
        open[call.number].push_back({member.dump, &call});
    }
    for (const auto& [number, positions] : open) {
      const std::size_t finished =
          std::ranges::count_if(channel.members, [&, n = number](const Member& member) {
            return job_.ranks[member.rank].shows_position() && has_finished(member, n);
          });
      const bool any_started = std::ranges::any_of(
          positions, [](const Position& one) { return one.call->state == CallState::started; });
      for (const Position& one : positions) {
        const Front& front = fronts_.at(one.dump);
        const bool is_left_behind = one.call->what->needs_all && channel.has_exact_numbers &&
                                    finished >= positions.size() &&
                                    (finished > positions.size() || finished == 1);
        const bool has_not_started = any_started && one.call->state == CallState::issued &&
                                     !is_queued(*one.dump, *one.call) && !front.has_background;
        Position& stopped = graph_.ranks[one.rank()].device_stopped_at;
        if ((is_left_behind || has_not_started) &&
            (stopped.call == nullptr || one.call->issued_ns < stopped.call->issued_ns))
          stopped = one;
      }
    }
  }

  StuckCall& add_wait(const Dump& dump, const Call& call) {
    const Channel& channel = job_.channels[call.channel];
    const std::uint32_t number = std::min(call.number, channel.mismatch.value_or(call.number));
    const auto [place, is_new] = numbers_.try_emplace({call.channel, number}, graph_.calls.size());
    if (is_new) graph_.calls.push_back({&channel, number});
    graph_.ranks[dump.rank].calls.push_back(place->second);
    graph_.calls[place->second].waiters.push_back({&dump, &call});
    return graph_.calls[place->second];
  }

  void add_waits(const Dump& dump) {
    RankWaits& rank = graph_.ranks[dump.rank];
    const Front& front = fronts_.at(&dump);
    if (rank.device_stopped_at.call != nullptr || front.calls.empty()) return;
    // A send that gloo has not matched may be an isend. The stack tells.
    const RankState& state = job_.ranks[dump.rank];
    if (dump.is_of_messages && state.ended(Ending::exited) && !state.note->has_stalled) return;
    const bool is_in_background =
        dump.is_of_messages ? !state.note->is_in_c10d && !state.ended(Ending::communication_error)
                            : front.is_in_background;
    rank.is_in_background = is_in_background && (rank.calls.empty() || rank.is_in_background);
    for (const Call& call : front.calls) {
      if (call.is_open()) add_wait(dump, call);
    }
  }

  /// Without `record`'s word for it, the sign is a dump that was written just as its last call's
  /// time-out had passed.
  bool has_failed(const Dump& dump) const {
    if (job_.has_notes) return job_.ranks[dump.rank].ended(Ending::communication_error);
    const Call& last = dump.calls.back();
    const std::int64_t timeout_ns = dump.groups[last.group].timeout_ns;
    const std::int64_t after_ns = dump.written_ns - last.issued_ns - timeout_ns;
    return timeout_ns > 0 && after_ns > -timeout_ns / 20 && after_ns < kTimeToDumpNs;
  }

  /// Under gloo, a rank's last call may have failed for want of a rank that left no dump.
  void add_doubtful_wait(const Dump& dump) {
    const RankState& rank = job_.ranks[dump.rank];
    const std::vector<std::size_t>& waits = graph_.ranks[dump.rank].calls;
    if (dump.calls.empty() || dump.calls.back().state != CallState::ended || rank.late_call ||
        !std::ranges::all_of(waits, [&](std::size_t i) { return graph_.calls[i].is_doubtful; }))
      return;
    // A rank that has stood still since, outside c10d, got no error from it.
    const bool went_on = rank.note != nullptr && rank.note->has_stalled &&
                         !rank.ended(Ending::exited) && !rank.note->is_in_c10d;
    if ((went_on || rank.ended(Ending::raised)) && !has_failed(dump)) return;
    const Call& last = dump.calls.back();
    const auto [known, is_new] = is_last_of_all_.try_emplace({last.channel, last.number});
    if (is_new) {
      known->second = std::ranges::all_of(job_.channels[last.channel].members, [&](auto& member) {
        const Call* call = member.call(last.number);
        return call == nullptr || call == &member.dump->calls.back();
      });
    }
    if (!known->second) return;
    StuckCall& call = add_wait(dump, last);
    if (call.waiters.size() == 1) call.is_doubtful = true;
  }

  void find_sides(StuckCall& stuck) const {
    for (const Member& member : stuck.channel->members) {
      const Call* call = member.call(stuck.number);
      // What a rank issues after a call that failed is no cause of the hang.
      if (call == nullptr || !job_.ranks[member.rank].shows_position() ||
          is_queued(*member.dump, *call))
        continue;
      auto side = std::ranges::find_if(stuck.sides, [&](const auto& others) {
        return agree(*others[0].call->what, *call->what);
      });
      if (side == stuck.sides.end()) side = stuck.sides.emplace(side);
      side->push_back({member.dump, call});
    }
    std::ranges::stable_sort(stuck.sides, std::greater(), &std::vector<Position>::size);
    if (stuck.sides.size() < 2) stuck.sides.clear();
  }

  void find_blockers(StuckCall& stuck) const {
    const Channel& channel = *stuck.channel;
    if (stuck.number == channel.mismatch) find_sides(stuck);
    for (const Member& member : channel.members) {
      if (!job_.ranks[member.rank].shows_position()) {
        stuck.unknown.push_back(member.rank);
      } else if (const Call* call = member.call(stuck.number); has_finished(member, stuck.number)) {
        ++stuck.finished;
      } else if (call == nullptr) {
        stuck.blockers.push_back({member.rank, member.issued && channel.has_exact_numbers});
      } else if (is_queued(*member.dump, *call) ||
                 graph_.ranks[member.rank].device_stopped_at.call != nullptr) {
        stuck.blockers.push_back({member.rank, channel.has_exact_numbers});
      }
    }
    if (!stuck.sides.empty()) stuck.blockers.clear();
    if (!stuck.sides.empty() || !stuck.blockers.empty()) return;
    for (const int rank : stuck.unknown) stuck.blockers.push_back({rank, false});
    if (!channel.has_all_members) add_possible_members(stuck);
  }

  /// A rank whose dump has no call of the group may still be in it, if this is the group's first
  /// call, or if that dump has lost the earlier ones.
  void add_possible_members(StuckCall& stuck) const {
    const auto add = [&](int rank) {
      if (stuck.blockers.size() < kMostPossibleMembers &&
          !std::ranges::binary_search(stuck.channel->members, rank, {}, &Member::rank))
        stuck.blockers.push_back({rank, false});
    };
    for (std::size_t i = 0; i < std::min(unknown_.size(), kMostPossibleMembers); ++i)
      add(unknown_[i]);
    const Position& waiter = stuck.waiters[0];
    const Call* previous =
        std::ranges::lower_bound(stuck.channel->members, waiter.rank(), {}, &Member::rank)
            ->call(std::int64_t{stuck.number} - 1);
    if (!stuck.blockers.empty() || previous != nullptr) return;
    for (int rank = 0; rank < std::ssize(job_.ranks); ++rank) {
      if (stuck.blockers.size() == kMostPossibleMembers) break;
      add(rank);
    }
  }

  /// A doubtful call counts where a rank said that it failed, or where a rank may have been missing
  /// from it and there is a sign of that.
  void drop_groundless_doubts() {
    const bool any_waits = !std::ranges::all_of(graph_.calls, &StuckCall::is_doubtful);
    std::erase_if(graph_.calls, [&](const StuckCall& call) {
      const auto is_failure = [&](const Position& one) { return has_failed(*one.dump); };
      const auto may_be_missing = [&](const Blocker& blocker) {
        const RankState& rank = job_.ranks[blocker.rank];
        if (rank.shows_position()) return any_waits && call.waiters.size() == 1;
        return any_waits || !job_.has_notes || rank.note != nullptr;
      };
      return call.is_doubtful && std::ranges::none_of(call.waiters, is_failure) &&
             std::ranges::none_of(call.blockers, may_be_missing);
    });
    for (RankWaits& rank : graph_.ranks) rank.calls.clear();
    for (std::size_t i = 0; i < graph_.calls.size(); ++i) {
      for (const Position& one : graph_.calls[i].waiters)
        graph_.ranks[one.rank()].calls.push_back(i);
    }
  }

  /// A batch ends as a whole, so a message in it shows as open for as long as another holds it up.
  /// The other end is then past it, and what seems to be its match is its next message, unless the
  /// two were paired by counting.
  void pass_on_waits_of_batches() {
    std::vector<std::set<int>> held_by(job_.ranks.size());
    std::vector<bool> has_unfinished(job_.ranks.size());
    for (const StuckCall& call : graph_.calls) {
      for (const Position& one : call.waiters) {
        if (call.finished == 0) has_unfinished[one.rank()] = true;
        if (!call.sides.empty()) held_by[one.rank()].insert(-1);
        if (!call.blockers.empty()) held_by[one.rank()].insert(call.blockers[0].rank);
      }
    }
    for (std::size_t i = 0; i < graph_.calls.size(); ++i) {
      StuckCall& call = graph_.calls[i];
      if (!call.channel->is_for_messages || !call.blockers.empty() || !call.sides.empty()) continue;
      const std::vector<Member>& ends = call.channel->members;
      for (const Member& member : ends) {
        const std::set<int>& holders = held_by[member.rank];
        if (holders.empty() && !(call.finished > 0 && has_unfinished[member.rank])) continue;
        std::erase(graph_.ranks[member.rank].calls, i);
        std::erase_if(call.waiters, [&](auto& one) { return one.rank() == member.rank; });
        const int other = ends.front().rank + ends.back().rank - member.rank;
        if (!call.channel->has_exact_numbers && holders.size() > holders.count(other))
          call.blockers.push_back({member.rank, false});
      }
      if (call.waiters.empty()) call.blockers.clear();
    }
  }

  const Job& job_;
  WaitGraph& graph_;
  std::unordered_map<const Dump*, Front> fronts_;
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::size_t> numbers_;
  std::map<std::pair<std::uint32_t, std::uint32_t>, bool> is_last_of_all_;
  Ranks unknown_;
};

}  // namespace

WaitGraph::WaitGraph(const Job& job) { const GraphMaker made(job, *this); }

Ranks WaitGraph::deadlocked() const {
  // The nodes are the ranks, and then the calls.
  const std::size_t count = ranks.size() + calls.size();
  std::vector<std::vector<std::size_t>> targets(count), sources(count);
  const auto connect = [&](std::size_t from, std::size_t to) {
    targets[from].push_back(to);
    sources[to].push_back(from);
  };
  for (std::size_t i = 0; i < calls.size(); ++i) {
    for (const Position& one : calls[i].waiters) connect(one.rank(), ranks.size() + i);
    for (const Blocker& blocker : calls[i].blockers) connect(ranks.size() + i, blocker.rank);
  }
  std::vector<bool> is_out(count);
  std::vector<std::size_t> next;
  const auto take_out = [&](std::size_t node) {
    if (!is_out[node]) next.push_back(node);
    is_out[node] = true;
  };
  // First goes all that leads to an end, and then all that nothing leads to.
  for (std::size_t node = 0; node < count; ++node) {
    if (targets[node].empty()) take_out(node);
  }
  for (std::size_t i = 0; i < next.size(); ++i) std::ranges::for_each(sources[next[i]], take_out);
  std::vector<std::size_t> sources_left(count);
  for (std::size_t node = 0; node < count; ++node) {
    sources_left[node] = sources[node].size();
    if (sources[node].empty()) take_out(node);
  }
  for (std::size_t i = 0; i < next.size(); ++i) {
    for (const std::size_t target : targets[next[i]]) {
      if (--sources_left[target] == 0) take_out(target);
    }
  }
  Ranks left;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    if (!is_out[rank]) left.push_back(rank);
  }
  return left;
}

}  // namespace overlap::hangs
