#include "traces/chrome/writer.h"

#include <fmt/format.h>

#include <array>
#include <unordered_set>

#include <utility>
#include "support/json.h"
#include "traces/chrome/json_text.h"

namespace overlap::traces {
namespace {

const char* category_of(SpanKind kind) {
  constexpr std::array categories{
      "kernel", "kernel",       "gpu_memcpy",      "gpu_user_annotation",
      "cpu_op", "cuda_runtime", "user_annotation", "cuda_runtime"};
  return categories[static_cast<std::size_t>(kind)];
}

void add_detail(Json& args, const Detail& detail, std::int64_t duration_ns) {
  const auto per_ns = [&](double amount) {
    return duration_ns > 0 ? Json(amount / duration_ns) : Json();
  };
  if (!detail.module.empty()) args["module"] = detail.module;
  if (detail.phase != StepPhase::other) args["pass"] = kPhaseNames[static_cast<int>(detail.phase)];
  if (const auto& gemm = detail.gemm) {
    args["m, n, k"] = {gemm->m, gemm->n, gemm->k};
    args["dtype"] = gemm->dtype;
  }
  if (!detail.grid.empty()) args["grid"] = detail.grid;
  if (!detail.block.empty()) args["block"] = detail.block;
  if (detail.flops) {
    args["flops"] = *detail.flops;
    args["TFLOP/s"] = per_ns(*detail.flops / 1000);
  }
  if (detail.bytes) {
    args["bytes"] = *detail.bytes;
    args["memory bandwidth (GB/s)"] = per_ns(*detail.bytes);
  }
  if (const auto& call = detail.collective) {
    args["Collective name"] = call->name;
    args["In msg nelems"] = call->in_count;
    args["Out msg nelems"] = call->out_count;
    args["Group size"] = call->group_size;
    args["dtype"] = call->dtype;
    args["Process Group Name"] = call->group;
    if (!call->group_description.empty())
      args["Process Group Description"] = call->group_description;
    if (!call->group_ranks.empty()) args["Process Group Ranks"] = call->group_ranks;
    if (call->bytes && call->bus_factor) {
      args["bytes"] = *call->bytes;
      args["algbw (GB/s)"] = per_ns(*call->bytes);
      args["busbw (GB/s)"] = per_ns(*call->bytes * *call->bus_factor);
    }
  }
}

class EventWriter {
 public:
  EventWriter(const Timeline& timeline, const ByteSink& sink) : timeline_(timeline), sink_(sink) {}

  void write_all() {
    name_rows();
    for (const StreamWait& wait : timeline_.waits)
      awaited_[wait.correlation].push_back(wait.on_correlation);
    std::unordered_set<std::int64_t> launched, ran;
    for (const Span& span : timeline_.spans) {
      if (span.kind == SpanKind::launch) launched.insert(span.correlation);
      if (span.is_device_work()) ran.insert(span.correlation);
    }
    for (const Span& span : timeline_.spans) {
      slice(span);
      if (span.correlation == 0) continue;
      if (span.kind == SpanKind::launch && ran.contains(span.correlation)) arrow(span, true);
      if (span.is_device_work() && launched.erase(span.correlation) > 0) arrow(span, false);
    }
  }

 private:
  /// As in PyTorch, a device's pid is its index. The host's only has to differ.
  std::int64_t pid(bool on_device) const {
    return on_device ? timeline_.device_index : 1000 + timeline_.rank.value_or(0);
  }

  /// `times` is spliced in as text, since Json would round it through a double.
  void emit(const Json& event, const std::string& times) {
    std::string text = compact_json(event);
    text.insert(1, times + ",");
    sink_(std::exchange(first_, false) ? "\n" : ",\n");
    sink_(text);
  }

  void metadata(const char* name, bool on_device, std::int64_t tid, Json args) {
    emit({{"ph", "M"}, {"name", name}, {"pid", pid(on_device)}, {"tid", tid}, {"args", args}},
         "\"ts\":0");
  }

