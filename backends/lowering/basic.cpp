#include "backends/lowering/lowering.h"

#include <cmath>
#include <limits>
#include <stdexcept>

#include "backends/lowering/lowerer.h"
#include "support/units.h"

namespace overlap::backends {
namespace {

template <class T>
kernels::Wide<T> poison_value() {
  // No pattern reaches 128 in size.
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(-128);
  } else {
    return std::numeric_limits<kernels::Wide<T>>::quiet_NaN();
  }
}

void lower_op(Lowerer& out, const op::Fill& op) {
  const Pattern& pattern = op.pattern;
  if (pattern.kind == Pattern::Kind::uniform) {
    return with_operand_type(op.to.dtype, [&]<class T>(T) {
      out.kernel(op.to.count, kernels::FillUniform<T>{{},
                                                      out.at<T>(op.to),
                                                      pattern.seed,
                                                      pattern.first,
                                                      static_cast<float>(pattern.scale),
                                                      static_cast<float>(pattern.shift),
                                                      out.at<double>(op.clock),
                                                      pattern.base,
                                                      pattern.run,
                                                      pattern.stride});
    });
  }
  with_type(op.to.dtype, [&]<class T>(T) {
    T* to = out.at<T>(op.to);
    if (pattern.kind == Pattern::Kind::poison) {
      out.kernel(op.to.count, kernels::FillConstant<T>{{}, to, poison_value<T>()});
    } else if (pattern.kind == Pattern::Kind::constant) {
      out.kernel(op.to.count,
                 kernels::FillConstant<T>{{}, to, static_cast<kernels::Wide<T>>(pattern.shift)});
    } else {
      out.kernel(ceil_div(op.to.count, kernels::kPiece),
                 kernels::FillWhole<T>{{}, to, op.to.count, pattern});
    }
  });
}

void lower_op(Lowerer& out, const op::Check& op) {
  if (op.expected.kind < Pattern::Kind::label) throw std::logic_error("not a pattern to check");
  with_type(op.data.dtype, [&]<class T>(T) {
    out.kernel(ceil_div(op.data.count, kernels::kPiece),
               kernels::CountWrong<T>{{},
                                      out.at<T>(op.data),
                                      op.data.count,
                                      op.expected,
                                      epsilon_of(op.data.dtype),
                                      out.addresses.wrong});
  });
}

void lower_op(Lowerer& out, const op::CheckLinear& op) {
  // In fp8, Hopper's tensor cores cut the running sum to 14 bits after every 32 terms. The kernel
  // allows 4 times this figure.
  const double of_sum = op.w.dtype == DType::fp8 ? op.k / 32.0 * 0x1p-13 / 4 : 0;
  const double epsilon = epsilon_of(op.y.dtype) * std::sqrt(op.terms) + of_sum;
  with_operand_type(op.w.dtype, [&]<class Weight>(Weight) {
    using T =
        std::conditional_t<std::is_same_v<Weight, kernels::Float8>, kernels::BFloat16, Weight>;
    out.kernel(op.m, kernels::CountWrongInLinear<T, Weight>{{},
                                                            out.at<T>(op.x),
                                                            out.at<Weight>(op.w),
                                                            out.at<T>(op.y),
                                                            op.n,
                                                            op.k,
                                                            op.scale,
                                                            epsilon,
                                                            out.addresses.wrong,
                                                            static_cast<float>(1 / op.x_scale)});
  });
}

void lower_op(Lowerer& out, const op::Quantize& op) {
  out.kernel(op.to.count, kernels::Quantize{{},
                                            out.at<kernels::BFloat16>(op.from),
                                            out.at<kernels::Float8>(op.to),
                                            static_cast<float>(1 / op.scale)});
}

void lower_op(Lowerer& out, const op::Copy& op) {
  if (op.from.count == 0) return;
  out.local(CopyCall{out.addresses.of(op.from), out.addresses.of(op.to), op.from.bytes()});
}

void lower_op(Lowerer& out, const op::Gemm& op) {
  const std::int64_t apart = op.groups > 1 ? 1 : 0;
  out.local(GemmCall{.dtype = op.a.dtype,
                     .c_dtype = op.c.dtype,
                     .a = {out.addresses.of(op.a), op.transpose_a ? op.m : op.k, op.transpose_a,
                           apart * op.m * op.k},
                     .b = {out.addresses.of(op.b), op.transpose_b ? op.k : op.n, op.transpose_b,
                           apart * op.k * op.n},
                     .c = {out.addresses.of(op.c), op.n, false, apart * op.m * op.n},
                     .m = op.m,
                     .n = op.n,
                     .k = op.k,
                     .batch = op.groups,
                     .accumulate = op.accumulate,
                     .bias = out.addresses.of(op.bias),
                     .a_scale = out.at<float>(op.a_scale),
                     .b_scale = out.at<float>(op.b_scale)});
}

CommCall comm_call(const Addresses& addresses, const op::Communicate& op) {
  return {.primitive = op.primitive,
          .dtype = op.dtype(),
          .reduction = op.reduction,
          .root = op.root,
          .from = addresses.of(op.from),
          .to = addresses.of(op.to),
          .count = std::max(op.from.count, op.to.count),
          .in_place = op.from.overlaps(op.to),
          .send_to = op.send_to,
          .receive_from = op.receive_from,
          .sends = static_cast<bool>(op.from),
          .receives = static_cast<bool>(op.to),
          .splits = op.splits};
}

void lower_op(Lowerer& out, const op::Communicate& op) {
  out.calls.emplace_back(comm_call(out.addresses, op));
}

void lower_op(Lowerer& /*out*/, const op::Captured& /*op*/) {
  throw std::logic_error("only PyTorch can run a captured op");
}

void lower_op(Lowerer& out, const op::External& op) {
  CommCall call = comm_call(out.addresses, op.like);
  call.plugin = op.entry;
  call.scratch = out.addresses.of(op.scratch);
  out.calls.emplace_back(call);
}

}  // namespace

std::vector<Call> lower(const Op& op, const Addresses& addresses) {
  Lowerer out{addresses};
  std::visit([&](const auto& work) { lower_op(out, work); }, op.work);
  return std::move(out.calls);
}

}  // namespace overlap::backends
