#include "traces/analysis/calls.h"

#include <map>
#include <tuple>

#include "traces/names.h"

namespace overlap::traces {
namespace {

/// The metadata is surest. A kernel's own name is least so: NCCL runs all_to_all in "SendRecv".
CallKind kind_of_call(const std::string& kernel, const Detail& detail) {
  if (const auto& info = detail.collective; info && !is_peer_copy(kernel)) {
    const std::string name = collective_named_in(info->name);
    return {name.empty() ? info->name : name,
            info->bytes,
            info->dtype,
            info->group_size,
            info->group,
            info->bus_factor,
            info->group_description};
  }
  if (is_peer_copy(kernel)) return {std::string(kPeerCopy), detail.bytes};
  std::string name = collective_named_in(detail.origin.call);
  if (name.empty() && KernelClassifier().is_communication(kernel)) {
    name = collective_named_in(kernel);
  }
  return {name.empty() ? function_name(kernel) : name};
}

}  // namespace

bool CallKind::operator<(const CallKind& other) const {
  return std::tie(collective, bytes, dtype, group_size, group) <
         std::tie(other.collective, other.bytes, other.dtype, other.group_size, other.group);
}

std::string CallKind::group_label() const {
  if (!group_description.empty() && group_description != "undefined") return group_description;
  return group.empty() ? collective : group;
}

Calls find_calls(const Timeline& timeline, const Activity& activity, const Steps& steps,
                 std::vector<std::int32_t>& of_work) {
  Calls result;
  of_work.assign(activity.work.size(), -1);
  std::map<CallKind, std::int32_t> numbers;
  std::map<std::pair<std::int32_t, std::int32_t>, std::int32_t> by_name_and_detail;
  std::map<std::int32_t, std::size_t> last_on_row;
  for (std::size_t i = 0; i < activity.work.size(); ++i) {
    const Span& span = *activity.work[i];
    if (span.kind != SpanKind::communication) continue;
    const auto [seen, is_new] = by_name_and_detail.try_emplace({span.name, span.detail});
    if (is_new) {
      CallKind kind = kind_of_call(timeline.names[span.name], timeline.detail_of(span));
      const auto [entry, added] = numbers.try_emplace(kind, numbers.size());
      if (added) result.kinds.push_back(std::move(kind));
      seen->second = entry->second;
    }
    const Call call{.start_ns = span.start_ns,
                    .end_ns = span.end_ns,
                    .time_ns = span.duration_ns(),
                    .hidden_ns = activity.compute.length_within(span),
                    .kind = seen->second,
                    .step = steps.of_work[i],
                    .span = static_cast<std::int32_t>(&span - timeline.spans.data())};
    // Each kernel of a split call carries the whole call's size, which must count once.
    const auto last = last_on_row.find(span.row);
    if (last != last_on_row.end() && span.external_id != 0 && result.kinds[call.kind].bytes &&
        result.kinds[call.kind].collective != kPeerCopy) {
      Call& open = result.calls[last->second];
      if (open.kind == call.kind && open.step == call.step && open.end_ns <= call.start_ns &&
          timeline.spans[open.span].external_id == span.external_id) {
        of_work[i] = static_cast<std::int32_t>(last->second);
        open.end_ns = call.end_ns;
        open.time_ns += call.time_ns;
        open.hidden_ns += call.hidden_ns;
        continue;
      }
    }
    last_on_row[span.row] = result.calls.size();
    of_work[i] = static_cast<std::int32_t>(result.calls.size());
    result.calls.push_back(call);
  }
  return result;
}

}  // namespace overlap::traces
