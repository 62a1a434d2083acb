#include "backends/cpu/gemm.h"

#include <cblas.h>
#include <omp.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <cstring>
#include <oneapi/dnnl/dnnl.hpp>
#include <span>

#include "backends/cpu/reductions.h"
#include "backends/kernels/numbers.h"
#include "support/text.h"

namespace overlap::cpu {
namespace {

using backends::GemmCall;
using backends::Matrix;

template <class T>
T* elements(const Matrix& matrix) {
  return reinterpret_cast<T*>(matrix.data);
}

GemmCall batch_item(GemmCall call, std::int64_t index) {
  call.a.data += index * call.a.batch_stride * size_of(call.dtype);
  call.b.data += index * call.b.batch_stride * size_of(call.dtype);
  call.c.data += index * call.c.batch_stride * size_of(call.c_dtype);
  return call;
}

template <class T>
void add_bias(const GemmCall& call) {
  const T* bias = reinterpret_cast<const T*>(call.bias);
  if (bias == nullptr) return;
#pragma omp parallel for if (call.m * call.n > 65536)
  for (std::int64_t row = 0; row < call.m; ++row) {
    T* out = elements<T>(call.c) + row * call.c.leading;
#pragma omp simd
    for (std::int64_t j = 0; j < call.n; ++j) out[j] += bias[j];
  }
}

void multiply_fp32(const GemmCall& call) {
  const dnnl_status_t status =
      dnnl_sgemm(call.a.transposed ? 'T' : 'N', call.b.transposed ? 'T' : 'N', call.m, call.n,
                 call.k, static_cast<float>(call.alpha), elements<float>(call.a), call.a.leading,
                 elements<float>(call.b), call.b.leading, call.accumulate ? 1 : 0,
                 elements<float>(call.c), call.c.leading);
  if (status != dnnl_success) throw run_failure("oneDNN's sgemm failed with status {}", +status);
  add_bias<float>(call);
}

/// Rows that lie a multiple of 4 KiB apart all fall into one set of the cache.
bool rows_collide(std::int64_t leading) { return leading % 1024 == 0; }
constexpr std::int64_t kPadding = 16;

/// For a narrow product, oneDNN's AVX2 code reads its operands where they lie. With a transposed
/// `a`, as for a weight's gradient, rows that collide then halve its speed.
bool wants_panels(const GemmCall& call) {
  return call.dtype == DType::fp32 && call.batch == 1 && call.a.transposed && !call.b.transposed &&
         std::min(call.m, call.n) < 512 && loops().gemm_reads_in_place &&
         rows_collide(call.m > call.n ? call.a.leading : call.b.leading);
}

/// Copies the wider operand into `panel`, a piece at a time.
void multiply_by_panels(const GemmCall& call, float* panel) {
  constexpr std::int64_t depth = 256, width = kGemmPanelBytes / sizeof(float) / depth - kPadding;
  const bool of_a = call.m > call.n;
  const std::int64_t columns = std::max(call.m, call.n);
  for (std::int64_t first = 0; first < columns; first += width) {
    for (std::int64_t row = 0; row < call.k; row += depth) {
      GemmCall part = call;
      part.k = std::min(depth, call.k - row);
      part.accumulate = call.accumulate || row > 0;
      part.bias = nullptr;
      part.a.data += row * call.a.leading * sizeof(float);
      part.b.data += row * call.b.leading * sizeof(float);
      part.c.data += first * (of_a ? call.c.leading : 1) * sizeof(float);
      Matrix& wide = of_a ? part.a : part.b;
      const std::int64_t count = (of_a ? part.m : part.n) = std::min(width, columns - first);
#pragma omp parallel for
      for (std::int64_t i = 0; i < part.k; ++i)
        std::copy_n(elements<float>(wide) + i * wide.leading + first, count, panel + i * width);
      wide = {reinterpret_cast<std::byte*>(panel), width, wide.transposed};
      multiply_fp32(part);
    }
  }
  add_bias<float>(call);
}

void multiply_fp64(const GemmCall& call) {
  cblas_dgemm(CblasRowMajor, call.a.transposed ? CblasTrans : CblasNoTrans,
              call.b.transposed ? CblasTrans : CblasNoTrans, call.m, call.n, call.k, call.alpha,
              elements<double>(call.a), call.a.leading, elements<double>(call.b), call.b.leading,
              call.accumulate ? 1 : 0, elements<double>(call.c), call.c.leading);
  add_bias<double>(call);
}

struct Tile {
  std::int64_t row, column, rows, columns;
};

void widen_fp8(const std::byte* from, float* to, std::int64_t count) {
  static const auto values = [] {
    std::array<float, 256> all{};
    for (std::size_t bits = 0; bits < all.size(); ++bits)
      all[bits] = kernels::widen(kernels::Float8{static_cast<std::uint8_t>(bits)});
    return all;
  }();
  for (std::int64_t i = 0; i < count; ++i) to[i] = values[std::to_integer<std::size_t>(from[i])];
}

/// The tile of an 8-bit or 16-bit matrix, as fp32 in `to`, stored the same way round.
Matrix widened(DType dtype, const Matrix& matrix, Tile tile, float* to, bool padded) {
  if (matrix.transposed) tile = {tile.column, tile.row, tile.columns, tile.rows};
  const std::int64_t leading = tile.columns + (padded && rows_collide(tile.columns) ? kPadding : 0);
#pragma omp parallel for if (tile.rows * tile.columns > 65536)
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    const std::byte* from =
        matrix.data + ((tile.row + row) * matrix.leading + tile.column) * size_of(dtype);
    dtype == DType::fp8 ? widen_fp8(from, to + row * leading, tile.columns)
                        : widen_to_float(dtype, from, to + row * leading, tile.columns);
  }
  return {reinterpret_cast<std::byte*>(to), leading, matrix.transposed};
}

void narrow_tile(const GemmCall& call, const Tile& tile, const float* from) {
#pragma omp parallel for if (tile.rows * tile.columns > 65536)
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    auto* to = elements<std::uint16_t>(call.c) + (tile.row + row) * call.c.leading + tile.column;
    narrow_from_float(call.c_dtype, from + row * tile.columns, to, tile.columns);
  }
}

