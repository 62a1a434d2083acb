#include "program/memory_plan.h"

#include <algorithm>
#include <map>
#include <numeric>

#include <deque>
#include "program/order.h"
#include "support/error.h"
#include "support/units.h"

namespace overlap {
namespace {

struct Lifetime {
  int buffer = 0;
  std::int64_t bytes = 0;
  int first = -1;
  int last = -1;
  bool pinned = false;
  std::int64_t offset = 0;
};

/// For each op, the stretch of the main stream's ops that it may run beside. Two ops whose
/// stretches do not meet never run at once, on whichever streams they are.
std::vector<std::pair<int, int>> stretches(const Program& program) {
  const int count = static_cast<int>(program.ops.size());
  std::vector<std::pair<int, int>> all(count);
  std::vector<std::deque<int>> unawaited(program.streams.size());
  const Order order(program);
  for (int index = 0; index < count; ++index) {
    if (const int stream = program.ops[index].stream; stream != kMainStream) {
      all[index] = {std::max(order.ended_before(index, kMainStream), 0), count - 1};
      unawaited[stream].push_back(index);
      continue;
    }
    all[index] = {index, index};
    for (int stream = 0; stream < std::ssize(unawaited); ++stream) {
      auto& open = unawaited[stream];
      for (; !open.empty() && open.front() <= order.ended_before(index, stream); open.pop_front())
        all[open.front()].second = index - 1;
    }
  }
  return all;
}

std::vector<Lifetime> lifetimes(const Program& program) {
  std::vector<Lifetime> all(program.buffers.size());
  for (int i = 0; i < std::ssize(all); ++i) {
    all[i] = {
        .buffer = i,
        .bytes = round_up(program.buffers[i].bytes(), program.has_arena ? kBufferAlignment : 1),
        .pinned = !program.buffers[i].transient};
  }
  std::vector<std::pair<int, int>> beside;  // made only where it is needed
  for (int index = 0; index < std::ssize(program.ops); ++index) {
    const bool aside = program.ops[index].stream != kMainStream;
    for (const Access& access : program.ops[index].accesses()) {
      Lifetime& life = all[access.view.buffer];
      if (life.pinned) continue;
      if (aside && beside.empty()) beside = stretches(program);
      const auto [first, last] = aside ? beside[index] : std::pair(index, index);
      life.first = life.first < 0 ? first : std::min(life.first, first);
      life.last = std::max(life.last, last);
    }
  }
  return all;
}

/// Gives each the lowest place that is free for its whole life, in the order given. Most lives are
/// short, so those are filed by when they begin, and only their neighbours in time are looked at.
std::int64_t first_fit(std::vector<Lifetime>& lives) {
  constexpr int window = 32;
  const auto by_offset = [](const Lifetime& a, const Lifetime& b) { return a.offset < b.offset; };
  std::vector<Lifetime> lasting;  // by offset
  std::map<int, std::vector<Lifetime>> brief;
  std::vector<Lifetime> near;
  std::int64_t top = 0;
  for (Lifetime& life : lives) {
    const auto meets = [&](const Lifetime& other) {
      return other.last >= life.first && life.last >= other.first;
    };
    near.clear();
    for (auto filed = brief.lower_bound(life.first / window - 1);
         filed != brief.end() && filed->first <= life.last / window; ++filed) {
      std::copy_if(filed->second.begin(), filed->second.end(), std::back_inserter(near), meets);
    }
    std::sort(near.begin(), near.end(), by_offset);
    life.offset = 0;
    for (auto a = near.begin(), b = lasting.begin(); a != near.end() || b != lasting.end();) {
      const Lifetime& other =
          b == lasting.end() || (a != near.end() && by_offset(*a, *b)) ? *a++ : *b++;
      if (life.offset + life.bytes <= other.offset) break;
      if (meets(other)) life.offset = std::max(life.offset, other.offset + other.bytes);
    }
    if (life.last - life.first < window) {
      brief[life.first / window].push_back(life);
    } else {
      lasting.insert(std::upper_bound(lasting.begin(), lasting.end(), life, by_offset), life);
    }
    top = std::max(top, life.offset + life.bytes);
  }
  return top;
}

/// No one order packs every schedule well, so this keeps the better of two.
std::int64_t pack(std::vector<Lifetime>& lives, std::int64_t least_possible) {
  std::stable_sort(lives.begin(), lives.end(), [](auto& a, auto& b) { return a.bytes > b.bytes; });
  const std::int64_t by_size = first_fit(lives);
  if (by_size <= least_possible) return by_size;
  std::vector<Lifetime> longest_first = lives;
  std::stable_sort(longest_first.begin(), longest_first.end(),
                   [](auto& a, auto& b) { return a.last - a.first > b.last - b.first; });
  const std::int64_t by_length = first_fit(longest_first);
  if (by_length < by_size) lives = std::move(longest_first);
  return std::min(by_size, by_length);
}

/// Packing is quadratic, so stretches with no buffer in common, as micro-batches are, go one by
/// one.
std::int64_t pack_by_stretch(std::vector<Lifetime>& lives, std::int64_t least_possible) {
  std::stable_sort(lives.begin(), lives.end(), [](auto& a, auto& b) { return a.first < b.first; });
  std::int64_t top = 0;
  for (auto begin = lives.begin(), end = begin; begin != lives.end(); begin = end) {
    for (int reach = begin->last; end != lives.end() && end->first <= reach; ++end)
      reach = std::max(reach, end->last);
    std::vector<Lifetime> stretch(begin, end);
    top = std::max(top, pack(stretch, least_possible));
    std::copy(stretch.begin(), stretch.end(), begin);
  }
  return top;
}

}  // namespace

MemoryPlan plan_memory(const Program& program, bool packed) {
  MemoryPlan plan{.offsets = std::vector<std::int64_t>(program.buffers.size())};
  std::vector<Lifetime> shared;
  std::vector<std::int64_t> change(program.ops.size() + 1);
  std::int64_t total = 0;
  for (const Lifetime& life : lifetimes(program)) {
    total += life.bytes;
    if (total > kMaxSize * 1024) throw bad_input("the buffers add up to more than 2^60 bytes");
    if (life.pinned) {
      plan.offsets[life.buffer] = std::exchange(plan.arena_bytes, plan.arena_bytes + life.bytes);
      plan.role_bytes[static_cast<int>(program.buffers[life.buffer].role)] += life.bytes;
    } else if (life.first >= 0) {
      shared.push_back(life);
      change[life.first] += life.bytes;
      change[life.last + 1] -= life.bytes;
    }
  }
  std::partial_sum(change.begin(), change.end(), change.begin());
  const auto fullest = std::max_element(change.begin(), change.end()) - change.begin();
  const std::int64_t peak = change[fullest];
  const std::int64_t shared_bytes =
      packed && program.has_arena ? pack_by_stretch(shared, peak) : peak;
  for (const Lifetime& life : shared) {
    plan.offsets[life.buffer] = plan.arena_bytes + life.offset;
    if (life.first <= fullest && fullest <= life.last)
      plan.role_bytes[static_cast<int>(program.buffers[life.buffer].role)] += life.bytes;
  }
  plan.live_bytes = plan.arena_bytes + peak;
  plan.arena_bytes += shared_bytes;
  return plan;
}

std::vector<std::int64_t> live_bytes_by_op(const Program& program,
                                           const std::function<bool(const Buffer&)>& counted) {
  std::vector<std::int64_t> live(program.ops.size() + 1);
  for (const Lifetime& life : lifetimes(program)) {
    if (!counted(program.buffers[life.buffer]) || (!life.pinned && life.first < 0)) continue;
    live[life.pinned ? 0 : life.first] += life.bytes;
    if (!life.pinned) live[life.last + 1] -= life.bytes;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  live.pop_back();
  return live;
}

}  // namespace overlap
