#include "hangs/dumps/rank_note.h"

#include <algorithm>
#include <array>

#include "support/encoding.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"
#include "support/units.h"

namespace overlap::hangs {
namespace {

/// Python's faulthandler needs no GIL, so it gives the stack of a rank that can write nothing else.
/// The main thread comes last, and its lines read: File "train.py", line 88 in step
std::string line_at_sigterm(const std::filesystem::path& file) {
  const std::string stacks = read_system_file(file);
  const std::size_t last = std::min(stacks.rfind("(most recent call first)"), stacks.size());
  for (const std::string& row : split(stacks.substr(last), '\n')) {
    const std::size_t start = row.find('"') + 1, end = row.rfind("\", line ");
    if (end == row.npos || end < start) continue;
    const std::string name = row.substr(start, end - start);
    if (!is_library_file(name)) return shortened(name + ":" + row.substr(end + 8), 320);
  }
  return {};
}

int rank_in(Value value) {
  const std::int64_t rank = value.number().value_or(-1);
  if (rank < 0 || rank > kMostRanks) throw bad_input("it is no note on a rank");
  return static_cast<int>(rank);
}

Dump messages_in(Value list, const RankNote& note, SharedTables& tables) {
  Dump dump{.rank = note.rank, .is_of_messages = true};
  dump.groups.push_back({.name = "0", .description = "default_pg", .on_host = true});
  list.for_each([&](Value message) {
    const Description made{.op = message["op"].text() == "send" ? "send" : "recv",
                           .self = note.rank,
                           .peer = rank_in(message["peer"])};
    dump.calls.push_back(
        {.what = tables.description(made),
         .number = static_cast<std::uint32_t>(message["count"].number().value_or(0)),
         .state = CallState::ended});
  });
  return dump;
}

}  // namespace

RankNote read_rank_note(const std::filesystem::path& file, SharedTables& tables) {
  const std::string bytes = read_file(file, 64 * kMiB);
  const Values values = Values::of_json(bytes);
  const Value root = values.root();
  RankNote note{.rank = rank_in(root["rank"]),
                .world_size = rank_in(root["world_size"]),
                .host = shortened(root["host"].text(), 64),
                .ended_ns = root["ended_ns"].number().value_or(0),
                .exception = shortened(root["exception"].text(), 64),
                .has_stalled = root["stalled"].number() == 1,
                .line = own_lines(root["stack"]),
                .line_of_last_stall = own_lines(root["stack_of_last_stall"]),
                .is_in_c10d = root["in_c10d"].number() == 1,
                .receives_from_any = root["receives_from_any"].number() == 1};
  constexpr std::array<std::string_view, 6> endings{
      "silent", "stalled", "exited", "raised", "communication_error", "interrupted"};
  const auto ending = std::ranges::find(endings, root["ending"].text());
  if (ending != endings.end()) note.ending = static_cast<Ending>(ending - endings.begin());
  if (note.line.empty()) {
    note.line = line_at_sigterm(file.parent_path() / fmt::format("rank{}.sigterm.txt", note.rank));
  }
  root["groups"].for_each_member([&](Value name, Value ranks) {
    note.groups.push_back(
        {.name = std::string(name.text().substr(0, 128)), .ranks = tables.ranks(ranks.text())});
  });
  note.messages = messages_in(root["messages"], note, tables);
  return note;
}

}  // namespace overlap::hangs
