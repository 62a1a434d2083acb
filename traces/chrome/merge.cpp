#include "traces/chrome/merge.h"

#include <algorithm>
#include <map>
#include <optional>
#include <unordered_map>

#include <utility>
#include "support/file_kinds.h"
#include "support/json.h"
#include "support/text.h"
#include "support/whole_file.h"
#include "traces/chrome/deflate.h"
#include "traces/chrome/json_text.h"
#include "traces/chrome/reader.h"

namespace overlap::traces {
namespace {

/// Copies one file's events, changing only their process, their time and the id of an arrow.
class EventCopier {
 public:
  /// Ids are given out from `next_pid` and `next_id`, which all files share.
  struct Output {
    ByteSink sink;
    std::int64_t next_pid = 1;
    std::int64_t next_id = 1;
    bool empty = true;

    void write(std::string_view event) {
      sink(std::exchange(empty, false) ? "\n" : ",\n");
      sink(event);
    }
  };

  EventCopier(const Recording& file, long double origin, Output& output)
      : file_(file), origin_(origin), output_(output) {}

  void copy(const Event& event) {
    const bool metadata = event.phase == "M";
    if (event.phase.empty() || (metadata && event.name.starts_with("process_"))) return;
    if (event.phase == "X" && !place_in_time(event)) return;
    const auto start = parse_microseconds(event.ts);
    if (!metadata && (!start || *start < kEarliestNs || *start > kLatestNs)) return;
    const bool arrow = event.phase == "s" || event.phase == "f";
    if (arrow && *start == 0) return;  // it points at a record whose times were lost

    Process& process = process_of(event);
    process.used = process.used || !metadata;
    process.on_device = process.on_device || (event.phase == "X" && !event.stream.empty());
    const long double time =
        metadata ? 0 : std::clamp(file_.unix_ns(*start) - origin_, -9e18L, 9e18L);
    changes_ = {{event.pid, std::to_string(process.pid)},
                {event.ts, format_microseconds(static_cast<std::int64_t>(time))}};
    if (!event.id.empty()) changes_.emplace_back(event.id, std::to_string(id_of(event)));
    if (arrow) {
      write_when_whole(event);
    } else {
      output_.write(rewritten(event));
    }
  }

  void name_processes() {
    const std::string rank = file_.rank ? fmt::format("rank {}", *file_.rank)
                                        : std::filesystem::path(file_.file).filename().string();
    for (const auto& [old_pid, process] : processes_) {
      if (!process.used) continue;
      const char* kind = process.on_device ? " device" : integer_in(old_pid) ? " host" : "";
      const auto metadata = [&, pid = process.pid](const char* name, const Json& args) {
        output_.write(compact_json({{"ph", "M"}, {"name", name}, {"pid", pid}, {"args", args}}));
      };
      metadata("process_name", {{"name", fmt::format("{}{} {}", rank, kind, old_pid)}});
      metadata("process_sort_index", {{"sort_index", process.pid}});
    }
  }

 private:
  struct Process {
    std::int64_t pid = 0;
    bool used = false;
    bool on_device = false;
  };

  Process& process_of(const Event& event) {
    Process& process = processes_[std::string(unquoted(event.pid))];
    if (process.pid == 0) process.pid = output_.next_pid++;
    return process;
  }

  /// Ranks number their arrows alike, and a viewer would join one rank's to another's.
  std::int64_t id_of(const Event& event) {
    const auto [entry, added] = ids_.try_emplace(std::string(event.id), output_.next_id);
    if (added) ++output_.next_id;
    return entry->second;
  }

  /// Kineto writes the ends of many arrows that have no start, and viewers warn of each.
  void write_when_whole(const Event& event) {
    const bool is_start = event.phase == "s";
    const std::string key = fmt::format("{} {}", event.id, event.category);
    auto other = (is_start ? loose_ends_ : loose_starts_).extract(key);
    if (other.empty()) {
      (is_start ? loose_starts_ : loose_ends_)[key] = rewritten(event);
      return;
    }
    output_.write(is_start ? rewritten(event) : other.mapped());
    output_.write(is_start ? other.mapped() : rewritten(event));
  }

  const std::string& rewritten(const Event& event) {
    text_ = event.pid.empty() ? fmt::format("{{\"pid\":{},", changes_[0].second) : "{";
    std::erase_if(changes_, [](auto& change) { return change.first.empty(); });
    std::sort(changes_.begin(), changes_.end(),
              [](auto& a, auto& b) { return a.first.data() < b.first.data(); });
    const char* copied = event.text.data() + 1;
    for (const auto& [token, replacement] : changes_) {
      text_.append(copied, token.data()).append(replacement);
      copied = token.data() + token.size();
    }
    return text_.append(copied, event.text.data() + event.text.size());
  }

  const Recording& file_;
  long double origin_;
  Output& output_;
  std::map<std::string, Process> processes_;
  std::unordered_map<std::string, std::int64_t> ids_;
  std::vector<std::pair<std::string_view, std::string>> changes_;
  std::unordered_map<std::string, std::string> loose_starts_, loose_ends_;
  std::string text_;
};

void write_events(const std::vector<Recording>& files, const StreamOptions& options,
                  const ByteSink& sink) {
  std::optional<long double> origin;
  Json ranks = Json::array();
  for (const Recording& file : files) {
    ranks.push_back(or_null(file.rank));
    if (!file.first_ns) continue;
    const long double start = file.unix_ns(*file.first_ns);
    origin = std::min(origin.value_or(start), start);
  }
  sink(fmt::format(
      R"({{"schemaVersion":1,"{}":{},"displayTimeUnit":"ms","baseTimeNanoseconds":{:.0f},)"
      R"("traceEvents":[)",
      kMergedKey, compact_json(ranks), origin.value_or(0)));
  EventCopier::Output output{sink};
  for (const Recording& file : files) {
    EventCopier copier(file, origin.value_or(0), output);
    try {
      stream_events(file_source(file.file), options,
                    {.event = [&](const Event& event) { copier.copy(event); }});
    } catch (const Error& error) {
      if (error.status() != Exit::bad_input) throw;
      throw bad_input("--merge reads each file twice, and {} changed or is a pipe: {}",
                      printable(file.file), error.what());
    }
    copier.name_processes();
  }
  sink("\n]}\n");
}

}  // namespace

void write_merged_trace(const std::vector<Recording>& files, const std::filesystem::path& path,
                        StreamOptions options) {
  options.mend_all = true;
  WholeFile file(path);
  const ByteSink to_file = [&](std::string_view bytes) { file.write(bytes); };
  if (lowercase(path.extension().string()) == ".gz") {
    Deflater deflater(to_file);
    write_events(files, options, [&](std::string_view bytes) { deflater.write(bytes); });
    deflater.finish();
  } else {
    write_events(files, options, to_file);
  }
  file.commit();
}

}  // namespace overlap::traces
