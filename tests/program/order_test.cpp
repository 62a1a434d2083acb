#include "program/order.h"

#include <algorithm>
#include <catch2/catch.hpp>
#include <map>
#include <random>
#include <set>

#include "program/memory_plan.h"

using namespace overlap;

namespace {

/// Copies between pieces of buffers. An activation is filled before anything else touches it.
Program random_copies(std::mt19937& random, int streams, int scale = 1) {
  ProgramBuilder program;
  for (int i = 2; i < streams; ++i) program.add_stream({"more"});
  std::vector<View> buffers(12 * scale);
  for (View& view : buffers)
    view = program.buffer("b", DType::fp32, 64 + random() % 200,
                          random() % 4 == 0 ? Role::data : Role::activation);
  std::vector<bool> filled(buffers.size());
  const auto add = [&](Work work) {
    program.stream = random() % 2 == 0 ? kMainStream : random() % streams;
    program.side = random() % 3 == 0 ? Side::comm : Side::compute;
    program.add(std::move(work));
  };
  const auto piece = [&](int near) {
    const std::size_t which = (near + random() % 4) % buffers.size();
    if (!filled[which]) add(op::Fill{buffers[which], {}});
    filled[which] = true;
    return buffers[which].slice(random() % 32, 16);
  };
  for (int i = 0; i < 20 * scale; ++i) add(op::Copy{piece(i / 2), piece(i / 2)});
  return program.finish();
}

bool conflict(const Op& first, const Op& second) {
  for (const Access& a : first.accesses()) {
    for (const Access& b : second.accesses()) {
      if ((a.writes || b.writes) && a.view.overlaps(b.view)) return true;
    }
  }
  return false;
}

/// Memory in which an op spoils its output when it starts, and reads when it starts and ends, so
/// that any race shows in what some op saw.
struct Memory {
  std::vector<std::int64_t> offsets;
  std::vector<std::uint64_t> cells = std::vector<std::uint64_t>(1 << 16);
  std::map<int, std::uint64_t> seen;

  void act(const Program& program, int index, bool ends) {
    std::uint64_t& digest = seen.try_emplace(index, index + 1).first->second;
    for (const Access& access : program.ops[index].accesses()) {
      for (std::int64_t i = 0; i < access.view.count; ++i) {
        std::uint64_t& cell = cells.at(offsets[access.view.buffer] / 4 + access.view.offset + i);
        if (access.writes) cell = ends ? digest + i : 0;
        if (!access.writes) digest = digest * 1'000'003 + cell;
      }
    }
  }
};

}  // namespace

TEST_CASE("every allowed order of execution gives the serial result, in the planned memory") {
  std::mt19937 random(3);
  int reused = 0, overtaken = 0;
  for (int trial = 0; trial < 400; ++trial) {
    const int streams = 1 + trial % 4;
    const Program program = random_copies(random, streams, trial % 25 < 2 ? 8 : 1);
    const int count = std::ssize(program.ops);
    Memory serial;
    for (std::size_t i = 0; i < program.buffers.size(); ++i) serial.offsets.push_back(2048 * i);
    for (int i = 0; i < 2 * count; ++i) serial.act(program, i / 2, i % 2 == 1);

    const Waits waits = Order(program).waits();
    const MemoryPlan plan = plan_memory(program);
    REQUIRE(plan.live_bytes <= plan.arena_bytes);
    reused +=
        std::set(plan.offsets.begin(), plan.offsets.end()).size() < plan.offsets.size() ? 1 : 0;
    for (int favoured = 0; favoured < streams; ++favoured) {
      Memory memory{plan.offsets};
      std::vector<int> halves(count);  // 1 once an op has started, 2 once it has ended
      for (int done = 0; done < 2 * count;) {
        const int stream = random() % 4 == 0 ? random() % streams : favoured;
        int next = 0;
        while (next < count && (program.ops[next].stream != stream || halves[next] == 2)) ++next;
        if (next == count ||
            std::ranges::any_of(waits[next], [&](int op) { return halves[op] < 2; }))
          continue;
        overtaken += next > 0 && halves[next - 1] == 0 ? 1 : 0;
        memory.act(program, next, ++halves[next] == 2);
        ++done;
      }
      REQUIRE(memory.seen == serial.seen);
    }
  }
  CHECK(reused > 100);
  CHECK(overtaken > 1000);
}

TEST_CASE("an op waits only for another stream's op that it conflicts with") {
  std::mt19937 random(5);
  for (int trial = 0; trial < 200; ++trial) {
    const Program program = random_copies(random, 2 + trial % 3);
    const Waits waits = Order(program).waits();
    for (std::size_t i = 0; i < waits.size(); ++i) {
      for (const int awaited : waits[i]) {
        REQUIRE(program.ops[awaited].stream != program.ops[i].stream);
        REQUIRE(conflict(program.ops[awaited], program.ops[i]));
      }
    }
  }
}

TEST_CASE("buffers share memory only where every op of one must end before any of the other") {
  std::mt19937 random(4);
  for (int trial = 0; trial < 200; ++trial) {
    const Program program = random_copies(random, 1 + trial % 4);
    const MemoryPlan plan = plan_memory(program);
    // By brute force: what each op follows, through its stream or a conflict.
    std::vector<std::set<int>> follows(program.ops.size()), users(program.buffers.size());
    for (int i = 0; i < std::ssize(program.ops); ++i) {
      for (const Access& access : program.ops[i].accesses()) users[access.view.buffer].insert(i);
      for (int j = i - 1; j >= 0; --j) {
        if (follows[i].contains(j) || (program.ops[j].stream != program.ops[i].stream &&
                                       !conflict(program.ops[j], program.ops[i])))
          continue;
        follows[i].insert(j);
        follows[i].insert(follows[j].begin(), follows[j].end());
      }
    }
    const auto ends_before = [&](std::size_t a, std::size_t b) {
      return std::ranges::all_of(
          users[b], [&](int op) { return std::ranges::includes(follows[op], users[a]); });
    };
    for (std::size_t a = 0; a < users.size(); ++a) {
      const std::int64_t end = plan.offsets[a] + program.buffers[a].bytes();
      for (std::size_t b = 0; b < users.size(); ++b) {
        if (a == b || users[a].empty() || users[b].empty() || plan.offsets[b] < plan.offsets[a] ||
            plan.offsets[b] >= end)
          continue;
        REQUIRE((program.buffers[a].role == Role::activation &&
                 program.buffers[b].role == Role::activation));
        REQUIRE((ends_before(a, b) || ends_before(b, a)));
      }
    }
  }
}

TEST_CASE("an activation that a blocking collective touches is freed") {
  ProgramBuilder program;
  program.stream = kMainStream;
  for (int i = 0; i < 10; ++i) {
    const View x = program.buffer("x", DType::fp32, 1024, Role::activation);
    program.side = Side::compute;
    program.add(op::Fill{x, {}});
    program.side = Side::comm;
    program.add(op::Communicate{op::Primitive::all_reduce, x, x});
  }
  CHECK(plan_memory(program.finish()).arena_bytes == 4096);
}

TEST_CASE("a chain of activations needs room for two") {
  ProgramBuilder program;
  View last = program.buffer("x", DType::fp32, 1024, Role::activation);
  for (int i = 0; i < 10; ++i) {
    const View next = program.buffer("x", DType::fp32, 1024, Role::activation);
    program.add(op::Copy{std::exchange(last, next), next});
  }
  CHECK(plan_memory(program.finish()).arena_bytes == 2 * 4096);
}
