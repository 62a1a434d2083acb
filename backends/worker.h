#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "job/job.h"

namespace overlap::backends {

/// A thread that performs a stream's tasks in order. One that throws ends the job.
template <class Task>
class Worker {
 public:
  /// `begin` readies the thread. Where the stream is `alone`, that is the caller's.
  Worker(
      Job& job, bool alone, std::function<void(Task&)> perform,
      const std::function<void()>& begin = [] {})
      : job_(job), perform_(std::move(perform)) {
    if (alone) {
      begin();
      return;
    }
    queue_.reserve(4096);
    thread_ = std::thread([this, begin] {
      begin();
      serve();
    });
  }

  ~Worker() {
    if (!thread_.joinable()) return;
    {
      const std::scoped_lock lock(mutex_);
      closing_ = true;
    }
    filled_.notify_one();
    thread_.join();
  }

  void push(Task task) {
    if (!thread_.joinable()) return perform_(task);
    {
      const std::scoped_lock lock(mutex_);
      queue_.push_back(std::move(task));
    }
    filled_.notify_one();
  }

  /// Waits until every task has been performed.
  void drain() {
    std::unique_lock lock(mutex_);
    drained_.wait(lock, [&] { return done_ == queue_.size(); });
    queue_.clear();
    done_ = 0;
  }

 private:
  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      filled_.wait(lock, [&] { return closing_ || done_ < queue_.size(); });
      if (done_ == queue_.size()) return;
      Task task = std::move(queue_[done_]);
      lock.unlock();
      try {
        perform_(task);
      } catch (const std::exception& exception) {
        job_.fail(as_error(exception));
      }
      lock.lock();
      if (++done_ == queue_.size()) drained_.notify_one();
    }
  }

  Job& job_;
  std::function<void(Task&)> perform_;
  std::mutex mutex_;
  std::condition_variable filled_, drained_;
  std::vector<Task> queue_;
  std::size_t done_ = 0;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace overlap::backends
