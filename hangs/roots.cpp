#include "hangs/roots.h"

#include <algorithm>
#include <set>

#include "hangs/routine.h"

namespace overlap::hangs {
namespace {

/// Each takes a pass over all dumps, and one explains a hang.
constexpr int kMostSearchesOfRoutine = 4;

template <class Test>
Ranks ranks_where(const Job& job, Test test) {
  Ranks found;
  for (int rank = 0; rank < std::ssize(job.ranks); ++rank) {
    if (test(job.ranks[rank], rank)) found.push_back(rank);
  }
  return found;
}

class RootFinder {
 public:
  RootFinder(const Job& job, const WaitGraph& graph)
      : job_(job),
        graph_(graph),
        awaited_in_(job.ranks.size()),
        is_surely_missed_(job.ranks.size()) {
    for (const StuckCall& call : graph.calls) {
      for (const Blocker& blocker : call.blockers) {
        awaited_in_[blocker.rank].push_back(&call);
        if (blocker.is_certain) is_surely_missed_[blocker.rank] = true;
      }
    }
    // A rank that is stuck waits for someone, so also an uncertain blocker is certain if it is the
    // only one.
    for (const RankWaits& rank : graph.ranks) {
      std::set<int> blockers;
      for (const std::size_t call : rank.calls) {
        const std::vector<Blocker>& own = graph.calls[call].blockers;
        for (std::size_t i = 0; i < std::min<std::size_t>(own.size(), 2); ++i)
          blockers.insert(own[i].rank);
      }
      if (blockers.size() == 1) is_surely_missed_[*blockers.begin()] = true;
    }
    for (const RankState& rank : job.ranks) {
      if (rank.ended(Ending::interrupted))
        interrupted_ns_ = std::min(interrupted_ns_, rank.note->ended_ns);
      has_stalled_ |= rank.note != nullptr && rank.note->has_stalled;
    }
  }

  std::vector<Root> find() {
    for (const StuckCall& call : graph_.calls) add_mismatch(call);
    add_ended_ranks();
    if (job_.has_notes && roots_.empty() && !has_failed()) return {};
    add_deadlock();
    add_ranks_that_wait_for_no_one();
    for (const StuckCall& call : graph_.calls) add_if_all_arrived(call);
    add_unusual_call();
    if (roots_.empty() && has_nothing_to_go_by()) roots_.emplace_back();
    rank_by_evidence();
    return std::move(roots_);
  }

 private:
  /// Dumps that fail to be written or collected are as likely as so many ranks failing at once.
  bool are_few(const Ranks& ranks) const {
    return ranks.size() == 1 || 4 * ranks.size() <= job_.ranks.size();
  }

  bool ended_first(const RankState& rank, Ending how) const {
    return rank.ended(how) && rank.note->ended_ns < interrupted_ns_;
  }

  bool had_communication_error() const {
    return std::ranges::any_of(
        job_.ranks, [&](auto& rank) { return ended_first(rank, Ending::communication_error); });
  }

  /// A healthy job that is interrupted has calls in flight, and ranks that have not come to them.
  bool has_failed() const {
    return has_stalled_ || had_communication_error() || interrupted_ns_ == INT64_MAX;
  }

  bool has_nothing_to_go_by() const {
    const bool is_empty = std::ranges::none_of(job_.ranks, [](const RankState& rank) {
      return rank.shows_position() && std::ranges::any_of(rank.dumps, [](const Dump* dump) {
               return !dump->is_of_messages && (!dump->calls.empty() || !dump->is_from_start);
             });
    });
    if (!job_.has_notes) return is_empty;
    return had_communication_error() ||
           (is_empty && job_.ranks.size() > 1 && std::ranges::all_of(job_.ranks, [](auto& rank) {
              return rank.note == nullptr ||
                     (rank.note->has_stalled && !rank.ended(Ending::exited));
            }));
  }

  Root& add(RootKind kind, Ranks ranks, bool is_proven) {
    std::set<const StuckCall*> calls;
    for (const int rank : ranks) calls.insert(awaited_in_[rank].begin(), awaited_in_[rank].end());
    Root& root =
        roots_.emplace_back(Root{kind, std::move(ranks), is_proven, {calls.begin(), calls.end()}});
    // First comes the call that waits for these ranks alone, and then the one that most wait in.
    std::ranges::stable_sort(root.calls, {}, [&](const StuckCall* call) {
      return std::pair(call->blockers.size() > root.ranks.size(), -std::ssize(call->waiters));
    });
    return root;
  }

  void add_any(RootKind kind, const Ranks& ranks, bool is_proven) {
    if (!ranks.empty()) add(kind, ranks, is_proven);
  }

