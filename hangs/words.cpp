#include "hangs/words.h"

#include <algorithm>
#include <set>

#include "support/text.h"
#include "support/units.h"

namespace overlap::hangs {
namespace {

constexpr std::size_t kMostRanges = 6;
constexpr std::size_t kMostEvidence = 5, kMostWaits = 3;

std::string capitalized(std::string text) {
  text[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(text[0])));
  return text;
}

std::string group_label(const DumpGroup& group) {
  return group.description.empty() || group.description == "undefined" ? group.name
                                                                       : group.description;
}

std::string with_tensors(const Description& what) {
  return what.tensors.empty() ? what.op : fmt::format("{} of {}", what.op, what.tensors);
}

std::string at_line(const std::string& line) { return line.empty() ? "" : " at " + line; }

std::string innermost(const std::string& lines) { return lines.substr(0, lines.find(", from ")); }

class HangWriter {
 public:
  HangWriter(const Job& job, const WaitGraph& graph, const std::vector<Root>& roots)
      : job_(job), graph_(graph), roots_(roots), first_(roots[0]) {}

  Hang write() {
    std::set<int> culprits, candidates;
    for (const Root& root : roots_) {
      // Ranks that all arrived may only be waiting for what the proven roots hold up.
      if (root.kind == RootKind::all_arrived && first_.is_proven) continue;
      (root.is_proven ? culprits : candidates).insert(root.ranks.begin(), root.ranks.end());
      for (const StuckCall* call : root.calls)
        candidates.insert(call->unknown.begin(), call->unknown.end());
    }
    std::erase_if(candidates, [&](int rank) {
      return culprits.contains(rank) || (first_.is_proven && first_.kind <= RootKind::unusual_call);
    });
    culprits_.assign(culprits.begin(), culprits.end());
    candidates_.assign(candidates.begin(), candidates.end());
    hang_.culprits.assign(culprits.begin(), culprits.end());
    hang_.candidates.assign(candidates.begin(), candidates.end());
    hang_.hosts = hosts_of(culprits_);
    hang_.reason = reason();
    hang_.waiting =
        std::ranges::count_if(graph_.ranks, [](auto& rank) { return !rank.calls.empty(); });
    if (!first_.calls.empty()) {
      const StuckCall& call = *first_.calls[0];
      hang_.group = group_label(*call.channel->group);
      hang_.group_name = call.channel->group->name;
      hang_.collective =
          first_.usual_call != nullptr ? first_.usual_call->op : call_of(call).what->op;
    }
    if (!culprits_.empty()) hang_.source = last_line_of(culprits_[0]);
    hang_.text = hang_.headline = headline();
    add_evidence();
    add_waiting();
    if (!culprits_.empty() && !candidates_.empty())
      add("NOT CLEARED", fmt::format("The dumps cannot clear {}.", named(candidates_)));
    add("NEXT", advice());
    for (const HangDetail& detail : hang_.details) hang_.text += " " + detail.text;
    return std::move(hang_);
  }

 private:
  void add(std::string topic, const std::string& text) {
    if (!text.empty()) hang_.details.push_back({std::move(topic), capitalized(text)});
  }

  std::vector<std::string> hosts_of(const Ranks& ranks) const {
    std::set<std::string> hosts;
    for (const int rank : ranks) hosts.insert(job_.ranks[rank].host());
    hosts.erase("");
    return {hosts.begin(), hosts.end()};
  }

  std::string named(const Ranks& ranks) const {
    const std::vector<std::string> hosts = hosts_of(ranks);
    return rank_list(ranks) + (hosts.empty() ? "" : fmt::format(" ({})", some_of(hosts, 3)));
  }

  static const Call& call_of(const StuckCall& call) {
    return *(call.sides.empty() ? call.waiters : call.sides[0])[0].call;
  }

  /// "all_reduce #12 of group 3"
  std::string call_name(const Call& call, bool with_op = true) const {
    const Channel& channel = job_.channels[call.channel];
    const bool is_numbered = channel.has_exact_numbers && !channel.is_for_messages;
    const std::string label = group_label(*channel.group);
    if (channel.is_for_messages && channel.group->on_host) return "a " + call.what->op;
    const std::string op = channel.is_for_messages ? "a " + call.what->op : call.what->op;
    return fmt::format("{}{} of group {}{}", with_op ? op : "call",
                       is_numbered ? fmt::format(" #{}", call.number) : "", label,
                       label == channel.group->name || label == "default_pg"
                           ? ""
                           : fmt::format(" ({})", channel.group->name));
  }