/// One tile of c, summed in fp32 over all of k and rounded once.
void multiply_tile(const GemmCall& call, const Tile& tile, std::int64_t edge, float* workspace) {
  float* const a = workspace;
  float* const b = a + edge * (edge + kPadding);
  float* const c = b + edge * (edge + kPadding);
  const bool narrow = is_half(call.c_dtype);
  GemmCall part{
      .m = tile.rows, .n = tile.columns, .alpha = call.alpha, .accumulate = call.accumulate};
  if (call.a_scale != nullptr) part.alpha *= *call.a_scale * *call.b_scale;
  if (!narrow) {
    part.c = {call.c.data + (tile.row * call.c.leading + tile.column) * sizeof(float),
              call.c.leading};
  } else if (call.accumulate) {
    part.c = widened(call.c_dtype, call.c, tile, c, /*padded=*/false);
  } else {
    part.c = {reinterpret_cast<std::byte*>(c), tile.columns};
  }
  for (std::int64_t depth = 0; depth < call.k; depth += edge) {
    part.k = std::min(edge, call.k - depth);
    part.a = widened(call.dtype, call.a, {tile.row, depth, tile.rows, part.k}, a, /*padded=*/true);
    part.b =
        widened(call.dtype, call.b, {depth, tile.column, part.k, tile.columns}, b, /*padded=*/true);
    multiply_fp32(part);
    part.accumulate = true;
  }
  if (call.bias != nullptr) {
    part.bias = call.bias + tile.column * size_of(call.c_dtype);
    if (narrow) {
      widen_to_float(call.c_dtype, part.bias, a, tile.columns);
      part.bias = reinterpret_cast<std::byte*>(a);
    }
    add_bias<float>(part);
  }
  if (narrow) narrow_tile(call, tile, c);
}

void multiply_widened(const GemmCall& call, std::span<float> workspace) {
  const auto edge =
      std::min<std::int64_t>(1024, std::llround(std::sqrt(workspace.size() / 3.0)) - kPadding);
  for (std::int64_t row = 0; row < call.m; row += edge) {
    for (std::int64_t column = 0; column < call.n; column += edge) {
      const Tile tile{row, column, std::min(edge, call.m - row), std::min(edge, call.n - column)};
      multiply_tile(call, tile, edge, workspace.data());
    }
  }
}

