#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <variant>

#include "program/basic_ops.h"
#include "program/model_ops.h"

/// What a back end has to be able to do. Every op is lowered to these calls on device addresses.
namespace overlap::backends {

/// A row-major matrix, or the first of a batch.
struct Matrix {
  std::byte* data = nullptr;
  std::int64_t leading = 0;  ///< elements from one stored row to the next
  bool transposed = false;
  std::int64_t batch_stride = 0;
};

/// c[m,n] = alpha a[m,k] b[k,n] + bias[n], added to c if `accumulate`. Sums are fp32 or wider,
/// though cuBLASLt may round the parts of a split sum to c's type, as it does for PyTorch.
struct GemmCall {
  DType dtype = DType::fp32;
  DType c_dtype = DType::fp32;  ///< `dtype` or its accumulator
  Matrix a, b, c;
  std::int64_t m = 0, n = 0, k = 0;
  std::int64_t batch = 1;
  double alpha = 1;
  bool accumulate = false;
  const std::byte* bias = nullptr;  ///< of `c_dtype`
  /// For fp8, whose product is bf16: the factors of a and b, in device memory.
  const float *a_scale = nullptr, *b_scale = nullptr;
};

/// A functor from kernels/catalogue.h, run over `count` elements or rows.
struct KernelCall {
  std::size_t id = 0;
  std::int64_t count = 0;
  alignas(8) std::array<std::byte, 192> functor{};
};

struct CopyCall {
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  std::int64_t bytes = 0;
};

using LocalCall = std::variant<GemmCall, KernelCall, CopyCall>;

/// Causal attention in one piece, for a back end that has a kernel for it. Each matrix has a row
/// per token, with the heads side by side. Without `d_out` it is the forward pass.
struct AttentionCall {
  DType dtype = DType::bf16;
  op::AttentionShape shape;
  Matrix q, k, v, out, d_out, dq, dk, dv;
  std::byte* log_sums = nullptr;  ///< fp32, by sequence, head and token
  std::byte* scratch = nullptr;   ///< of at least the Device's `attention_scratch_bytes`
};

struct CommCall {
  op::Primitive primitive = op::Primitive::all_reduce;
  DType dtype = DType::fp32;
  ReduceOp reduction = ReduceOp::sum;
  int root = 0;
  std::byte* from = nullptr;
  std::byte* to = nullptr;
  std::int64_t count = 0;  ///< elements in the larger of the two
  bool in_place = false;
  // Set where a plug-in does the work.
  const void* plugin = nullptr;
  std::byte* scratch = nullptr;
  int send_to = op::kNeighbour, receive_from = op::kNeighbour;
  bool sends = true, receives = true;  ///< for a sendrecv
  op::Splits splits;
  bool concurrent = false;  ///< another stream may be in a call at the same time

  int destination(int rank, int size) const {
    return send_to == op::kNeighbour ? (rank + 1) % size : send_to;
  }
  int source(int rank, int size) const {
    return receive_from == op::kNeighbour ? (rank + size - 1) % size : receive_from;
  }
};

}  // namespace overlap::backends
