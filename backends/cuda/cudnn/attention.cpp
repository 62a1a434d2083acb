#include "backends/cuda/cudnn/attention.h"

#include <cudnn_frontend.h>

#include "backends/cuda/check.h"

namespace overlap::cuda {
namespace {

namespace fe = cudnn_frontend;
using backends::AttentionCall;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

enum Uid : std::int64_t { kQ = 1, kK, kV, kOut, kLogSums, kDOut, kDQ, kDK, kDV };

void check_cudnn(cudnnStatus_t status, const char* doing) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw run_failure("cuDNN failed {}: {}", doing, cudnnGetErrorString(status));
}

/// cuDNN's order is sequence, head, token, element. It is given only the keys that some query sees.
Tensor place(const Tensor& tensor, Uid uid, const op::AttentionShape& shape,
             const backends::Matrix& matrix) {
  const bool by_key = uid == kK || uid == kV || uid == kDK || uid == kDV;
  const bool of_values = uid == kV || uid == kDV || uid == kOut || uid == kDOut;
  const std::int64_t size = of_values ? shape.value_size() : shape.head_dim;
  tensor->set_uid(uid)
      .set_dim({shape.batch, by_key ? shape.kv_heads : shape.heads,
                by_key ? shape.key_count() : shape.query_count(), size})
      .set_stride({(by_key ? shape.seq_len : shape.query_count()) * matrix.leading, size,
                   matrix.leading, 1});
  return tensor;
}

Tensor place_log_sums(const Tensor& tensor, const op::AttentionShape& shape) {
  tensor->set_uid(kLogSums)
      .set_dim({shape.batch, shape.heads, shape.query_count(), 1})
      .set_stride({shape.heads * shape.query_count(), shape.query_count(), 1, 1})
      .set_data_type(fe::DataType_t::FLOAT);
  return tensor;
}

/// Queries that start later see all the keys before them.
template <class Attributes>
Attributes causal(Attributes attributes, const op::AttentionShape& shape) {
  attributes.set_attn_scale(1 / std::sqrt(static_cast<float>(shape.head_dim)));
  return shape.first_query > 0 ? attributes.set_causal_mask_bottom_right(true)
                               : attributes.set_causal_mask(true);
}

void describe(fe::graph::Graph& graph, const AttentionCall& call) {
  const op::AttentionShape& shape = call.shape;
  graph
      .set_io_data_type(call.dtype == DType::bf16 ? fe::DataType_t::BFLOAT16 : fe::DataType_t::HALF)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  const auto input = [&] { return graph.tensor(fe::graph::Tensor_attributes()); };
  const Tensor q = place(input(), kQ, shape, call.q);
  const Tensor k = place(input(), kK, shape, call.k);
  const Tensor v = place(input(), kV, shape, call.v);

  if (call.d_out.data == nullptr) {
    const auto [out, log_sums] =
        graph.sdpa(q, k, v, causal(fe::graph::SDPA_attributes().set_generate_stats(true), shape));
    place(out, kOut, shape, call.out)->set_output(true);
    place_log_sums(log_sums, shape)->set_output(true);
    return;
  }
  const auto [dq, dk, dv] = graph.sdpa_backward(
      q, k, v, place(input(), kOut, shape, call.out), place(input(), kDOut, shape, call.d_out),
      place_log_sums(input(), shape), causal(fe::graph::SDPA_backward_attributes(), shape));
  place(dq, kDQ, shape, call.dq)->set_output(true);
  place(dk, kDK, shape, call.dk)->set_output(true);
  place(dv, kDV, shape, call.dv)->set_output(true);
}

class CudnnAttention final : public Attention {
 public:
  explicit CudnnAttention(cudaStream_t stream) {
    cudnnHandle_t handle = nullptr;
    check_cudnn(cudnnCreate(&handle), "to start");
    handle_.reset(handle);
    check_cudnn(cudnnSetStream(handle, stream), "to take a stream");
  }

  std::function<void()> prepare(const AttentionCall& call) override {
    if (!is_half(call.dtype)) throw bad_input("they take only bf16 and fp16");
    Plan& plan = plan_for(call);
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
    void* workspace = plan.workspace ? plan.workspace.get() : call.scratch;
    return [this, &plan, tensors, workspace] {
      auto extended = tensors;  // the front end adds its own
      fe::error_t status = plan.graph.execute(handle_.get(), extended, workspace);
      if (status.is_bad()) throw run_failure("cuDNN failed in attention: {}", status.get_message());
    };
  }

 private:
  struct Plan {
    fe::graph::Graph graph;
    Owned<void*, cudaFree> workspace;  // only where the op's scratch is too small
  };

  Plan& plan_for(const AttentionCall& call) {
    const op::AttentionShape& shape = call.shape;
    std::unique_ptr<Plan>& known =
        plans_[{static_cast<std::int64_t>(call.dtype), shape.batch, shape.seq_len, shape.heads,
                shape.kv_heads, shape.head_dim, shape.value_dim, shape.first_query, shape.queries,
                call.q.leading, call.d_out.leading, call.scratch_bytes}];
    if (known) return *known;
    auto plan = std::make_unique<Plan>();
    describe(plan->graph, call);
    fe::error_t status = plan->graph.build(handle_.get(), {fe::HeurMode_t::A});
    if (status.is_bad())
      throw bad_input("it has no kernel for this shape ({})", status.get_message().substr(0, 200));
    if (const std::int64_t bytes = plan->graph.get_workspace_size(); bytes > call.scratch_bytes) {
      void* workspace = nullptr;
      const cudaError_t allocated = cudaMalloc(&workspace, bytes);
      cudaGetLastError();  // or the next launch would report it as its own
      check(allocated, "to allocate cuDNN's workspace");
      plan->workspace.reset(workspace);
    }
    return *(known = std::move(plan));
  }

  Owned<cudnnHandle_t, cudnnDestroy> handle_;
  std::map<std::array<std::int64_t, 12>, std::unique_ptr<Plan>> plans_;
};

}  // namespace
}  // namespace overlap::cuda

overlap::cuda::Attention* overlap_make_attention(cudaStream_t stream) {
  return new overlap::cuda::CudnnAttention(stream);
}

std::size_t overlap_cudnn_version() { return cudnnGetVersion(); }
