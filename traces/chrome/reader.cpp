#include "traces/chrome/reader.h"

#include <algorithm>
#include <charconv>
#include <deque>
#include <limits>
#include <map>

#include "support/encoding.h"
#include "support/file_kinds.h"
#include "support/json.h"
#include "support/text.h"
#include "traces/chrome/host_calls.h"
#include "traces/chrome/interner.h"
#include "traces/chrome/json_text.h"
#include "traces/chrome/writer.h"

namespace overlap::traces {
namespace {

constexpr std::int32_t kMaxRows = 100'000;
constexpr std::size_t kMaxForeignCategories = 8;

enum class Category { kernel, memory, op, annotation, launch, ignored, unknown };

Category categorise(std::string_view category) {
  static const std::map<std::string, Category> known{
      {"kernel", Category::kernel},
      {"gpu_memcpy", Category::memory},
      {"gpu_memset", Category::memory},
      {"memcpy", Category::memory},
      {"memset", Category::memory},
      {"cpu_op", Category::op},
      {"operator", Category::op},
      {"user_annotation", Category::annotation},
      {"cuda_runtime", Category::launch},
      {"cuda_driver", Category::launch},
      {"runtime", Category::launch},
      {"xpu_runtime", Category::launch},
      {"cuda_sync", Category::ignored},
      {"gpu_user_annotation", Category::ignored},
      {"python_function", Category::ignored},
      {"overhead", Category::ignored},
      {"trace", Category::ignored},
  };
  const auto found = known.find(lowercase(category));
  return found == known.end() ? Category::unknown : found->second;
}

std::vector<std::int64_t> integers_in(std::string_view array) {
  std::vector<std::int64_t> values;
  if (array.size() < 2 || array.size() > 256) return values;
  for (const std::string& item : split(array.substr(1, array.size() - 2), ',')) {
    if (const auto value = integer_in(trim(item))) values.push_back(*value);
  }
  return values;
}

Detail detail_in(const Event& event) {
  Detail detail{.module = std::string(event.module),
                .bytes = integer_in(event.bytes),
                .grid = integers_in(event.grid),
                .block = integers_in(event.block)};
  double flops = 0;
  if (std::from_chars(event.flops.begin(), event.flops.end(), flops).ec == std::errc{}) {
    detail.flops = flops;
  }
  if (!event.collective.empty()) {
    const std::int64_t group_size = integer_in(event.group_size).value_or(0);
    detail.collective = {
        .name = std::string(event.collective),
        .dtype = std::string(event.dtype),
        .in_count = integer_in(event.in_count).value_or(0),
        .out_count = integer_in(event.out_count).value_or(0),
        .group_size = group_size > 0 && group_size < kGiB ? static_cast<int>(group_size) : 0,
        .group = std::string(unquoted(event.group))};
    derive_sizes(*detail.collective);
  }
  return detail;
}

std::optional<int> count_at(const Json& object, const char* key) {
  const std::int64_t value = whole_at(object, key).value_or(-1);
  if (value < 0 || value > std::numeric_limits<int>::max()) return std::nullopt;
  return static_cast<int>(value);
}

/// Says why device work has no place in time, unless that is because its times were lost.
void refuse_bad_times(const Event& event) {
  const auto start = parse_microseconds(event.ts);
  const auto length = parse_microseconds(event.dur);
  const std::string name = printable(shortened(event.name, 60));
  if (!start || !length) {
    throw bad_input("bad time: '{}' has no usable {}", name, start ? "dur" : "ts");
  }
  if (*length >= 0 && (*start != 0 || *length != 0)) {
    throw bad_input("bad time: '{}' has a ts or dur beyond the limit of 4e15 microseconds", name);
  }
}

class TimelineBuilder {
 public:
  explicit TimelineBuilder(const KernelClassifier& classifier) : classifier_(classifier) {}

