#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/json.h"
#include "support/statistics.h"

namespace overlap::results {

/// Seconds, one value per round.
struct Rounds {
  std::vector<double> compute;         ///< C: compute alone
  std::vector<double> comm;            ///< M: communication alone
  std::vector<double> both;            ///< B: from the common start to the last end
  std::vector<double> compute_beside;  ///< Cb: from that start to the end of compute
  std::vector<double> comm_beside;     ///< Mb
};

struct RankRounds {
  std::string host;
  Rounds rounds;
  double late_s = 0;  ///< how long after the first rank it reached the start, as a median
  std::optional<double> timeline_overlap;
};

/// A figure with its 95% interval.
struct Estimate {
  double value = 0;
  std::optional<Interval> interval;  ///< empty with too few rounds
};

Estimate hidden_share(const Rounds& rounds);
Estimate efficiency(const Rounds& rounds);

/// The three-way figures of docs/method.md, from the slowest rank's samples. Without `ends_apart`,
/// when each stream ends says nothing of its speed.
Json overlap_figures(const Rounds& slowest, bool ends_apart);

/// Each rank's times and samples, and the rank that holds the others up, if one stands out.
Json rank_figures(const std::vector<RankRounds>& ranks);

/// `run`'s measurement of one collective and size.
struct OverlapMeasurement {
  Rounds slowest;
  std::vector<RankRounds> ranks;
  std::optional<double> comm_under_load_s;
  std::optional<double> compute_under_load_s;
  std::int64_t wrong = 0;
  bool ends_apart = true;
};

/// What was measured.
struct OverlapSubject {
  std::string collective;
  std::string dtype;
  std::int64_t count = 0;
  std::int64_t bytes = 0;
  int group_size = 0;
  double bus_factor = 0;  ///< NaN where no link is used
  std::int64_t seq_len = 0;
  std::int64_t d_model = 0;
  int layers = 0;
  double flops = 0;
  std::string gemm_method;
  Json settings;
};

/// The keys that tell one case of `run` or `tune` from another.
Json subject_keys(const OverlapSubject& subject);

Json overlap_case(const OverlapSubject& subject, const OverlapMeasurement& measured);

}  // namespace overlap::results
