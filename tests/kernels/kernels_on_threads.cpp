// Runs the GPU's own kernels, with their warps, barriers and shuffles, on threads of the host, and
// holds their results against the reference. It is built with ThreadSanitizer.
//
// usage: kernels_on_threads DTYPE PROGRAM [weakened]
// It prints what ran as JSON. The exit status is 1 for a wrong result, and 66 for a race.

#include "tests/kernels/cuda_on_threads.h"

// It needs the header above first.
#include "backends/cuda/run_kernel.h"

#include <fmt/format.h>

#include <set>

#include "backends/kernels/catalogue.h"
#include "backends/lowering/lowering.h"
#include "backends/reference.h"
#include "workloads/conformance.h"

using namespace overlap;

namespace {

template <class Kernel>
void launch(const backends::KernelCall& call) {
  Kernel kernel;
  std::memcpy(static_cast<void*>(&kernel), call.functor.data(), sizeof kernel);
  // Few enough that the blocks have to loop.
  const unsigned blocks = cuda::blocks_for(kernel, call.count, 3);
  for (unsigned block = 0; block < blocks; ++block) {
    the_block().run([&] {
      blockIdx.x = block;
      gridDim.x = blocks;
      cuda::run_kernel(call.count, kernel);
    });
  }
}

template <class... Kernels>
auto launchers_of(kernels::List<Kernels...> /*list*/) {
  return std::array{&launch<Kernels>...};
}

struct Outcome {
  std::set<std::size_t> kernels;
  unsigned long long wrong = 0;  // by the Program's own checks
  double error = 0;              // of the worst buffer, relative to the reference
};

Outcome run_on_threads(const Program& program) {
  Outcome outcome;
  std::vector<std::vector<std::byte>> memory;
  backends::Addresses addresses{.wrong = &outcome.wrong};
  for (const Buffer& buffer : program.buffers)
    addresses.buffers.push_back(memory.emplace_back(buffer.bytes()).data());
  const auto launchers = launchers_of(kernels::Catalogue{});
  for (const std::vector<Op>* ops :
       {&program.setup, &program.refresh, &program.ops, &program.checks}) {
    for (const Op& op : *ops) {
      for (const backends::Call& call : backends::lower(op, addresses)) {
        const auto& local = std::get<backends::LocalCall>(call);
        if (const auto* kernel = std::get_if<backends::KernelCall>(&local)) {
          outcome.kernels.insert(kernel->id);
          launchers.at(kernel->id)(*kernel);
        } else {
          backends::run_plainly(local);
        }
      }
    }
  }
  const std::vector<std::vector<double>> expected = backends::reference_values(program);
  for (std::size_t i = 0; i < memory.size(); ++i) {
    if (program.buffers[i].role == Role::activation) continue;
    const double error = backends::relative_error(
        backends::to_doubles(program.buffers[i].dtype, memory[i]), expected[i]);
    if (!(error <= outcome.error)) outcome.error = error;
    if (std::isnan(error)) break;
  }
  return outcome;
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 3) return 2;
  const DType dtype = parse_floating_dtype(arguments[1]);
  the_block().weakened = count > 3;
  std::vector<workloads::NamedProgram> programs = workloads::conformance_programs(dtype);
  if (dtype == DType::bf16) programs.push_back({"fp8 gemm", workloads::fp8_layer()});
  bool right = true;
  for (const auto& [name, program] : programs) {
    if (name != arguments[2] && arguments[2] != std::string("all")) continue;
    const Outcome outcome = run_on_threads(program);
    const bool within = outcome.error <= backends::reference_tolerance(dtype) && outcome.wrong == 0;
    fmt::print(
        R"({{"program": "{}", "right": {}, "kernels": {}, "block_barriers": {}, "exchanges": {}}})"
        "\n",
        name, within, outcome.kernels.size(), the_block().block_barriers.exchange(0),
        the_block().exchanges.exchange(0));
    right = right && within;
  }
  return right ? 0 : 1;
}
