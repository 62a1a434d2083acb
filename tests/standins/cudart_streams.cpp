// The stand-in for cudart: streams and events. Each stream is a thread that dawdles at random, so
// work that should have waited, and does not, runs too early.

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <thread>

#include "support/clock.h"
#include "tests/standins/standin.h"

using namespace standin;
using namespace std::chrono_literals;

namespace standin {

class Queue {
 public:
  ~Queue() {
    push({});
    thread_.join();
  }

  void push(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    changed_.notify_all();
  }

  bool idle_within(std::chrono::microseconds time) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, time, [&] { return tasks_.empty(); });
  }

 private:
  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return !tasks_.empty(); });
      const std::function<void()>& task = tasks_.front();
      if (!task) return;
      lock.unlock();
      task();
      lock.lock();
      tasks_.pop_front();
      if (tasks_.empty()) changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  std::thread thread_{[this] { serve(); }};
};

/// One cudaEventRecord: the time at which its stream passed it, or 0.
using Record = std::shared_ptr<std::atomic<std::int64_t>>;

}  // namespace standin

namespace {

std::set<cudaStream_t> live_streams;
Observer observer = nullptr;

}  // namespace

struct CUgraph_st {
  std::vector<Work> nodes;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  std::shared_ptr<Queue> queue;
  std::unique_ptr<CUgraph_st> capture;
};

struct CUevent_st {
  Record latest;
};

namespace standin {

void set_observer(Observer given) { observer = given; }

bool is_capturing(cudaStream_t stream) { return stream->capture != nullptr; }

void enqueue(cudaStream_t stream, Work work) {
  require(live_streams.contains(stream), "work on the default stream, or on one that is destroyed");
  if (stream->capture) {
    require(work.kind != Work::Kind::internal,
            "an event within a capture has no time, and joins other streams to it");
    return stream->capture->nodes.push_back(std::move(work));
  }
  if (work.kind == Work::Kind::internal) return stream->queue->push(std::move(work.run));
  count_launch(stream, work);
  static std::minstd_rand random(setting("OMPI_COMM_WORLD_RANK", 0) + 1);
  if (fault("slow_host")) std::this_thread::sleep_for(20ms);
  work.run = [run = std::move(work.run), delay = random() % 4 == 0 ? 500us : 0us] {
    std::this_thread::sleep_for(delay);
    run();
  };
  stream->queue->push(observer != nullptr ? observer(work) : work.run);
}

void wait_for_all_streams() {
  require_open_gate("waiting for the device");
  for (cudaStream_t stream : live_streams) cudaStreamSynchronize(stream);
}

}  // namespace standin

cudaError_t cudaDeviceGetStreamPriorityRange(int* leastPriority, int* greatestPriority) {
  *leastPriority = 0;
  *greatestPriority = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned int flags, int priority) {
  current_device();
  require(flags == cudaStreamNonBlocking, "a blocking stream waits for the default stream");
  require(priority <= 0 && priority >= -5, "a stream priority out of range");
  const bool shared = fault("one_queue") && !live_streams.empty();
  *pStream = new CUstream_st{shared ? (*live_streams.begin())->queue : std::make_shared<Queue>()};
  live_streams.insert(*pStream);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  require(live_streams.erase(stream) == 1, "a stream is destroyed twice");
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  require(live_streams.contains(stream),
          "a query of the default stream, or of one that is destroyed");
  require_open_gate("polling a stream");
  require(!stream->capture, "a query of a stream that is being captured");
  if (!stream->queue->idle_within(1ms)) return cudaErrorNotReady;
  return fault("illegal_address") ? cudaErrorIllegalAddress : cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  cudaError_t status = cudaErrorNotReady;
  while (status == cudaErrorNotReady) status = cudaStreamQuery(stream);
  return status;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->latest = std::make_shared<std::atomic<std::int64_t>>(0);
  enqueue(stream, {.run = [record = event->latest] {
            *record = overlap::now_ns();
            record->notify_all();
          }});
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int /*flags*/) {
  // It waits for the record that is the latest now. An event never recorded holds nothing back.
  if (event->latest && !fault("dropped_wait"))
    enqueue(stream, {.run = [record = event->latest] { record->wait(0); }});
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  if (!start->latest || !end->latest) return cudaErrorInvalidResourceHandle;
  if (*start->latest == 0 || *end->latest == 0) return cudaErrorNotReady;
  *ms = static_cast<float>((*end->latest - *start->latest) * 1e-6);
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  require_open_gate("waiting for an event");
  if (event->latest) event->latest->wait(0);
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  wait_for_all_streams();
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  require(mode != cudaStreamCaptureModeGlobal,
          "NCCL's threads make calls that break a global capture");
  stream->capture = std::make_unique<CUgraph_st>();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  *pGraph = stream->capture.release();
  return *pGraph != nullptr ? cudaSuccess : cudaErrorIllegalState;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  require_open_gate("building a graph");
  *pGraphExec = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  load_lazily("graph " + std::to_string(reinterpret_cast<std::uintptr_t>(graphExec)));
  standin::log("a graph of " + std::to_string(graphExec->nodes.size()));
  enqueue(stream, {.kind = Work::Kind::runtime_kernel,
                   .name = "graph",
                   .run =
                       [nodes = graphExec->nodes] {
                         for (const Work& node : nodes) node.run();
                       },
                   .launches = static_cast<int>(graphExec->nodes.size())});
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  delete graphExec;
  return cudaSuccess;
}
