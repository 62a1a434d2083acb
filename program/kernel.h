#pragma once

#include <optional>
#include <string>
#include <vector>

#include "program/dtype.h"
#include "support/record.h"

/// What one PyTorch op does for one set of shapes, as far as its cost depends on it.
namespace overlap::op {

/// `allocation` does no work on the device, and `unknown` has no cost formula.
OVERLAP_ENUM(KernelKind, allocation, memory, matmul, convolution, attention, unknown)

/// `groups` products of [m,k] and [k,n] at once, `repeats` times in turn.
struct MatrixProduct {
  std::int64_t groups = 1, m = 1, n = 1, k = 1, repeats = 1;
  double flops() const { return 2.0 * groups * m * n * k * repeats; }
};

struct FusedAttention {
  std::int64_t heads = 1;  ///< of the whole batch
  std::int64_t queries = 1, keys = 1, head_dim = 1, value_dim = 1;
  bool causal = false, backward = false;
};

struct Kernel {
  std::string name;
  KernelKind kind = KernelKind::memory;
  std::int64_t bytes = 0;  ///< read plus written
  DType dtype = DType::fp32;
  bool tf32 = false;
  std::string variant;  ///< tells apart ops of one name that run other code
  double flops = 0;     ///< as PyTorch's FlopCounterMode counts them
  std::int64_t workspace_bytes = 0;
  std::int64_t launches = 1;
  std::vector<MatrixProduct> products;
  std::optional<FusedAttention> attention;
  std::optional<double> seconds;  ///< where it has been timed
};

}  // namespace overlap::op
