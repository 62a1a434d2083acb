#pragma once

#include <cudnn_frontend.h>

#include "backends/calls.h"

/// Attention as a graph for cuDNN. It needs no GPU, so a test can have the real cuDNN plan it.
namespace overlap::cuda {

namespace fe = cudnn_frontend;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

enum Uid : std::int64_t { kQ = 1, kK, kV, kOut, kLogSums, kDOut, kDQ, kDK, kDV };

/// cuDNN's order is sequence, head, token, element. It is given only the keys that some query sees.
inline Tensor place(const Tensor& tensor, Uid uid, const op::AttentionShape& shape,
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

inline Tensor place_log_sums(const Tensor& tensor, const op::AttentionShape& shape) {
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

inline void describe(fe::graph::Graph& graph, const backends::AttentionCall& call) {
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

/// cuDNN's messages list every engine that it tried. This is why the first of them failed.
inline std::string first_reason(const std::string& message) {
  const std::size_t reason = message.find("Reason: ");
  const std::string rest = message.substr(reason == std::string::npos ? 0 : reason + 8);
  return rest.substr(0, std::min<std::size_t>(rest.find('\n'), 300));
}

}  // namespace overlap::cuda
