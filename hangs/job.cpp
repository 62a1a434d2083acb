#include "hangs/job.h"

#include <algorithm>
#include <set>

#include "support/error.h"

namespace overlap::hangs {
namespace {

constexpr std::size_t kMostMemberships = 1 << 23;
/// Of the oldest open call, where the true numbers are not known.
constexpr std::uint32_t kOldestOpen = 1 << 30;

/// A process group, as all dumps show it.
struct JobGroup {
  const DumpGroup* first = nullptr;
  const Ranks* ranks = nullptr;
  bool is_world = false, has_messages = false, numbers_differ = false;
  std::map<int, std::pair<Dump*, const DumpGroup*>> seen;  ///< by rank
  std::map<int, int> callers;  ///< of sends and receives: their ranks in the job, by that in here
  std::optional<std::size_t> collectives;               ///< the channel
  std::map<std::pair<int, int>, std::size_t> messages;  ///< channels, by sender and receiver
};

class ChannelMaker {
 public:
  ChannelMaker(Job& job, JobDumps& dumps) : job_(job) {
    for (const Dump& dump : dumps.dumps) add_listings(dump.groups);
    for (const RankNote& note : dumps.notes) add_listings(note.groups);
    for (RankState& rank : job.ranks) {
      for (Dump* dump : rank.dumps) add_groups(*dump);
    }
    for (RankState& rank : job.ranks) {
      for (Dump* dump : rank.dumps) add_calls(*dump);
    }
    for (auto& [key, group] : groups_) {
      if (group.collectives) number_collectives(job.channels[*group.collectives], group);
      for (const auto& [ends, channel] : group.messages) count_calls(job.channels[channel]);
    }
  }

 private:
  void add_listings(const std::vector<DumpGroup>& groups) {
    for (const DumpGroup& group : groups) {
      if (group.ranks != nullptr) listings_[group.name].insert(group.ranks);
    }
  }

  /// The groups that split_group makes share a name. NCCL lists a group only once it is used.
  const Ranks* ranks_of(const DumpGroup& group, int rank) {
    const std::set<const Ranks*>& listed = listings_[group.name];
    if (listed.size() == 1 && group.ranks != nullptr) return group.ranks;
    const auto holds_rank = [&](const Ranks* ranks) {
      return std::ranges::count(*ranks, rank) > 0;
    };
    if (group.ranks != nullptr && holds_rank(group.ranks)) return group.ranks;
    const auto found = std::ranges::find_if(listed, holds_rank);
    return found == listed.end() ? nullptr : *found;
  }

  void add_groups(Dump& dump) {
    std::vector<JobGroup*>& own = groups_of_[&dump];
    for (const DumpGroup& group : dump.groups) {
      const Ranks* ranks = dump.is_of_messages ? nullptr : ranks_of(group, dump.rank);
      JobGroup& all = groups_[{group.name, group.on_host, dump.is_of_messages, ranks}];
      if (all.first == nullptr || all.first->timeout_ns < group.timeout_ns) all.first = &group;
      all.ranks = ranks;
      all.is_world |= group.description == "default_pg";
      all.has_messages |= group.has_messages;
      all.numbers_differ |= group.numbers_differ;
      all.seen[dump.rank] = {&dump, &group};
      own.push_back(&all);
    }
    for (const Call& call : dump.calls) {
      if (call.what->is_message()) own[call.group]->callers[call.what->self] = dump.rank;
    }
  }

  std::size_t add_channel(const JobGroup& group, const std::set<int>& ranks) {
    if ((memberships_ += ranks.size()) > kMostMemberships)
      throw bad_input("too large: the groups have over {} members in all", kMostMemberships);
    Channel& channel = job_.channels.emplace_back(Channel{group.first});
    for (const int rank : ranks) {
      const auto seen = group.seen.find(rank);
      channel.members.push_back({rank, seen == group.seen.end() ? nullptr : seen->second.first});
    }
    return job_.channels.size() - 1;
  }

