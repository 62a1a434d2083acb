#include "planner/meetings.h"

#include <algorithm>
#include <optional>
#include <tuple>

namespace overlap::planner {
namespace {

/// The job's rank at the other end of a send (`step` 1) or of a receive (-1), where it is known.
std::optional<int> peer_of(const Program& program, const op::Communicate& call, int step) {
  if (call.primitive != op::Primitive::sendrecv || !(step > 0 ? call.from : call.to)) return {};
  const int named = step > 0 ? call.send_to : call.receive_from;
  const std::vector<int>& ranks = program.groups[call.group].ranks;
  if (ranks.empty()) return named == op::kNeighbour ? std::nullopt : std::optional(named);
  const auto own = std::ranges::find(ranks, program.rank) - ranks.begin();
  return ranks.at(named != op::kNeighbour ? named : (own + step + ranks.size()) % ranks.size());
}

}  // namespace

std::vector<int> ends_of(const Program& program, const op::Communicate& call) {
  if (call.primitive != op::Primitive::sendrecv) return {};
  std::vector<int> ranks{program.rank};
  for (const int step : {1, -1}) {
    const auto peer = peer_of(program, call, step);
    if (peer && *peer != ranks.back()) ranks.push_back(*peer);
  }
  return ranks.size() > 1 ? ranks : std::vector<int>();
}

Meetings::Meetings(std::span<const Program> ranks) {
  // A group, and a sender and a receiver, or for its collectives its first rank and nobody.
  using Channel = std::tuple<int, int, int>;
  std::map<std::pair<Channel, int>, Place> first_to_come;
  for (std::size_t part = 0; part < ranks.size(); ++part) {
    const Program& program = ranks[part];
    std::map<Channel, int> calls;
    for (int index = 0; index < std::ssize(program.ops); ++index) {
      const op::Communicate* call = program.ops[index].communication();
      if (call == nullptr) continue;
      const auto meet = [&](int from, int to) {
        const Channel channel(call->group, from, to);
        const auto [met, added] =
            first_to_come.try_emplace({channel, calls[channel]++}, Place{part, index});
        if (!added) join(met->second, {part, index});
      };
      const auto to = peer_of(program, *call, 1), from = peer_of(program, *call, -1);
      const std::vector<int>& members = program.groups[call->group].ranks;
      if (to) meet(program.rank, *to);
      if (from) meet(*from, program.rank);
      if (!to && !from) meet(members.empty() ? 0 : members[0], -1);
    }
  }
}

void Meetings::join(Place one, Place other) {
  for (const Place place : {one, other}) {
    if (!members_.contains(place)) members_[place] = std::make_shared<std::vector<Place>>(1, place);
  }
  const auto kept = members_[one], merged = members_[other];
  if (kept == merged) return;
  kept->insert(kept->end(), merged->begin(), merged->end());
  for (const Place place : *merged) members_[place] = kept;
}

std::span<const Place> Meetings::of(Place place) const {
  const auto found = members_.find(place);
  return found == members_.end() ? std::span<const Place>() : *found->second;
}

}  // namespace overlap::planner
