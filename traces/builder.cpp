#include "traces/builder.h"

#include <algorithm>
#include <map>
#include <utility>

#include "support/error.h"
#include "traces/chrome/json_text.h"

namespace overlap::traces {
namespace {

constexpr std::int32_t kMaxRows = 100'000;
/// Between a GEMM's shapes and its types, which are kept as one text.
constexpr char kBeforeTypes = '\0';

}  // namespace

std::int32_t TraceBuilder::row(bool on_device, std::string_view process, std::string_view thread) {
  key_.assign(on_device ? "d" : "h").append(process).append("\n").append(thread);
  const std::int32_t number = row_numbers_(key_);
  if (number < std::ssize(trace.timeline.rows)) return number;
  if (number >= kMaxRows)
    throw bad_input("too large: it has over {} threads and streams", kMaxRows);
  trace.timeline.rows.push_back(
      {std::string(thread), on_device, integer_in(thread).value_or(number), std::string(process)});
  return number;
}

void TraceBuilder::note_time(std::int64_t start_ns, std::int64_t end_ns) {
  trace.first_ns = std::min(trace.first_ns.value_or(start_ns), start_ns);
  trace.last_ns = std::max(trace.last_ns.value_or(end_ns), end_ns);
}

void TraceBuilder::add_work(Place place, std::string_view name, bool is_copy, std::int32_t detail,
                            std::int64_t correlation, std::int64_t external_id) {
  const std::size_t number = work_names_(name);
  if (number == named_work_.size()) {
    named_work_.emplace_back(trace.timeline.intern(name),
                             is_copy ? is_peer_copy(name) : classifier_.is_communication(name));
  }
  const auto [interned, communicates] = named_work_[number];
  const SpanKind otherwise = is_copy ? SpanKind::memory : SpanKind::compute;
  work_.push_back({place.start_ns, place.end_ns, correlation, external_id, interned, place.row,
                   detail, communicates ? SpanKind::communication : otherwise});
}

void TraceBuilder::keep(Place place, std::string_view name, SpanKind kind) {
  trace.timeline.spans.push_back({.start_ns = place.start_ns,
                                  .end_ns = place.end_ns,
                                  .name = trace.timeline.intern(name),
                                  .row = place.row,
                                  .kind = kind});
}

void TraceBuilder::add_runtime_call(Place place, std::string_view name, std::int64_t correlation) {
  const std::size_t number = call_names_(name);
  if (number == call_effects_.size()) call_effects_.push_back(effect_of_call(name));
  if (call_effects_[number] > CallEffect::may_launch) {
    keep(place, name, SpanKind::waiting_call);
  } else if (call_effects_[number] == CallEffect::may_launch && correlation != 0) {
    host_.add_launch({correlation, place.start_ns, place.end_ns, place.row});
  }
}

void TraceBuilder::add_range(Place place, std::string_view name, bool annotation,
                             std::string_view input_dims, std::string_view input_types) {
  const bool is_step = is_step_name(name);
  if (is_step || ((annotation || name.starts_with("enumerate(")) && is_input_name(name)))
    keep(place, name, SpanKind::host_annotation);
  if (is_step) return;
  if (!is_only_numbers(input_dims)) input_dims = {};
  if (!input_dims.empty() && is_gemm_op(name))
    input_dims = key_.assign(input_dims).append(1, kBeforeTypes).append(input_types);
  host_.add_range(place.row, place.start_ns, place.end_ns, name, input_dims, annotation);
}

void TraceBuilder::add_described_call(Place place, std::int32_t detail) {
  host_.add_described_call(place.row, place.start_ns, place.end_ns, detail);
}

Detail TraceBuilder::with_origin(const Span& work, std::int32_t number) const {
  Detail result = own_details_[work.detail];
  if (number < 0) return result;
  const HostCalls::Origin& origin = host_.origin(number);
  if (work.kind == SpanKind::communication && !result.collective && origin.described >= 0)
    result.collective = own_details_[origin.described].collective;
  const std::string inputs = host_.text(origin.input_dims);
  const std::size_t types = inputs.find(kBeforeTypes);
  result.origin = {host_.text(origin.op), inputs.substr(0, types), host_.text(origin.annotation),
                   host_.text(origin.call)};
  if (types != inputs.npos && work.kind == SpanKind::compute)
    result.gemm = gemm_size(result.origin.op, result.origin.input_dims, inputs.substr(types + 1));
  if (result.phase == StepPhase::other) result.phase = origin.phase;
  return result;
}

ImportedTrace TraceBuilder::finish() && {
  host_.resolve();
  Timeline& timeline = trace.timeline;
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
    if (launch == nullptr || std::exchange(last_launched, span.correlation) == span.correlation)
      continue;
    timeline.spans.push_back({.start_ns = launch->start_ns,
                              .end_ns = launch->end_ns,
                              .correlation = span.correlation,
                              .name = launch_name,
                              .row = launch->row,
                              .kind = SpanKind::launch});
  }
  return std::move(trace);
}

}  // namespace overlap::traces