  const Call* last_call_of(int rank) const {
    const Call* last = nullptr;
    for (const Dump* dump : job_.ranks[rank].dumps) {
      if (!dump->calls.empty() && !dump->is_of_messages &&
          (last == nullptr || dump->calls.back().issued_ns > last->issued_ns))
        last = &dump->calls.back();
    }
    return last;
  }

  std::string last_line_of(int number) const {
    const RankState& rank = job_.ranks[number];
    if (const std::vector<std::size_t>& waits = graph_.ranks[number].calls;
        reason() == HangReason::mismatch && !waits.empty()) {
      for (const Position& one : graph_.calls[waits[0]].waiters) {
        if (one.rank() == number && !one.call->what->line.empty()) return one.call->what->line;
      }
    }
    if (rank.note != nullptr) {
      const std::string& line = rank.late_call ? rank.note->line_of_last_stall : rank.note->line;
      if (!line.empty()) return line;
    }
    const Call* last = last_call_of(number);
    return last == nullptr ? "" : last->what->line;
  }

  Nullable<HangReason> reason() const {
    switch (first_.kind) {
      case RootKind::mismatch:
      case RootKind::unusual_call:
      case RootKind::deadlock:
        return HangReason::mismatch;
      case RootKind::device_stopped:
        return HangReason::device_stopped;
      case RootKind::all_arrived:
        return HangReason::network;
      case RootKind::not_recorded:
        return std::nullopt;
      default:
        return HangReason::never_arrived;
    }
  }

  std::string headline() const {
    std::string call =
        first_.calls.empty() ? "the next collective" : call_name(call_of(*first_.calls[0]));
    if (!first_.calls.empty() && first_.calls[0]->channel->is_for_messages)
      call = (first_.kind == RootKind::all_arrived ? "" : "the other end of ") + call;
    if (first_.kind == RootKind::not_recorded)
      return "The dumps cannot tell whether a rank is at fault: they show no call that waits.";
    if (first_.kind == RootKind::all_arrived) {
      return fmt::format(
          "All ranks arrived at {} and it did not finish, which points to the network.", call);
    }
    if (culprits_.empty()) {
      return fmt::format("The dumps cannot tell which rank is at fault. The {} {}.",
                         candidates_.size() == 1 ? "candidate is" : "candidates are",
                         named(candidates_));
    }
    const bool one = culprits_.size() == 1;
    const std::string who = capitalized(named(culprits_));
    if (reason() == HangReason::mismatch) {
      return fmt::format("{} hung the job: {} calls do not match the other ranks'.", who,
                         one ? "its" : "their");
    }
    if (reason() == HangReason::device_stopped) {
      return fmt::format("{} hung the job: {} stopped while {} went on issuing calls.", who,
                         one ? "its device" : "their devices", one ? "its host" : "their hosts");
    }
    return fmt::format("{} {} the job: {} never arrived at {}.", who,
                       first_.kind == RootKind::ended ? "stopped" : "hung", one ? "it" : "they",
                       call);
  }

  std::string what_became_of(int number, RootKind kind) const {
    const RankState& rank = job_.ranks[number];
    const std::string line = last_line_of(number);
    if (rank.is_outdated) return "has a dump that is older than calls which the others finished.";
    if (rank.ended(Ending::silent)) {
      return "wrote no dump: it was killed, crashed, or holds Python's GIL." +
             (line.empty() ? "" : fmt::format(" SIGTERM found it at {}.", line));
    }
    if (rank.dumps.empty() && rank.note == nullptr) return "has no dump here.";
    if (!rank.dumps.empty() && !rank.shows_position())
      return rank.dumps[0]->is_cut ? "has a dump that is cut short."
                                   : "has a dump without entries.";
    if (kind == RootKind::device_stopped) {
      const RankWaits& waits = graph_.ranks[number];
      const Call& call = waits.calls.empty() ? *waits.device_stopped_at.call
                                             : call_of(graph_.calls[waits.calls[0]]);
      return fmt::format("issued {}{}, but its device is behind the other members' there.",
                         call_name(call), at_line(call.what->line));
    }
    if (rank.late_call) {
      return fmt::format("came {} after the others had timed out.{}", format_seconds(rank.late_s),
                         line.empty() ? "" : fmt::format(" Before that it was at {}.", line));
    }
    if (rank.ended(Ending::raised))
      return fmt::format("raised {}{}.", rank.note->exception, at_line(line));
    if (rank.note != nullptr && !rank.note->line.empty())
      return fmt::format("{} at {}.", rank.ended(Ending::exited) ? "exited" : "is", line);
    const std::string state = rank.ended(Ending::exited) ? "exited." : "waits for no one.";
    const Call* last = last_call_of(number);
    if (last == nullptr) return state + " Its dump has no entries, so it gives no line.";
    return fmt::format("{} Its last call was {}{}.", state, call_name(*last), at_line(line));
  }

