#include "results/compare/verdict.h"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <boost/math/special_functions/trigamma.hpp>
#include <cmath>
#include <map>

namespace overlap::results {
namespace {

constexpr double kFalseAlarms = 0.05;
constexpr int kMostLaunches = 1000;

/// The t that Student's distribution exceeds in size with probability `outside`.
double student_t(double outside, int degrees) {
  return quantile(complement(boost::math::students_t(degrees), outside / 2));
}

/// The variance of the logarithm of a sample variance.
double log_variance_spread(int degrees) { return boost::math::trigamma(degrees / 2.0); }

/// A case's difference of mean log times, and the variance that its two sides share.
struct LogChange {
  double log_change = 0;
  double variance = 0;
  int degrees = 0;
};

LogChange difference_of(const TimeSamples& samples) {
  LogChange result;
  double squares = 0;
  for (const auto* side : {&samples.baseline, &samples.candidate}) {
    std::vector<double> logs(side->size());
    std::transform(side->begin(), side->end(), logs.begin(),
                   [](double time) { return std::log(time); });
    result.log_change = mean(logs) - result.log_change;
    squares += variance(logs) * (logs.size() - 1);
    result.degrees += static_cast<int>(logs.size()) - 1;
  }
  if (result.degrees > 0) result.variance = squares / result.degrees;
  if (samples.as_rate) result.log_change = -result.log_change;
  return result;
}

/// Five launches say little about one size's noise, but sizes that are about equally noisy vouch
/// for each other. This is an empirical Bayes prior on the variances: the less they differ beyond
/// chance, the more degrees of freedom each case may borrow.
class SharedNoise {
 public:
  explicit SharedNoise(const std::vector<LogChange>& all) {
    std::vector<double> variances, logs, by_chance;
    for (const LogChange& one : all) {
      if (one.degrees == 0) continue;
      variances.push_back(one.variance);
      logs.push_back(std::log(std::max(one.variance, 1e-12)));
      by_chance.push_back(log_variance_spread(one.degrees));
      others_degrees_ += variances.size() > 1 ? one.degrees : 0;
    }
    if (variances.size() < 3) return;
    typical_ = median(variances);
    const double excess = variance(logs) - mean(by_chance);
    while (degrees_ < 32 && log_variance_spread(degrees_ + 1) >= excess) ++degrees_;
  }

  /// Sizes of one launch rise and fall together, so a case with few launches may borrow little. Its
  /// variance is never lowered.
  LogChange lend_to(LogChange own) const {
    const int borrowed =
        std::min<double>({1.0 * degrees_, own.degrees * 0.5 * own.degrees, others_degrees_});
    const double blended =
        (own.variance * own.degrees + typical_ * borrowed) / (own.degrees + borrowed);
    return {own.log_change, std::max(own.variance, blended), own.degrees + borrowed};
  }

 private:
  double typical_ = 0;
  int degrees_ = 0;
  double others_degrees_ = 0;
};

Verdict verdict_of(double log_change, double margin, double threshold, bool as_rate) {
  if (std::abs(log_change) > margin && std::abs(std::expm1(log_change)) > threshold) {
    return (log_change > 0) == as_rate ? Verdict::improvement : Verdict::regression;
  }
  const bool inside =
      std::expm1(log_change - margin) >= -threshold && std::expm1(log_change + margin) <= threshold;
  return inside ? Verdict::same : Verdict::inconclusive;
}

}  // namespace

std::vector<Judgement> judge(const std::vector<TimeSamples>& cases, double threshold) {
  std::vector<LogChange> differences(cases.size());
  std::transform(cases.begin(), cases.end(), differences.begin(), difference_of);
  const SharedNoise noise(differences);
  std::map<int, double> t_by_degrees;
  const auto margin = [&](double variance, int degrees, double baseline, double candidate) {
    const auto [t, added] = t_by_degrees.try_emplace(std::min(degrees, 200));
    if (added) t->second = student_t(kFalseAlarms / cases.size(), t->first);  // Bonferroni
    return t->second * std::sqrt(variance * (1 / baseline + 1 / candidate));
  };
  std::vector<Judgement> result;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const double change = differences[i].log_change;
    const auto verdict = [&](double width) {
      return verdict_of(change, width, threshold, cases[i].as_rate);
    };
    Judgement& judged = result.emplace_back(Judgement{verdict(0), std::expm1(change)});
    if (differences[i].degrees == 0) continue;
    const LogChange known = noise.lend_to(differences[i]);
    const int baseline = static_cast<int>(cases[i].baseline.size());
    const int candidate = static_cast<int>(cases[i].candidate.size());
    const double width = margin(known.variance, known.degrees, baseline, candidate);
    judged.verdict = verdict(width);
    judged.interval = {std::expm1(change - width), std::expm1(change + width)};
    if (judged.verdict != Verdict::inconclusive) continue;
    for (int each = std::min(baseline, candidate) + 1; each <= kMostLaunches; ++each) {
      const int one = std::max(baseline, each);
      const int other = std::max(candidate, each);
      const int degrees = known.degrees + one + other - baseline - candidate;
      if (verdict(margin(known.variance, degrees, one, other)) == Verdict::inconclusive) continue;
      judged.more_launches = each - std::min(baseline, candidate);
      break;
    }
  }
  return result;
}

}  // namespace overlap::results
