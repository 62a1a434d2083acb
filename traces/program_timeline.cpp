#include "traces/program_timeline.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "collectives/collective.h"
#include "program/order.h"
#include "support/text.h"

namespace overlap::traces {
namespace {

constexpr std::int32_t kHostRow =
    2;  // after the first two streams, and before the modules and the rest

/// As ProcessGroupNCCL names them.
const char* pytorch_collective_name(op::Primitive primitive) {
  constexpr std::array names{"allreduce",  "_allgather_base", "_reduce_scatter_base",
                             "all_to_all", "broadcast",       "reduce",
                             "gather",     "scatter",         "sendrecv"};
  return names[static_cast<std::size_t>(primitive)];
}

/// PyTorch too shortens a long list.
std::string ranks_text(const std::vector<int>& ranks) {
  constexpr std::size_t most = 30;
  if (ranks.empty()) return {};
  if (ranks.size() <= most) return fmt::format("[{}]", fmt::join(ranks, ", "));
  return fmt::format("[{}, ..., {}]", fmt::join(ranks.begin(), ranks.begin() + most - 1, ", "),
                     ranks.back());
}

/// `whole` is false where the op ran as several kernels: its work is then no one kernel's.
Detail detail_of(const Program& program, const OpSlice& slice, const SliceContext& context,
                 bool whole) {
  const Op& op = *slice.op;
  Detail detail{.module = op.module, .grid = slice.grid, .block = slice.block};
  if (!whole) return detail;
  if (const op::Communicate* call = op.communication()) {
    const ProcessGroup& group = program.groups[call->group];
    const int size =
        group.ranks.empty() ? context.group_size : static_cast<int>(group.ranks.size());
    const char* name = !call->to     ? "send"
                       : !call->from ? "recv"
                                     : pytorch_collective_name(call->primitive);
    detail.collective = {.name = name,
                         .dtype = pytorch_name(call->dtype()),
                         .in_count = call->from.count,
                         .out_count = call->to.count,
                         .group_size = size,
                         .group = group.ranks.empty()
                                      ? std::to_string(context.group_index)
                                      : fmt::format("{}:{}", group.name, group.ranks[0]),
                         .group_description = group.axis,
                         .bytes = call->bytes(),
                         .bus_factor = collectives::of(call->primitive).bus_factor(size),
                         .group_ranks = ranks_text(group.ranks)};
    return detail;
  }
  if (op.flops() > 0) detail.flops = op.flops();
  detail.bytes = op.bytes();
  if (const auto* gemm = std::get_if<op::Gemm>(&op.work))
    detail.gemm = {gemm->m * gemm->groups, gemm->n, gemm->k, pytorch_name(gemm->a.dtype)};
  return detail;
}

SpanKind kind_of(const OpSlice& slice) {
  if (slice.is_copy || std::holds_alternative<op::Copy>(slice.op->work)) return SpanKind::memory;
  return slice.op->communication() ? SpanKind::communication : SpanKind::compute;
}

/// Trace tools tell communication by a name like "nccl...Kernel", and copies by "Memcpy".
std::string slice_name(const OpSlice& slice, const SliceContext& context) {
  const SpanKind kind = kind_of(slice);
  if (kind == SpanKind::communication && !slice.name.starts_with("nccl")) {
    return fmt::format("ncclKernel_{} [{}]", slice.op->name(),
                       slice.name.empty() ? context.comm_library : slice.name);
  }
  if (!slice.name.empty()) return slice.name;
  return kind == SpanKind::memory ? "Memcpy DtoD" : slice.op->name();
}

void widen_to(Span& range, std::int64_t start_ns, std::int64_t end_ns) {
  range.start_ns = range.start_ns == 0 ? start_ns : std::min(range.start_ns, start_ns);
  range.end_ns = std::max(range.end_ns, end_ns);
}

StepPhase phase_of(Pass pass) {
  if (pass == Pass::forward) return StepPhase::forward;
  return pass == Pass::optimizer ? StepPhase::optimizer : StepPhase::backward;
}

/// `work` has the span of each slice.
void add_program_waits(Timeline& timeline, const Program& program,
                       const std::vector<OpSlice>& slices, const std::vector<Span>& work) {
  const Waits waits = Order(program).waits();
  std::map<std::pair<int, std::ptrdiff_t>, std::int64_t> last_slice;  // by iteration and op
  for (std::size_t i = 0; i < slices.size(); ++i) {
    const std::ptrdiff_t op = slices[i].op - program.ops.data();
    const bool is_first =
        last_slice.insert_or_assign({slices[i].iteration, op}, work[i].correlation).second;
    if (!is_first) continue;
    for (const int earlier : waits[op]) {
      const auto awaited = last_slice.find({slices[i].iteration, earlier});
      if (awaited != last_slice.end())
        timeline.waits.push_back({work[i].correlation, awaited->second, work[i].row});
    }
  }
}

/// A range for each run of neighbouring compute slices that share a pass and a module prefix.
void add_module_ranges(Timeline& timeline, const std::vector<OpSlice>& slices) {
  constexpr std::array passes{"forward", "backward", "recompute", "optimizer"};
  std::vector<std::string> open_names;
  std::vector<std::size_t> open_spans;
  int iteration = -1;
  for (const OpSlice& slice : slices) {
    if (slice.op->stream != kMainStream) continue;
    std::vector<std::string> names{passes[static_cast<int>(slice.op->pass)]};
    const std::string& module = slice.op->module;
    for (std::size_t end = 1; end <= module.size(); ++end) {
      if (end == module.size() || module[end] == '.') names.push_back(module.substr(0, end));
    }
    if (std::exchange(iteration, slice.iteration) != slice.iteration) open_names.clear();
    open_spans.resize(
        std::mismatch(names.begin(), names.end(), open_names.begin(), open_names.end()).first -
        names.begin());
    while (open_spans.size() < names.size()) {
      timeline.spans.push_back({.name = timeline.intern(names[open_spans.size()]),
                                .row = kHostRow + 1,
                                .kind = SpanKind::device_annotation});
      open_spans.push_back(timeline.spans.size() - 1);
    }
    for (const std::size_t span : open_spans)
      widen_to(timeline.spans[span], slice.start_ns, slice.end_ns);
    open_names = std::move(names);
  }
}

}  // namespace

void add_slices(Timeline& timeline, const Program& program, std::vector<OpSlice> slices,
                const SliceContext& context) {
  timeline.rows = {{"issuing thread", false, 1}, {"modules", true, 9}};
  const auto row_of = [](int stream) { return stream < kHostRow ? stream : stream + 2; };
  for (int i = 0; i < std::ssize(program.streams); ++i) {
    timeline.rows.insert(timeline.rows.begin() + row_of(i),
                         {program.streams[i].name + " stream", true, i < kHostRow ? 7 + i : 8 + i});
  }
  std::stable_sort(slices.begin(), slices.end(),
                   [](auto& a, auto& b) { return a.start_ns < b.start_ns; });
  std::map<std::int64_t, int> kernels_of;
  for (const OpSlice& slice : slices) kernels_of[slice.id] += slice.is_copy ? 0 : 1;
  // A collective that ran only copies was on the copy engines, and those copies are its kernels.
  const std::map<std::int64_t, int> real_kernels = kernels_of;
  for (OpSlice& slice : slices) {
    if (slice.op->communication() == nullptr || real_kernels.at(slice.id) > 0) continue;
    slice.is_copy = false;
    ++kernels_of[slice.id];
  }

  std::map<int, Span> iterations;
  std::map<std::int64_t, Span> host_ops;
  std::vector<Span> spans, work_spans;
  const bool trains =
      std::ranges::any_of(program.ops, [](const Op& op) { return op.pass == Pass::backward; });
  std::int64_t correlation = 0;
  for (const OpSlice& slice : slices) {
    const Span ids{.correlation = ++correlation, .external_id = slice.id};
    Span& work = spans.emplace_back(ids);
    widen_to(work, slice.start_ns, slice.end_ns);
    work.name = timeline.intern(slice_name(slice, context));
    work.row = row_of(slice.op->stream);
    work.kind = kind_of(slice);
    work.detail = static_cast<std::int32_t>(timeline.details.size());
    timeline.details.push_back(
        detail_of(program, slice, context, kernels_of[slice.id] == (slice.is_copy ? 0 : 1)));
    if (trains) timeline.details.back().phase = phase_of(slice.op->pass);
    work_spans.push_back(work);
    widen_to(iterations[slice.iteration], slice.start_ns, slice.end_ns);
    if (slice.launch_name.empty()) continue;

    Span& launch = spans.emplace_back(ids);
    widen_to(launch, slice.launch_start_ns, slice.launch_end_ns);
    launch.name = timeline.intern(slice.launch_name);
    launch.row = kHostRow;
    launch.kind = SpanKind::launch;
    Span& host_op = host_ops
                        .try_emplace(slice.id, Span{.external_id = slice.id,
                                                    .name = timeline.intern(slice.op->name()),
                                                    .row = kHostRow,
                                                    .kind = SpanKind::host_op})
                        .first->second;
    widen_to(host_op, launch.start_ns, launch.end_ns);
    widen_to(iterations[slice.iteration], launch.start_ns, launch.end_ns);
  }
  // Outer ranges go first: a viewer nests slices of equal length in the order that it meets them.
  for (auto& [index, range] : iterations) {
    range.name = timeline.intern(fmt::format("iteration {}", index));
    range.row = kHostRow;
    range.kind = SpanKind::host_annotation;
    timeline.spans.push_back(range);
  }
  for (const auto& [id, host_op] : host_ops) timeline.spans.push_back(host_op);
  timeline.spans.insert(timeline.spans.end(), spans.begin(), spans.end());
  add_program_waits(timeline, program, slices, work_spans);
  add_module_ranges(timeline, slices);
}

}  // namespace overlap::traces
