#pragma once

#include <map>

#include "planner/basis.h"

namespace overlap::planner {

struct Rough {
  double step_s = 0;
  double peak_bytes = 0;
};

/// Says in microseconds about what a layout takes, from one simulated block and the textbook's
/// counts for the rest. It only decides which layouts are worth a StepModel.
class Screen {
 public:
  explicit Screen(const Basis& basis) : basis_(basis), machine_(basis.machine()) {}

  /// All must be of one model, and workable.
  Rough operator()(const workloads::Training& training);

 private:
  /// One rank's share of the embedding, a block or the head, for one micro-batch.
  struct Piece {
    double seconds = 0, kept_bytes = 0;
    std::array<double, 2> parameters{};  ///< apart from experts that are shared out, and of those
  };
  struct Probe {
    Piece embedding, block, head;
    double passing_bytes = 0;  ///< activations that no pass keeps
    double update_s = 0;       ///< for a parameter
    double state_bytes = 0;    ///< likewise, of the optimizer
  };

  const Probe& probe(const workloads::Training& training);
  /// Of an all-gather among `size` ranks that are `stride` apart.
  double s_per_byte(int size, int stride);

  Basis basis_;
  Machine machine_;
  std::map<std::array<std::int64_t, 7>, Probe> probes_;
  std::map<std::pair<int, int>, double> rates_;
};

}  // namespace overlap::planner
