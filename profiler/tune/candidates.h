#pragma once

#include "profiler/settings.h"

namespace overlap::profiler {

struct Candidates {
  std::vector<Settings> all;
  std::size_t before_combinations = 0;
};

/// `base`, then each setting changed by itself, then two at a time, and so on, up to 100 in all.
/// Every rank calls it: a value that would not take effect on one is left out, with a notice.
Candidates list_candidates(Job& job, const Settings& base, const backends::Tuned& tuned);

}  // namespace overlap::profiler
