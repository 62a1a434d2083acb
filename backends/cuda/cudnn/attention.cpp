#include "backends/cuda/cudnn/attention.h"

#include "backends/cuda/check.h"
#include "backends/cuda/cudnn/attention_graph.h"

namespace overlap::cuda {
namespace {

using backends::AttentionCall;

void check_cudnn(cudnnStatus_t status, const char* doing) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw run_failure("cuDNN failed {}: {}", doing, cudnnGetErrorString(status));
}

class CudnnAttention final : public Attention {
 public:
  CudnnAttention() {
    cudnnHandle_t handle = nullptr;
    check_cudnn(cudnnCreate(&handle), "to start");
    handle_.reset(handle);
  }

  std::int64_t scratch_bytes(const AttentionCall& call) override {
    return plan_for(call).get_workspace_size();
  }

  std::function<void()> prepare(const AttentionCall& call, cudaStream_t stream) override {
    fe::graph::Graph& plan = plan_for(call);
    std::unordered_map<std::int64_t, void*> tensors{{kQ, call.q.data},
                                                    {kK, call.k.data},
                                                    {kV, call.v.data},
                                                    {kOut, call.out.data},
                                                    {kLogSums, call.log_sums}};
    if (call.d_out.data != nullptr)
      tensors.insert({{kDOut, call.d_out.data},
                      {kDQ, call.dq.data},
                      {kDK, call.dk.data},
                      {kDV, call.dv.data}});
    return [this, &plan, tensors, stream, workspace = call.scratch] {
      check_cudnn(cudnnSetStream(handle_.get(), stream), "to take a stream");
      auto extended = tensors;  // the front end adds its own
      fe::error_t status = plan.execute(handle_.get(), extended, workspace);
      if (status.is_bad()) throw run_failure("cuDNN failed in attention: {}", status.get_message());
    };
  }

 private:
  struct Plan {
    fe::graph::Graph graph;
    std::string refusal;
  };

  /// A plan takes seconds to compile, so each is built once, and so is each refusal.
  fe::graph::Graph& plan_for(const AttentionCall& call) {
    if (!is_half(call.dtype)) throw bad_input("they take only bf16 and fp16");
    const op::AttentionShape& shape = call.shape;
    const auto [entry, is_new] = plans_.try_emplace(
        {static_cast<std::int64_t>(call.dtype), shape.batch, shape.seq_len, shape.heads,
         shape.kv_heads, shape.head_dim, shape.value_size(), shape.first_query, shape.query_count(),
         call.q.leading, call.d_out.leading});
    Plan& plan = entry->second;
    if (is_new) {
      describe(plan.graph, call);
      fe::error_t status = plan.graph.build(handle_.get(), {fe::HeurMode_t::A});
      if (status.is_bad())
        plan.refusal = "it built no kernel (" + first_reason(status.get_message()) + ")";
    }
    if (!plan.refusal.empty()) throw bad_input("{}", plan.refusal);
    return plan.graph;
  }

  Owned<cudnnHandle_t, cudnnDestroy> handle_;
  std::map<std::array<std::int64_t, 11>, Plan> plans_;
};

}  // namespace
}  // namespace overlap::cuda

overlap::cuda::Attention* overlap_make_attention() { return new overlap::cuda::CudnnAttention(); }

std::size_t overlap_cudnn_version(int* cuda_major) {
  *cuda_major = static_cast<int>(cudnnGetCudartVersion() / 1000);
  return cudnnGetVersion();
}
