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
#include "traces/chrome/known_arguments.h"
#include "traces/chrome/lanes.h"
#include "traces/chrome/reader.h"
#include "traces/interner.h"

namespace overlap::traces {
namespace {

/// Above the ids that systems give to threads and streams.
constexpr std::int64_t kFirstLaneThread = 2'000'000'000;

bool is_arrow_end(const Event& event) { return event.phase == "s" || event.phase == "f"; }

/// Empty for an event that is left out, and for metadata.
std::optional<std::int64_t> merged_time_of(const Event& event) {
  constexpr std::string_view kept_phases = "XBEbeniICsf";
  if (event.phase.size() != 1 || kept_phases.find(event.phase) == kept_phases.npos) return {};
  if (event.phase == "X" && !place_in_time(event)) return {};
  const auto start = parse_microseconds(event.ts);
  if (!start || *start < kEarliestNs || *start > kLatestNs) return {};
  // Such an arrow points at a record whose times were lost.
  return is_arrow_end(event) && *start == 0 ? std::nullopt : start;
}

void read_again(const Recording& file, const StreamOptions& options,
                const std::function<void(std::int64_t number, const Event&)>& take) {
  std::int64_t number = 0;
  try {
    stream_events(file_source(file.file), options,
                  {.event = [&](const Event& event) { take(number++, event); }});
  } catch (const Error& error) {
    if (error.status() != Exit::bad_input) throw;
    throw bad_input("--merge reads each file again, and {} changed or is a pipe: {}",
                    printable(file.file), error.what());
  }
}

/// What must be known of a whole file before its first event is written.
struct MergeSurvey {
  std::optional<std::int64_t> first_ns;
  Lanes lanes;

  MergeSurvey(const Recording& file, const StreamOptions& options) {
    Interner rows;
    std::string key;
    read_again(file, options, [&](std::int64_t number, const Event& event) {
      const auto time = merged_time_of(event);
      if (!time) return;
      const std::int32_t row =
          rows(key.assign(unquoted(event.pid)).append("\n").append(unquoted(event.tid)));
      if (is_arrow_end(event)) {
        const bool to_next = event.phase == "f" && event.text.find("\"bp\"") == event.text.npos;
        lanes.add_arrow_end(number, row, *time, to_next);
        if (!to_next) return;  // it stays only within a slice
      }
      first_ns = std::min(first_ns.value_or(*time), *time);
      if (event.phase == "X")
        lanes.add_slice(number, row, *time, *time + place_in_time(event)->second);
    });
    lanes.arrange();
  }
};

/// Writes one file's events anew, from the parts of them that we know.
class EventCopier {
 public:
  /// Ids are given out from these counters, which all files share.
  struct Output {
    ByteSink sink;
    std::int64_t next_pid = 1;
    std::int64_t next_id = 1;
    std::int64_t next_lane_thread = kFirstLaneThread;
    bool empty = true;

    void write(std::string_view event) {
      sink(std::exchange(empty, false) ? "\n" : ",\n");
      sink(event);
    }
  };

  EventCopier(const Recording& file, const Lanes& lanes, long double origin, Output& output)
      : file_(file), lanes_(lanes), origin_(origin), output_(output) {}

