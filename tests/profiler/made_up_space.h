#pragma once

#include <algorithm>
#include <cmath>
#include <random>

#include "profiler/tune/search.h"

/// 100 settings with known times, sampled with noise and now and then a hiccup.
struct MadeUpSpace {
  /// The times are spread evenly at random from 1 to 1 + `spread`.
  MadeUpSpace(unsigned seed, double spread, double deviation) : random(seed), noise(deviation) {
    for (double& time : times) time = 1 + spread * std::uniform_real_distribution(0.0, 1.0)(random);
  }

  std::vector<double> draw(std::size_t candidate, int count) {
    std::vector<double> drawn(count);
    for (double& time : drawn) {
      time = times[candidate] * std::exp(std::normal_distribution(0.0, noise)(random)) *
             (random() % 50 == 0 ? 1.5 : 1);
    }
    samples += count;
    return drawn;
  }

  overlap::profiler::SearchSpace space() {
    return {times.size(),
            [this](std::size_t candidate, int count) { return draw(candidate, count); },
            [this](std::size_t first, std::size_t second, int count) {
              return overlap::Columns{draw(first, count), draw(second, count)};
            }};
  }

  bool near_best(std::size_t candidate) const {
    return times[candidate] <= 1.02 * *std::min_element(times.begin(), times.end());
  }

  std::mt19937 random;
  double noise;
  std::vector<double> times = std::vector<double>(100);
  int samples = 0;
};
