#pragma once

#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

namespace overlap::traces {

/// One thread for a run of short tasks. With a new thread for each, as std::async makes, the
/// scheduler has no time to move it to a free core.
class Worker {
 public:
  /// The last task must have ended.
  std::future<bool> start(std::packaged_task<bool()> task) {
    std::future<bool> result = task.get_future();
    if (!thread_.joinable())
      thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
    {
      const std::scoped_lock lock(mutex_);
      task_ = std::move(task);
    }
    posted_.notify_one();
    return result;
  }

 private:
  void serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (posted_.wait(lock, stop, [&] { return task_.valid(); })) {
      std::packaged_task<bool()> task = std::exchange(task_, {});
      lock.unlock();
      task();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::packaged_task<bool()> task_;
  std::jthread thread_;  // last, so that it ends first
};

}  // namespace overlap::traces
