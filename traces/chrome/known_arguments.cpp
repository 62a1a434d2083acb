#include "traces/chrome/known_arguments.h"

#include <algorithm>
#include <unordered_set>

#include "traces/chrome/json_text.h"

namespace overlap::traces {
namespace {

using ArgumentKeys = std::unordered_set<std::string_view>;

/// Calls `take(key, value)` with each member's text.
template <class Take>
void for_each_json_member(std::string_view object, Take take) {
  const auto next_value = [&] {
    object.remove_prefix(std::min(object.find_first_not_of(",: \t\r\n"), object.size()));
    const std::string_view value = object.substr(0, ValueScanner().length_in(object).value_or(0));
    object.remove_prefix(value.size());
    return value;
  };
  object.remove_prefix(1);
  for (std::string_view key = next_value(); key.starts_with('"'); key = next_value())
    take(unquoted(key), next_value());
}

bool is_known_argument(std::string_view key, std::string_view value) {
  static const ArgumentKeys numbers{
      // What ties events together
      "External id", "external id", "correlation", "Sequence number", "Fwd thread id", "Ev Idx",
      "Record function id", "Python id", "Python parent id", "Python module id", "cbid", "cid",
      "wait_on_stream", "wait_on_cuda_event_record_corr_id", "wait_on_cuda_event_id", "waits for",
      // Ops and kernels
      "Input Dims", "Input dims", "Input Strides", "device", "Device", "context", "stream",
      "queued", "grid", "block", "registers per thread", "shared memory", "blocks per SM",
      "warps per SM", "est. achieved occupancy %", "graph id", "graph node id", "num_warps",
      "num_stages", "flops", "TFLOP/s", "m, n, k",
      // Copies and memory
      "bytes", "size", "memory bandwidth (GB/s)", "Bytes", "Device Type", "Device Id",
      "Total Allocated", "Total Reserved",
      // Collectives
      "In msg nelems", "Out msg nelems", "In split size", "Out split size", "Group size", "Rank",
      "Src Rank", "Dst Rank", "Seq", "Global rank start", "Global rank stride",
      "Process Group Ranks", "algbw (GB/s)", "busbw (GB/s)"};
  static const ArgumentKeys names{"Collective name",
                                  "Process Group Name",
                                  "Process Group Description",
                                  "dtype",
                                  "Input type",
                                  "module",
                                  "Module Hierarchy",
                                  "pass",
                                  "kernel",
                                  "kernel_name",
                                  "kernel_file",
                                  "kernel_backend",
                                  "kind",
                                  "cuda_sync_kind",
                                  "Call stack"};
  if (numbers.contains(key)) {
    const bool is_bare_number = value[0] == '-' || (value[0] >= '0' && value[0] <= '9');
    return is_bare_number || is_only_numbers(value);
  }
  return names.contains(key) && value.find('{') == value.npos;
}

bool is_known_metadata(const Event& event, std::string_view key, std::string_view value) {
  return event.name == "thread_name" ? key == "name" && value.starts_with('"')
                                     : key == "sort_index" && integer_in(value);
}

/// Tools write their log's messages as marks, so only PyTorch's own keep their names.
bool keeps_its_name(const Event& event) {
  static const ArgumentKeys marks{"[memory]", "[OutOfMemory]", "Record Window End",
                                  "Iteration Start: PyTorch Profiler"};
  return (event.phase != "i" && event.phase != "I" && event.phase != "n") ||
         marks.contains(event.name);
}

void append_member(std::string& out, std::string_view key, std::string_view value) {
  if (!out.ends_with('{')) out += ',';
  out.append("\"").append(key).append("\":").append(value);
}

}  // namespace

void append_known_members(std::string& out, const Event& event) {
  const auto take_argument = [&](std::string_view key, std::string_view value) {
    // A counter's arguments are its series.
    const bool known = event.phase == "M"   ? is_known_metadata(event, key, value)
                       : event.phase == "C" ? value[0] != '"' && is_only_numbers(value)
                                            : is_known_argument(key, value);
    if (known) append_member(out, key, value);
  };
  for_each_json_member(event.text, [&](std::string_view key, std::string_view value) {
    if (key == "args" && value.starts_with('{')) {
      out += ",\"args\":{";
      for_each_json_member(value, take_argument);
      out += '}';
    } else if (key == "name" && value.starts_with('"')) {
      append_member(out, key, keeps_its_name(event) ? value : "\"mark\"");
    } else if ((key == "cat" && value.starts_with('"')) ||
               ((key == "bp" || key == "s") && value.size() == 3)) {
      append_member(out, key, value);
    }
  });
}

}  // namespace overlap::traces
