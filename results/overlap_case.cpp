#include "results/overlap_case.h"

#include <algorithm>
#include <cmath>

namespace overlap::results {
namespace {

using Medians = std::span<const double>;  // C, M, B

Estimate estimate(const Rounds& rounds, double (*figure)(Medians)) {
  const std::vector medians{median(rounds.compute), median(rounds.comm), median(rounds.both)};
  Estimate result{figure(medians)};
  if (std::ssize(rounds.both) >= kFewestRoundsForInterval) {
    result.interval = bootstrap_medians({rounds.compute, rounds.comm, rounds.both}, figure);
  }
  return result;
}

/// A share that the noise leaves open by more than the whole is no figure at all.
void add_share(Json& figures, const std::string& key, const Estimate& share) {
  const bool known = std::isfinite(share.value) && !(share.interval && share.interval->width() > 1);
  figures[key] = known ? Json(share.value) : Json();
  figures[key + "_interval"] =
      share.interval ? Json{share.interval->low, share.interval->high} : Json();
}

/// To the nanosecond, which keeps thousands of them short.
Json samples_of(const Rounds& rounds) {
  const auto rounded = [](std::vector<double> samples) {
    for (double& sample : samples) sample = std::round(sample * 1e9) / 1e9;
    return samples;
  };
  return {{"compute_s", rounded(rounds.compute)},
          {"comm_s", rounded(rounds.comm)},
          {"both_s", rounded(rounds.both)}};
}

/// The median over all ranks but one.
double median_of_others(std::vector<double> values, std::size_t rank) {
  if (values.size() > 1) values.erase(values.begin() + rank);
  return median(std::move(values));
}

std::size_t largest(const std::vector<double>& values) {
  return std::max_element(values.begin(), values.end()) - values.begin();
}

/// Whether a rank computes slowly round after round, and not just on a few.
bool steadily_slower(const std::vector<RankRounds>& ranks, std::size_t rank, double others_s) {
  const std::vector<double>& own = ranks[rank].rounds.compute;
  return std::ssize(own) >= kFewestRoundsForInterval && quantile(own, 0.25) > 1.1 * others_s;
}

}  // namespace

Estimate hidden_share(const Rounds& rounds) {
  return estimate(rounds, [](Medians m) { return (m[0] + m[1] - m[2]) / m[1]; });
}

Estimate efficiency(const Rounds& rounds) {
  return estimate(rounds, [](Medians m) { return (m[0] + m[1] - m[2]) / std::min(m[0], m[1]); });
}

Json overlap_figures(const Rounds& slowest, bool ends_apart) {
  const double compute = median(slowest.compute);
  const double comm = median(slowest.comm);
  const double both = median(slowest.both);
  const double compute_beside = median(slowest.compute_beside);
  Json figures{
      {"rounds", slowest.both.size()}, {"compute_s", compute}, {"comm_s", comm}, {"both_s", both}};
  add_share(figures, "hidden_share", hidden_share(slowest));
  add_share(figures, "efficiency", efficiency(slowest));
  figures["exposed_s"] = both - compute;
  const auto if_apart = [&](double value) { return ends_apart ? Json(value) : Json(); };
  figures["interference_s"] = if_apart(compute_beside - compute);
  figures["uncovered_s"] = if_apart(both - compute_beside);
  figures["compute_slowdown"] = if_apart(compute_beside / compute);
  figures["comm_slowdown"] = if_apart(median(slowest.comm_beside) / comm);
  figures["samples"] = samples_of(slowest);
  return figures;
}

Json rank_figures(const std::vector<RankRounds>& ranks) {
  Json rows = Json::array();
  std::vector<double> compute, both, late;
  for (const RankRounds& rank : ranks) {
    compute.push_back(median(rank.rounds.compute));
    both.push_back(median(rank.rounds.both));
    late.push_back(rank.late_s);
    rows.push_back({{"rank", rows.size()},
                    {"host", rank.host},
                    {"compute_s", compute.back()},
                    {"comm_s", median(rank.rounds.comm)},
                    {"both_s", both.back()},
                    {"late_s", rank.late_s},
                    {"timeline_overlap", or_null(rank.timeline_overlap)},
                    {"samples", samples_of(rank.rounds)}});
  }
  const auto verdict = [&](const std::vector<double>& times, Json cause) {
    const std::size_t rank = largest(times);
    return Json{{"rank", rank},
                {"host", ranks[rank].host},
                {"excess_s", times[rank] - median_of_others(times, rank)},
                {"cause", std::move(cause)}};
  };
  // A collective makes every rank wait for the slow one, so time together hides who it is.
  const Json slow = verdict(compute, "computes slowly");
  const Json tardy = verdict(late, "arrives late");
  const bool is_slow =
      steadily_slower(ranks, largest(compute), median_of_others(compute, largest(compute)));
  const bool is_late = tardy["excess_s"] > std::max(0.1 * median(both), 1e-3);
  Json slowest = verdict(both, nullptr);
  if (is_slow) slowest = slow;
  if (is_late && (!is_slow || tardy["excess_s"] > slow["excess_s"])) slowest = tardy;
  return {{"skew_s", late[largest(late)]}, {"slowest_rank", slowest}, {"ranks", std::move(rows)}};
}

Json subject_keys(const OverlapSubject& subject) {
  return {{"collective", subject.collective}, {"dtype", subject.dtype},
          {"count", subject.count},           {"bytes", subject.bytes},
          {"group_size", subject.group_size}, {"loopback", subject.group_size == 1},
          {"seq_len", subject.seq_len},       {"d_model", subject.d_model},
          {"layers", subject.layers},         {"gemm_method", subject.gemm_method},
          {"settings", subject.settings}};
}

Json overlap_case(const OverlapSubject& subject, const OverlapMeasurement& measured) {
  const auto rate = [](double amount, std::optional<double> seconds) {
    return seconds && std::isfinite(amount) ? Json(amount / *seconds) : Json();
  };
  const double gigabytes = subject.bytes / 1e9;
  const double teraflops = subject.flops / 1e12;
  Json result = subject_keys(subject);
  result.update(overlap_figures(measured.slowest, measured.ends_apart));
  result["flops"] = subject.flops;
  result["tflops"] = rate(teraflops, median(measured.slowest.compute));
  result["tflops_under_load"] = rate(teraflops, measured.compute_under_load_s);
  result["algbw_GBps"] = rate(gigabytes, median(measured.slowest.comm));
  result["busbw_GBps"] = rate(gigabytes * subject.bus_factor, median(measured.slowest.comm));
  result["busbw_under_load_GBps"] =
      rate(gigabytes * subject.bus_factor, measured.comm_under_load_s);
  result["wrong"] = measured.wrong;
  result.update(rank_figures(measured.ranks));
  return result;
}

}  // namespace overlap::results
