#include "backends/lowering/lowerer.h"

namespace overlap::backends {
namespace {

template <class W>
kernels::Factors<W> factors_of(const op::Update& op, const double* clock) {
  const op::Hyper& h = op.hyper;
  const bool decoupled = h.optimizer == op::Optimizer::adamw;
  return {.gradient = W(h.maximize ? -op.gradient_scale : op.gradient_scale),
          .coupled_decay = W(decoupled ? 0 : h.weight_decay),
          .kept = W(decoupled ? 1 - h.lr * h.weight_decay : 1),
          .beta1 = W(h.optimizer == op::Optimizer::sgd ? h.momentum : h.beta1),
          .rest1 = W(1 - h.beta1),
          .beta2 = W(h.beta2),
          .rest2 = W(1 - h.beta2),
          .eps = W(h.eps),
          .by_gradient = W(h.nesterov ? 1 : 0),
          .by_momentum = W(h.nesterov ? h.momentum : 1),
          .clock = clock};
}

template <class P, class G>
void lower_update(Lowerer& out, const op::Update& op) {
  using kernels::Rule;
  const auto by = [&]<Rule R>() {
    out.kernel(op.parameter.count, kernels::Update<R, P, G>{
                                       {},
                                       out.at<P>(op.parameter),
                                       out.at<P>(op.first_state),
                                       out.at<P>(op.second_state),
                                       out.at<G>(op.gradient),
                                       out.at<G>(op.narrow_copy),
                                       factors_of<kernels::Wide<P>>(op, out.at<double>(op.clock))});
  };
  if (op.hyper.optimizer == op::Optimizer::adagrad) return by.template operator()<Rule::adagrad>();
  if (op.hyper.optimizer != op::Optimizer::sgd) return by.template operator()<Rule::adam>();
  if (op.first_state) return by.template operator()<Rule::momentum>();
  by.template operator()<Rule::descent>();
}

template <op::Formula F>
void lower_formula(Lowerer& out, const op::Pointwise& op) {
  if (op.formula != F) return;
  with_floating_type(op.out.dtype, [&]<class T>(T) {
    using W = kernels::Wide<T>;
    out.kernel(op.out.count, kernels::Pointwise<F, T>{{},
                                                      out.at<T>(op.out),
                                                      out.at<T>(op.a),
                                                      out.at<T>(op.b),
                                                      out.at<T>(op.c),
                                                      W(op.alpha),
                                                      W(op.beta),
                                                      out.at<double>(op.factor)});
  });
}

}  // namespace

void lower_op(Lowerer& out, const op::Tick& op) {
  out.kernel(1, kernels::Tick{{}, out.at<double>(op.clock), op.hyper});
}

void lower_op(Lowerer& out, const op::Update& op) {
  with_floating_type(op.gradient.dtype, [&]<class G>(G) {
    op.narrow_copy ? lower_update<kernels::Wide<G>, G>(out, op) : lower_update<G, G>(out, op);
  });
}

void lower_op(Lowerer& out, const op::Pointwise& op) {
  lower_formula<op::Formula::scale>(out, op);
  lower_formula<op::Formula::add>(out, op);
  lower_formula<op::Formula::addcmul>(out, op);
  lower_formula<op::Formula::addcdiv>(out, op);
  lower_formula<op::Formula::sqrt>(out, op);
}

}  // namespace overlap::backends
