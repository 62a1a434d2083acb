#include "profiler/tune/search.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace overlap::profiler {
namespace {

constexpr std::size_t kFinalists = 4;

/// The mean log time without the slowest and the quickest fifth, which one hiccup cannot move.
double score(std::vector<double> times) {
  std::sort(times.begin(), times.end());
  for (double& time : times) time = std::log(time);
  const std::size_t cut = (times.size() + 2) / 5;
  return mean(std::span(times).subspan(cut, times.size() - 2 * cut));
}

int stages_for(std::size_t alive) {
  return alive <= kFinalists ? 1 : 1 + stages_for((alive + 1) / 2);
}

Interval speedup_interval(const Columns& pairs) {
  return bootstrap_medians(pairs, [](auto medians) { return medians[0] / medians[1]; });
}

/// Time may run out before all combinations are tried, so those whose parts did best go first.
void order_by_promise(std::span<std::size_t> combinations, const SearchSpace& space,
                      const std::vector<std::vector<double>>& samples) {
  std::map<std::size_t, double> promise;
  for (const std::size_t combination : combinations) {
    std::vector<double> parts;
    for (const std::size_t part : space.simpler(combination)) {
      if (part < samples.size() && !samples[part].empty()) parts.push_back(score(samples[part]));
    }
    promise[combination] = parts.empty() ? INFINITY : mean(parts);
  }
  std::ranges::stable_sort(combinations, {}, [&](std::size_t one) { return promise[one]; });
}

/// A change that only rode along could harm the rest of a user's job, so each must show its worth.
std::size_t simplest_equal(const SearchSpace& space, std::size_t winner) {
  for (const std::size_t simpler : space.simpler(winner)) {
    if (simpler == 0) continue;
    const Columns pairs = space.sample_pairs(simpler, winner, 10);
    if (pairs.empty()) return 0;
    if (speedup_interval(pairs).low <= 1) return simplest_equal(space, simpler);
  }
  return winner;
}

}  // namespace

SearchResult search(const SearchSpace& space, int pairs) {
  SearchResult result{.samples = std::vector<std::vector<double>>(space.candidates)};
  std::vector<std::size_t> alive(space.candidates);
  std::iota(alive.begin(), alive.end(), 0);
  int budget = std::max(static_cast<int>(4.5 * space.candidates), 200);
  // The first stage may take 40% of the time and the race 80%. The rest is for confirming.
  for (double limit = 0.4; !alive.empty(); limit = 0.8) {
    const int each = std::clamp(budget / stages_for(alive.size()) / static_cast<int>(alive.size()),
                                space.least_samples, 20);
    std::vector<std::pair<double, std::size_t>> ranking;
    for (std::size_t place = 0; place < alive.size(); ++place) {
      if (alive.size() == space.candidates && place == space.essential)
        order_by_promise(std::span(alive).subspan(place), space, result.samples);
      const std::size_t candidate = alive[place];
      std::vector<double>& all = result.samples[candidate];
      if (candidate == 0 || ranking.size() < 2 ||
          space.spent() < (candidate < space.essential ? 0.8 : limit)) {
        const std::vector<double> fresh = space.sample(candidate, each);
        if (fresh.empty()) continue;
        all.insert(all.end(), fresh.begin(), fresh.end());
        budget -= each;
      }
      if (!all.empty()) ranking.emplace_back(score(all), candidate);
    }
    std::sort(ranking.begin(), ranking.end());
    result.challenger = ranking.empty() ? 0 : ranking[0].second;
    const bool last = ranking.size() <= kFinalists || space.spent() >= 0.8;
    alive.resize(last ? 0 : (ranking.size() + 1) / 2);
    for (std::size_t i = 0; i < alive.size(); ++i) alive[i] = ranking[i].second;
  }
  if (result.challenger != 0) result.challenger = simplest_equal(space, result.challenger);
  if (result.challenger != 0)
    result.pairs =
        space.sample_pairs(0, result.challenger, std::max(pairs, kFewestRoundsForInterval));
  if (result.pairs.empty()) return {.samples = std::move(result.samples)};
  result.speedup = median(result.pairs[0]) / median(result.pairs[1]);
  result.interval = speedup_interval(result.pairs);
  result.confirmed = result.interval->low > 1 && result.speedup >= 1.01;
  return result;
}

}  // namespace overlap::profiler
