#include "hangs/dumps/dump.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "hangs/dumps/descriptions.h"
#include "support/encoding.h"
#include "support/error.h"
#include "support/text.h"

// The fields are those that FlightRecorderDetail.hpp writes. What they mean is in
// ProcessGroupNCCL.cpp and ProcessGroupGloo.cpp, and differs between the two.
namespace overlap::hangs {
namespace {

struct Entry {
  Call call;
  std::int64_t record_id = -1, pg_id = -1, collective_number = 0, message_number = 0, op_id = -1;
  bool is_p2p = false;
  bool closes_batch = false;
  bool is_dropped = false;
};

/// Compares as a few whole words, where std::string_view would call memcmp.
struct Key {
  std::string_view text;

  template <std::size_t size>
  bool operator==(const char (&name)[size]) const {
    return text.size() == size - 1 && std::memcmp(text.data(), name, size - 1) == 0;
  }
};

struct Status {
  std::int64_t enqueued = -1, completed = -1;
};

/// Counts and times are never negative, and are kept far from overflow.
std::int64_t bounded(Value value, std::int64_t most, std::int64_t otherwise = 0) {
  const std::int64_t number = value.number().value_or(-1);
  return number < 0 ? otherwise : std::min(number, most);
}

std::string name_in(Value value) {
  if (value.kind() == Values::Kind::number) return std::to_string(*value.number());
  return std::string(value.text().substr(0, 128));
}

class DumpReader {
 public:
  DumpReader(const Values& values, SharedTables& tables)
      : values_(values), tables_(tables), describer_(tables) {}

  Dump read() {
    const Value root = values_.root();
    // The first versions wrote the entries alone.
    const Value entries = root.kind() == Values::Kind::list ? root : root["entries"];
    dump_.is_cut = values_.is_cut();
    dump_.rank = static_cast<int>(bounded(root["rank"], kMostRanks, -1));
    for (const char* key : {"host", "hostname", "host_name"}) {
      if (!root[key].text().empty()) dump_.host = shortened(root[key].text(), 64);
    }
    read_config(root["pg_config"]);
    entries.for_each([&](Value entry) { read_entry(entry); });
    if (entries_.empty() && !dump_.is_cut && root["pg_config"].kind() == Values::Kind::none &&
        root["pg_status"].kind() == Values::Kind::none &&
        (root["version"].text().empty() || entries.kind() != Values::Kind::list))
      throw bad_input("it is no Flight Recorder dump: it has neither entries nor process groups");
    // In a dump that was cut, the entries come after the status or the status is partial.
    std::string_view last_key;
    root.for_each_member([&](Value key, Value /*value*/) { last_key = key.text(); });
    if (!dump_.is_cut || last_key == "entries") read_status(root["pg_status"]);

    const bool on_host = std::ranges::any_of(dump_.groups, &DumpGroup::on_host);
    const bool is_idle = std::ranges::all_of(
        statuses_, [](auto& status) { return status.second.enqueued <= status.second.completed; });
    if (dump_.is_cut) {
      dump_.shows_position = is_idle && !statuses_.empty() && !on_host && !dump_.groups.empty();
      entries_.clear();
      for (DumpGroup& group : dump_.groups) group.last_in_entries = -1;
    } else if (entries.kind() == Values::Kind::none) {
      dump_.shows_position = is_idle;
    }
    find_extent();
    settle_states();
    make_calls();
    return std::move(dump_);
  }

 private:
  std::uint16_t group_named(const std::string& name, bool on_host) {
    const auto [found, is_new] = groups_.try_emplace({name, on_host}, dump_.groups.size());
    if (is_new) {
      if (dump_.groups.size() >= UINT16_MAX)
        throw bad_input("too large: it has more than {} groups", UINT16_MAX);
      dump_.groups.push_back({.name = name, .on_host = on_host});
      pg_ids_.push_back(-1);
    }
    return found->second;
  }

  void read_config(Value config) {
    config.for_each_member([&](Value key, Value group) {
      std::string list(group["ranks"].text());
      (group.kind() == Values::Kind::list ? group : group["ranks"]).for_each([&](Value rank) {
        list += name_in(rank) + ' ';
      });
      if (dump_.is_cut && list.empty()) return;
      const Ranks* ranks = tables_.ranks(list);
      if (ranks != nullptr)
        dump_.least_world_size = std::max(dump_.least_world_size, std::ranges::max(*ranks) + 1);
      // Gloo lists its groups before they have names, so that each replaces the last.
      if (name_in(key).empty()) return;
      DumpGroup& listed = dump_.groups[group_named(name_in(key), false)];
      listed.description = name_in(group["desc"]);
      listed.ranks = ranks;
    });
  }