  std::size_t collectives_of(JobGroup& group) {
    if (group.collectives) return *group.collectives;
    std::set<int> ranks;
    for (const auto& [rank, seen] : group.seen) ranks.insert(rank);
    if (group.ranks != nullptr) {
      ranks.insert(group.ranks->begin(), group.ranks->end());
    } else if (group.is_world) {
      for (int rank = 0; rank < std::ssize(job_.ranks); ++rank) ranks.insert(rank);
    }
    group.collectives = add_channel(group, ranks);
    job_.channels.back().has_all_members = group.ranks != nullptr || group.is_world;
    return *group.collectives;
  }

  std::size_t messages_of(JobGroup& group, int rank, const Description& what) {
    int peer = -1;
    if (group.ranks != nullptr) {
      if (what.peer < std::ssize(*group.ranks)) peer = (*group.ranks)[what.peer];
    } else if (group.is_world) {
      if (what.peer < std::ssize(job_.ranks)) peer = what.peer;
    } else if (const auto caller = group.callers.find(what.peer); caller != group.callers.end()) {
      peer = caller->second;
    }
    const auto ends = what.op == "send" ? std::pair(rank, peer) : std::pair(peer, rank);
    const auto [place, is_new] = group.messages.try_emplace(ends);
    if (is_new) {
      place->second = add_channel(group, {rank, peer < 0 ? rank : peer});
      job_.channels.back().is_for_messages = true;
      job_.channels.back().has_all_members = peer >= 0;
    }
    return place->second;
  }

  void add_calls(Dump& dump) {
    const std::vector<JobGroup*>& groups = groups_of_[&dump];
    for (std::uint32_t i = 0; i < dump.calls.size(); ++i) {
      Call& call = dump.calls[i];
      JobGroup& group = *groups[call.group];
      call.channel = call.what->is_message() ? messages_of(group, dump.rank, *call.what)
                                             : collectives_of(group);
      std::vector<Member>& members = job_.channels[call.channel].members;
      std::ranges::lower_bound(members, dump.rank, {}, &Member::rank)->calls.push_back(i);
    }
  }

  bool has_whole_history(int rank, const Channel& channel) const {
    const RankState& state = job_.ranks[rank];
    return state.shows_position() && std::ranges::all_of(state.dumps, [&](const Dump* dump) {
             const bool is_of_other_kind =
                 dump->is_of_messages ||
                 (!dump->calls.empty() &&
                  dump->groups[dump->calls[0].group].on_host != channel.group->on_host);
             return dump->is_from_start || is_of_other_kind;
           });
  }

  void number_collectives(Channel& channel, const JobGroup& group) {
    if (group.numbers_differ) return count_calls(channel);
    for (Member& member : channel.members) {
      if (member.dump == nullptr) {
        const bool lists_its_groups = !group.first->on_host && group.ranks != nullptr;
        if (has_whole_history(member.rank, channel) ||
            (lists_its_groups && job_.ranks[member.rank].shows_position()))
          member.issued = 0;
        continue;
      }
      const DumpGroup& own = *group.seen.at(member.rank).second;
      const std::int64_t last =
          std::max(own.last_in_entries, group.has_messages ? -1 : own.last_enqueued);
      if (last >= 0 || member.dump->is_from_start) member.issued = std::max<std::int64_t>(last, 0);
    }
  }

  /// A rank numbers its messages to all peers together, so the numbers do not pair them. Counting
  /// does, from the job's start. Failing that, the oldest open calls belong together.
  void count_calls(Channel& channel) const {
    const bool is_counted = std::ranges::any_of(channel.members, [](const Member& member) {
      return member.dump != nullptr && member.dump->is_of_messages;
    });
    channel.has_exact_numbers =
        is_counted || std::ranges::all_of(channel.members, [&](const Member& member) {
          return has_whole_history(member.rank, channel);
        });
    for (Member& member : channel.members) {
      std::uint32_t number = 0;
      if (!channel.has_exact_numbers) {
        const auto open = std::ranges::find_if(
            member.calls, [&](std::uint32_t i) { return member.dump->calls[i].is_open(); });
        number = kOldestOpen - 1 - (open - member.calls.begin());
      }
      for (const std::uint32_t i : member.calls) {
        Call& call = member.dump->calls[i];
        number = call.number = is_counted ? call.number : number + 1;
      }
      if (job_.ranks[member.rank].shows_position()) member.issued = number;
    }
  }