  void copy(std::int64_t number, const Event& event) {
    const bool names_row =
        event.phase == "M" && (event.name == "thread_name" || event.name == "thread_sort_index");
    const std::optional<std::int64_t> start = merged_time_of(event);
    const std::optional<int> lane = lanes_.lane_of(number);
    if (!(start || names_row) || !lane) return;

    Process& process = process_of(event);
    process.used = process.used || !names_row;
    process.on_device = process.on_device || (event.phase == "X" && !event.stream.empty());
    const auto time = static_cast<std::int64_t>(
        names_row ? 0 : std::clamp(file_.unix_ns(*start) - origin_, 0.0L, 9e18L));
    std::string text =
        fmt::format(R"({{"ph":"{}","pid":{},"tid":{},"ts":{})", event.phase, process.pid,
                    thread_of(event, process, *lane), format_microseconds(time));
    if (event.phase == "X") text += ",\"dur\":" + format_microseconds(place_in_time(event)->second);
    if (!event.id.empty() && !is_arrow_end(event)) text += fmt::format(",\"id\":{}", id_of(event));
    append_known_members(text, event);
    if (is_arrow_end(event)) {
      write_when_whole(event, {std::move(text), time});
    } else {
      output_.write(text += '}');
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
    std::map<std::pair<std::string, int>, std::int64_t> lane_threads;
  };

  /// Without its id and its closing brace.
  struct ArrowEnd {
    std::string text;
    std::int64_t time_ns = 0;
  };

  Process& process_of(const Event& event) {
    Process& process = processes_[std::string(unquoted(event.pid))];
    if (process.pid == 0) process.pid = output_.next_pid++;
    return process;
  }

  std::string thread_of(const Event& event, Process& process, int lane) {
    if (lane == 0) return event.tid.empty() ? "0" : std::string(event.tid);
    const auto [entry, added] = process.lane_threads.try_emplace(
        {std::string(unquoted(event.tid)), lane}, output_.next_lane_thread);
    if (added) {
      ++output_.next_lane_thread;
      const std::string name = fmt::format("overlapping on {}", unquoted(event.tid));
      output_.write(compact_json({{"ph", "M"},
                                  {"name", "thread_name"},
                                  {"pid", process.pid},
                                  {"tid", entry->second},
                                  {"args", {{"name", name}}}}));
    }
    return std::to_string(entry->second);
  }

  /// Ranks number their events alike, and a viewer would join one rank's to another's.
  std::int64_t id_of(const Event& event) {
    const auto [entry, added] = ids_.try_emplace(std::string(event.id), output_.next_id);
    if (added) ++output_.next_id;
    return entry->second;
  }

  /// Kineto writes the ends of many arrows that have no start, and viewers warn of each. Nor can
  /// they draw one that ends before it starts, as where a device's clock is behind its host's.
  void write_when_whole(const Event& event, ArrowEnd end) {
    const bool is_start = event.phase == "s";
    const std::string key = fmt::format("{} {}", event.id, event.category);
    auto other = (is_start ? loose_heads_ : loose_tails_).extract(key);
    if (other.empty()) {
      (is_start ? loose_tails_ : loose_heads_)[key] = std::move(end);
      return;
    }
    const ArrowEnd& tail = is_start ? end : other.mapped();
    const ArrowEnd& head = is_start ? other.mapped() : end;
    if (head.time_ns < tail.time_ns) return;
    const std::string id = fmt::format(",\"id\":{}}}", output_.next_id++);
    output_.write(tail.text + id);
    output_.write(head.text + id);
  }

  const Recording& file_;
  const Lanes& lanes_;
  long double origin_;
  Output& output_;
  std::map<std::string, Process> processes_;
  std::unordered_map<std::string, std::int64_t> ids_;
  std::unordered_map<std::string, ArrowEnd> loose_tails_, loose_heads_;
};

void write_events(const std::vector<Recording>& files, StreamOptions options,
                  const ByteSink& sink) {
  std::vector<MergeSurvey> surveys;
  std::optional<long double> origin;
  Json ranks = Json::array();
  for (const Recording& file : files) {
    ranks.push_back(or_null(file.rank));
    const MergeSurvey& survey = surveys.emplace_back(file, options);
    if (!survey.first_ns) continue;
    const long double start = file.unix_ns(*survey.first_ns);
    origin = std::min(origin.value_or(start), start);
  }
  sink(fmt::format(
      R"({{"schemaVersion":1,"{}":{},"displayTimeUnit":"ms","baseTimeNanoseconds":{:.0f},)"
      R"("traceEvents":[)",
      kMergedKey, compact_json(ranks), origin.value_or(0)));
  options.mend_all = true;
  EventCopier::Output output{sink};
  for (std::size_t i = 0; i < files.size(); ++i) {
    EventCopier copier(files[i], surveys[i].lanes, origin.value_or(0), output);
    read_again(files[i], options,
               [&](std::int64_t number, const Event& event) { copier.copy(number, event); });
    copier.name_processes();
  }
  sink("\n]}\n");
}

}  // namespace

void write_merged_trace(const std::vector<Recording>& files, const std::filesystem::path& path,
                        StreamOptions options) {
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
