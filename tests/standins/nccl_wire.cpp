#include "tests/standins/nccl_wire.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>

#include "tests/standins/standin.h"

namespace standin {

struct Wire::Slot {
  std::atomic<std::uint64_t> meetings;
  std::size_t total;
  std::array<char, 1 << 20> piece;
};

/// From one rank to another. It holds a piece from when `sent` rises until `taken` does.
struct Wire::Lane {
  std::atomic<std::uint64_t> sent, taken;
  std::size_t total;
  std::array<char, 1 << 18> piece;
};

std::size_t Wire::shared_bytes() const { return ranks_ * (sizeof(Slot) + ranks_ * sizeof(Lane)); }

Wire::Wire(const std::string& name, int rank, int ranks) : rank_(rank), ranks_(ranks) {
  const int file = shm_open(name.c_str(), O_RDWR | O_CREAT, 0600);
  require(file >= 0 && ftruncate(file, shared_bytes()) == 0, "no shared memory");
  slots_ = static_cast<Slot*>(
      mmap(nullptr, shared_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  close(file);
  meet();
  shm_unlink(name.c_str());
}

Wire::~Wire() { munmap(slots_, shared_bytes()); }

bool Wire::meet() {
  const std::uint64_t count = ++slots_[rank_].meetings;
  for (int rank = 0; rank < ranks_; ++rank) {
    while (slots_[rank].meetings < count && !aborted) usleep(20);
  }
  return !aborted;
}

std::optional<std::vector<std::string>> Wire::exchange(const std::string& own) {
  if (aborted) return std::nullopt;  // the others may still be reading this rank's slot
  std::vector<std::string> all(ranks_);
  Slot& mine = slots_[rank_];
  bool more = true;
  for (std::size_t at = 0; more; at += mine.piece.size()) {
    mine.total = own.size();
    if (at < own.size()) own.copy(mine.piece.data(), mine.piece.size(), at);
    if (!meet()) return std::nullopt;
    more = false;
    for (int rank = 0; rank < ranks_; ++rank) {
      const Slot& slot = slots_[rank];
      all[rank].append(slot.piece.data(),
                       std::min(slot.total - all[rank].size(), slot.piece.size()));
      more |= all[rank].size() < slot.total;
    }
    if (!meet()) return std::nullopt;
  }
  return all;
}

void Wire::pass(const std::vector<Parcel>& parcels) {
  std::map<std::pair<bool, int>, std::deque<std::pair<Parcel, std::size_t>>> queues;  // and how far
  for (const Parcel& parcel : parcels)
    queues[{parcel.is_send, parcel.peer}].emplace_back(parcel, 0);
  for (std::size_t left = parcels.size(); left > 0 && !aborted; usleep(20)) {
    for (auto& [key, queue] : queues) {
      if (queue.empty()) continue;
      auto& [parcel, at] = queue.front();
      const int from = parcel.is_send ? rank_ : parcel.peer,
                to = parcel.is_send ? parcel.peer : rank_;
      Lane& lane = reinterpret_cast<Lane*>(slots_ + ranks_)[from * ranks_ + to];
      if ((lane.sent == lane.taken) != parcel.is_send) continue;
      const std::size_t size = std::min(parcel.bytes - at, lane.piece.size());
      if (parcel.is_send) {
        lane.total = parcel.bytes;
        std::copy_n(parcel.data + at, size, lane.piece.data());
        ++lane.sent;
      } else {
        require(lane.total == parcel.bytes, "a send that no receive of its size meets");
        std::copy_n(lane.piece.data(), size, parcel.data + at);
        ++lane.taken;
      }
      if ((at += size) < parcel.bytes) continue;
      queue.pop_front();
      --left;
    }
  }
}

}  // namespace standin