  void read_entry(Value members) {
    const Value none(values_, Values::kNone);
    DescribedParts parts{{}, none, none, none, none};
    Value group = none, timeout = none;
    std::string_view state;
    bool is_retired = false, has_one_counter = false;
    Entry entry;
    members.for_each_member([&](Value name, Value value) {
      const Key key{name.text()};
      // clang-format off
      if (key == "record_id") entry.record_id = bounded(value, INT64_MAX / 2, -1);
      else if (key == "pg_id") entry.pg_id = bounded(value, INT32_MAX, -1);
      else if (key == "process_group") group = value;
      else if (key == "collective_seq_id") entry.collective_number = bounded(value, INT32_MAX);
      else if (key == "p2p_seq_id") entry.message_number = bounded(value, INT32_MAX);
      else if (key == "op_id") entry.op_id = bounded(value, INT32_MAX, -1);
      else if (key == "profiling_name") parts.name = value.text();
      else if (key == "time_created_ns") entry.call.issued_ns = bounded(value, INT64_MAX / 2);
      else if (key == "input_sizes") parts.input_sizes = value;
      else if (key == "output_sizes") parts.output_sizes = value;
      else if (key == "input_dtypes") parts.input_dtypes = value;
      else if (key == "frames") parts.frames = value;
      else if (key == "state") state = value.text();
      else if (key == "retired") is_retired = value.number() == 1;
      else if (key == "is_p2p") entry.is_p2p = value.number() == 1;
      else if (key == "timeout_ms") timeout = value;
      else if (key == "seq_id") {
        entry.collective_number = bounded(value, INT32_MAX);
        has_one_counter = true;
      }
      // clang-format on
    });
    if (parts.name.empty()) return;
    const bool on_host = parts.name.starts_with("gloo:") || parts.name.starts_with("c10d:");
    parts.name.remove_prefix(parts.name.find(':') + 1);
    entry.call.what = describer_.describe(parts);
    entry.is_p2p |= entry.call.what->is_message();
    entry.closes_batch = parts.name == "coalesced";
    // On a device, a call that is retired but not completed has timed out.
    entry.call.state = state == "completed"    ? CallState::finished
                       : on_host && is_retired ? CallState::ended
                       : state == "started"    ? CallState::started
                                               : CallState::issued;

    std::string texts[2];
    int count = 0;
    group.for_each([&](Value text) { texts[std::min(count++, 1)] = name_in(text); });
    if (count == 0) texts[0] = group.text().empty() ? std::to_string(entry.pg_id) : name_in(group);
    entry.call.group = group_named(texts[0], on_host);
    DumpGroup& own = dump_.groups[entry.call.group];
    if (own.description.empty()) own.description = texts[1];
    own.timeout_ns = std::max(own.timeout_ns, bounded(timeout, INT32_MAX) * 1'000'000);
    note_numbers(own, entry, has_one_counter);
    entries_.push_back(entry);
  }

  void note_numbers(DumpGroup& group, const Entry& entry, bool has_one_counter) {
    // A group that was made after destroy_process_group has an old name, and counts from 1 again.
    if (std::exchange(pg_ids_[entry.call.group], entry.pg_id) != entry.pg_id)
      group.last_in_entries = -1;
    const bool follows = !entries_.empty() && entries_.back().record_id + 1 == entry.record_id;
    has_gaps_ |= !entries_.empty() && !follows;
    group.has_messages |= entry.is_p2p || entry.message_number > 0;
    if (entry.is_p2p) {
      const bool takes_a_number = !has_gaps_ && group.last_in_entries >= 0 &&
                                  entry.collective_number > group.last_in_entries;
      group.numbers_differ |= has_one_counter || takes_a_number || entry.message_number == 0;
    }
    // Gloo's op_id counts sends and receives too.
    dump_.hides_messages |= group.on_host && entry.op_id > entry.collective_number;
    group.last_in_entries = entry.collective_number;
  }

  /// pg_status goes by pg_id, which counts the groups that this rank has made. Entries give some
  /// groups' ids. Names that are numbers count the groups of the whole job, so both have one order.
  void read_status(Value status) {
    status.for_each_member([&](Value id, Value counts) {
      statuses_[bounded(id, INT32_MAX)] = {
          bounded(counts["last_enqueued_collective"], INT32_MAX, -1),
          bounded(counts["last_completed_collective"], INT32_MAX, -1)};
    });
    std::map<std::int64_t, std::size_t> by_name;
    for (std::size_t i = 0; i < dump_.groups.size(); ++i) {
      const std::string& name = dump_.groups[i].name;
      std::int64_t number = 0;
      const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), number);
      if (error == std::errc() && *end == '\0' && name.size() < 8) by_name[number] = i;
    }
    if (by_name.size() == dump_.groups.size() && by_name.size() == statuses_.size()) {
      std::vector<std::int64_t> ids = pg_ids_;
      bool agrees = true;
      auto next = statuses_.begin();
      for (const auto& [number, group] : by_name) {
        agrees &= ids[group] < 0 || ids[group] == next->first;
        ids[group] = next++->first;
      }
      if (agrees) pg_ids_ = ids;
    }
    for (std::size_t i = 0; i < dump_.groups.size(); ++i)
      dump_.groups[i].last_enqueued = status_of(i).enqueued;
  }