  Ranks off_routine(const std::vector<Position>& suspects) {
    return ++searches_ > kMostSearchesOfRoutine ? Ranks() : ranks_off_routine(job_, suspects);
  }

  void add_mismatch(const StuckCall& call) {
    if (call.sides.empty()) return;
    std::vector<Position> all;
    for (const auto& side : call.sides) all.insert(all.end(), side.begin(), side.end());
    const Ranks odd = call.sides[0].size() > call.sides[1].size()
                          ? ranks_at({all.begin() + std::ssize(call.sides[0]), all.end()})
                          : off_routine(all);
    add(RootKind::mismatch, odd.empty() ? ranks_at(all) : odd, !odd.empty()).calls = {&call};
  }

  void add_ended_ranks() {
    const bool was_interrupted = interrupted_ns_ != INT64_MAX;
    const Ranks ended = ranks_where(job_, [&](const RankState& rank, int number) {
      const RankWaits& waits = graph_.ranks[number];
      if (rank.late_call || (!waits.calls.empty() && !waits.is_in_background)) return false;
      // A launcher ends all ranks as soon as one fails, often before any has come to wait for it.
      const bool harmed_others = waits.is_waited_for || (was_interrupted && !has_stalled_);
      return (ended_first(rank, Ending::raised) && (harmed_others || had_communication_error())) ||
             (ended_first(rank, Ending::exited) && harmed_others) ||
             (rank.ended(Ending::silent) && (harmed_others || had_communication_error()));
    });
    const bool are_all_seen = std::ranges::none_of(
        ended, [&](int rank) { return job_.ranks[rank].ended(Ending::silent); });
    if (are_few(ended) || are_all_seen || has_stalled_ || had_communication_error())
      add_any(RootKind::ended, ended, are_few(ended) || are_all_seen);
  }

  void add_deadlock() {
    const Ranks ranks = graph_.deadlocked();
    if (ranks.empty()) return;
    std::vector<Position> suspects;
    std::map<std::size_t, Ranks> by_call;
    for (const int rank : ranks) by_call[graph_.ranks[rank].calls[0]].push_back(rank);
    std::vector<const StuckCall*> calls;
    for (const auto& [index, own] : by_call) {
      calls.push_back(&graph_.calls[index]);
      int last = -1;
      for (const Position& one : calls.back()->waiters) {
        if (std::ranges::binary_search(own, one.rank()) && one.rank() != last)
          last = suspects.emplace_back(one).rank();
      }
    }
    Ranks odd = off_routine(suspects);
    const bool is_off_routine = !odd.empty();
    if (odd.empty()) {
      // A circle that every step has got through is none: some rank is not waiting for its call.
      Ranks free = ranks;
      std::erase_if(free, [&](int rank) { return !graph_.ranks[rank].is_in_background; });
      if (free.size() == 1) return add_any(RootKind::absent, free, true);
    }
    const bool is_certain = std::ranges::all_of(calls, [](const StuckCall* call) {
      return std::ranges::all_of(call->blockers, &Blocker::is_certain);
    });
    if (odd.empty() && by_call.size() == 2 && is_certain) {
      const Ranks &one = by_call.begin()->second, &other = by_call.rbegin()->second;
      if (one.size() != other.size()) odd = one.size() < other.size() ? one : other;
    }
    // First comes the call that the odd ranks are missing from.
    std::ranges::stable_sort(calls, {}, [&](const StuckCall* call) {
      return odd.empty() || std::ranges::count(call->blockers, odd[0], &Blocker::rank) == 0;
    });
    Root& root = add(RootKind::deadlock, odd.empty() ? ranks : odd, !odd.empty());
    root.calls = calls;
    root.is_off_routine = is_off_routine;
  }

