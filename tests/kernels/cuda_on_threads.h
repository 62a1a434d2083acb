#pragma once

#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <functional>
#include <thread>
#include <vector>

#include "backends/kernels/grid.h"

/// The part of CUDA C++ that backends/cuda/run_kernel.h uses, with a thread of the host for each
/// thread of one block. Threads are ordered only where a GPU would order them, so ThreadSanitizer
/// reports whatever would be a race there.

#define __device__
#define __global__
#define __launch_bounds__(threads)
#define __shared__ static

struct Index {
  unsigned x = 0;
};
inline thread_local Index threadIdx, blockIdx, gridDim;

class Block {
 public:
  static constexpr int kThreads = overlap::kernels::kBlock, kLanes = overlap::kernels::kWarp;

  /// Whether the block's barrier holds only a warp, which is a fault that the test must find.
  bool weakened = false;
  std::atomic<std::int64_t> block_barriers = 0, exchanges = 0;

  Block() {
    for (pthread_barrier_t& warp : warps_) pthread_barrier_init(&warp, nullptr, kLanes);
    pthread_barrier_init(&all_, nullptr, kThreads);
    pthread_barrier_init(&with_host_, nullptr, kThreads + 1);
    for (unsigned number = 0; number < kThreads; ++number) {
      threads_.emplace_back([this, number] {
        threadIdx.x = number;
        while (pthread_barrier_wait(&with_host_), work_) {
          work_();
          pthread_barrier_wait(&with_host_);
        }
      });
    }
  }

  ~Block() {
    work_ = nullptr;
    pthread_barrier_wait(&with_host_);
    for (std::thread& thread : threads_) thread.join();
  }

  /// Every thread runs `work`.
  void run(std::function<void()> work) {
    work_ = std::move(work);
    pthread_barrier_wait(&with_host_);
    pthread_barrier_wait(&with_host_);
  }

  void sync_warp() { pthread_barrier_wait(&warps_[threadIdx.x / kLanes]); }

  void sync_threads() {
    if (threadIdx.x == 0) block_barriers.fetch_add(1, std::memory_order_relaxed);
    if (weakened) return sync_warp();
    pthread_barrier_wait(&all_);
  }

  /// What each lane of this thread's warp gave. Two sets of slots take turns, so that one barrier
  /// is enough.
  const std::uint64_t* exchange(std::uint64_t own) {
    static thread_local int turn = 0;
    if (threadIdx.x == 0) exchanges.fetch_add(1, std::memory_order_relaxed);
    std::array<std::uint64_t, kThreads>& slots = slots_[turn ^= 1];
    slots[threadIdx.x] = own;
    sync_warp();
    return &slots[threadIdx.x - threadIdx.x % kLanes];
  }

 private:
  std::array<pthread_barrier_t, kThreads / kLanes> warps_{};
  pthread_barrier_t all_{}, with_host_{};
  std::array<std::array<std::uint64_t, kThreads>, 2> slots_{};
  std::function<void()> work_;
  std::vector<std::thread> threads_;
};

inline Block& the_block() {
  static Block block;
  return block;
}

inline void __syncwarp() { the_block().sync_warp(); }
inline void __syncthreads() { the_block().sync_threads(); }

template <class T>
T __shfl_xor_sync(unsigned /*all_lanes*/, T value, int mask) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = the_block().exchange(bits)[(threadIdx.x % Block::kLanes) ^ mask];
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

inline unsigned __ballot_sync(unsigned /*all_lanes*/, bool vote) {
  const std::uint64_t* votes = the_block().exchange(vote ? 1 : 0);
  unsigned all = 0;
  for (int lane = 0; lane < Block::kLanes; ++lane)
    all |= static_cast<unsigned>(votes[lane]) << lane;
  return all;
}

inline void atomicAdd(unsigned long long* counter, unsigned long long amount) {
  std::atomic_ref(*counter).fetch_add(amount, std::memory_order_relaxed);
}