backends::Prepared prepare_native_bf16(const GemmCall& call) {
  using dnnl::memory;
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const auto wrap = [&](const Matrix& matrix, std::int64_t rows, std::int64_t columns,
                        DType dtype) {
    const memory::dims strides =
        matrix.transposed ? memory::dims{1, matrix.leading} : memory::dims{matrix.leading, 1};
    const auto type = dtype == DType::bf16 ? memory::data_type::bf16 : memory::data_type::f32;
    return memory({{rows, columns}, type, strides}, engine, matrix.data);
  };
  std::unordered_map<int, memory> arguments{
      {DNNL_ARG_SRC, wrap(call.a, call.m, call.k, call.dtype)},
      {DNNL_ARG_WEIGHTS, wrap(call.b, call.k, call.n, call.dtype)},
      {DNNL_ARG_DST, wrap(call.c, call.m, call.n, call.c_dtype)}};
  memory::desc bias;
  if (call.bias != nullptr) {
    arguments[DNNL_ARG_BIAS] =
        wrap({const_cast<std::byte*>(call.bias), call.n}, 1, call.n, call.c_dtype);
    bias = arguments[DNNL_ARG_BIAS].get_desc();
  }
  dnnl::post_ops after;
  if (call.accumulate) after.append_sum(1);
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(after);
  const auto a = arguments[DNNL_ARG_SRC].get_desc();
  const auto b = arguments[DNNL_ARG_WEIGHTS].get_desc();
  const auto c = arguments[DNNL_ARG_DST].get_desc();
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul matmul({engine, a, b, bias, c, attributes});
#else
  const dnnl::matmul matmul({dnnl::matmul::desc(a, b, bias, c), attributes, engine});
#endif
  return [matmul, arguments, stream = dnnl::stream(engine)]() mutable {
    matmul.execute(stream, arguments);
    stream.wait();
  };
}

}  // namespace

backends::Prepared prepare_gemm(const GemmCall& call, int threads, std::vector<float>& workspace) {
  if (call.dtype == DType::fp64) {
    if (std::max({call.m, call.n, call.k}) > INT_MAX)
      throw bad_input("fp64 matrices end at 2^31 rows");
    openblas_set_num_threads(threads);
    return [call] {
      for (std::int64_t i = 0; i < call.batch; ++i) multiply_fp64(batch_item(call, i));
    };
  }
  if (call.dtype == DType::bf16 && loops().multiplies_bf16 && call.batch == 1 && call.alpha == 1) {
    omp_set_num_threads(threads);  // oneDNN plans for the threads of whoever prepares
    return prepare_native_bf16(call);
  }
  // Prepared calls keep its address, so it must never move. Only what is resized is touched.
  workspace.reserve(kGemmWorkspaceBytes / sizeof(float));
  if (wants_panels(call)) {
    workspace.resize(std::max(workspace.size(), kGemmPanelBytes / sizeof(float)));
    return [call, panel = workspace.data()] { multiply_by_panels(call, panel); };
  }
  if (call.dtype != DType::fp32) workspace.resize(kGemmWorkspaceBytes / sizeof(float));
  const auto multiply = [](const GemmCall& item, std::span<float> room) {
    item.dtype == DType::fp32 ? multiply_fp32(item) : multiply_widened(item, room);
  };
  const std::span<float> room = workspace;
  if (call.batch == 1) return [=] { multiply(call, room); };
  return [=] {
#pragma omp parallel for
    for (std::int64_t i = 0; i < call.batch; ++i) {
      const std::size_t share = room.size() / omp_get_num_threads();
      multiply(batch_item(call, i), room.subspan(share * omp_get_thread_num(), share));
    }
  };
}

std::string gemm_method(DType dtype) {
  if (dtype == DType::fp64) return "OpenBLAS dgemm";
  if (dtype == DType::fp32) return "oneDNN sgemm";
  if (dtype == DType::bf16 && loops().multiplies_bf16) return "oneDNN bf16 matmul";
  if (dtype == DType::fp8) return "fp8 emulated by oneDNN sgemm";
  return "oneDNN sgemm, widened from " + name_of(dtype);
}

std::string onednn_version() {
  const dnnl_version_t* version = dnnl_version();
  return fmt::format("{}.{}.{}", version->major, version->minor, version->patch);
}

std::string openblas_version() {
  const auto words = split(openblas_get_config(), ' ');
  return words.size() > 1 ? words[1] : words[0];
}

}  // namespace overlap::cpu
