#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "support/statistics.h"

/// Finds the quickest of many noisy candidates. It knows nothing of what they are.
namespace overlap::profiler {

struct SearchSpace {
  /// Candidate 0 is the one to beat. Those that matter most come first.
  std::size_t candidates = 0;
  /// `count` fresh times of a candidate. None, where it cannot run.
  std::function<std::vector<double>(std::size_t candidate, int count)> sample;
  /// `count` interleaved pairs: a column for each of the two. None, where they failed.
  std::function<Columns(std::size_t first, std::size_t second, int count)> sample_pairs;
  /// The candidates that are this one less one of its changes. May name new ones, past the last.
  std::function<std::vector<std::size_t>(std::size_t candidate)> simpler = [](std::size_t) {
    return std::vector<std::size_t>{};
  };
  /// Where setting a candidate up takes longer than a sample, a visit should take several.
  int least_samples = 1;
  /// The share of the time budget that is gone.
  std::function<double()> spent = [] { return 0.0; };
  /// The first so many may take all of the race's time, rather than go untried.
  std::size_t essential = 0;
};

struct SearchResult {
  std::vector<std::vector<double>> samples;  ///< from the race, by candidate
  std::size_t challenger = 0;                ///< the race's winner, without what it can do without
  Columns pairs;                             ///< the confirmation; none where candidate 0 won
  double speedup = 1;
  std::optional<Interval> interval;
  bool confirmed = false;

  std::size_t recommended() const { return confirmed ? challenger : 0; }
};

/// Races the candidates by successive halving, on about 4.5 samples each, and then tries the winner
/// against candidate 0 on fresh samples. The race's own figures flatter its winner, so only those
/// can confirm a gain: one of at least 1%, whose 95% interval excludes none.
SearchResult search(const SearchSpace& space, int pairs = 20);

}  // namespace overlap::profiler
