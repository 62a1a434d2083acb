#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <vector>

namespace standin {

/// Moves real bytes between the processes of one communicator, through shared memory.
class Wire {
 public:
  Wire(const std::string& name, int rank, int ranks);
  Wire(const Wire&) = delete;
  Wire& operator=(const Wire&) = delete;
  ~Wire();

  /// Every rank's bytes, on every rank. Empty once aborted.
  std::optional<std::vector<std::string>> exchange(const std::string& own);

  std::atomic<bool> aborted = false;

  struct Parcel {
    bool is_send;
    char* data;
    std::size_t bytes;
    int peer;
  };
  /// All at once, and each peer's in order. Only the peers take part.
  void pass(const std::vector<Parcel>& parcels);

 private:
  struct Lane;
  std::size_t shared_bytes() const;
  struct Slot;
  bool meet();

  int rank_;
  int ranks_;
  Slot* slots_ = nullptr;
};

}  // namespace standin
