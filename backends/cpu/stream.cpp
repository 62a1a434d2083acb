#include "backends/cpu/stream.h"

#include <cstring>

#include "backends/cpu/gemm.h"
#include "backends/cpu/kernel_loops.h"
#include "backends/cpu/threads.h"
#include "support/clock.h"

namespace overlap::cpu {
namespace {

thread_local bool counted_as_computing = false;

}  // namespace

Shared::Pause::Pause(Shared& own) : shared(own) {
  if (counted_as_computing) --shared.computing;
}

Shared::Pause::~Pause() {
  if (counted_as_computing) ++shared.computing;
}

double CpuEvent::seconds_since(const Event& earlier) const {
  return (time_ns_ - static_cast<const CpuEvent&>(earlier).time_ns_) * 1e-9;
}

void CpuEvent::pass() {
  {
    const std::scoped_lock lock(mutex_);
    time_ns_ = now_ns();
    ++passed_;
  }
  changed_.notify_all();
}

void CpuEvent::await(std::int64_t record) const {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return passed_ >= record; });
}

void CpuGate::close(std::span<backends::Stream* const> streams) {
  opened_.arm();
  for (backends::Stream* stream : streams) stream->wait(opened_);
}

void SpanRecorder::start() {
  activities_.reserve(4096);
  on_ = true;
}

backends::Recording SpanRecorder::stop() {
  on_ = false;
  for (backends::Activity& activity : activities_) activity.launch_name = "enqueue";
  return {.activities = std::exchange(activities_, {}), .source = "threads"};
}

void SpanRecorder::add(backends::Activity activity) {
  const std::scoped_lock lock(mutex_);
  activities_.push_back(std::move(activity));
}

CpuStream::CpuStream(Shared& shared, const backends::StreamOptions& options)
    : shared_(shared),
      alone_(options.alone),
      computes_(options.side == Side::compute),
      threads_(computes_ ? shared.threads : 1),
      worker_(
          shared.job, options.alone, [this](const Task& task) { perform(task); },
          [team = options.alone ? shared.threads : threads_] { start_team(team); }) {}

backends::Prepared CpuStream::prepare(const backends::LocalCall& call) {
  if (const auto* gemm = std::get_if<backends::GemmCall>(&call)) {
    return prepare_gemm(*gemm, threads_, workspace_);
  }
  if (const auto* kernel = std::get_if<backends::KernelCall>(&call)) {
    return prepare_kernel(*kernel, threads_);
  }
  return
      [copy = std::get<backends::CopyCall>(call)] { std::memcpy(copy.to, copy.from, copy.bytes); };
}

void CpuStream::launch(const backends::Prepared& work, backends::Tag tag) {
  // A small collective takes half a microsecond, so `bandwidth` would measure the bookkeeping.
  if (alone_ && tag.id == 0) {
    work();
    return shared_.job.note_progress();
  }
  const bool traced = tag.id != 0 && shared_.recorder.on();
  worker_.push({.work = &work, .tag = traced ? tag.id : 0, .queued_ns = traced ? now_ns() : 0});
}

void CpuStream::record(backends::Event& event) {
  auto& own = static_cast<CpuEvent&>(event);
  own.arm();
  worker_.push({.pass = &own});
}

void CpuStream::wait(const backends::Event& event) {
  const auto& own = static_cast<const CpuEvent&>(event);
  worker_.push({.await = &own, .record = own.latest()});
}

void CpuStream::synchronize() { worker_.drain(); }

void CpuStream::perform(const Task& task) {
  if (task.pass != nullptr) return task.pass->pass();
  if (task.await != nullptr) return task.await->await(task.record);
  const std::int64_t start_ns = task.tag != 0 ? now_ns() : 0;
  counted_as_computing = computes_;
  if (computes_) ++shared_.computing;
  (*task.work)();
  if (computes_) --shared_.computing;
  if (task.tag != 0) {
    shared_.recorder.add({.tag = task.tag,
                          .start_ns = start_ns,
                          .end_ns = now_ns(),
                          .launch_start_ns = task.queued_ns,
                          .launch_end_ns = task.queued_ns + 1});
  }
  shared_.job.note_progress();
}

}  // namespace overlap::cpu
