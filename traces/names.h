#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "traces/name_pattern.h"
#include "traces/timeline.h"

/// What the names in a trace mean.
namespace overlap::traces {

/// The op in which autograd finishes a parameter's gradient.
inline constexpr std::string_view kAccumulateGrad = "torch::autograd::AccumulateGrad";

/// Tells communication kernels from compute.
class KernelClassifier {
 public:
  /// Adds the kernels in whose name `pattern` is found.
  void add_pattern(const std::string& pattern) { patterns_.emplace_back(pattern); }

  /// Whether the function's own name or one of its namespaces starts with nccl, rccl or msccl, in
  /// any case, or it is of one of `kernel_families`, or a pattern matches.
  bool is_communication(std::string_view kernel) const;

 private:
  std::vector<NamePattern> patterns_;
};

/// Without "void", template arguments or parameters.
std::string function_name(std::string_view kernel);

/// Whether a copy is between two GPUs.
bool is_peer_copy(std::string_view copy);

/// For a kernel that counts as compute: whether its name suggests otherwise, or bears that out.
bool looks_like_collective(std::string_view kernel);
bool is_known_compute(std::string_view kernel);

/// Our name for PyTorch's ("_allgather_base", "nccl:all_reduce") or for the one within a kernel's
/// ("ncclKernel_AllReduce_RING"). Empty where it names none.
std::string collective_named_in(std::string_view name);

/// Of a type by PyTorch's name for it, as "Float".
std::optional<std::int64_t> element_bytes(const std::string& dtype);
bool is_integer_type(std::string_view dtype);

/// Fills in `bytes` and `bus_factor`, where the rest is known well enough.
void derive_sizes(CollectiveInfo& call);

/// "ProfilerStep#12", or our own "iteration 12".
bool is_step_name(std::string_view name);

/// A range in which the host fetches a batch.
bool is_input_name(std::string_view name);

/// What a host range's name says of the work that is launched within it.
StepPhase phase_named_in(std::string_view name);

/// An op that works on tensors, such as "aten::mm", as against those that only enclose others.
bool is_tensor_op(std::string_view op);

using Shape = std::vector<std::int64_t>;
/// From an op's "Input Dims", as "[[4, 8], [2]]". What is no whole number becomes 0.
std::vector<Shape> shapes_in(std::string_view dims);

/// Of all those tensors. 0 where that is unknown.
std::int64_t elements_in(std::string_view dims);

/// PyTorch's name for a dtype in an op's "Input type": "Float" for "float". Empty without one.
std::string dtype_of_input(std::string_view types, std::size_t input);

bool is_gemm_op(std::string_view op);
/// From such an op's "Input Dims" and "Input type".
std::optional<GemmSize> gemm_size(std::string_view op, std::string_view dims,
                                  std::string_view types);

/// What a call of CUDA's or HIP's runtime does to the order of work.
enum class CallEffect : std::uint8_t {
  none,
  may_launch,
  stream_waits,  ///< for an event
  // The host waits.
  for_event,
  for_stream,
  for_device,
};
CallEffect effect_of_call(std::string_view name);

/// The layers between a user's call and a collective's kernel, such as "c10d::allreduce_".
bool is_communication_plumbing(std::string_view name);

}  // namespace overlap::traces
