#include "traces/names.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "collectives/collective.h"
#include "program/dtype.h"
#include "support/error.h"
#include "support/text.h"
#include "support/units.h"

namespace overlap::traces {
namespace {

constexpr std::string_view kAnonymous = "(anonymous namespace)::";
constexpr std::string_view kDecimalDigits = "0123456789";

bool take_prefix(std::string_view& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  if (found) text.remove_prefix(prefix.size());
  return found;
}

bool take_all(std::string_view& text, std::string_view characters) {
  const std::size_t count = std::min(text.find_first_not_of(characters), text.size());
  text.remove_prefix(count);
  return count > 0;
}

bool starts_with_library(std::string_view name) {
  return name.starts_with("nccl") || name.starts_with("rccl") || name.starts_with("msccl");
}

bool is_library_kernel(std::string_view name) {
  if (std::string_view rest = name; take_prefix(rest, "void") && take_all(rest, " \t\n\r\f\v")) {
    name = rest;
  }
  if (std::string_view rest = name; take_prefix(rest, "_zn") || take_prefix(rest, "_z")) {
    if (take_all(rest, kDecimalDigits) && starts_with_library(rest)) return true;
  }
  while (!starts_with_library(name)) {
    if (take_prefix(name, kAnonymous)) continue;
    if (!take_all(name, "abcdefghijklmnopqrstuvwxyz0123456789_") || !take_prefix(name, "::")) {
      return false;
    }
  }
  return true;
}

std::string letters_of(std::string_view name) {
  std::string letters = lowercase(name);
  std::erase(letters, '_');
  return letters;
}

std::optional<std::int64_t> element_bytes(const std::string& dtype) {
  for (const DType known : all_dtypes()) {
    if (dtype == pytorch_name(known)) return size_of(known);
  }
  if (dtype == "Bool" || dtype.starts_with("Float8_") || dtype.starts_with("Float4_")) return 1;
  if (dtype == "Short" || dtype == "UInt16") return 2;
  if (dtype == "ComplexHalf") return 4;
  if (dtype == "ComplexFloat") return 8;
  if (dtype == "ComplexDouble") return 16;
  return std::nullopt;
}

}  // namespace

bool KernelClassifier::is_communication(std::string_view kernel) const {
  return is_library_kernel(lowercase(kernel)) ||
         std::ranges::any_of(patterns_, [&](auto& pattern) { return pattern.is_found_in(kernel); });
}

std::string function_name(std::string_view kernel) {
  take_prefix(kernel, "void ");
  std::string name;
  while (!kernel.empty() && (name.empty() || (kernel[0] != '<' && kernel[0] != '('))) {
    name += kernel[0];
    kernel.remove_prefix(1);
    if (name == "(" && take_prefix(kernel, kAnonymous.substr(1))) name.clear();
    take_prefix(kernel, kAnonymous);
  }
  return std::string(trim(name));
}

bool looks_like_collective(std::string_view kernel) {
  constexpr std::array signs{"allreduce", "allgather",         "reducescatter", "alltoall",
                             "all2all",   "crossdevicereduce", "sendrecv",      "multimem",
                             "nvshmem",   "userbuffers",       "deepep",        "oneccl",
                             "hccl"};
  const std::string letters = letters_of(function_name(kernel));
  return std::any_of(signs.begin(), signs.end(),
                     [&](const char* sign) { return letters.find(sign) != std::string::npos; });
}

std::string collective_named_in(std::string_view name) {
  // Each stands before those that it contains.
  constexpr std::array<std::pair<const char*, const char*>, 17> spellings{{
      {"allgatherbase", "all_gather_into_tensor"},
      {"allgatherintotensor", "all_gather_into_tensor"},
      {"allgather", "all_gather"},
      {"reducescatterbase", "reduce_scatter_tensor"},
      {"reducescattertensor", "reduce_scatter_tensor"},
      {"reducescatter", "reduce_scatter"},
      {"barrier", "barrier"},
      {"allreduce", "all_reduce"},
      {"alltoall", "all_to_all"},
      {"broadcast", "broadcast"},
      {"sendrecv", "sendrecv"},
      {"send", "send"},
      {"recv", "recv"},
      {"reduce", "reduce"},
      {"gather", "gather"},
      {"scatter", "scatter"},
      {"all2all", "all_to_all"},
  }};
  const std::string letters = letters_of(function_name(name));
  for (const auto& [spelling, ours] : spellings) {
    if (letters.find(spelling) != std::string::npos) return ours;
  }
  return {};
}

void derive_sizes(CollectiveInfo& call) {
  const std::int64_t count = std::max(call.in_count, call.out_count);
  const auto size = element_bytes(call.dtype);
  if (!size || count <= 0 || count > kMaxSize) return;
  call.bytes = count * *size;
  const std::string name = collective_named_in(call.name);
  const auto* known =
      collectives::registry().find(name == "send" || name == "recv" ? "sendrecv" : name);
  if (known != nullptr && call.group_size > 1) call.bus_factor = known->bus_factor(call.group_size);
}

bool is_step_name(std::string_view name) {
  return (take_prefix(name, "ProfilerStep#") || take_prefix(name, "iteration ")) &&
         take_all(name, kDecimalDigits) && name.empty();
}

bool is_communication_plumbing(std::string_view name) {
  return name == "record_param_comms" || name.starts_with("nccl:") || name.starts_with("c10d::") ||
         name.starts_with("_c10d_functional::");
}

}  // namespace overlap::traces
