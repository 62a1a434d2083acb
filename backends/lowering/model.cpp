#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/lowering/lowerer.h"
#include "support/units.h"

namespace overlap::backends {

using kernels::Wide;

namespace {

template <class T, class Loss>
kernels::SummariseLogits<T> summarising(const Lowerer& out, const Loss& op, const View& summaries) {
  return {{{}, op.logits.count / op.targets.count},
          out.at<T>(op.logits),
          out.at<int>(op.targets),
          op.words.first,
          op.words.count,
          out.at<Wide<T>>(summaries)};
}

}  // namespace

kernels::Mask Lowerer::mask(const op::Dropout& dropout, std::int64_t first) const {
  return {dropout.seed, first, static_cast<std::uint32_t>(std::ldexp(dropout.probability, 32)),
          1 / (1 - dropout.probability), at<double>(dropout.clock)};
}

void lower_op(Lowerer& out, const op::Embed& op) {
  with_floating_type(op.out.dtype, [&]<class T>(T) {
    out.kernel(op.tokens.count,
               kernels::Embed<T>{{{}, op.out.count / op.tokens.count},
                                 out.at<int>(op.tokens),
                                 out.at<T>(op.table),
                                 out.at<T>(op.out),
                                 op.first_word,
                                 op.table.count / (op.out.count / op.tokens.count)});
  });
}

void lower_op(Lowerer& out, const op::AddPositions& op) {
  with_floating_type(op.x.dtype, [&]<class T>(T) {
    out.kernel(op.x.count / op.width, kernels::AddPositions<T>{{{}, op.width},
                                                               out.at<T>(op.positions),
                                                               out.at<T>(op.x),
                                                               op.positions.count / op.width});
  });
}

void lower_op(Lowerer& out, const op::EmbedBackward& op) {
  with_floating_type(op.d_out.dtype, [&]<class T>(T) {
    // Enough teams to fill a GPU, but each must look at every token.
    const auto residues =
        static_cast<int>(std::bit_floor(std::clamp<std::uint64_t>(op.tokens.count / 4, 256, 4096)));
    out.kernel(residues, kernels::EmbedBackward<T>{{{}, op.width},
                                                   out.at<int>(op.tokens),
                                                   out.at<T>(op.d_out),
                                                   out.at<T>(op.d_table),
                                                   op.tokens.count,
                                                   residues,
                                                   op.first_word,
                                                   op.d_table.count / op.width});
  });
}

void lower_op(Lowerer& out, const op::Norm& op) {
  with_floating_type(op.x.dtype, [&]<class T>(T) {
    out.kernel(op.x.count / op.weight.count, kernels::Norm<T>{{{}, op.weight.count},
                                                              out.at<T>(op.x),
                                                              out.at<T>(op.weight),
                                                              out.at<T>(op.bias),
                                                              out.at<T>(op.y),
                                                              out.at<Wide<T>>(op.stats),
                                                              static_cast<Wide<T>>(op.epsilon)});
  });
}

void lower_op(Lowerer& out, const op::NormBackward& op) {
  with_floating_type(op.x.dtype, [&]<class T>(T) {
    out.kernel(op.x.count / op.weight.count, kernels::NormBackward<T>{{{}, op.weight.count},
                                                                      out.at<T>(op.dy),
                                                                      out.at<T>(op.x),
                                                                      out.at<T>(op.weight),
                                                                      out.at<T>(op.d_residual),
                                                                      out.at<Wide<T>>(op.stats),
                                                                      out.at<T>(op.dx),
                                                                      op.centred});
  });
}

void lower_op(Lowerer& out, const op::ColumnSum& op) {
  const std::int64_t width = op.out.count;
  const std::int64_t rows = op.dy.count / width;
  const std::int64_t parts = op.parts(rows);
  with_floating_type(op.dy.dtype, [&]<class T>(T) {
    using Partial = kernels::PartialColumnSums<T>;
    auto* partial = out.at<Wide<T>>(op.scratch);
    out.kernel(parts * ceil_div(width, Partial::kStrip), Partial{{{}, width},
                                                                 out.at<T>(op.dy),
                                                                 out.at<T>(op.x),
                                                                 out.at<Wide<T>>(op.stats),
                                                                 partial,
                                                                 rows,
                                                                 op.kRowsPerPart});
    out.kernel(width, kernels::FinishColumnSums<T>{
                          {}, partial, out.at<T>(op.out), parts, width, op.accumulate});
  });
}

void lower_op(Lowerer& out, const op::Activate& op) {
  with_floating_type(op.x.dtype, [&]<class T>(T) {
    const T* x = out.at<T>(op.x);
    T* y = out.at<T>(op.y);
    if (op.kind == op::Activation::relu)
      out.kernel(op.x.count, kernels::PassWherePositive<T>{{}, x, x, y});
    if (op.kind == op::Activation::gelu) out.kernel(op.x.count, kernels::Gelu<T>{{}, x, y});
    if (op.kind == op::Activation::swiglu)
      out.kernel(op.x.count, kernels::SwiGlu<T>{{}, x, out.at<T>(op.up), y});
    if (op.kind == op::Activation::geglu)
      out.kernel(op.x.count, kernels::GeGlu<T>{{{}, x, out.at<T>(op.up), y}});
  });
}

void lower_op(Lowerer& out, const op::ActivateBackward& op) {
  with_floating_type(op.x.dtype, [&]<class T>(T) {
    const T* x = out.at<T>(op.x);
    T* d = out.at<T>(op.d);
    if (op.kind == op::Activation::relu)
      out.kernel(op.x.count, kernels::PassWherePositive<T>{{}, x, d, d});
    if (op.kind == op::Activation::gelu) out.kernel(op.x.count, kernels::GeluBackward<T>{{}, x, d});
    const kernels::SwiGluBackward<T> gated{{}, x, out.at<T>(op.up), d, out.at<T>(op.d_up)};
    if (op.kind == op::Activation::swiglu) out.kernel(op.x.count, gated);
    if (op.kind == op::Activation::geglu) out.kernel(op.x.count, kernels::GeGluBackward<T>{gated});
  });
}

void lower_op(Lowerer& out, const op::DropAndAdd& op) {
  with_floating_type(op.x.dtype, [&]<class T>(T) {
    const kernels::Drop<T> drop{{},
                                out.at<T>(op.x),
                                out.at<T>(op.y),
                                out.mask(op.dropout, op.dropout.first_sample * op.sample_size)};
    if (!op.residual) return out.kernel(op.x.count, drop);
    out.kernel(op.x.count, kernels::DropAndAdd<T>{drop, out.at<T>(op.residual)});
  });
}

void lower_op(Lowerer& out, const op::RotaryTable& op) {
  with_floating_type(op.table.dtype, [&]<class T>(T) {
    out.kernel(op.table.count,
               kernels::RotaryTable<Wide<T>>{{}, out.at<Wide<T>>(op.table), op.head_dim, op.theta});
  });
}

void lower_op(Lowerer& out, const op::Rotary& op) {
  with_floating_type(op.x.dtype, [&]<class T>(T) {
    const std::int64_t width = op.heads * op.head_dim;
    const std::int64_t rotated = op.rotated > 0 ? op.rotated : op.head_dim;
    out.kernel(op.x.count / width, kernels::Rotary<T>{{{}, width},
                                                      out.at<T>(op.x),
                                                      out.at<Wide<T>>(op.table),
                                                      op.head_dim,
                                                      rotated,
                                                      op.table.count / rotated,
                                                      op.inverse ? -1.0F : 1.0F});
  });
}

void lower_op(Lowerer& out, const op::SummariseLogits& op) {
  with_floating_type(op.logits.dtype, [&]<class T>(T) {
    out.kernel(op.targets.count, summarising<T>(out, op, op.summary));
  });
}

void lower_op(Lowerer& out, const op::CrossEntropy& op) {
  with_floating_type(op.logits.dtype, [&]<class T>(T) {
    if (const std::int64_t rows = op.targets.count; op.summaries) {
      return out.kernel(
          rows, kernels::SharedCrossEntropy<T>{
                    summarising<T>(out, op, op.summaries), rows, op.summaries.count / (2 * rows),
                    out.at<Wide<T>>(op.losses), static_cast<Wide<T>>(op.gradient_scale)});
    }
    out.kernel(op.targets.count, kernels::CrossEntropy<T>{{{}, op.logits.count / op.targets.count},
                                                          out.at<T>(op.logits),
                                                          out.at<int>(op.targets),
                                                          out.at<Wide<T>>(op.losses),
                                                          static_cast<Wide<T>>(op.gradient_scale)});
  });
}

void lower_op(Lowerer& out, const op::Total& op) {
  with_floating_type(op.x.dtype, [&]<class T>(T) {
    out.kernel(1, kernels::Total<T>{{},
                                    out.at<T>(op.x),
                                    out.at<Wide<T>>(op.out),
                                    op.x.count,
                                    op.scale,
                                    op.of_squares,
                                    op.accumulate});
  });
}

}  // namespace overlap::backends
