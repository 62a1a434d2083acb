#include "traces/analysis/file_analysis.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "support/encoding.h"
#include "support/input_files.h"
#include "support/text.h"
#include "traces/analysis/breakdown.h"
#include "traces/analysis/doubtful_kernels.h"
#include "traces/analysis/slowdown.h"
#include "traces/chrome/json_text.h"

namespace overlap::traces {
namespace {

constexpr std::size_t kListedExposedCalls = 10;
constexpr std::size_t kListedKernels = 20;
/// With less of the time overlapped, even compute at half its speed would change no answer much.
constexpr double kLeastOverlapToMeasure = 0.1;

double ratio(double above, double below) { return below > 0 ? above / below : NAN; }

BusyTimes busy_times(const OverlapTimes& times, bool has_work) {
  const auto if_busy = [&](std::int64_t ns) { return has_work ? Nanoseconds(ns) : Nanoseconds(); };
  return {times.comm_ns,
          times.compute_ns,
          times.overlap_ns,
          times.span_ns,
          if_busy(times.comm_ns - times.overlap_ns),
          if_busy(times.span_ns - times.busy_ns),
          times.share()};
}

std::vector<ExposedCall> most_exposed(const Timeline& timeline, std::int64_t first_ns,
                                      const Steps& steps, const Calls& calls) {
  const auto exposed = [](const Call& call) { return call.time_ns - call.hidden_ns; };
  std::vector<Call> longest(std::min(kListedExposedCalls, calls.calls.size()));
  std::partial_sort_copy(calls.calls.begin(), calls.calls.end(), longest.begin(), longest.end(),
                         [&](auto& a, auto& b) {
                           return std::pair(-exposed(a), a.start_ns) <
                                  std::pair(-exposed(b), b.start_ns);
                         });
  std::vector<ExposedCall> list;
  for (const Call& call : longest) {
    if (exposed(call) == 0) break;
    const Detail& detail = timeline.detail_of(timeline.spans[call.span]);
    std::string issuer = detail.origin.op;
    if (issuer.empty()) issuer = detail.module.empty() ? detail.origin.call : detail.module;
    list.push_back({calls.kinds[call.kind].collective, calls.kinds[call.kind].bytes,
                    call.step < 0 ? "" : steps.steps[call.step].name, call.start_ns - first_ns,
                    call.time_ns, exposed(call), issuer, detail.origin.annotation});
  }
  return list;
}

SlowedKernel slowed_kernel(const Timeline& timeline, const KernelSlowdown& kernel) {
  constexpr std::array reasons{"", "too few samples", "launch shape unknown", "its work varies"};
  const Detail& detail = timeline.detail_of(*kernel.example);
  SlowedKernel result{.kernel = timeline.names[kernel.example->name],
                      .grid = {detail.grid.begin(), detail.grid.end()},
                      .block = {detail.block.begin(), detail.block.end()},
                      .op = detail.origin.op,
                      .input_dims = shortened(detail.origin.input_dims, 200),
                      .alone_count = kernel.alone_count,
                      .beside_count = kernel.beside_count,
                      .slowdown = ratio(kernel.beside_ns, kernel.alone_ns),
                      .no_figure = reasons[static_cast<std::size_t>(kernel.verdict)]};
  if (kernel.verdict != KernelSlowdown::Verdict::measured) return result;
  result.alone_ns = kernel.alone_ns;
  result.beside_ns = kernel.beside_ns;
  result.slowdown_interval = kernel.interval;
  result.lost_ns = kernel.lost_ns();
  return result;
}

Interference interference_in(const Timeline& timeline, std::vector<KernelSlowdown> kernels) {
  std::ranges::stable_sort(kernels, std::greater(), [](const KernelSlowdown& kernel) {
    const bool measured = kernel.verdict == KernelSlowdown::Verdict::measured;
    return std::pair(measured, measured ? kernel.lost_ns() : kernel.beside_total_ns);
  });
  double alone_ns = 0, lost_ns = 0, measured_ns = 0, beside_ns = 0;
  std::int64_t measured = 0;
  std::vector<SlowedKernel> listed;
  for (const KernelSlowdown& kernel : kernels) {
    if (listed.size() < kListedKernels) listed.push_back(slowed_kernel(timeline, kernel));
    beside_ns += kernel.beside_total_ns;
    if (kernel.verdict != KernelSlowdown::Verdict::measured) continue;
    ++measured;
    alone_ns += kernel.alone_ns * kernel.beside_count;
    lost_ns += kernel.lost_ns();
    measured_ns += kernel.beside_total_ns;
  }
  return {ratio(alone_ns + lost_ns, alone_ns),
          measured > 0 ? lost_ns : NAN,
          kernels.size(),
          measured,
          ratio(measured_ns, beside_ns),
          std::move(listed)};
}

DeviceTimes device_times(const Timeline& timeline, const DeviceActivity& device) {
  const auto is_kernel = [&](const Span* span) {
    return span->kind != SpanKind::memory &&
           !(span->kind == SpanKind::communication && is_peer_copy(timeline.names[span->name]));
  };
  // A merged trace has names such as "[TP01] 1".
  return {{busy_times(device.times(), true)},
          integer_in(device.name.substr(device.name.rfind(' ') + 1)),
          std::ranges::count_if(device.work, is_kernel)};
}

/// Devices' steps are the same where their names and the order of those are.
void add_step_times(Steps& all, const Steps& own) {
  std::multimap<std::string, std::size_t> unmatched;
  for (std::size_t i = 0; i < all.steps.size(); ++i) unmatched.emplace(all.steps[i].name, i);
  for (const Step& step : own.steps) {
    const auto first = unmatched.lower_bound(step.name);
    if (first == unmatched.end() || first->first != step.name) {
      all.steps.push_back(step);
      continue;
    }
    Step& same = all.steps[first->second];
    same.times += step.times;
    same.has_work = same.has_work || step.has_work;
    unmatched.erase(first);
  }
}

void note_late_ends(RankRecord& record) {
  for (const Node& node : record.graph.nodes) {
    if (!node.opens_call) continue;
    Call& call = record.calls.calls[node.call];
    call.late_ns = std::max<std::int64_t>(call.time_ns - std::llround(node.length()), 0);
  }
}

std::string foreign_work(const ImportedTrace& trace) {
  return printable(shortened(
      join({trace.foreign_categories.begin(), trace.foreign_categories.end()}, ", "), 120));
}

std::string why_nothing_to_analyze(const ImportedTrace& trace, const TraceCase& found) {
  if (found.compute_ns > 0 || found.comm_ns > 0) return {};
  if (!trace.foreign_categories.empty()) {
    return fmt::format(
        "Nothing to analyse: the work is of an accelerator that overlap does not know ({}). Record "
        "a job on NVIDIA, AMD or Intel GPUs.",
        foreign_work(trace));
  }
  if (trace.whole_graphs > 0) {
    return "Nothing to analyse: CUDA graphs were recorded without their kernels. Record with `nsys "
           "profile --trace=cuda,nvtx --cuda-graph-trace=node`.";
  }
  if (trace.kernels > 0) {
    return "Nothing to analyse: the profiler lost the times of all kernels. Record again, with "
           "fewer steps and no other profiler running.";
  }
  const std::string lack = fmt::format("Nothing to analyse: {} was recorded.",
                                       found.has_work() ? "no kernel" : "no device work");
  if (!trace.is_chrome) return lack + " Record whole steps with `nsys profile --trace=cuda,nvtx`.";
  if (trace.timeline.backend == "gloo")
    return lack + " This job ran on gloo, and no collective was recorded. Record whole steps.";
  return lack +
         " Record whole steps on a GPU, with activities=[ProfilerActivity.CPU, "
         "ProfilerActivity.CUDA].";
}

std::vector<std::string> trace_warnings(const ImportedTrace& trace, const TraceCase& found) {
  std::vector<std::string> warnings;
  if (!trace.foreign_categories.empty()) {
    warnings.push_back(
        fmt::format("work of an accelerator that overlap does not know ({}) is not counted.",
                    foreign_work(trace)));
  }
  if (!trace.timeline.on_cpu &&
      found.overlap_ns - found.early_launch_ns > kLeastOverlapToMeasure * found.span_ns &&
      !(found.interference.kernels_measured > 0)) {
    warnings.emplace_back(
        "no kernel ran often enough both alone and beside a collective to show what overlap costs "
        "compute, so less may be hidden than is overlapped. Record more steps, with "
        "record_shapes=True.");
  }
  std::vector<std::string> names;
  for (const DoubtfulKernel& doubtful : found.doubtful_kernels)
    names.push_back(printable(shortened(doubtful.kernel, 80)));
  std::ranges::sort(names);
  if (!names.empty()) {
    warnings.push_back(fmt::format(
        "kernels that look like collectives were counted as compute: {}. If they communicate, "
        "name them with --comm-pattern.",
        some_of(names, 3)));
  }
  if (trace.whole_graphs > 0) {
    warnings.push_back(
        fmt::format("the kernels of {} were not recorded, and count as idle time. Profile with "
                    "--cuda-graph-trace=node.",
                    plural(trace.whole_graphs, "CUDA graph")));
  }
  if (trace.host_collectives > 0 && !(found.comm_ns > 0)) {
    warnings.emplace_back(
        "this job computes on a GPU and communicates with gloo, whose collectives count as the "
        "CPU's time and not as communication. With backend=\"nccl\" they run on the GPU.");
  }
  if (trace.unplaced > 0) {
    warnings.push_back(fmt::format("left out {} whose times the profiler lost.",
                                   plural(trace.unplaced, "device record")));
  }
  return warnings;
}

}  // namespace

std::vector<CollectiveTotal> collective_totals(const std::vector<RankRecord>& devices) {
  struct Total {
    std::int64_t count = 0, time_ns = 0, hidden_ns = 0, fastest_ns = INT64_MAX;
    std::optional<std::int64_t> waiting_ns;
  };
  std::map<CallKind, Total> totals;
  for (const RankRecord& device : devices) {
    std::vector<Total*> total_of;
    for (CallKind kind : device.calls.kinds) {
      kind.group.clear();
      total_of.push_back(&totals[kind]);
    }
    for (const Call& call : device.calls.calls) {
      Total& total = *total_of[call.kind];
      const std::int64_t waiting_ns = std::min(call.waiting_ns, call.time_ns);
      ++total.count;
      total.fastest_ns = std::min(total.fastest_ns, call.time_ns - waiting_ns);
      total.time_ns = saturating_sum(total.time_ns, call.time_ns);
      total.hidden_ns = saturating_sum(total.hidden_ns, call.hidden_ns);
      if (call.match >= 0)
        total.waiting_ns = saturating_sum(total.waiting_ns.value_or(0), waiting_ns);
    }
  }
  std::vector<CollectiveTotal> list;
  for (const auto& [kind, total] : totals) {
    const double bytes = kind.bytes.value_or(0);
    const double bus_bytes = bytes * kind.bus_factor.value_or(0);
    const std::int64_t moving_ns = total.time_ns - total.waiting_ns.value_or(0);
    const auto rate = [](double moved, std::int64_t ns) {
      return moved > 0 ? ratio(moved, ns) : NAN;
    };
    list.push_back({.collective = kind.collective,
                    .bytes = kind.bytes,
                    .dtype = kind.dtype,
                    .group_size = kind.group_size > 0 ? Count(kind.group_size) : Count(),
                    .count = total.count,
                    .time_ns = total.time_ns,
                    .waiting_ns = total.waiting_ns,
                    .exposed_ns = total.time_ns - total.hidden_ns,
                    .timeline_overlap = ratio(total.hidden_ns, total.time_ns),
                    .algbw_GBps = rate(bytes * total.count, moving_ns),
                    .busbw_GBps = rate(bus_bytes * total.count, moving_ns),
                    .best_busbw_GBps = rate(bus_bytes, total.fastest_ns)});
  }
  std::ranges::stable_sort(list, {}, [](const CollectiveTotal& total) { return -total.time_ns; });
  return list;
}

Nullable<TimelineSample> sample_timeline(const Timeline& timeline, const Activity& activity,
                                         const Steps& steps) {
  const Strip strip = sample_strip(activity, steps);
  if (strip.compute.empty()) return {};
  return TimelineSample{strip.step,
                        saturating_sum(timeline.base_time_ns, strip.start_ns),
                        strip.span_ns,
                        0,
                        {strip.compute.begin(), strip.compute.end()},
                        {strip.comm.begin(), strip.comm.end()}};
}

Overall overall_of(const std::vector<TraceCase>& cases) {
  double comm = 0, hidden = 0, span = 0, files = 0, lost = NAN, doubtful = 0;
  for (const TraceCase& file : cases) {
    for (const DoubtfulKernel& kernel : file.doubtful_kernels) doubtful += kernel.time_ns;
    if (!file.has_work() || !(file.comm_ns > 0)) continue;
    comm += file.comm_ns;
    hidden += file.overlap_ns;
    span += file.span_ns;
    if (file.early_launch_ns > 0) lost = std::fmax(lost, 0) + file.early_launch_ns;
    if (file.interference.lost_ns > 0) lost = std::fmax(lost, 0) + file.interference.lost_ns;
    ++files;
  }
  return {files,
          ratio(hidden, comm),
          std::round(ratio(comm - hidden, files)),
          ratio(comm - hidden, span),
          ratio(hidden - lost, comm),
          std::round(ratio(doubtful, cases.size()))};
}

FileAnalysis analyse_trace(const std::string& file, const ImportedTrace& trace,
                           const std::optional<NamePattern>& step_pattern) {
  const Timeline& timeline = trace.timeline;
  const std::vector<DeviceActivity> devices = by_device(timeline);
  const bool has_work = !devices[0].work.empty();
  const Recording recording{file,           timeline.rank,       timeline.world_size,
                            timeline.host,  trace.written_by_us, timeline.base_time_ns,
                            trace.first_ns, trace.last_ns,       timeline.on_cpu};
  const char* absence = trace.foreign_categories.empty() ? "none" : "unknown accelerator";
  FileAnalysis analysis{.result = {{},
                                   file,
                                   timeline.rank,
                                   timeline.world_size,
                                   timeline.host,
                                   has_work ? "counted" : absence,
                                   trace.kernels},
                        .is_chrome = trace.is_chrome};
  TraceCase& result = analysis.result;
  const std::int64_t first_ns =
      std::ranges::min_element(devices, {}, &Activity::first_ns)->first_ns;
  OverlapTimes times;
  Steps all_steps;
  std::vector<KernelSlowdown> all_slowdowns;
  for (const DeviceActivity& device : devices) {
    const Steps steps = find_steps(timeline, device, step_pattern);
    std::vector<KernelSlowdown> slowdowns = kernel_slowdowns(timeline, device);
    std::vector<std::int32_t> call_of_work;
    RankRecord& record = analysis.devices.emplace_back(RankRecord{recording, devices.size() > 1});
    record.calls = find_calls(timeline, device, steps, call_of_work);
    record.graph =
        build_graph({timeline, device, steps, call_of_work, slowdowns, trace.written_by_us});
    if (timeline.on_cpu) note_late_ends(record);
    for (const Step& step : steps.steps) record.step_names.push_back(step.name);
    times += device.times();
    result.early_launch_ns = result.early_launch_ns.or_else(0) + early_launch_ns(device);
    if (has_work) result.devices.push_back(device_times(timeline, device));
    if (record.is_device) {
      const double number = result.devices.back().device.or_else(&device - devices.data());
      record.rank = static_cast<int>(std::clamp<double>(number, 0, INT32_MAX));
    }
    add_breakdown(result, record, device.compute);
    std::ranges::move(slowdowns, std::back_inserter(all_slowdowns));
    std::ranges::move(most_exposed(timeline, first_ns, steps, record.calls),
                      std::back_inserter(result.most_exposed));
    if (&device == devices.data()) result.timeline = sample_timeline(timeline, device, steps);
    add_step_times(all_steps, steps);
  }
  static_cast<BusyTimes&>(result) = busy_times(times, has_work);
  for (const Step& step : all_steps.steps)
    result.steps.push_back({{busy_times(step.times, step.has_work)},
                            step.name,
                            step.host_end_ns - step.host_start_ns});
  std::ranges::stable_sort(result.most_exposed, {}, [](auto& call) { return -call.exposed_ns; });
  result.most_exposed.resize(std::min(result.most_exposed.size(), kListedExposedCalls));
  result.doubtful_kernels = doubtful_kernels(timeline, devices);
  result.interference = interference_in(timeline, std::move(all_slowdowns));
  analysis.nothing_to_analyze = why_nothing_to_analyze(trace, result);
  if (analysis.nothing_to_analyze.empty()) analysis.warnings = trace_warnings(trace, result);
  if (step_pattern && result.steps.empty())
    analysis.warnings.emplace_back(
        "no annotation matches --step-pattern, so the whole trace stands as one step.");
  return analysis;
}

}  // namespace overlap::traces
