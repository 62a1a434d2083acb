#include "recording/late_ranks.h"

#include <algorithm>

#include "support/statistics.h"

namespace overlap::recording {
namespace {

/// A rank waits for the late ones if its waiting has grown by this share of what the step has.
constexpr double kShareOfGrowth = 0.4;

/// Each rank's waiting, by the place of the step.
using Waiting = std::map<int, std::map<std::size_t, double>>;

double median_of(const std::map<std::size_t, double>& by_step) {
  std::vector<double> values;
  values.reserve(by_step.size());
  for (const auto& [step, value] : by_step) values.push_back(value);
  return median(values);
}

}  // namespace

void Arrivals::add(const hangs::Job& job) {
  for (const hangs::Channel& channel : job.channels) {
    if (channel.is_for_messages || !channel.has_exact_numbers || channel.members.size() < 2)
      continue;
    Group group{channel.group->name + (channel.group->on_host ? " on the host" : ""), {}};
    for (const hangs::Member& member : channel.members) group.second.push_back(member.rank);
    std::map<std::uint32_t, Collective>& collectives = groups_[group];
    const hangs::Member& first = channel.members[0];
    for (const std::uint32_t index : first.calls) {
      const hangs::Call& call = first.dump->calls[index];
      const double issued_s = static_cast<double>(call.issued_ns) * 1e-9;
      const auto step = std::ranges::lower_bound(steps_, issued_s, {}, &StepTime::end_unix_s);
      if (step == steps_.end() || issued_s < step->end_unix_s - step->time_s) continue;
      Collective collective{static_cast<std::size_t>(step - steps_.begin())};
      for (const hangs::Member& member : channel.members) {
        const hangs::Call* own = member.call(call.number);
        if (own == nullptr) break;
        collective.after_s.push_back(static_cast<float>(own->issued_ns - call.issued_ns) * 1e-9F);
      }
      if (collective.after_s.size() == channel.members.size())
        collectives[call.number] = std::move(collective);
    }
  }
}

hangs::Ranks Arrivals::late_ranks(const SlowStretch& slow) const {
  Waiting healthy, slowed;
  for (const auto& [group, collectives] : groups_) {
    const hangs::Ranks& ranks = group.second;
    // How far apart the members are in healthy steps includes how far apart their clocks are.
    std::vector<double> usual_s;
    for (std::size_t member = 0; member < ranks.size(); ++member) {
      std::vector<double> after_s;
      for (const auto& [number, one] : collectives) {
        if (one.place >= slow.healthy_from && one.place < slow.begin)
          after_s.push_back(one.after_s[member]);
      }
      if (!after_s.empty()) usual_s.push_back(median(after_s));
    }
    if (usual_s.empty()) continue;
    for (const auto& [number, one] : collectives) {
      if (one.place < slow.healthy_from || one.place >= slow.end) continue;
      double last_s = 0;
      for (std::size_t i = 0; i < ranks.size(); ++i)
        last_s = std::max(last_s, one.after_s[i] - usual_s[i]);
      Waiting& waiting = one.place < slow.begin ? healthy : slowed;
      for (std::size_t i = 0; i < ranks.size(); ++i)
        waiting[ranks[i]][one.place] += last_s - (one.after_s[i] - usual_s[i]);
    }
  }
  hangs::Ranks late;
  for (const auto& [rank, by_step] : slowed) {
    const double growth_s = median_of(by_step) - median_of(healthy.at(rank));
    if (growth_s < kShareOfGrowth * (slow.step_s - slow.before_s)) late.push_back(rank);
  }
  return 2 * late.size() <= slowed.size() ? late : hangs::Ranks();
}

}  // namespace overlap::recording
