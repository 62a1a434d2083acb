#include <utility>

#include "backends/lowering/lowerer.h"

namespace overlap::backends {
namespace {

template <class T>
kernels::RoutingKernel<T> routed(const Lowerer& out, const op::Routing& routing, const View& tokens,
                                 const View& logits) {
  return {{{}, tokens.count / routing.tokens},
          routing.experts,
          routing.top_k,
          routing.first_expert,
          routing.capacity(),
          out.at<T>(logits)};
}

}  // namespace

void lower_op(Lowerer& out, const op::Rearrange& op) {
  with_floating_type(op.to.dtype, [&]<class T>(T) {
    kernels::Rearrange<T> kernel{
        {{}, op.width}, out.at<T>(op.from) + op.from_first, out.at<T>(op.to) + op.to_first};
    kernel.strides_aligned = true;
    for (int i = 0; i < 3; ++i) {
      kernel.counts[i] = op.loops[i].count;
      kernel.from_strides[i] = op.loops[i].from_stride;
      kernel.to_strides[i] = op.loops[i].to_stride;
      kernel.strides_aligned &= (kernel.from_strides[i] | kernel.to_strides[i]) % kernel.kPack == 0;
    }
    kernel.terms = op.loops[2].to_stride == 0 ? std::exchange(kernel.counts[2], 1) : 1;
    kernel.term_stride = op.loops[2].from_stride;
    out.kernel(kernel.counts[0] * kernel.counts[1] * kernel.counts[2], kernel);
  });
}

void lower_op(Lowerer& out, const op::Dispatch& op) {
  with_floating_type(op.x.dtype, [&]<class T>(T) {
    if (!op.routing.fills_every_slot())
      out.kernel(op.slots.count, kernels::FillConstant<T>{{}, out.at<T>(op.slots), 0});
    out.kernel(
        op.routing.tokens,
        kernels::Dispatch<T>{routed<T>(out, op.routing, op.x, op.logits), out.at<T>(op.x),
                             out.at<T>(op.outputs), out.at<T>(op.slots), out.at<T>(op.d_logits)});
  });
}

void lower_op(Lowerer& out, const op::Combine& op) {
  with_floating_type(op.y.dtype, [&]<class T>(T) {
    out.kernel(op.routing.tokens,
               kernels::Combine<T>{routed<T>(out, op.routing, op.y, op.logits), out.at<T>(op.slots),
                                   out.at<T>(op.y), op.accumulate});
  });
}

}  // namespace overlap::backends
