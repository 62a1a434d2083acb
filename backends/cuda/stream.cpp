#include "backends/cuda/stream.h"

#include <sched.h>
#include <unistd.h>

#include <atomic>

#include "backends/cuda/communicator.h"
#include "backends/cuda/kernel_launch.h"
#include "backends/cuda/recorder.h"

namespace overlap::cuda {

Attention& Shared::attention() {
  if (make_attention == nullptr) throw bad_input("{}", why_no_attention);
  if (!started_attention) started_attention.reset(make_attention());
  return *started_attention;
}

CudaEvent::CudaEvent() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "to make an event");
  event_.reset(event);
}

double CudaEvent::seconds_since(const Event& earlier) const {
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, static_cast<const CudaEvent&>(earlier).get(), get()),
        "to time an event");
  return milliseconds * 1e-3;
}

CudaStream::CudaStream(Shared& shared, const backends::StreamOptions& options)
    : shared_(shared),
      sm_target_(options.settings.number("sm_target")),
      replays_(options.settings.text("cuda_graph") == "on") {
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "to read the stream priorities");
  const bool high = options.side == Side::comm && options.settings.text("comm_priority") == "high";
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, high ? highest : lowest),
        "to make a stream");
  stream_.reset(stream);
}

backends::Prepared CudaStream::prepare(const backends::LocalCall& call) {
  if (const auto* gemm = std::get_if<backends::GemmCall>(&call)) {
    if (!gemms_) gemms_.emplace(get(), sm_target_);
    return gemms_->prepare(*gemm);
  }
  if (const auto* kernel = std::get_if<backends::KernelCall>(&call)) {
    return [this, kernel = *kernel] { check(launch_kernel(kernel, get()), "to launch a kernel"); };
  }
  return [this, copy = std::get<backends::CopyCall>(call)] {
    check(cudaMemcpyAsync(copy.to, copy.from, copy.bytes, cudaMemcpyDeviceToDevice, get()),
          "to copy");
  };
}

backends::Prepared CudaStream::prepare_whole(const backends::AttentionCall& call) {
  try {
    return shared_.attention().prepare(call, get());
  } catch (const Error& error) {
    // An older cuDNN needs no NVRTC, so that is missed only once a plan fails.
    if (shared_.make_attention == nullptr || shared_.why_no_attention.empty()) throw;
    throw bad_input("{}; {}", error.what(), shared_.why_no_attention);
  }
}

backends::Prepared CudaStream::capture(const backends::Prepared& work) {
  // Thread-local, or NCCL's own threads would break the capture with their calls.
  check(cudaStreamBeginCapture(get(), cudaStreamCaptureModeThreadLocal), "to start a graph");
  cudaGraph_t recorded = nullptr;
  try {
    work();
  } catch (const Error&) {
    cudaStreamEndCapture(get(), &recorded);
    throw;
  }
  check(cudaStreamEndCapture(get(), &recorded), "to capture a graph");
  const Owned<cudaGraph_t, cudaGraphDestroy> description(recorded);
  cudaGraphExec_t raw = nullptr;
  check(cudaGraphInstantiateWithFlags(&raw, recorded, 0), "to build a graph");
  const std::shared_ptr<CUgraphExec_st> graph(raw, cudaGraphExecDestroy);
  return [this, graph] { check(cudaGraphLaunch(graph.get(), get()), "to launch a graph"); };
}

void CudaStream::launch(const backends::Prepared& work, backends::Tag tag) {
  if (tag.id != 0 && shared_.recorder.on()) return shared_.recorder.launch(*this, work, tag);
  work();
}

void CudaStream::record(backends::Event& event) {
  check(cudaEventRecord(static_cast<CudaEvent&>(event).get(), get()), "to record an event");
}

void CudaStream::wait(const backends::Event& event) {
  check(cudaStreamWaitEvent(get(), static_cast<const CudaEvent&>(event).get(), 0),
        "to wait for an event");
}

void CudaStream::synchronize() {
  try {
    cudaError_t status = cudaSuccess;
    while ((status = cudaStreamQuery(get())) == cudaErrorNotReady) {
      for (NcclCommunicator* communicator : shared_.communicators) communicator->check_health();
      if (shared_.job.ending()) throw run_failure("the job is ending");
      // CUPTI records every poll, so a busy loop would fill the host's memory.
      shared_.recorder.on() ? usleep(200) : sched_yield();
    }
    check(status, "while running");
  } catch (const Error& error) {
    // Unwinding frees memory, which waits for the device, which waits for NCCL's kernels.
    shared_.job.announce(error);
    for (NcclCommunicator* communicator : shared_.communicators) communicator->abort();
    shared_.job.fail(error);
  }
}

CudaGate::CudaGate(double timeout_s, std::function<StartLine*(const Group&)> start_line)
    : timeout_ns_(static_cast<unsigned long long>(2e9 * timeout_s)),
      find_start_line_(std::move(start_line)) {
  void* flag = nullptr;
  check(cudaHostAlloc(&flag, sizeof ticket_, cudaHostAllocMapped), "to map the start gate");
  flag_.reset(static_cast<unsigned long long*>(flag));
  *flag_ = 0;
  check(cudaHostGetDevicePointer(&flag_on_device_, flag, 0), "to map the start gate");
}

void CudaGate::close(std::span<backends::Stream* const> streams) { hold_until(++ticket_, streams); }

void CudaGate::pass_open(std::span<backends::Stream* const> streams) {
  hold_until(ticket_, streams);
}

void CudaGate::hold_until(unsigned long long ticket, std::span<backends::Stream* const> streams) {
  auto& first = static_cast<CudaStream&>(*streams.front());
  const AwaitTicket spin{
      {}, static_cast<unsigned long long*>(flag_on_device_), ticket, timeout_ns_};
  check(launch_kernel(spin, first.get()), "to close the start gate");
  if (start_line_ != nullptr) start_line_->await(first);
  first.record(opened_);
  for (backends::Stream* other : streams.subspan(1)) other->wait(opened_);
}

void CudaGate::open() { std::atomic_ref(*flag_).store(ticket_); }

}  // namespace overlap::cuda
