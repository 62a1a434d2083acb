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
  if (last_row_ >= 0) {
    const Row& last = trace.timeline.rows[last_row_];
    if (last.on_device == on_device && last.name == thread && last.process == process)
      return last_row_;
  }
  key_.assign(on_device ? "d" : "h").append(process).append("\n").append(thread);
  const std::int32_t number = last_row_ = row_numbers_(key_);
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

void TraceBuilder::add_work(RowInterval place, std::string_view name, bool is_copy,
                            std::int32_t detail, std::int64_t correlation,
                            std::int64_t external_id) {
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

void TraceBuilder::keep(RowInterval place, std::string_view name, SpanKind kind) {
  trace.timeline.spans.push_back({.start_ns = place.start_ns,
                                  .end_ns = place.end_ns,
                                  .name = trace.timeline.intern(name),
                                  .row = place.row,
                                  .kind = kind});
}

const TraceBuilder::CallName& TraceBuilder::call_named(std::string_view name) {
  const std::int32_t number = host_.number_of(name);
  if (number >= std::ssize(call_names_)) call_names_.resize(number + 1);
  if (call_names_[number].number < 0) {
    call_names_[number] = {.number = number,
                           .effect = effect_of_call(name),
                           .gloo_runs = name.starts_with("gloo:"),
                           .gloo_issues = name.starts_with("c10d::"),
                           .marks_collective = name.starts_with("nccl:"),
                           .is_step = is_step_name(name),
                           .loads_batch = name.starts_with("enumerate(") && is_input_name(name),
                           .is_gemm = is_gemm_op(name),
                           .ends_gradient = name == kAccumulateGrad};
  }
  return call_names_[number];
}

void TraceBuilder::add_runtime_call(RowInterval place, std::string_view name,
                                    std::int64_t correlation) {
  const CallName& call = call_named(name);
  uses_gpu_ = true;
  host_.add_call(place, call.number, FrameKind::runtime);
  if (call.effect > CallEffect::may_launch) {
    keep(place, name, SpanKind::waiting_call);
  } else if (call.effect == CallEffect::may_launch && correlation != 0) {
    host_.add_launch({correlation, place.start_ns, place.end_ns, place.row});
  }
}

void TraceBuilder::add_range(RowInterval place, std::string_view name, bool annotation,
                             std::string_view input_dims, std::string_view input_types) {
  const CallName& call = call_named(name);
  if (!is_only_numbers(input_dims)) input_dims = {};
  if (call.gloo_runs || call.gloo_issues) {
    (call.gloo_runs ? gloo_runs_ : gloo_issues_)
        .push_back({place, std::string(name), std::string(input_dims), std::string(input_types)});
    if (call.gloo_runs) return;  // It may outlast the calls that follow it, and encloses none.
  }
  if (call.ends_gradient && !input_dims.empty()) add_gradient(place, input_dims, input_types);
  uses_gpu_ = uses_gpu_ || call.marks_collective;
  // Older releases of PyTorch record steps and the DataLoader as ops.
  const bool is_annotation = call.is_step || (annotation && !call.marks_collective);
  if (is_annotation || call.loads_batch) keep(place, name, SpanKind::host_annotation);
  if (!input_dims.empty() && call.is_gemm)
    input_dims = key_.assign(input_dims).append(1, kBeforeTypes).append(input_types);
  host_.add_call(place, call.number, is_annotation ? FrameKind::annotation : FrameKind::op,
                 input_dims);
}

void TraceBuilder::add_gradient(RowInterval place, std::string_view dims, std::string_view types) {
  const std::int32_t sized = detail(key_.assign(kAccumulateGrad).append(dims).append(types), [&] {
    return Detail{.bytes = elements_in(dims) * element_bytes(dtype_of_input(types, 0)).value_or(0)};
  });
  if (const std::int64_t bytes = own_details_[sized].bytes.value_or(0); bytes > 0)
    trace.timeline.gradients.push_back({place.end_ns, bytes, place.row});
}

void TraceBuilder::add_python_call(RowInterval place, std::string_view name) {
  // "<built-in method item of Tensor object at 0x7f16>" is one function, whatever its object.
  if (name.starts_with('<')) {
    const std::size_t end = std::min(name.find(" at 0x"), name.find(" of pybind11_"));
    if (end != name.npos) name = key_.assign(name.substr(0, end)).append(">");
  }
  host_.add_call(place, host_.number_of(name),
                 name == "Python GC" ? FrameKind::op : FrameKind::python);
}

void TraceBuilder::add_described_call(RowInterval place, std::string_view name,
                                      std::int32_t detail) {
  host_.add_described_call(place, name, detail);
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

void TraceBuilder::add_cpu_work(std::vector<HostCalls::Launch> tensor_ops) {
  Timeline& timeline = trace.timeline;
  // All threads of a process make one device.
  const auto device_row = [&](std::int32_t thread, std::string_view role) {
    const std::string process = timeline.rows[thread].process + " cpu";
    return row(true, process, fmt::format("{} {}", role, timeline.rows[thread].name));
  };
  // What gloo's own threads copy is part of a collective.
  std::set<std::int32_t> gloo_threads;
  for (const GlooEvent& run : gloo_runs_) gloo_threads.insert(run.place.row);
  for (const GlooEvent& issue : gloo_issues_) gloo_threads.erase(issue.place.row);
  std::erase_if(tensor_ops, [&](auto& op) { return gloo_threads.contains(op.row); });

  const std::int32_t no_detail = detail("", [] { return Detail(); });
  std::map<std::int32_t, std::int32_t> rows;
  std::map<std::int32_t, Span> by_origin;
  for (const HostCalls::Launch& op : tensor_ops) {
    const auto [like, is_new] = by_origin.try_emplace(op.origin, Span{.detail = no_detail});
    if (is_new) {
      timeline.details.push_back(with_origin(like->second, op.origin));
      like->second.detail = static_cast<std::int32_t>(timeline.details.size() - 1);
      like->second.name = timeline.intern(timeline.details.back().origin.op);
    }
    if (!rows.contains(op.row)) rows[op.row] = device_row(op.row, "ops");
    timeline.spans.push_back({.start_ns = op.start_ns,
                              .end_ns = op.end_ns,
                              .name = like->second.name,
                              .row = rows[op.row],
                              .detail = like->second.detail});
  }
  trace.kernels = std::ssize(tensor_ops) + std::ssize(gloo_runs_);

  std::vector<HostCalls::Launch> busy = std::move(tensor_ops);
  for (const GlooEvent& issue : gloo_issues_)
    busy.push_back({0, issue.place.start_ns, issue.place.end_ns, issue.place.row});
  std::ranges::sort(busy, {}, [](auto& work) { return std::pair(work.row, work.start_ns); });
  const auto issue_of_run = match_issues(gloo_issues_, gloo_runs_);
  for (std::size_t i = 0; i < gloo_runs_.size(); ++i) {
    const GlooEvent& run = gloo_runs_[i];
    const std::optional<std::size_t> issue = issue_of_run[i];
    const std::string& called_as = issue ? gloo_issues_[*issue].name : run.name;
    const bool is_p2p = run.name == "gloo:send" || run.name.starts_with("gloo:recv");
    const RowInterval place = is_p2p ? time_in_transfer(run, busy) : run.place;
    const std::int32_t sizes = detail(called_as + run.input_dims + run.input_types, [&] {
      return Detail{.collective = gloo_collective(run, called_as, gloo_group)};
    });
    work_.push_back({.start_ns = place.start_ns,
                     .end_ns = place.end_ns,
                     .correlation = issue ? static_cast<std::int64_t>(*issue) + 1 : 0,
                     .name = timeline.intern(run.name),
                     .row = device_row(place.row, "gloo"),
                     .detail = sizes,
                     .kind = SpanKind::communication});
  }
}

ImportedTrace TraceBuilder::finish() && {
  Timeline& timeline = trace.timeline;
  // Without the ops that issue collectives, compute was not recorded either.
  timeline.on_cpu = !gloo_runs_.empty() && !gloo_issues_.empty() && !uses_gpu_ && work_.empty() &&
                    trace.kernels == 0 && trace.foreign_categories.empty();
  if (!timeline.on_cpu) trace.host_collectives = std::ssize(gloo_runs_);
  if (timeline.on_cpu) {
    for (std::vector<GlooEvent>* events : {&gloo_issues_, &gloo_runs_})
      std::ranges::stable_sort(*events, {}, [](auto& event) { return event.place.start_ns; });
    std::int64_t correlation = 0;
    for (const GlooEvent& issue : gloo_issues_)
      host_.add_launch({++correlation, issue.place.start_ns, issue.place.end_ns, issue.place.row});
  }
  std::vector<HostCalls::Launch> tensor_ops = host_.resolve(timeline);
  if (timeline.on_cpu) add_cpu_work(std::move(tensor_ops));
  const std::int32_t launch_name = timeline.intern("launch");
  std::map<std::tuple<std::int32_t, std::int32_t, SpanKind>, std::int32_t> combined;
  timeline.spans.reserve(timeline.spans.size() + 2 * work_.size());
  std::int64_t last_launched = 0;
  for (; !work_.empty(); work_.pop_front()) {
    Span span = work_.front();
    const HostCalls::Launch* launch = host_.find_launch(span.correlation);
    const std::int32_t origin = launch != nullptr ? launch->origin : -1;
    const auto [entry, added] =
        combined.try_emplace({span.detail, origin, span.kind}, timeline.details.size());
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