  void add_ranks_that_wait_for_no_one() {
    std::set<int> explained;
    for (const Root& root : roots_) explained.insert(root.ranks.begin(), root.ranks.end());
    Ranks stopped, absent, maybe_absent, no_dump, outdated;
    for (int number = 0; number < std::ssize(job_.ranks); ++number) {
      const RankState& rank = job_.ranks[number];
      const RankWaits& waits = graph_.ranks[number];
      if (!waits.is_waited_for || !waits.calls.empty() || explained.contains(number)) continue;
      if (!rank.shows_position()) {
        // Where each host has a recording of its own, the other hosts' ranks are merely not here.
        const bool is_elsewhere = job_.has_notes && rank.note == nullptr;
        const bool may_not_exist =
            rank.is_inferred && std::ranges::all_of(graph_.calls, &StuckCall::is_doubtful);
        (rank.is_outdated || is_elsewhere || may_not_exist ? outdated : no_dump).push_back(number);
      } else if (waits.device_stopped_at.call != nullptr) {
        stopped.push_back(number);
      } else if (explained.empty() || rank.note == nullptr || rank.note->has_stalled) {
        (is_surely_missed_[number] ? absent : maybe_absent).push_back(number);
      }
    }
    // Under gloo, such a rank may be waiting in a send or a receive that is not recorded.
    const bool may_wait_unseen =
        !job_.has_notes &&
        (absent.size() > 1 || !std::ranges::all_of(job_.ranks, &RankState::shows_position)) &&
        std::ranges::any_of(absent, [&](int rank) {
          return std::ranges::any_of(job_.ranks[rank].dumps, &Dump::hides_messages);
        });
    const bool is_alone = roots_.empty() && stopped.empty() && absent.empty() && outdated.empty();
    // A rank without a dump may be waiting for any that waits for no one.
    if (is_alone && !no_dump.empty()) {
      maybe_absent = ranks_where(job_, [&](const RankState& rank, int number) {
        return rank.shows_position() && graph_.ranks[number].calls.empty();
      });
    }
    add_any(RootKind::device_stopped, stopped, true);
    add_any(RootKind::absent, absent, !may_wait_unseen);
    add_any(RootKind::absent, maybe_absent,
            is_alone && no_dump.empty() && maybe_absent.size() == 1);
    add_any(RootKind::no_dump, no_dump, is_alone && maybe_absent.empty() && are_few(no_dump));
    add_any(RootKind::no_dump, outdated, false);
  }

  void add_if_all_arrived(const StuckCall& call) {
    if (call.waiters.empty() || !call.blockers.empty() || !call.sides.empty()) return;
    // The time-out may as well have been that of a send or a receive after it.
    if (call.is_doubtful && !job_.has_notes && call.waiters[0].dump->hides_messages) {
      roots_.emplace_back();
      return;
    }
    const bool is_awaited = std::ranges::any_of(
        call.waiters, [&](auto& one) { return graph_.ranks[one.rank()].is_waited_for; });
    if (call.finished == 0 || call.channel->group->on_host) {
      Ranks members;
      for (const Member& member : call.channel->members) members.push_back(member.rank);
      add(RootKind::all_arrived, members, false).calls = {&call};
    } else if (is_awaited) {
      // Some have finished it. Of several that have not, some may be waiting for the others.
      add(RootKind::device_stopped, ranks_at(call.waiters), call.waiters.size() == 1);
    }
  }

  /// Gloo aborts a rank that is sent more than it expects, so the sound side of a mismatch is often
  /// the one that leaves no dump.
  void add_unusual_call() {
    for (const StuckCall& call : graph_.calls) {
      if (!call.channel->group->on_host || call.waiters.size() != 1 || call.blockers.empty() ||
          call.waiters[0].dump->is_of_messages ||
          std::ranges::any_of(call.blockers,
                              [&](auto& one) { return job_.ranks[one.rank].shows_position(); }))
        continue;
      if (++searches_ > kMostSearchesOfRoutine) return;
      if (const Description* usual = usual_call_in_place_of(job_, call.waiters[0])) {
        Root& root = add(RootKind::unusual_call, ranks_at(call.waiters), true);
        root.calls = {&call};
        root.usual_call = usual;
      }
    }
  }

  void rank_by_evidence() {
    std::ranges::stable_sort(roots_, {}, [](const Root& root) {
      return std::pair(!root.is_proven && root.kind != RootKind::mismatch, root.kind);
    });
    if (roots_.empty() || roots_[0].kind > RootKind::unusual_call) return;
    // A mismatch makes ranks fail, and what the others do then proves nothing.
    std::erase_if(roots_, [kind = roots_[0].kind](const Root& root) { return root.kind != kind; });
  }

  const Job& job_;
  const WaitGraph& graph_;
  std::vector<std::vector<const StuckCall*>> awaited_in_;
  std::vector<bool> is_surely_missed_;
  std::int64_t interrupted_ns_ = INT64_MAX;
  bool has_stalled_ = false;
  int searches_ = 0;
  std::vector<Root> roots_;
};

}  // namespace

bool was_running(const Job& job) {
  const auto outdated = std::ranges::count_if(job.ranks, &RankState::is_outdated);
  return outdated > 0 && outdated >= std::ranges::count_if(job.ranks, &RankState::shows_position);
}

std::vector<Root> find_roots(const Job& job, const WaitGraph& graph) {
  return was_running(job) ? std::vector<Root>() : RootFinder(job, graph).find();
}

}  // namespace overlap::hangs