  void add_member(std::string_view key, std::string_view value) {
    if (key == kMergedKey) {
      throw NotATrace("--merge wrote it, and its ranks would be counted as one");
    }
    Timeline& timeline = trace_.timeline;
    if (key == "baseTimeNanoseconds") {
      timeline.base_time_ns = std::clamp<std::int64_t>(integer_in(value).value_or(0), 0, kLatestNs);
    }
    if (key == kProducerKey) trace_.written_by_us = unquoted(value) == kProducer;
    if (key != "distributedInfo" && key != "host_name") return;
    const Json parsed = Json::parse(value, nullptr, /*allow_exceptions=*/false);
    if (key == "host_name") {
      if (parsed.is_string()) timeline.host = parsed.get<std::string>();
      return;
    }
    timeline.rank = count_at(parsed, "rank");
    timeline.world_size = count_at(parsed, "world_size");
    const auto backend = parsed.find("backend");
    if (backend != parsed.end() && backend->is_string()) {
      timeline.backend = backend->get<std::string>();
    }
  }

  void add_event(const Event& event) {
    if (!event.phase.empty()) ++trace_.events;
    if (event.phase == "M" || event.category.empty()) note_profiler(event);
    if (event.phase != "X") return;
    const std::size_t number = category_numbers_(event.category);
    if (number == categories_.size()) categories_.push_back(categorise(event.category));
    const Category category = categories_[number];
    if (category == Category::ignored) return;
    const bool on_device = category <= Category::memory;
    if (category == Category::kernel) ++trace_.kernels;
    if (category == Category::unknown && !event.stream.empty() &&
        trace_.foreign_categories.size() < kMaxForeignCategories) {
      trace_.foreign_categories.emplace(event.category);
    }
    const auto place = place_in_time(event);
    if (!place) {
      if (!on_device) return;
      refuse_bad_times(event);
      ++trace_.unplaced;
      return;
    }
    const std::int64_t start = place->first;
    const std::int64_t end = start + place->second;
    trace_.first_ns = std::min(trace_.first_ns.value_or(start), start);
    trace_.last_ns = std::max(trace_.last_ns.value_or(end), end);
    if (on_device) {
      add_work(event, category, start, end);
    } else if (category != Category::unknown) {
      add_host_call(event, category, start, end);
    }
  }

  ImportedTrace finish() && {
    if (trace_.kernels == 0 && !other_profiler_.empty()) throw NotATrace(other_profiler_);
    host_.resolve();
    Timeline& timeline = trace_.timeline;
    const std::int32_t launch_name = timeline.intern("launch");
    std::map<std::tuple<std::int32_t, std::int32_t, SpanKind>, std::int32_t> combined;
    timeline.spans.reserve(timeline.spans.size() + 2 * work_.size());
    std::int64_t last_launched = 0;
    for (; !work_.empty(); work_.pop_front()) {
      Span span = work_.front();
      const HostCalls::Launch* launch = host_.find_launch(span.correlation);
      const std::int32_t origin = launch != nullptr ? launch->origin : -1;
      const auto [entry, added] =
          combined.try_emplace({span.detail, origin, span.kind}, combined.size());
      if (added) timeline.details.push_back(with_origin(span, origin));
      span.detail = entry->second;
      timeline.spans.push_back(span);
      // A CUDA graph launches many kernels at once.
      if (launch == nullptr || std::exchange(last_launched, span.correlation) == span.correlation) {
        continue;
      }
      timeline.spans.push_back({.start_ns = launch->start_ns,
                                .end_ns = launch->start_ns,
                                .correlation = span.correlation,
                                .name = launch_name,
                                .row = launch->row,
                                .kind = SpanKind::launch});
    }
    return std::move(trace_);
  }

 private:
  void note_profiler(const Event& event) {
    if (trace_.kernels == 0 && other_profiler_.empty())
      other_profiler_ = other_profiler(event.text);
  }

  std::int32_t row_of(const Event& event, bool on_device) {
    key_.assign(on_device ? "d" : "h").append(unquoted(event.pid)).append("\n");
    key_.append(unquoted(event.tid));
    const std::int32_t row = row_numbers_(key_);
    if (row < std::ssize(trace_.timeline.rows)) return row;
    if (row >= kMaxRows) {
      throw bad_input("too large: it has over {} threads and streams", kMaxRows);
    }
    trace_.timeline.rows.push_back({std::string(unquoted(event.tid)), on_device,
                                    integer_in(event.tid).value_or(row),
                                    on_device ? std::string(unquoted(event.pid)) : ""});
    return row;
  }

