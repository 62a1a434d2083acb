#pragma once

#include <cstdint>
#include <span>
#include <vector>

/// Finds where a job's steps became slower and stayed so.
namespace overlap::recording {

/// As recording/hooks/overlap_hooks/step_log.py writes it.
struct StepTime {
  std::uint32_t step = 0;
  float time_s = 0;
  double end_unix_s = 0;
};

/// The smallest change that counts, unless --when-slower asks for less.
inline constexpr double kLeastSlowdown = 0.05;

/// Its bounds are places in the list of steps.
struct SlowStretch {
  std::size_t healthy_from = 0;  ///< it is held against the steps from here to `begin`
  std::size_t begin = 0, end = 0;
  double before_s = 0, step_s = 0;  ///< medians

  double change() const { return step_s / before_s - 1; }
};

std::vector<SlowStretch> find_slow_stretches(std::span<const StepTime> steps, double least_change);

}  // namespace overlap::recording
