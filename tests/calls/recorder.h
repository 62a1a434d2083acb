#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

/// This program defines MPI's and NCCL's calls that move data. They move none, and only note the
/// bytes that they were asked to read and to write.
struct Recorded {
  struct Range {
    const std::byte* start;
    std::int64_t bytes;
  };

  int rank = 0;  ///< of the pretended group
  int ranks = 1;
  std::vector<Range> read, written;

  void reads(const void* start, std::int64_t bytes) {
    read.push_back({static_cast<const std::byte*>(start), bytes});
  }
  void writes(const void* start, std::int64_t bytes) {
    written.push_back({static_cast<const std::byte*>(start), bytes});
  }
};

inline Recorded recording;
