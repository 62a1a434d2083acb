#pragma once

#include <cuda_runtime_api.h>

#include <functional>

#include "backends/calls.h"

/// Fused attention is a library of its own, so that everything else runs without cuDNN.
namespace overlap::cuda {

/// cuDNN on one GPU. Both calls build a shape's plan on first use, and throw, with the reason,
/// where cuDNN has none.
class Attention {
 public:
  virtual ~Attention() = default;
  virtual std::int64_t scratch_bytes(const backends::AttentionCall& call) = 0;
  virtual std::function<void()> prepare(const backends::AttentionCall& call,
                                        cudaStream_t stream) = 0;
};

using MakeAttention = Attention*();

}  // namespace overlap::cuda

extern "C" {
__attribute__((visibility("default"))) overlap::cuda::MakeAttention overlap_make_attention;
/// Also gives the version of CUDA that this cuDNN was built for.
__attribute__((visibility("default"))) std::size_t overlap_cudnn_version(int* cuda_major);
}
