#include "backends/reference.h"

#include "backends/kernels/host.h"
#include "backends/lowering/lowerer.h"

namespace overlap::backends {
namespace {

template <class... Kernels>
constexpr auto plain_loops(kernels::List<Kernels...> /*list*/) {
  return std::array{&kernels::run_on_host<Kernels>...};
}

template <class T>
T& element(const Matrix& matrix, std::int64_t item, std::int64_t row, std::int64_t column) {
  if (matrix.transposed) std::swap(row, column);
  return reinterpret_cast<T*>(
      matrix.data)[item * matrix.batch_stride + row * matrix.leading + column];
}

template <class T, class Out>
void multiply_plainly(const GemmCall& call) {
  for (std::int64_t item = 0; item < call.batch; ++item) {
    for (std::int64_t i = 0; i < call.m; ++i) {
      for (std::int64_t j = 0; j < call.n; ++j) {
        double sum = 0;
        for (std::int64_t l = 0; l < call.k; ++l) {
          sum += static_cast<double>(kernels::load(element<T>(call.a, item, i, l))) *
                 kernels::load(element<T>(call.b, item, l, j));
        }
        Out& out = element<Out>(call.c, item, i, j);
        sum *= call.a_scale != nullptr ? call.alpha * *call.a_scale * *call.b_scale : call.alpha;
        if (call.bias != nullptr) sum += kernels::load(reinterpret_cast<const Out*>(call.bias)[j]);
        kernels::store(out, call.accumulate ? sum + kernels::load(out) : sum);
      }
    }
  }
}

}  // namespace

void run_plainly(const LocalCall& call) {
  if (const auto* kernel = std::get_if<KernelCall>(&call)) {
    static constexpr auto loops = plain_loops(kernels::Catalogue{});
    return loops.at(kernel->id)(kernel->functor.data(), 0, kernel->count);
  }
  if (const auto* gemm = std::get_if<GemmCall>(&call)) {
    if (gemm->dtype == DType::fp8)
      return multiply_plainly<kernels::Float8, kernels::BFloat16>(*gemm);
    return with_floating_type(gemm->dtype, [&]<class T>(T) {
      gemm->c_dtype == gemm->dtype ? multiply_plainly<T, T>(*gemm)
                                   : multiply_plainly<T, kernels::Wide<T>>(*gemm);
    });
  }
  const auto& copy = std::get<CopyCall>(call);
  std::memcpy(copy.to, copy.from, copy.bytes);
}

std::vector<std::vector<double>> reference_values(const Program& program) {
  // No two buffers share memory here, so a fault in the memory plan shows too.
  std::vector<std::vector<std::byte>> memory;
  Addresses addresses;
  for (const Buffer& buffer : program.buffers)
    addresses.buffers.push_back(memory.emplace_back(buffer.bytes()).data());
  for (const std::vector<Op>* ops : {&program.setup, &program.refresh, &program.ops}) {
    for (const Op& op : *ops) {
      for (const Call& call : lower(op, addresses)) run_plainly(std::get<LocalCall>(call));
    }
  }
  std::vector<std::vector<double>> values;
  for (const Buffer& buffer : program.buffers)
    values.push_back(to_doubles(buffer.dtype, memory[values.size()]));
  return values;
}

double relative_error(const std::vector<double>& found, const std::vector<double>& expected) {
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    error += (found[i] - expected[i]) * (found[i] - expected[i]);
    size += expected[i] * expected[i];
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

double reference_tolerance(DType dtype) {
  // In 16 bits, one different rounding is passed on through every later op.
  return (is_half(dtype) ? 4 : 256) * epsilon_of(dtype);
}

std::vector<double> to_doubles(DType dtype, const std::vector<std::byte>& bytes) {
  std::vector<double> values(bytes.size() / size_of(dtype));
  const auto convert = [&]<class T>(T) {
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = kernels::load(reinterpret_cast<const T*>(bytes.data())[i]);
  };
  dtype == DType::fp8 ? convert(kernels::Float8{}) : with_type(dtype, convert);
  return values;
}

std::vector<std::byte> from_doubles(DType dtype, const std::vector<double>& values) {
  std::vector<std::byte> bytes(values.size() * size_of(dtype));
  with_type(dtype, [&]<class T>(T) {
    for (std::size_t i = 0; i < values.size(); ++i)
      kernels::store(reinterpret_cast<T*>(bytes.data())[i], values[i]);
  });
  return bytes;
}

}  // namespace overlap::backends