  std::int32_t detail_of(const Event& event) {
    key_.clear();
    for (const std::string_view part :
         {event.grid, event.block, event.flops, event.bytes, event.module, event.collective,
          event.dtype, event.in_count, event.out_count, event.group_size, event.group}) {
      key_.append(part).push_back('\0');
    }
    const std::int32_t detail = detail_numbers_(key_);
    if (detail == std::ssize(own_details_)) own_details_.push_back(detail_in(event));
    return detail;
  }

  void add_work(const Event& event, Category category, std::int64_t start, std::int64_t end) {
    const std::size_t number = work_names_(event.name);
    if (number == named_work_.size()) {
      const bool is_copy = category == Category::memory;
      named_work_.push_back(
          {trace_.timeline.intern(event.name),
           is_copy ? is_peer_copy(event.name) : classifier_.is_communication(event.name)});
    }
    const auto [name, communicates] = named_work_[number];
    const std::int32_t detail = detail_of(event);
    const SpanKind otherwise = category == Category::memory ? SpanKind::memory : SpanKind::compute;
    work_.push_back({.start_ns = start,
                     .end_ns = end,
                     .correlation = integer_in(event.correlation).value_or(0),
                     .external_id = integer_in(event.external_id).value_or(0),
                     .name = name,
                     .row = row_of(event, true),
                     .detail = detail,
                     .kind = communicates ? SpanKind::communication : otherwise});
  }

  void add_host_call(const Event& event, Category category, std::int64_t start, std::int64_t end) {
    const std::int32_t row = row_of(event, false);
    if (category == Category::launch) {
      const std::int64_t correlation = integer_in(event.correlation).value_or(0);
      if (correlation != 0) host_.add_launch(row, start, correlation);
    } else if (is_step_name(event.name)) {
      trace_.timeline.spans.push_back({.start_ns = start,
                                       .end_ns = end,
                                       .name = trace_.timeline.intern(event.name),
                                       .row = row,
                                       .kind = SpanKind::host_annotation});
    } else if (!event.collective.empty()) {
      host_.add_described_call(row, start, end, detail_of(event));
    } else {
      host_.add_range(row, start, end, event.name, event.input_dims,
                      category == Category::annotation);
    }
  }

  Detail with_origin(const Span& work, std::int32_t number) const {
    Detail detail = own_details_[work.detail];
    if (number < 0) return detail;
    const HostCalls::Origin& origin = host_.origin(number);
    if (work.kind == SpanKind::communication && !detail.collective && origin.described >= 0)
      detail.collective = own_details_[origin.described].collective;
    detail.origin = {host_.text(origin.op), host_.text(origin.input_dims),
                     host_.text(origin.annotation), host_.text(origin.call)};
    return detail;
  }

  const KernelClassifier& classifier_;
  ImportedTrace trace_;
  HostCalls host_;
  std::deque<Span> work_;  // a vector would hold two copies as it grows
  std::string key_;
  std::string other_profiler_;
  // Each Interner numbers the entries of the container after it.
  Interner category_numbers_;
  std::vector<Category> categories_;
  Interner work_names_;
  std::vector<std::pair<std::int32_t, bool>> named_work_;
  Interner detail_numbers_;
  std::deque<Detail> own_details_;
  Interner row_numbers_;
};

}  // namespace

std::optional<std::pair<std::int64_t, std::int64_t>> place_in_time(const Event& event) {
  const auto start = parse_microseconds(event.ts);
  const auto length = parse_microseconds(event.dur);
  if (!start || !length || *length < 0 || (*start == 0 && *length == 0)) return std::nullopt;
  if (*start < kEarliestNs || *start > kLatestNs || *length > kLatestNs) return std::nullopt;
  return std::pair(*start, *length);
}

ImportedTrace read_trace(ByteSource source, const ReadOptions& options) {
  TimelineBuilder builder(options.kernels);
  stream_events(std::move(source), options.stream,
                {.event = [&](const Event& event) { builder.add_event(event); },
                 .member = [&](std::string_view key,
                               std::string_view value) { builder.add_member(key, value); }});
  return std::move(builder).finish();
}

}  // namespace overlap::traces
