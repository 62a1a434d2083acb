#include "traces/names.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "collectives/collective.h"
#include "program/dtype.h"
#include "support/error.h"
#include "support/json.h"
#include "support/text.h"
#include "support/units.h"
#include "traces/chrome/json_text.h"
#include "traces/kernel_families.h"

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

bool holds_any_of(std::string_view text, std::span<const std::string_view> signs) {
  return std::ranges::any_of(signs,
                             [&](std::string_view sign) { return text.find(sign) != text.npos; });
}

/// The compiler names these after the ops around them, which may be collectives.
bool is_fused_by_inductor(std::string_view name) {
  return name.starts_with("triton_") && name.find("_fused_") != name.npos;
}

bool is_of_a_family(std::string_view kernel) {
  const std::string name = lowercase(function_name(kernel));
  return !is_fused_by_inductor(name) &&
         std::ranges::any_of(kernel_families(), [&](const KernelFamily& family) {
           return holds_any_of(name, family.signs);
         });
}

std::string letters_of(std::string_view name) {
  std::string letters = lowercase(name);
  std::erase(letters, '_');
  return letters;
}

}  // namespace

bool is_integer_type(std::string_view dtype) {
  return dtype.starts_with("Int") || dtype.starts_with("UInt") || dtype == "Long" ||
         dtype == "Short" || dtype == "Char" || dtype == "Byte" || dtype == "Bool";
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

bool KernelClassifier::is_communication(std::string_view kernel) const {
  return is_library_kernel(lowercase(kernel)) || is_of_a_family(kernel) ||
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

bool is_peer_copy(std::string_view copy) {
  constexpr std::array<std::string_view, 3> signs{"PtoP", "P2P", "Peer"};
  return copy.starts_with("Memcpy") && holds_any_of(copy, signs);
}

bool looks_like_collective(std::string_view kernel) {
  constexpr std::array<std::string_view, 14> signs{
      "allreduce", "allgather", "reducescatter", "alltoall",  "all2all",   "sendrecv", "multimem",
      "shmem",     "deepep",    "hccl",          "internode", "intranode", "rdma",     "p2p"};
  return !is_fused_by_inductor(kernel) && holds_any_of(letters_of(function_name(kernel)), signs);
}

bool is_known_compute(std::string_view kernel) {
  constexpr std::array<std::string_view, 30> signs{
      "gemm",         "gemv",      "matmul",    "cutlass",   "cublas",  "cudnn",
      "nvjet",        "xmma",      "cijk_",     "ck::",      "at::",    "at_cuda",
      "cub::",        "thrust",    "triton",    "conv",      "grad",    "flash",
      "fmha",         "attn",      "attention", "norm",      "softmax", "elementwise",
      "multi_tensor", "embedding", "cast",      "transpose", "fft",     "nchw"};
  return holds_any_of(lowercase(kernel), signs);
}

std::string collective_named_in(std::string_view name) {
  // Each stands before those that it contains.
  constexpr std::array<std::pair<const char*, const char*>, 18> spellings{{
      {"allgatherbase", "all_gather_into_tensor"},
      {"allgatherintotensor", "all_gather_into_tensor"},
      {"allgather", "all_gather"},
      {"reducescatterbase", "reduce_scatter_tensor"},
      {"reducescattertensor", "reduce_scatter_tensor"},
      {"reducescatter", "reduce_scatter"},
      {"barrier", "barrier"},
      {"allreduce", "all_reduce"},
      {"crossdevicereduce", "all_reduce"},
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

bool is_input_name(std::string_view name) {
  constexpr std::array<std::string_view, 7> signs{"dataload",  "loadbatch",    "getbatch",
                                                  "nextbatch", "waitforbatch", "batch-generator",
                                                  "loaddata"};
  return holds_any_of(letters_of(name.substr(0, 64)), signs);
}

StepPhase phase_named_in(std::string_view name) {
  const std::string letters = letters_of(name.substr(0, 128));
  const auto holds = [&](const char* sign) { return letters.find(sign) != letters.npos; };
  if (name.starts_with("autograd::")) return StepPhase::backward;
  // These run in the forward pass, or around both.
  if (holds("registerpostbackward") || holds("backwardhookfunction") ||
      (holds("forward") && holds("backward")))
    return StepPhase::other;
  if (holds("backward")) return StepPhase::backward;
  if ((holds("optimizer") && !holds("zerograd")) || holds("clipgrad")) return StepPhase::optimizer;
  return holds("forward") ? StepPhase::forward : StepPhase::other;
}

bool is_tensor_op(std::string_view op) {
  return op.find("::") != op.npos && !op.starts_with("autograd::") && !op.starts_with("torch::") &&
         !op.starts_with("torch.") && !is_communication_plumbing(op);
}

std::vector<Shape> shapes_in(std::string_view dims) {
  const Json inputs = Json::parse(dims, nullptr, /*allow_exceptions=*/false);
  std::vector<Shape> shapes;
  if (!inputs.is_array()) return shapes;
  for (const Json& input : inputs) {
    Shape& shape = shapes.emplace_back();
    for (const Json& size : input)
      shape.push_back(size.is_primitive() ? integer_in(size.dump()).value_or(0) : 0);
  }
  return shapes;
}

std::int64_t elements_in(std::string_view dims) {
  double total = 0;
  for (const Shape& shape : shapes_in(dims)) {
    double count = 1;
    for (const std::int64_t size : shape) count *= std::max<double>(size, 0);
    total += count;
  }
  return total <= kMaxSize ? static_cast<std::int64_t>(total) : 0;
}

std::string dtype_of_input(std::string_view types, std::size_t input) {
  const Json list = Json::parse(types, nullptr, /*allow_exceptions=*/false);
  if (!list.is_array() || input >= list.size() || !list[input].is_string()) return {};
  std::string_view type = list[input].get_ref<const std::string&>();
  if (type == "unsigned char") return "Byte";
  if (type == "signed char") return "Char";
  take_prefix(type, "c10::");
  std::string name(type.substr(0, type.find(" int")));
  if (!name.empty()) name[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(name[0])));
  return name;
}

bool is_gemm_op(std::string_view op) {
  return op.ends_with("mm") && (op == "aten::mm" || op == "aten::addmm" || op == "aten::bmm" ||
                                op == "aten::baddbmm" || op == "aten::_scaled_mm");
}

std::optional<GemmSize> gemm_size(std::string_view op, std::string_view dims,
                                  std::string_view types) {
  if (!is_gemm_op(op) || dims.size() + types.size() > 1024) return std::nullopt;
  const std::size_t first = op.find("add") == op.npos ? 0 : 1;  // after the bias
  const std::vector<Shape> shapes = shapes_in(dims);
  if (shapes.size() < first + 2) return std::nullopt;
  const Shape& a = shapes[first];
  const Shape& b = shapes[first + 1];
  const auto is_matrix = [](const Shape& shape) {
    return (shape.size() == 2 || shape.size() == 3) && std::ranges::min(shape) > 0 &&
           std::ranges::max(shape) <= INT32_MAX;
  };
  if (!is_matrix(a) || !is_matrix(b) || a.back() != b[b.size() - 2]) return std::nullopt;
  GemmSize size{a[0], b.back(), a.back(), dtype_of_input(types, first)};
  if (a.size() == 3) size.m *= a[1];
  return size;
}

CallEffect effect_of_call(std::string_view name) {
  const auto holds = [&](const char* sign) { return name.find(sign) != name.npos; };
  if (holds("StreamWaitEvent")) return CallEffect::stream_waits;
  if (holds("EventSynchronize")) return CallEffect::for_event;
  if (holds("StreamSynchronize")) return CallEffect::for_stream;
  if (holds("Synchronize") || name == "cudaFree" || name == "hipFree")
    return CallEffect::for_device;
  constexpr std::array<std::string_view, 7> idle{"Query",     "Get",  "Attribute",  "IsCapturing",
                                                 "Occupancy", "Peek", "EventRecord"};
  return holds_any_of(name, idle) ? CallEffect::none : CallEffect::may_launch;
}

bool is_communication_plumbing(std::string_view name) {
  return name == "record_param_comms" || name.starts_with("nccl:") || name.starts_with("c10d::") ||
         name.starts_with("_c10d_functional::");
}

}  // namespace overlap::traces
