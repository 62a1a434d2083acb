#pragma once

#include <optional>
#include <vector>

#include "traces/diagnosis/call_patterns.h"

/// A backward pass's gradients, put into buckets as DDP does it and sent over the link that the
/// trace shows. This predicts reductions that the trace does not have.
namespace overlap::traces {

/// What a collective costs beyond its bytes, in nanoseconds: measured where a rank has small calls
/// that ran alone, and otherwise typical of its library.
double call_latency(const RankRecord& rank, int group_size);

class GradientBuckets {
 public:
  GradientBuckets(const RankRecord& rank, const ReducedPass& pass, double latency);

  /// Of all gradients, in their own type. Without the calls' sizes it is not in bytes.
  double size() const { return size_; }
  bool knows_bytes() const { return knows_bytes_; }
  /// Otherwise the gradients are taken to be small, and to come evenly.
  bool knows_gradients() const { return knows_gradients_; }

  struct Outcome {
    double tail = 0;  ///< from the last gradient to the end of the last reduction
    std::size_t calls = 0;
  };
  /// With buckets that close at `cap`, or else with the recorded ones. Each byte takes `byte_scale`
  /// times as long, and then each call `call_scale` times.
  Outcome reduce(std::optional<double> cap, double byte_scale = 1, double call_scale = 1) const;

 private:
  struct Piece {
    double ready = 0, size = 0;
  };

  void take_gradients(const Graph& graph, const ReducedPass& pass);
  std::vector<Piece> fill_buckets(double cap) const;

  std::vector<Piece> recorded_, gradients_;
  double size_ = 0, latency_ = 0, time_per_size_ = 0;
  bool knows_bytes_ = true, knows_gradients_ = false;
  bool on_threads_;
};

}  // namespace overlap::traces
