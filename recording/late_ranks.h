#pragma once

#include <filesystem>
#include <map>

#include "hangs/job.h"
#include "recording/slowdowns.h"

/// Tells which ranks make a job slow. All ranks' steps take equally long, since they wait for each
/// other. But the dumps say when each rank issued each collective, and so how long it waited for
/// the last. When the job slows, the waiting grows on every rank but those that are late.
namespace overlap::recording {

class Arrivals {
 public:
  /// `steps` must outlive it.
  explicit Arrivals(std::span<const StepTime> steps) : steps_(steps) {}

  void add(const hangs::Job& job);
  /// None where no rank stands out, or where no dump has calls of both kinds of step.
  hangs::Ranks late_ranks(const SlowStretch& slow) const;

 private:
  struct Collective {
    std::size_t place = 0;       ///< of its step
    std::vector<float> after_s;  ///< by member: how long after the first member it was issued
  };
  using Group = std::pair<std::string, hangs::Ranks>;

  std::span<const StepTime> steps_;
  std::map<Group, std::map<std::uint32_t, Collective>> groups_;
};

}  // namespace overlap::recording
