#include "traces/kernel_families.h"

namespace overlap::traces {

std::span<const KernelFamily> kernel_families() {
  static const std::vector<KernelFamily> all{
      {"DeepEP",
       {"deep_ep::", "_zn7deep_ep", "dpsk::ep::", "_zn4dpsk2ep"},
       "deepseek-ai/DeepEP, csrc/kernels; deepseek-ai/profile-data, train.json"},
      {"NVSHMEM",
       {"nvshmemi_", "nvshmem_", "_on_stream_kernel"},
       "NVIDIA/nvshmem, nvshmemi_h_to_d_coll_defs.cuh"},
      {"MoRI", {"mori::", "_zn4mori", "epdispatchint", "epcombineint"}, "ROCm/mori, intranode.hpp"},
      {"userbuffers", {"userbuffers_"}, "NVIDIA/TransformerEngine, userbuffers.cu"},
      {"symmetric memory",
       {"multimem_all_reduce", "multimem_all_gather", "one_shot_all_reduce", "two_shot_all_reduce",
        "symmetric_memory::"},
       "pytorch/pytorch, CUDASymmetricMemoryOps.cu"},
      {"custom all-reduce",
       {"cross_device_reduce"},
       "custom_all_reduce.cuh in vllm-project/vllm, sgl-project/sglang and ROCm/aiter"},
      {"QuickReduce",
       {"quickreduce::", "allreduce_prototype"},
       "sgl-project/sglang, quick_all_reduce.cu"},
      {"FlashInfer",
       {"allreduce_fusion", "mnnvl_allreduce", "oneshotallreduce", "twoshotallreduce"},
       "flashinfer-ai/flashinfer, trtllm_allreduce_fusion.cuh"},
      {"oneCCL", {"oneccl_"}, "intel/torch-xpu-ops, issue 5384"},
  };
  return all;
}

}  // namespace overlap::traces
