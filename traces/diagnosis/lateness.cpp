#include "traces/diagnosis/lateness.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>

#include "support/input_files.h"
#include "support/text.h"
#include "support/units.h"

namespace overlap::traces {
namespace {

/// Of two ranks that are late by chance, each causes half of the waiting.
constexpr double kClearShare = 2.0 / 3;

/// By rank, how long after a collective's median rank it came, summed.
std::vector<double> lateness_of(const JobRanks& job) {
  std::vector<std::vector<std::pair<std::int64_t, std::size_t>>> meetings;
  for (std::size_t rank = 0; rank < job.size(); ++rank) {
    const Calls& calls = job[rank]->calls;
    for (const Call& call : calls.calls) {
      if (call.meeting < 0 || calls.kinds[call.kind].is_paired()) continue;
      if (call.meeting >= std::ssize(meetings)) meetings.resize(call.meeting + 1);
      meetings[call.meeting].emplace_back(call.waiting_ns, rank);
    }
  }
  std::vector<double> lateness(job.size());
  for (auto& waits : meetings) {
    std::ranges::sort(waits);
    const std::size_t middle = waits.size() / 2;
    for (std::size_t i = 0; i < middle; ++i)
      lateness[waits[i].second] += waits[middle].first - waits[i].first;
  }
  return lateness;
}

/// What a rank has more of, a step, than the ranks that are on time.
struct Excess {
  std::size_t rank = 0;
  double compute = 0, usual_compute = 0;
  bool more_kernels = false;
  double host = 0, input = 0;

  double most() const { return std::max(compute, host); }
};

/// Its peers are those with as many kernels, since a pipeline's stages differ.
Excess excess_of(const JobView& job, const std::vector<bool>& late, std::size_t rank) {
  const RankLoad& own = job.loads[rank];
  Columns alike(4), all(4);
  for (std::size_t other = 0; other < late.size(); ++other) {
    if (late[other]) continue;
    const RankLoad& load = job.loads[other];
    const std::array figures{load.compute, load.idle.of_host(), load.idle.input, load.kernels};
    for (std::size_t i = 0; i < figures.size(); ++i) {
      all[i].push_back(figures[i]);
      if (std::abs(load.kernels - own.kernels) <= 0.05 * own.kernels)
        alike[i].push_back(figures[i]);
    }
  }
  const Columns& peers = alike[0].empty() ? all : alike;
  return {rank,
          own.compute - median(peers[0]),
          median(peers[0]),
          own.kernels > 1.05 * median(peers[3]),
          own.idle.of_host() - median(peers[1]),
          own.idle.input - median(peers[2])};
}

void explain(Finding& finding, const Excess& excess, const std::string& who, bool several) {
  const auto say = [&](const char* reason, const std::string& text, const char* advice) {
    finding.reason = reason;
    finding.text = text;
    finding.advice = advice;
  };
  const char* s = several ? "" : "s";
  const std::string more = format_share(excess.compute / excess.usual_compute);
  if (excess.most() < 0.25 * finding.gain_ns) {
    say("unknown",
        fmt::format("{} come{} late to collectives, and the trace does not show why", who, s),
        "Record more steps, and look at what it does before them: logging, checkpoints, garbage "
        "collection.");
  } else if (excess.compute >= excess.host && excess.more_kernels) {
    say("more_work",
        fmt::format("{} run{} more kernels than the others, for {} longer", who, s, more),
        "Balance the work: batches of equal length, and no task that only one rank does.");
  } else if (excess.compute >= excess.host) {
    say("compute", fmt::format("{} compute{} {} slower than the others", who, s, more),
        "Check that GPU's clocks, temperature and power limit, and whether its batches are longer. "
        "`overlap run` on those hosts tells the two apart.");
  } else if (excess.input >= 0.5 * excess.host) {
    say("input", fmt::format("{} wait{} longer for input than the others", who, s),
        "Check that host's storage and data loader workers, and the sizes of its samples.");
  } else {
    say("host", fmt::format("{} wait{} longer for the host than the others", who, s),
        "Check that process's cores and binding, and what only it does, such as logging.");
  }
}

}  // namespace

std::optional<Stragglers> find_stragglers(const JobView& job, std::optional<std::size_t> hint) {
  const std::vector<double> lateness = lateness_of(job.ranks);
  const double worst = std::ranges::max(lateness);
  if (!(worst > 0)) return std::nullopt;
  std::vector<bool> late(lateness.size());
  double theirs = 0;
  for (std::size_t rank = 0; rank < late.size(); ++rank) {
    late[rank] = lateness[rank] >= 0.5 * worst;
    theirs += late[rank] ? lateness[rank] : 0;
  }
  if (2 * std::ranges::count(late, true) > std::ssize(late) ||
      theirs < kClearShare * std::accumulate(lateness.begin(), lateness.end(), 0.0)) {
    if (!hint) return std::nullopt;
    late.assign(late.size(), false);
    late[*hint] = true;
  }
  Finding finding{Cause::straggler, job.gain_of({.not_awaited = late})};

  // A rank that waits for a straggler in one group is late in its others, through no fault of its
  // own.
  std::vector<Excess> excesses;
  for (std::size_t rank = 0; rank < late.size() && excesses.size() < 64; ++rank) {
    if (late[rank]) excesses.push_back(excess_of(job, late, rank));
  }
  const bool explained =
      std::ranges::max(excesses, {}, &Excess::most).most() >= 0.25 * finding.gain_ns;
  std::ranges::stable_sort(excesses, {}, [&](const Excess& excess) {
    return explained ? -excess.most() : excess.rank == hint ? -INFINITY : -lateness[excess.rank];
  });
  const Excess first = excesses[0];
  std::vector<std::string> names;
  for (const Excess& excess : excesses) {
    if (explained ? excess.most() >= 0.5 * first.most() : excess.rank == first.rank)
      names.push_back(job.name_of_rank(excess.rank));
  }
  std::string who = some_of(names, 4);
  who[0] = static_cast<char>(std::toupper(who[0]));
  explain(finding, first, who, names.size() > 1);
  finding.text += ": " + job.of_each_step(finding.gain_ns) + ".";
  finding.rank = job.ranks[first.rank]->rank;
  if (const std::string missing = job.missing_ranks(); !missing.empty())
    finding.caveat = missing + ", so another may be as late, and the gain smaller.";
  return Stragglers{finding, late, explained && first.host > first.compute};
}

Finding uneven_arrival(const JobView& job) {
  const double gain = job.gain_of({.even_arrival = true});
  return {Cause::uneven_arrival, gain,
          fmt::format("Ranks wait for each other, and the late one changes: {}.",
                      job.of_each_step(gain)),
          "Balance the lengths of batches and the experts' loads, and collect garbage on all ranks "
          "at the same step."};
}

Finding pipeline_waits(const JobView& job) {
  const double gain = job.gain_of({.no_pipeline_waits = true});
  return {
      Cause::pipeline_wait, gain,
      fmt::format("Sends and receives wait for their partners: {}.", job.of_each_step(gain)),
      "In a pipeline, use more micro-batches or an interleaved schedule, and balance the stages.",
      "Part of this is the schedule's bubble, which no balance removes."};
}

}  // namespace overlap::traces