  /// Gloo's goes by op_id, and counts failures as completed.
  Status status_of(std::size_t group) const {
    const auto found = statuses_.find(pg_ids_[group]);
    return found == statuses_.end() || dump_.groups[group].on_host ? Status() : found->second;
  }

  void find_extent() {
    std::vector<bool> seen(dump_.groups.size());
    dump_.is_from_start = entries_.empty() ? statuses_.empty() && !dump_.is_cut
                                           : entries_[0].record_id == 0 && !has_gaps_;
    for (const Entry& entry : entries_) {
      // A job can reset its buffer, and with that the ids.
      if (!seen[entry.call.group] && std::max(entry.collective_number, entry.message_number) > 1)
        dump_.is_from_start = false;
      seen[entry.call.group] = true;
    }
    dump_.is_only_open = !dump_.is_from_start && std::ranges::all_of(entries_, [](auto& entry) {
      return entry.call.is_open();
    });
  }

  /// The calls in a batch have no state of their own: they stay "scheduled" for ever, and the entry
  /// that closes the batch has the state of all. So do calls that were captured in a CUDA graph.
  void settle_states() {
    struct Later {
      const Entry *next = nullptr, *last = nullptr;
      bool is_in_batch = false, collective_finished = false;
    };
    std::vector<Later> by_group(dump_.groups.size());
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
      Call& call = entry->call;
      const DumpGroup& group = dump_.groups[call.group];
      if (entry->pg_id != pg_ids_[call.group]) {
        entry->is_dropped = true;
        continue;
      }
      Later& later = by_group[call.group];
      if (later.last == nullptr) later.last = &*entry;
      const Status status = status_of(call.group);
      const bool shares_numbers = later.next != nullptr && !entry->closes_batch &&
                                  later.next->collective_number == entry->collective_number &&
                                  later.next->message_number == entry->message_number;
      if (call.what->is_message()) {
        later.is_in_batch = shares_numbers && (later.next->closes_batch || later.is_in_batch);
        if (later.is_in_batch) {
          call.state = later.next->call.state;
          Entry& next = entries_[later.next - entries_.data()];
          next.is_dropped = next.closes_batch;
          next.call.joins_previous = true;
        } else if (dump_.is_only_open && (status.completed == status.enqueued
                                              ? status.completed >= 0
                                              : is_before_completed(*entry, *later.last, status))) {
          call.state = CallState::finished;  // the entry that closed its batch was left out
        }
      } else if (entry->is_p2p || (shares_numbers && !later.next->is_p2p && !group.on_host)) {
        entry->is_dropped = true;  // an empty batch, or a part of a coalesced collective
        later.is_in_batch = false;
      } else {
        // A device runs a group's collectives in order.
        later.collective_finished |=
            call.state == CallState::finished ||
            (!group.has_messages && entry->collective_number <= status.completed);
        if (later.collective_finished && !group.on_host) call.state = CallState::finished;
        later.is_in_batch = false;
      }
      later.next = &*entry;
    }
  }

  /// The status has the number of a message or of a collective, whichever ended last. It is taken
  /// for that of the two which is nearer in the group's last entry.
  static bool is_before_completed(const Entry& message, const Entry& last, const Status& status) {
    const std::int64_t as_message = std::abs(status.completed - last.message_number);
    const std::int64_t as_collective = std::abs(status.completed - last.collective_number);
    return as_message < as_collective    ? message.message_number <= status.completed
           : message.message_number == 0 ? message.collective_number <= status.completed
                                         : message.collective_number < status.completed;
  }

  void make_calls() {
    dump_.calls.reserve(entries_.size());
    const Entry* previous = nullptr;
    for (Entry& entry : entries_) {
      if (previous != nullptr && previous->record_id + 1 < entry.record_id)
        dump_.after_gap = dump_.calls.size();
      previous = &entry;
      entry.call.number = entry.collective_number;
      if (!entry.is_dropped) dump_.calls.push_back(entry.call);
    }
  }

  const Values& values_;
  SharedTables& tables_;
  Describer describer_;
  Dump dump_;
  std::vector<Entry> entries_;
  bool has_gaps_ = false;
  std::map<std::pair<std::string, bool>, std::uint16_t> groups_;
  std::vector<std::int64_t> pg_ids_;  // by group
  std::map<std::int64_t, Status> statuses_;
};

}  // namespace

Dump read_dump(std::string_view bytes, SharedTables& tables) {
  // A file system that loses a host may leave zeros in place of the last writes.
  bytes = bytes.substr(0, bytes.find_last_not_of('\0') + 1);
  const Values values =
      bytes.starts_with('\x80') ? Values::of_pickle(bytes) : Values::of_json(bytes);
  return DumpReader(values, tables).read();
}

}  // namespace overlap::hangs
