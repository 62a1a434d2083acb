#pragma once

#include <cuda_runtime_api.h>

#include <functional>

#include "backends/calls.h"

/// Fused attention is a library of its own, so that everything else runs without cuDNN.
namespace overlap::cuda {

/// cuDNN on one stream.
class Attention {
 public:
  virtual ~Attention() = default;
  /// Builds the plan, once for each shape. Throws, with the reason, where cuDNN has none.
  virtual std::function<void()> prepare(const backends::AttentionCall& call) = 0;
};

using MakeAttention = Attention*(cudaStream_t stream);

}  // namespace overlap::cuda

extern "C" {
__attribute__((visibility("default"))) overlap::cuda::MakeAttention overlap_make_attention;
__attribute__((visibility("default"))) std::size_t overlap_cudnn_version();
}
