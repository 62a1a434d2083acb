#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <string>

#include "backends/kernels/numbers.h"

/// What the stand-ins share. It lives in the one for cudart.
namespace standin {

/// A call broke the vendor's rules. Says so, and aborts.
[[noreturn]] void violation(const std::string& what);
inline void require(bool holds, const char* rule) {
  if (!holds) violation(rule);
}

/// Whether STANDIN_FAULT asks for this fault here. It holds `name`, `name@rank` for one rank, and
/// either with `:n` for "from the nth time that it could happen".
bool fault(const std::string& name);
int setting(const char* variable, int otherwise);
int current_device();
/// The GPU behind this process's device of that number.
int physical_gpu(int device);
/// Appends to the file that STANDIN_LOG names. mpirun would cut the ranks' lines into each other.
void log(const std::string& line);

/// Takes device memory as a library does for itself, or with a negative count gives it back.
bool reserve_memory(std::int64_t bytes);
/// The bytes must lie within one live allocation.
void require_device_memory(const void* start, std::size_t bytes, const char* who);
/// Loading a kernel, connecting and synchronising all wait for the device, which a closed gate
/// would turn into a deadlock.
void require_open_gate(const std::string& doing);
/// `require_open_gate`, the first time that it sees `what`.
void load_lazily(const std::string& what);
void wait_for_all_streams();
struct Work {
  enum class Kind { runtime_kernel, driver_kernel, copy, internal };
  Kind kind = Kind::internal;
  std::string name;
  std::function<void()> run;
  std::int64_t nccl_queue_bytes = 0;
  bool aligns_gate = false;
  int ctas = 1;
  int launches = 1;  ///< the room that it takes in the launch queue: for a graph, that of its nodes
};

/// Only so many launches fit behind a closed gate. The first must be on the gate's own stream,
/// since the other starts an event's latency later.
void count_launch(cudaStream_t stream, const Work& work);

bool is_capturing(cudaStream_t stream);

/// Defers work to the stream's thread.
void enqueue(cudaStream_t stream, Work work);

/// Called on the launching thread. What it returns is called on the stream's, to run the work.
using Observer = std::function<void()> (*)(const Work& work);
void set_observer(Observer observer);

template <class T>
double read_as(const void* data, std::int64_t index) {
  return static_cast<double>(overlap::kernels::load(static_cast<const T*>(data)[index]));
}

template <class T>
void write_as(void* data, std::int64_t index, double value) {
  overlap::kernels::store(static_cast<T*>(data)[index], value);
}

/// An element type, known only at run time.
struct Element {
  std::size_t bytes;
  double (*read)(const void*, std::int64_t);
  void (*write)(void*, std::int64_t, double);
  bool integral;

  template <class T>
  static Element of() {
    return {sizeof(T), read_as<T>, write_as<T>, std::is_integral_v<T>};
  }

  double rounded(double value) const {
    std::uint64_t cell = 0;
    write(&cell, 0, value);
    return read(&cell, 0);
  }
};

}  // namespace standin
