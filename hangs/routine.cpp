#include "hangs/routine.h"

#include <algorithm>

namespace overlap::hangs {
namespace {

constexpr std::size_t kLongestSequence = 1024;
constexpr std::uint64_t kHashBase = 0x9e3779b97f4a7c15;

/// What tells two calls apart, beside the op and the line. Sizes come last, since they may change
/// from step to step.
enum class Detail { place, channel, size };

std::uint64_t symbol_of(const Call& call, Detail detail) {
  const std::uint64_t more = detail == Detail::size      ? call.what->size_hash
                             : detail == Detail::channel ? call.channel + 1
                                                         : 0;
  return call.what->place_hash * 31 + more * kHashBase;
}

/// Calls `use` with each call, and a hash of the `length` calls that end with it. The job's start
/// counts as calls of its own.
template <class Use>
void for_each_sequence(const Dump& dump, std::size_t length, Detail detail, Use use) {
  // The remainder of a prime, since sums of powers modulo 2^64 collide on repetitive sequences.
  constexpr std::uint64_t prime = (std::uint64_t{1} << 61) - 1;
  const auto times = [](std::uint64_t a, std::uint64_t b) {
    const auto product = static_cast<__uint128_t>(a) * b;
    return (static_cast<std::uint64_t>(product >> 61) +
            (static_cast<std::uint64_t>(product) & prime)) %
           prime;
  };
  constexpr std::uint64_t base = kHashBase % prime;
  std::uint64_t oldest_factor = 1, hash = 0;
  for (std::size_t i = 0; i < length; ++i) oldest_factor = times(oldest_factor, base);
  for (std::size_t i = 0; i < dump.calls.size(); ++i) {
    hash = times(hash, base) + symbol_of(dump.calls[i], detail) % prime + prime;
    if (i >= length)
      hash -= times(symbol_of(dump.calls[i - length], detail) % prime, oldest_factor);
    hash %= prime;
    if (i + 1 >= length || dump.is_from_start) use(dump.calls[i], hash);
  }
}

template <class Use>
void for_each_full_dump(const Job& job, Use use) {
  for (const RankState& rank : job.ranks) {
    for (const Dump* dump : rank.dumps) {
      if (!dump->is_only_open && !dump->is_of_messages) use(*dump);
    }
  }
}

/// Nothing where this detail shows no difference. The shortest sequence that is new decides.
std::optional<Ranks> ranks_with_new_sequence(const Job& job, const std::vector<Position>& suspects,
                                             Detail detail, std::size_t longest) {
  for (std::size_t length = 1; length <= std::min(longest, kLongestSequence);
       length += (length + 1) / 2) {
    struct Seen {
      Ranks suspects;
      std::size_t times = 0;
    };
    std::unordered_map<std::uint64_t, Seen> sequences;
    std::size_t found = 0;
    for (const Position& suspect : suspects) {
      for_each_sequence(*suspect.dump, length, detail, [&](const Call& call, std::uint64_t hash) {
        if (&call != suspect.call) return;
        sequences[hash].suspects.push_back(suspect.rank());
        ++found;
      });
    }
    if (found < suspects.size()) break;  // the buffers hold no more
    for_each_full_dump(job, [&](const Dump& dump) {
      for_each_sequence(dump, length, detail, [&](const Call& /*call*/, std::uint64_t hash) {
        if (const auto seen = sequences.find(hash); seen != sequences.end()) ++seen->second.times;
      });
    });
    Ranks odd;
    for (const auto& [hash, seen] : sequences) {
      if (seen.times == seen.suspects.size())
        odd.insert(odd.end(), seen.suspects.begin(), seen.suspects.end());
    }
    if (odd.size() == suspects.size())
      return sequences.size() == 1 ? std::nullopt : std::optional(Ranks());
    if (!odd.empty() && 2 * odd.size() <= suspects.size()) return odd;
  }
  return std::nullopt;
}

}  // namespace

Ranks ranks_off_routine(const Job& job, const std::vector<Position>& suspects) {
  if (std::ranges::any_of(
          suspects, [](auto& one) { return one.dump->is_only_open || one.dump->is_of_messages; }))
    return {};
  const auto all = [&](auto test) { return std::ranges::all_of(suspects, test); };
  const Position& first = suspects[0];
  std::size_t history = SIZE_MAX;
  for (const Position& one : suspects)
    history = std::min<std::size_t>(history, one.call - one.dump->calls.data() + 1);
  // A sequence that reaches back to the job's start cannot recur on its own rank. That it is new
  // counts only between ranks that run the same code, unlike a pipeline's stages.
  const bool are_alike = all([&](const Position& one) {
    const Call* start = first.dump->calls.data();
    return one.dump->is_from_start &&
           std::equal(start, start + history / 2, one.dump->calls.data(), [](auto& a, auto& b) {
             return symbol_of(a, Detail::size) == symbol_of(b, Detail::size);
           });
  });
  const std::size_t recurring = std::max<std::size_t>(history / 2, 2);
  const std::size_t longest = are_alike ? 2 * history : recurring;
  const bool differ_only_in_size = all([&](const Position& one) {
    return one.call->channel == first.call->channel &&
           one.call->what->place_hash == first.call->what->place_hash;
  });
  // Only a rank's own past has its groups.
  const bool has_past = all([](const Position& one) { return one.call->number > 2; });
  std::optional<Ranks> odd;
  if (!differ_only_in_size) {
    odd = ranks_with_new_sequence(job, suspects, Detail::place, recurring);
    if (!odd && has_past) odd = ranks_with_new_sequence(job, suspects, Detail::channel, recurring);
    if (!odd && are_alike) odd = ranks_with_new_sequence(job, suspects, Detail::place, longest);
  }
  if (!odd) odd = ranks_with_new_sequence(job, suspects, Detail::size, longest);
  return odd.value_or(Ranks());
}

const Description* usual_call_in_place_of(const Job& job, const Position& position) {
  const auto symbol_before = [](const Dump& dump, const Call& call) {
    return &call == dump.calls.data() ? 0 : symbol_of((&call)[-1], Detail::size);
  };
  const std::uint64_t before = symbol_before(*position.dump, *position.call);
  std::map<std::uint64_t, std::pair<int, const Description*>> followers;
  for_each_full_dump(job, [&](const Dump& dump) {
    for (const Call& call : dump.calls) {
      if (&call == position.call || symbol_before(dump, call) != before) continue;
      auto& [times, what] = followers[symbol_of(call, Detail::size)];
      ++times;
      what = call.what;
    }
  });
  const auto times = [](const auto& follower) { return follower.second.first; };
  if (followers.empty() || followers.contains(symbol_of(*position.call, Detail::size)) ||
      times(*std::ranges::min_element(followers, {}, times)) < 2)
    return nullptr;
  return std::ranges::max_element(followers, {}, times)->second.second;
}

}  // namespace overlap::hangs