  /// Ranks of which the same is to be said get one line.
  void add_ranks(const Ranks& ranks, RootKind kind) {
    std::map<std::string, Ranks> by_text;
    for (const int rank : ranks) by_text[what_became_of(rank, kind)].push_back(rank);
    std::vector<std::pair<std::string, Ranks>> sorted(by_text.begin(), by_text.end());
    std::ranges::sort(sorted, {},
                      [](auto& same) { return std::pair(same.second.size(), same.second[0]); });
    for (const auto& [text, same] : sorted) {
      add_evidence_line(
          fmt::format("{}{} {}", same.size() > 1 ? "each of " : "", named(same), text));
    }
  }

  void add_evidence_line(const std::string& text) {
    if (++evidence_lines_ <= kMostEvidence) add("EVIDENCE", text);
  }

  void add_side(const Ranks& ranks, const Description& what, const std::string& place) {
    add_evidence_line(fmt::format("{} called {} {}{}.", named(ranks), with_tensors(what), place,
                                  at_line(what.line)));
  }

  void add_evidence() {
    for (const Root& root : roots_) {
      if (root.is_proven != first_.is_proven) continue;
      if (root.kind == RootKind::mismatch) {
        for (const std::vector<Position>& side : root.calls[0]->sides)
          add_side(ranks_at(side), *side[0].call->what, "as " + call_name(*side[0].call, false));
      } else if (root.kind == RootKind::unusual_call) {
        const Call& call = call_of(*root.calls[0]);
        add_side(root.ranks, *call.what, "as " + call_name(call, false));
        add_evidence_line(fmt::format(
            "every other time, that call was {}. Its partner left no dump, and gloo aborts a rank "
            "that is sent more than it expects.",
            with_tensors(*root.usual_call)));
      } else if (root.kind == RootKind::deadlock) {
        if (root.is_off_routine) {
          add_evidence_line(fmt::format(
              "the last calls of {} are in an order that no other rank or step had, as after a "
              "call that was skipped or added.",
              rank_list(root.ranks)));
        }
        for (const StuckCall* call : root.calls) add_evidence_line(who_waits_in(*call));
      } else if (root.kind == RootKind::all_arrived) {
        add_side(root.ranks, *call_of(*root.calls[0]).what,
                 "as " + call_name(call_of(*root.calls[0]), false));
      } else if (root.kind == RootKind::not_recorded) {
        Ranks located;
        for (const RankState& rank : job_.ranks) {
          if (rank.note != nullptr && !rank.note->line.empty()) located.push_back(rank.note->rank);
        }
        add_ranks(located, root.kind);
      } else {
        add_ranks(root.ranks, root.kind);
      }
    }
    if (evidence_lines_ > kMostEvidence)
      add("EVIDENCE", fmt::format("And {} more like these.", evidence_lines_ - kMostEvidence));
  }

  std::string who_waits_in(const StuckCall& call) const {
    Ranks blockers;
    for (const Blocker& blocker : call.blockers) blockers.push_back(blocker.rank);
    const bool one = call.waiters.size() == 1;
    const bool has_ended = call.is_doubtful && !job_.has_notes;
    return fmt::format(
        "{} {} {} in {}{}{}.", rank_list(ranks_at(call.waiters)),
        has_ended ? "may have waited for"
        : one     ? "waits for"
                  : "wait for",
        rank_list(blockers), call_name(call_of(call)), at_line(innermost(call_of(call).what->line)),
        has_ended ? ". Gloo does not record whether that call finished or failed" : "");
  }

