#include "recording/slowdowns.h"

#include <algorithm>
#include <cmath>

#include "support/statistics.h"

namespace overlap::recording {
namespace {

/// A level needs this many steps. Fewer are a pause, such as a checkpoint.
constexpr std::size_t kShortestLevel = 12;
/// In standard errors. It is high because every step is tried, and steps are not independent.
constexpr double kLeastSignificance = 6;
/// Of the logarithm of a step's time, so that a clock-like job does not split at every tremor.
constexpr double kLeastNoise = 0.002;

std::vector<double> part(const std::vector<double>& all, std::size_t begin, std::size_t end) {
  return {all.begin() + static_cast<std::ptrdiff_t>(begin),
          all.begin() + static_cast<std::ptrdiff_t>(end)};
}

/// Splits the steps into stretches of one level each, by seeded binary segmentation.
class LevelFinder {
 public:
  LevelFinder(const std::vector<double>& times, double least_change)
      : least_jump_(least_change / 2), sums_(1) {
    std::vector<double> logs, jumps;
    for (const double time : times) logs.push_back(std::log(time));
    for (std::size_t i = 1; i < logs.size(); ++i) jumps.push_back(std::abs(logs[i] - logs[i - 1]));
    // For normal noise, the median jump between neighbours is 0.954 standard deviations.
    noise_ = std::max(median(jumps) / 0.954, kLeastNoise);
    // A running median keeps the edge between two levels, and loses the pauses.
    for (std::size_t i = 0; i < logs.size(); ++i) {
      const std::size_t from =
          std::min(i - std::min(i, kShortestLevel / 2), logs.size() - kShortestLevel - 1);
      const double usual = median(part(logs, from, from + kShortestLevel + 1));
      sums_.push_back(sums_.back() + std::clamp(logs[i], usual - 2 * noise_, usual + 2 * noise_));
    }
  }

  /// Where each begins, and then the end.
  std::vector<std::size_t> bounds() const {
    std::vector<std::size_t> found{0, sums_.size() - 1};
    std::vector<std::pair<std::size_t, std::size_t>> to_split{{0, sums_.size() - 1}};
    while (!to_split.empty()) {
      const auto [begin, end] = to_split.back();
      to_split.pop_back();
      if (const std::size_t split = clearest_split(begin, end); split != begin) {
        found.push_back(split);
        to_split.insert(to_split.end(), {{begin, split}, {split, end}});
      }
    }
    std::ranges::sort(found);
    return found;
  }

 private:
  /// In the whole, in its halves, and so on, since a short level is lost in a long stretch.
  std::size_t clearest_split(std::size_t begin, std::size_t end) const {
    std::size_t best = begin;
    double most = kLeastSignificance * kLeastSignificance * noise_ * noise_;
    for (std::size_t size = end - begin; size >= 2 * kShortestLevel; size /= 2) {
      for (std::size_t start = begin; start + size / 2 < end; start += size / 2) {
        const std::size_t from = std::min(start, end - size), to = from + size;
        for (std::size_t at = from + kShortestLevel; at + kShortestLevel <= to; ++at) {
          const auto before = static_cast<double>(at - from), after = static_cast<double>(to - at);
          const double jump = (sums_[to] - sums_[at]) / after - (sums_[at] - sums_[from]) / before;
          const double weight = jump * jump * before * after / (before + after);
          if (weight > most && std::abs(jump) >= least_jump_) {
            most = weight;
            best = at;
          }
        }
      }
    }
    return best;
  }

  double least_jump_, noise_ = 0;
  std::vector<double> sums_;
};

/// Other work on a host slows some steps, and a fault slows the quick ones too.
bool is_slower(const std::vector<double>& times, const std::vector<double>& than, double change) {
  return median(times) >= (1 + change) * median(than) &&
         quantile(times, 0.1) >= (1 + change) * quantile(than, 0.1);
}

/// At most about a thousand, evenly spread.
std::vector<double> sample_of(const std::vector<double>& times) {
  std::vector<double> sample;
  const std::size_t stride = (times.size() / 1000) | 1;
  for (std::size_t i = 0; i < times.size(); i += stride) sample.push_back(times[i]);
  return sample;
}

}  // namespace

std::vector<SlowStretch> find_slow_stretches(std::span<const StepTime> steps, double least_change) {
  if (steps.size() < 2 * kShortestLevel) return {};
  std::vector<double> times;
  for (const StepTime& step : steps) times.push_back(step.time_s);
  const std::vector<std::size_t> bounds = LevelFinder(times, least_change).bounds();

  // A job that is slow already can become slower still, so the open stretches form a stack.
  struct Open {
    SlowStretch stretch;
    std::vector<double> times;
  };
  std::vector<Open> open{{{}, part(times, 0, bounds[1])}};
  std::vector<SlowStretch> found;
  const auto close_last = [&](std::size_t end) {
    SlowStretch& stretch = found.emplace_back(open.back().stretch);
    stretch.end = end;
    stretch.step_s = median(open.back().times);
    open.pop_back();
    if (stretch.change() < least_change) found.pop_back();
  };
  for (std::size_t i = 1; i + 1 < bounds.size(); ++i) {
    const std::vector<double> level = part(times, bounds[i], bounds[i + 1]);
    while (open.size() > 1 && median(level) < (1 + least_change / 2) * open.back().stretch.before_s)
      close_last(bounds[i]);
    if (const auto usual = sample_of(open.back().times); is_slower(level, usual, least_change))
      open.push_back({{open.back().stretch.begin, bounds[i], 0, median(usual)}});
    open.back().times.insert(open.back().times.end(), level.begin(), level.end());
  }
  while (open.size() > 1) close_last(times.size());
  std::ranges::sort(found, {}, &SlowStretch::begin);
  return found;
}

}  // namespace overlap::recording
