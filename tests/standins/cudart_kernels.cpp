// The stand-in for cudart: what nvcc's launch stubs call. It finds the functor's type by the
// kernel's name, and runs the functor on the host. What passes between a team's threads runs in
// tests/kernels instead.

#include <cxxabi.h>

#include <map>
#include <optional>
#include <thread>
#include <typeinfo>
#include <vector>

#include "backends/calls.h"
#include "backends/cuda/kernel_launch.h"
#include "backends/kernels/catalogue.h"
#include "tests/standins/grid.h"
#include "tests/standins/standin.h"

using namespace standin;

namespace {

using overlap::cuda::AwaitTicket;

struct Configuration {
  dim3 grid, block;
  std::size_t shared_bytes;
  void* stream;
};

struct Functor {
  void (*run)(const void*, std::int64_t, std::int64_t);
  std::size_t bytes;
};

thread_local std::vector<Configuration> configurations;
std::optional<AwaitTicket> last_gate;
cudaStream_t gate_stream = nullptr;
int launches_behind_gate = 0;
std::int64_t nccl_bytes_behind_gate = 0;

/// Filled while libraries load, before this file's own variables may exist.
std::map<const void*, std::string>& kernel_names() {
  static std::map<const void*, std::string> names;
  return names;
}

std::string demangle(const char* name) {
  char* plain = abi::__cxa_demangle(name, nullptr, nullptr, nullptr);
  std::string text = plain != nullptr ? plain : name;
  std::free(plain);
  return text;
}

template <class... Kernels>
std::map<std::string, Functor> functors_of(overlap::kernels::List<Kernels...> /*list*/) {
  return {{demangle(typeid(Kernels).name()), {run_as_grid<Kernels>, sizeof(Kernels)}}...};
}

/// From "void run_kernel<F>(long, F)".
std::string functor_name(const char* kernel) {
  const std::string text = demangle(kernel);
  const std::size_t start = text.find("(long, ") + 7;
  return text.substr(start, text.size() - start - 1);
}

bool gate_closed() { return last_gate && *last_gate->flag < last_gate->ticket; }

}  // namespace

void standin::require_open_gate(const std::string& doing) {
  if (gate_closed()) violation(doing + " behind a closed gate would deadlock");
  last_gate.reset();  // its flag may be freed next
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

extern "C" {

void** __cudaRegisterFatBinary(void* /*binary*/) {
  static void* handle = nullptr;
  return &handle;
}
void __cudaRegisterFatBinaryEnd(void** /*handle*/) {}
void __cudaUnregisterFatBinary(void** /*handle*/) {}
char __cudaInitModule(void** /*handle*/) { return 1; }

void __cudaRegisterFunction(void** /*handle*/, const char* stub, char* /*function*/,
                            const char* name, int /*limit*/, uint3* /*thread*/, uint3* /*block*/,
                            dim3* /*block_size*/, dim3* /*grid_size*/, int* /*warp*/) {
  kernel_names()[stub] = name;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_bytes,
                                     CUstream_st* stream) {
  configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes,
                                       void* stream) {
  const Configuration top = configurations.back();
  configurations.pop_back();
  *grid = top.grid;
  *block = top.block;
  *shared_bytes = top.shared_bytes;
  *static_cast<void**>(stream) = top.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* stub) {
  *kernel = static_cast<cudaKernel_t>(const_cast<void*>(stub));
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* func, dim3 gridDim, dim3 blockDim, void** args,
                             size_t /*sharedMem*/, cudaStream_t stream) {
  require(gridDim.x > 0 && blockDim.x > 0 && blockDim.x <= 1024, "an invalid launch configuration");
  require(kernel_names().contains(func), "a kernel that was never registered");
  const std::string& mangled = kernel_names()[func];
  const std::string name = functor_name(mangled.c_str());
  load_lazily(name);
  if (name == demangle(typeid(AwaitTicket).name())) {
    const AwaitTicket gate = last_gate.emplace(*static_cast<AwaitTicket*>(args[1]));
    gate_stream = stream;
    launches_behind_gate = 0;
    nccl_bytes_behind_gate = 0;
    enqueue(stream, {Work::Kind::runtime_kernel, mangled, [gate] {
                       // A GPU would spin. Here that would take the core from the other ranks.
                       while (*gate.flag < gate.ticket)
                         std::this_thread::sleep_for(std::chrono::microseconds(50));
                       gate(0);
                     }});
    return cudaSuccess;
  }
  static const auto functors = functors_of(overlap::kernels::Catalogue{});
  if (!functors.contains(name)) violation("an unknown kernel, " + name);
  const Functor functor = functors.at(name);
  const std::string bytes(static_cast<const char*>(args[1]), functor.bytes);
  enqueue(stream,
          {Work::Kind::runtime_kernel, mangled, [=, count = *static_cast<std::int64_t*>(args[0])] {
             functor.run(bytes.data(), count, gridDim.x);
           }});
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments,
                               std::size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

}  // extern "C"

void standin::count_launch(cudaStream_t stream, const Work& work) {
  if (!gate_closed()) return;
  nccl_bytes_behind_gate += work.nccl_queue_bytes;
  require(nccl_bytes_behind_gate <= setting("NCCL_WORK_FIFO_BYTES", 1 << 20),
          "NCCL's full work queue behind a closed gate would deadlock");
  if (work.aligns_gate) return;
  // The gate's own kernel is launch 1.
  require(launches_behind_gate != 1 || stream == gate_stream,
          "work that is issued first would start second");
  require((launches_behind_gate += work.launches) <= 64,
          "a full queue behind a closed gate would deadlock");
}