  void add_waiting() {
    std::set<int> told(culprits_.begin(), culprits_.end());
    std::set<const StuckCall*> shown;
    for (const Root& root : roots_) {
      for (const StuckCall* call : root.calls) {
        const bool is_evidence = root.kind <= RootKind::unusual_call ||
                                 root.kind == RootKind::deadlock ||
                                 root.kind == RootKind::all_arrived;
        if (root.is_proven != first_.is_proven || (!is_evidence && shown.size() == kMostWaits))
          continue;
        if (!is_evidence && shown.insert(call).second) add("WAITING", who_waits_in(*call));
        for (const Position& one : call->waiters) told.insert(one.rank());
      }
    }
    Ranks others;
    for (int rank = 0; rank < std::ssize(graph_.ranks); ++rank) {
      if (!graph_.ranks[rank].calls.empty() && !told.contains(rank)) others.push_back(rank);
    }
    if (others.empty() || first_.kind == RootKind::not_recorded) return;
    add("WAITING", fmt::format("{} only {} for other ranks, in other calls.", rank_list(others),
                               others.size() == 1 ? "waits" : "wait"));
  }

  std::string advice() const {
    switch (first_.kind) {
      case RootKind::mismatch:
      case RootKind::unusual_call:
      case RootKind::deadlock:
        return "Look for a branch, a count of batches or a shape that differs between these ranks. "
               "The members of a group must make the same calls in the same order.";
      case RootKind::device_stopped:
        return "Look for a device error in that rank's log, and for Xid lines in its host's dmesg.";
      case RootKind::ended: {
        const bool may_be_mismatch =
            !first_.calls.empty() && first_.calls[0]->channel->group->on_host &&
            std::ranges::any_of(first_.ranks,
                                [&](int rank) { return job_.ranks[rank].ended(Ending::silent); });
        return std::string(
                   "Read the end of that rank's log, and its host's dmesg for the out-of-memory "
                   "killer.") +
               (may_be_mismatch ? " If gloo aborted it (SIGABRT), look for a collective that only "
                                  "some ranks call, or call with another size."
                                : "");
      }
      case RootKind::absent:
        if (!first_.is_proven)
          return "Some of these may be waiting in a call that is not recorded, as gloo's sends and "
                 "receives are not. Check their Python stacks.";
        return job_.has_notes
                   ? ""
                   : "Its Python stack shows where it is. `overlap record` collects that.";
      case RootKind::no_dump:
        return "Collect the dumps from all hosts. A rank that wrote none was most likely killed, "
               "so "
               "read the end of its log.";
      case RootKind::all_arrived: {
        const Position& one = first_.calls[0]->waiters[0];
        const bool may_be_device =
            !first_.calls[0]->channel->group->on_host && one.call->state != CallState::started;
        return std::string("Test the links between their hosts with `overlap bandwidth --pairs`.") +
               (may_be_device
                    ? " A device that stopped just before the call looks the same, unless "
                      "the job ran with TORCH_NCCL_ENABLE_TIMING=1."
                    : "");
      }
      default:
        return "The recorder needs TORCH_FR_BUFFER_SIZE above 0, and older PyTorch has none for "
               "gloo. It does not see a rank that waits to set up a group, in the store, or in "
               "gloo's sends and receives.";
    }
  }

  const Job& job_;
  const WaitGraph& graph_;
  const std::vector<Root>& roots_;
  const Root& first_;
  Ranks culprits_, candidates_;
  std::size_t evidence_lines_ = 0;
  Hang hang_;
};

}  // namespace

std::string rank_list(Ranks ranks) {
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  std::vector<std::string> ranges;
  std::size_t next = 0;
  while (next < ranks.size() && ranges.size() < kMostRanges) {
    std::size_t last = next;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    if (last == next + 1) last = next;
    ranges.push_back(last == next ? std::to_string(ranks[next])
                                  : fmt::format("{}-{}", ranks[next], ranks[last]));
    next = last + 1;
  }
  if (next < ranks.size()) ranges.push_back(fmt::format("{} more", ranks.size() - next));
  if (ranges.size() < 2) return (ranks.size() == 1 ? "rank " : "ranks ") + join(ranges, "");
  return fmt::format("ranks {} and {}", join({ranges.begin(), ranges.end() - 1}, ", "),
                     ranges.back());
}

Hang describe_hang(const Job& job, const WaitGraph& graph, const std::vector<Root>& roots) {
  return HangWriter(job, graph, roots).write();
}

}  // namespace overlap::hangs