  void name_rows() {
    const std::string rank = timeline_.rank ? fmt::format("rank {} ", *timeline_.rank) : "";
    for (const bool on_device : {false, true}) {
      const std::string label = on_device ? timeline_.device_name : "host " + timeline_.host;
      metadata("process_name", on_device, 0, {{"name", rank + label}});
      metadata("process_sort_index", on_device, 0, {{"sort_index", on_device ? 0 : 1}});
    }
    for (const Row& row : timeline_.rows) {
      metadata("thread_name", row.on_device, row.id, {{"name", row.name}});
      metadata("thread_sort_index", row.on_device, row.id, {{"sort_index", row.id}});
    }
  }

  void slice(const Span& span) {
    const Row& row = timeline_.rows[span.row];
    Json args = Json::object();
    if (span.external_id != 0) args["External id"] = span.external_id;
    if (span.correlation != 0) args["correlation"] = span.correlation;
    // HolisticTraceAnalysis counts whatever has a stream as work.
    if (span.is_device_work()) {
      args["device"] = timeline_.device_index;
      args["stream"] = row.id;
      if (const auto found = awaited_.find(span.correlation); found != awaited_.end())
        args["waits for"] = found->second;
    }
    if (span.detail >= 0) add_detail(args, timeline_.details[span.detail], span.duration_ns());
    emit({{"ph", "X"},
          {"cat", category_of(span.kind)},
          {"name", timeline_.names[span.name]},
          {"pid", pid(row.on_device)},
          {"tid", row.id},
          {"args", std::move(args)}},
         fmt::format(R"("ts":{},"dur":{})", format_microseconds(span.start_ns),
                     format_microseconds(span.duration_ns())));
  }

  void arrow(const Span& span, bool tail) {
    const Row& row = timeline_.rows[span.row];
    Json event{{"ph", tail ? "s" : "f"},    {"id", span.correlation}, {"cat", "ac2g"},
               {"pid", pid(row.on_device)}, {"tid", row.id},          {"name", "ac2g"}};
    if (!tail) event["bp"] = "e";
    emit(event, "\"ts\":" + format_microseconds(span.start_ns));
  }

  const Timeline& timeline_;
  const ByteSink& sink_;
  std::unordered_map<std::int64_t, std::vector<std::int64_t>> awaited_;  // by correlation
  bool first_ = true;
};

}  // namespace

void write_chrome_trace(const Timeline& timeline, const ByteSink& sink) {
  Json head{{"schemaVersion", 1}, {kProducerKey, kProducer}};
  if (timeline.rank) {
    head["distributedInfo"] = {{"backend", timeline.backend},
                               {"rank", *timeline.rank},
                               {"world_size", or_null(timeline.world_size)}};
  }
  head["deviceProperties"] = {{{"id", timeline.device_index}, {"name", timeline.device_name}}};
  head["host_name"] = timeline.host;
  head["displayTimeUnit"] = "ms";
  head["baseTimeNanoseconds"] = timeline.base_time_ns;
  head["traceEvents"] = Json::array();
  // Indented, because HolisticTraceAnalysis finds the rank only with a space after the colon.
  const std::string text = pretty_json(head);
  const std::size_t events_end = text.rfind(']');
  sink(std::string_view(text).substr(0, events_end));
  EventWriter(timeline, sink).write_all();
  sink(std::string_view(text).substr(events_end));
}

std::string gzipped_chrome_trace(const Timeline& timeline) {
  std::string packed;
  Deflater deflater([&](std::string_view bytes) { packed += bytes; });
  write_chrome_trace(timeline, [&](std::string_view bytes) { deflater.write(bytes); });
  deflater.finish();
  return packed;
}

std::string trace_file_name(int rank, std::string_view label) {
  return fmt::format("profile.rank_{}.{}.chrome_trace.json.gz", rank, label);
}

}  // namespace overlap::traces
