#pragma once

#include "backends/kernels/functions.h"

/// A transformer's ops on one element at a time.
namespace overlap::kernels {

/// GELU's tanh form is x times this gate.
template <class W, class V>
OVERLAP_KERNEL V gelu_gate(V x) {
  return sigmoid(W(1.5957691216057308) * x * (1 + W(0.044715) * x * x));
}

/// The slope of GELU, where `gate` is that of x.
template <class W, class V>
OVERLAP_KERNEL V gelu_slope(V x, V gate) {
  return gate * (1 + x * (1 - gate) * (W(1.5957691216057308) * (1 + W(3 * 0.044715) * x * x)));
}

struct Quantize : MapKernel<Float8> {
  const BFloat16* x;
  Float8* y;
  float factor;

  OVERLAP_KERNEL bool packs() const { return aligned(x, y); }
  template <class I>
  OVERLAP_KERNEL auto read(I i) const {
    return load(x, i);
  }
  template <class I, class V>
  OVERLAP_KERNEL void write(I i, V in) const {
    store(y, i, in * factor);
  }
};

template <class T>
struct Gelu : MapKernel<T> {
  const T* x;
  T* y;

  OVERLAP_KERNEL bool packs() const { return aligned(x, y); }
  template <class I>
  OVERLAP_KERNEL auto read(I i) const {
    return load(x, i);
  }
  template <class I, class V>
  OVERLAP_KERNEL void write(I i, V in) const {
    store(y, i, in * gelu_gate<Wide<T>>(in));
  }
};

template <class T>
struct GeluBackward : MapKernel<T> {
  using W = Wide<T>;
  const T* x;
  T* d;

  OVERLAP_KERNEL bool packs() const { return aligned(x, d); }
  template <class I>
  OVERLAP_KERNEL auto read(I i) const {
    return operands(load(x, i), load(d, i));
  }
  template <class I, class V>
  OVERLAP_KERNEL void write(I i, Operands<V> in) const {
    store(d, i, in.b * gelu_slope<W>(in.a, gelu_gate<W>(in.a)));
  }
};

/// y = `passed` where x is positive, and zero elsewhere: ReLU, and its backward.
template <class T>
struct PassWherePositive : MapKernel<T> {
  const T *x, *passed;
  T* y;

  OVERLAP_KERNEL bool packs() const { return aligned(x, passed, y); }
  template <class I>
  OVERLAP_KERNEL auto read(I i) const {
    return by_lane([](Wide<T> in, Wide<T> value) { return in <= 0 ? 0 : value; }, load(x, i),
                   load(passed, i));
  }
  template <class I, class V>
  OVERLAP_KERNEL void write(I i, V value) const {
    store(y, i, value);
  }
};

template <class T>
struct SwiGlu : MapKernel<T> {
  const T *x, *up;
  T* y;

  OVERLAP_KERNEL bool packs() const { return aligned(x, up, y); }
  template <class I>
  OVERLAP_KERNEL auto read(I i) const {
    return operands(load(x, i), load(up, i));
  }
  template <class I, class V>
  OVERLAP_KERNEL void write(I i, Operands<V> in) const {
    store(y, i, in.a * sigmoid(in.a) * in.b);
  }
};

template <class T>
struct SwiGluBackward : MapKernel<T> {
  const T *x, *up;
  T *d, *d_up;

  OVERLAP_KERNEL bool packs() const { return aligned(x, up, d, d_up); }
  template <class I>
  OVERLAP_KERNEL auto read(I i) const {
    return operands(load(x, i), load(up, i), load(d, i));
  }
  template <class I, class V>
  OVERLAP_KERNEL void write(I i, Operands<V> in) const {
    const V gate = sigmoid(in.a);
    store(d, i, in.c * in.b * gate * (1 + in.a * (1 - gate)));
    store(d_up, i, in.c * in.a * gate);
  }
};

template <class T>
struct GeGlu : SwiGlu<T> {
  template <class I, class V>
  OVERLAP_KERNEL void write(I i, Operands<V> in) const {
    store(this->y, i, in.a * gelu_gate<Wide<T>>(in.a) * in.b);
  }
};

template <class T>
struct GeGluBackward : SwiGluBackward<T> {
  template <class I, class V>
  OVERLAP_KERNEL void write(I i, Operands<V> in) const {
    const V gate = gelu_gate<Wide<T>>(in.a);
    store(this->d, i, in.c * in.b * gelu_slope<Wide<T>>(in.a, gate));
    store(this->d_up, i, in.c * in.a * gate);
  }
};

template <class T>
struct Drop : MapKernel<T> {
  const T* x;
  T* y;
  Mask mask;

  OVERLAP_KERNEL void bind() { mask.bind(); }
  OVERLAP_KERNEL bool packs() const { return aligned(x, y); }
  template <class I>
  OVERLAP_KERNEL auto read(I i) const {
    return load(x, i);
  }
  template <class I, class V>
  OVERLAP_KERNEL void write(I i, V in) const {
    store(y, i, mask.apply(in, i));
  }
};

template <class T>
struct DropAndAdd : Drop<T> {
  const T* residual;

  OVERLAP_KERNEL bool packs() const { return aligned(this->x, this->y, residual); }
  template <class I>
  OVERLAP_KERNEL auto read(I i) const {
    return operands(load(this->x, i), load(residual, i));
  }
  template <class I, class V>
  OVERLAP_KERNEL void write(I i, Operands<V> in) const {
    store(this->y, i, this->mask.apply(in.a, i) + in.b);
  }
};

template <class T>
struct RotaryTable : ElementKernel {
  T* table;
  int64_t head_dim;
  double theta;
  OVERLAP_KERNEL void operator()(int64_t i) const {
    const int64_t position = i / head_dim;
    const int64_t half = head_dim / 2;
    const double angle = position * std::pow(theta, -static_cast<double>(i % half) / half);
    store(table[i], i % head_dim < half ? std::cos(angle) : std::sin(angle));
  }
};

}  // namespace overlap::kernels