  Job& job_;
  std::map<std::string, std::set<const Ranks*>> listings_;
  std::map<std::tuple<std::string, bool, bool, const Ranks*>, JobGroup> groups_;
  std::map<const Dump*, std::vector<JobGroup*>> groups_of_;
  std::size_t memberships_ = 0;
};

/// Gloo's dumps may not say how many ranks there are. A group in which one rank alone keeps
/// calling, while its like have several, had a rank that comes after the last dump.
bool has_a_lone_caller(const Job& job) {
  const auto first_call = [](const Channel& channel) {
    const Member& member = channel.members[0];
    return member.calls.size() < 2 ? nullptr : member.dump->calls[member.calls[0]].what;
  };
  std::set<const Description*> together;
  for (const Channel& channel : job.channels) {
    if (!channel.has_all_members && channel.members.size() > 1)
      together.insert(first_call(channel));
  }
  together.erase(nullptr);
  std::set<int> alone;
  for (const Channel& channel : job.channels) {
    if (!channel.has_all_members && channel.members.size() == 1 &&
        together.contains(first_call(channel)))
      alone.insert(channel.members[0].rank);
  }
  return !alone.empty() && alone.size() < job.ranks.size();
}

}  // namespace

Call* Member::call(std::int64_t number) const {
  const auto found = std::ranges::lower_bound(
      calls, number, {}, [&](std::uint32_t i) { return std::int64_t{dump->calls[i].number}; });
  return found != calls.end() && dump->calls[*found].number == number ? &dump->calls[*found]
                                                                      : nullptr;
}

bool RankState::shows_position() const {
  return !is_outdated && !dumps.empty() && std::ranges::all_of(dumps, &Dump::shows_position);
}

std::string RankState::host() const {
  return note != nullptr ? note->host : dumps.empty() ? "" : dumps[0]->host;
}

Job::Job(JobDumps& dumps) : has_notes(!dumps.notes.empty()) {
  int world_size = 0;
  for (const Dump& dump : dumps.dumps)
    world_size = std::max({world_size, dump.rank + 1, dump.least_world_size});
  for (const RankNote& note : dumps.notes) {
    world_size = std::max({world_size, note.rank + 1, note.world_size});
    for (const DumpGroup& group : note.groups) {
      if (group.ranks != nullptr)
        world_size = std::max(world_size, std::ranges::max(*group.ranks) + 1);
    }
  }
  ranks.resize(world_size);
  for (Dump& dump : dumps.dumps) ranks[dump.rank].dumps.push_back(&dump);
  const bool can_pair_messages = std::ranges::none_of(dumps.notes, &RankNote::receives_from_any);
  for (RankNote& note : dumps.notes) {
    RankState& rank = ranks[note.rank];
    rank.note = &note;
    if (note.ending == Ending::silent) rank.dumps.clear();  // it was taking them back
    if (!rank.dumps.empty() && can_pair_messages) rank.dumps.push_back(&note.messages);
  }
  const ChannelMaker made(*this, dumps);
  if (!has_notes && std::ranges::all_of(ranks, &RankState::shows_position) &&
      has_a_lone_caller(*this)) {
    ranks.emplace_back().is_inferred = true;
    for (Channel& channel : channels) {
      if (!channel.is_for_messages && channel.group->description == "default_pg")
        channel.members.push_back({world_size});
    }
  }
}

}  // namespace overlap::hangs
