#pragma once

#include "backends/kernels/packs.h"
#include "program/optimizer_ops.h"

/// The arithmetic of program/optimizer_ops.h.
namespace overlap::kernels {

struct Tick : ElementKernel {
  double* clock;
  op::Hyper hyper;

  OVERLAP_KERNEL void operator()(int64_t /*index*/) const {
    const double step = clock[op::Tick::kStep] += 1;
    double size = hyper.lr;
    double factor = step == 1 ? 1 : 1 - hyper.dampening;  // SGD's first gradient is not dampened
    if (hyper.optimizer == op::Optimizer::adagrad) {
      size /= 1 + (step - 1) * hyper.lr_decay;
    } else if (hyper.optimizer != op::Optimizer::sgd) {
      size /= 1 - std::pow(hyper.beta1, step);
      factor = 1 / std::sqrt(1 - std::pow(hyper.beta2, step));
    }
    clock[op::Tick::kStepSize] = size;
    clock[op::Tick::kFactor] = factor;
  }
};

struct SquareRoot {
  template <class V>
  OVERLAP_KERNEL V operator()(V value) const {
    return by_lane([](auto number) { return std::sqrt(number); }, value);
  }
};

enum class Rule { adagrad, adam, momentum, descent };

/// The hyper-parameters, as factors that make one formula serve every option.
template <class W>
struct Factors {
  W gradient, coupled_decay, kept;  // g = gradient g + coupled_decay p; p starts from kept p
  W beta1, rest1, beta2, rest2, eps;
  W by_gradient, by_momentum;  // SGD's direction
  const double* clock;
  W step_size, factor;  // from the clock
};

/// P is the type of the parameter and the state, G the gradient's.
template <Rule R, class P, class G>
struct Update : MapKernel<G> {
  static constexpr bool kHasFirst = R != Rule::descent;
  static constexpr bool kHasSecond = R == Rule::adam;

  P *parameter, *first, *second;
  const G* gradient;
  G* narrow_copy;
  Factors<Wide<P>> f;

  OVERLAP_KERNEL void bind() {
    f.step_size = static_cast<Wide<P>>(f.clock[op::Tick::kStepSize]);
    f.factor = static_cast<Wide<P>>(f.clock[op::Tick::kFactor]);
  }

  /// V is a number, or a vector of them. State that the rule lacks is left alone.
  template <class V, class Root>
  OVERLAP_KERNEL void step(V& p, V gradient_value, [[maybe_unused]] V& first_state,
                           [[maybe_unused]] V& second_state, [[maybe_unused]] Root root) const {
    const V g = f.gradient * gradient_value + f.coupled_decay * p;
    V direction = g;
    if constexpr (R == Rule::adagrad) {
      first_state = first_state + g * g;
      direction = g / (root(first_state) + f.eps);
    } else if constexpr (R == Rule::adam) {
      first_state = f.beta1 * first_state + f.rest1 * g;
      second_state = f.beta2 * second_state + f.rest2 * g * g;
      direction = first_state / (root(second_state) * f.factor + f.eps);
    } else if constexpr (R == Rule::momentum) {
      first_state = f.beta1 * first_state + f.factor * g;
      direction = f.by_gradient * g + f.by_momentum * first_state;
    }
    p = f.kept * p - f.step_size * direction;
  }

  OVERLAP_KERNEL bool packs() const {
    return aligned(parameter, first, second, gradient, narrow_copy);
  }

  template <class I>
  OVERLAP_KERNEL auto read(I i) const {
    auto values = operands(load(parameter, i), load(gradient, i));
    if constexpr (kHasFirst) values.c = load(first, i);
    if constexpr (kHasSecond) values.d = load(second, i);
    return values;
  }

  template <class I, class V>
  OVERLAP_KERNEL void write(I i, Operands<V> values) const {
    step(values.a, values.b, values.c, values.d, SquareRoot{});
    store(parameter, i, values.a);
    if constexpr (kHasFirst) store(first, i, values.c);
    if constexpr (kHasSecond) store(second, i, values.d);
    if constexpr (!std::is_same_v<P, G>) store(narrow_copy, i, values.a);
  }
};

template <op::Formula F, class T>
struct Pointwise : MapKernel<T> {
  T* out;
  const T *a, *b, *c;
  Wide<T> alpha, beta;
  const double* factor;

  OVERLAP_KERNEL void bind() {
    if (factor != nullptr) alpha = static_cast<Wide<T>>(alpha * *factor);
  }

  static constexpr bool kHasC = F == op::Formula::addcmul || F == op::Formula::addcdiv;
  static constexpr bool kHasB = kHasC || F == op::Formula::add;

  /// V is a number, or a vector of them: the values at `a`, `b` and `c`.
  template <class V, class Root>
  OVERLAP_KERNEL V result(V x, [[maybe_unused]] V y, [[maybe_unused]] V z,
                          [[maybe_unused]] Root root) const {
    if constexpr (F == op::Formula::scale) {
      return alpha * x + beta;
    } else if constexpr (F == op::Formula::add) {
      return beta * x + alpha * y;
    } else if constexpr (F == op::Formula::addcmul) {
      return x + alpha * y * z;
    } else if constexpr (F == op::Formula::addcdiv) {
      return x + alpha * y / z;
    } else {
      return root(x);
    }
  }

  OVERLAP_KERNEL bool packs() const { return aligned(out, a, b, c); }

  template <class I>
  OVERLAP_KERNEL auto read(I i) const {
    auto values = operands(load(a, i));
    if constexpr (kHasB) values.b = load(b, i);
    if constexpr (kHasC) values.c = load(c, i);
    return values;
  }

  template <class I, class V>
  OVERLAP_KERNEL void write(I i, Operands<V> in) const {
    store(out, i, result(in.a, in.b, in.c, SquareRoot{}));
  }
};

}  // namespace overlap::kernels
