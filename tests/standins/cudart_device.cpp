// The stand-in for cudart: devices and memory.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "tests/standins/standin.h"

namespace standin {
namespace {

std::mutex memory_mutex;
std::map<const char*, std::size_t> allocations;
std::size_t allocated = 0;
int chosen_device = -1;

std::size_t capacity() { return std::size_t{1 << 20} * setting("STANDIN_MEMORY_MIB", 2048); }

bool on_device(const void* start, std::size_t bytes) {
  const std::scoped_lock lock(memory_mutex);
  const auto* first = static_cast<const char*>(start);
  auto after = allocations.upper_bound(first);
  if (after == allocations.begin()) return false;
  --after;
  return first + bytes <= after->first + after->second;
}

}  // namespace

int current_device() {
  require(chosen_device >= 0, "cudaSetDevice must come first, or every rank gets GPU 0");
  return chosen_device;
}

int physical_gpu(int device) {
  return device + (fault("gpu_per_task") ? setting("OMPI_COMM_WORLD_RANK", 0) : 0);
}

bool reserve_memory(std::int64_t bytes) {
  if (bytes > 0 && allocated + bytes > capacity()) return false;
  allocated += bytes;
  return true;
}

void require_device_memory(const void* start, std::size_t bytes, const char* who) {
  if (bytes > 0 && !on_device(start, bytes))
    violation(std::string(who) + " reaches outside device memory");
}

}  // namespace standin

using namespace standin;

cudaError_t cudaDriverGetVersion(int* driverVersion) {
  *driverVersion = fault("no_driver")    ? 0
                   : fault("old_driver") ? 11040
                                         : setting("STANDIN_DRIVER", CUDART_VERSION);
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* runtimeVersion) {
  *runtimeVersion = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (fault("no_driver") || fault("old_driver")) return cudaErrorInsufficientDriver;
  *count = setting("STANDIN_GPUS", 8);
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= setting("STANDIN_GPUS", 8)) return cudaErrorInvalidDevice;
  chosen_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device();
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  *prop = {};
  std::snprintf(prop->name, sizeof prop->name, "Stand-in GPU");
  prop->uuid.bytes[15] = static_cast<char>(physical_gpu(device) + 1);
  prop->major = fault("a100") ? 8 : 9;
  prop->multiProcessorCount = 132;
  prop->totalGlobalMem = capacity();
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* pciBusId, int len, int device) {
  std::snprintf(pciBusId, len, "FFFF:%02X:00.0", 0x1b + device);
  return cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  if (error == cudaErrorIllegalAddress) return "an illegal memory access was encountered";
  return "an error of the stand-in";
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = capacity();
  *free = *total - allocated;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  current_device();
  require_open_gate("cudaMalloc");
  if (size > capacity() - allocated || fault("out_of_memory")) return cudaErrorMemoryAllocation;
  *devPtr = std::aligned_alloc(256, (size + 255) / 256 * 256);
  std::memset(*devPtr, 0xff, size);  // NaN in every floating type
  const std::scoped_lock lock(memory_mutex);
  allocations[static_cast<char*>(*devPtr)] = size;
  allocated += size;
  return cudaSuccess;
}

cudaError_t cudaFree(void* devPtr) {
  wait_for_all_streams();
  const std::scoped_lock lock(memory_mutex);
  const auto found = allocations.find(static_cast<char*>(devPtr));
  require(found != allocations.end(), "cudaFree of what is not allocated");
  allocated -= found->second;
  allocations.erase(found);
  std::free(devPtr);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** pHost, size_t size, unsigned int flags) {
  require((flags & cudaHostAllocMapped) != 0, "a kernel can read only mapped host memory");
  *pHost = std::malloc(size);
  std::memset(*pHost, 0xff, size);
  return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void** pDevice, void* pHost, unsigned int /*flags*/) {
  *pDevice = pHost;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* ptr) {
  wait_for_all_streams();
  std::free(ptr);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const int ends_on_device = on_device(dst, count) + on_device(src, count);
  require(ends_on_device >= (kind == cudaMemcpyDeviceToDevice ? 2 : 1),
          "a copy reaches outside device memory");
  enqueue(stream, {Work::Kind::copy, "copy", [=] { std::memcpy(dst, src, count); }});
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  require_device_memory(devPtr, count, "a memset");
  enqueue(stream, {Work::Kind::copy, "memset", [=] { std::memset(devPtr, value, count); }});
  return cudaSuccess;
}
