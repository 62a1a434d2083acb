#include "backends/xpu/stream.h"

#include "backends/xpu/gemm.h"
#include "backends/xpu/kernels/launch.h"
#include "support/clock.h"

namespace overlap::xpu {

double XpuEvent::seconds_since(const Event& earlier) const {
  const FutureMark& before = static_cast<const XpuEvent&>(earlier).latest;
  return (passed_ns(latest.get()) - passed_ns(before.get())) * 1e-9;
}

std::promise<sycl::event> XpuEvent::arm() {
  std::promise<sycl::event> promise;
  latest = promise.get_future();
  return promise;
}

XpuStream::XpuStream(Job& job, const sycl::device& device, XpuRecorder& recorder,
                     const backends::StreamOptions& options)
    : job_(job),
      recorder_(recorder),
      queue_(make_queue(
          device, options.side == Side::comm && options.settings.text("comm_priority") == "high",
          options.timed_events)),
      worker_(job, options.alone, [this](Task& task) { perform(task); }) {}

backends::Prepared XpuStream::prepare(const backends::LocalCall& call) {
  if (const auto* gemm = std::get_if<backends::GemmCall>(&call)) {
    if (!queue_.get_device().is_cpu()) return prepare_gemm(*gemm, queue_);
    // There a GEMM is a host task. SYCL holds what is submitted behind one in a graph, and walks
    // every path of that graph again and again: with waits between streams, for minutes.
    return [this, multiply = prepare_gemm(*gemm, queue_)] {
      multiply();
      queue_.wait_and_throw();
    };
  }
  if (const auto* kernel = std::get_if<backends::KernelCall>(&call))
    return [this, kernel = *kernel] { launch_kernel(kernel, queue_); };
  return [this, copy = std::get<backends::CopyCall>(call)] {
    queue_.memcpy(copy.to, copy.from, copy.bytes);
  };
}

void XpuStream::launch(const backends::Prepared& work, backends::Tag tag) {
  const bool traced = tag.id != 0 && recorder_.on();
  worker_.push({.work = &work, .tag = traced ? tag.id : 0, .queued_ns = traced ? now_ns() : 0});
}

void XpuStream::record(backends::Event& event) {
  worker_.push({.pass = static_cast<XpuEvent&>(event).arm()});
}

void XpuStream::wait(const backends::Event& event) {
  const FutureMark& latest = static_cast<const XpuEvent&>(event).latest;
  if (latest.valid()) worker_.push({.await = latest});
}

void XpuStream::synchronize() {
  worker_.drain();
  try {
    queue_.wait_and_throw();
  } catch (const std::exception& exception) {
    job_.fail(as_error(exception));
  }
}

void XpuStream::perform(Task& task) {
  if (task.pass) return task.pass->set_value(mark(queue_));
  if (task.await.valid()) {
    queue_.ext_oneapi_submit_barrier({task.await.get()});
  } else if (task.tag == 0) {
    (*task.work)();
  } else {
    sycl::event before = mark(queue_);
    (*task.work)();
    recorder_.add(
        {.tag = task.tag, .launch_start_ns = task.queued_ns, .launch_end_ns = task.queued_ns + 1},
        std::move(before), mark(queue_));
  }
  job_.note_progress();
}

void XpuGate::close(std::span<backends::Stream* const> streams) {
  opening_ = opened_.arm();
  for (backends::Stream* stream : streams) stream->wait(opened_);
}

void XpuGate::open() {
  if (opening_) std::exchange(opening_, {})->set_value(mark(queue_));
}

}  // namespace overlap::xpu
