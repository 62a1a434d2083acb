#include "hangs/analyze.h"

#include <algorithm>

#include "hangs/outcomes.h"
#include "hangs/words.h"
#include "support/error.h"

namespace overlap::hangs {
namespace {

/// What an answer of "nothing is stuck" does not cover.
void add_limits_of_all_clear(const Job& job, std::vector<std::string>& warnings) {
  if (was_running(job)) {
    warnings.emplace_back(
        "the job went on between one dump and the next, so they show no single moment.");
  }
  Ranks stalled;
  bool hides_messages = false;
  for (const RankState& rank : job.ranks) {
    if (rank.note == nullptr) {
      hides_messages |= std::ranges::any_of(rank.dumps, &Dump::hides_messages);
    } else if (rank.note->has_stalled && !rank.note->line.empty() && !rank.ended(Ending::exited)) {
      stalled.push_back(rank.note->rank);
    }
  }
  if (!job.has_notes &&
      std::ranges::any_of(job.channels, [](auto& channel) { return channel.group->on_host; })) {
    warnings.push_back(
        fmt::format("gloo does not record whether a call that all ranks made failed{}.",
                    hides_messages ? ", nor this job's sends and receives" : ""));
  }
  if (!stalled.empty()) {
    warnings.push_back(fmt::format(
        "{} had stopped making calls, but no rank waited for another. Rank {} stood at {}.",
        rank_list(stalled), stalled[0], job.ranks[stalled[0]].note->line));
  }
}

}  // namespace

DumpVerdict analyze_dumps(JobDumps& dumps) {
  Job job(dumps);
  settle_outcomes(job);
  const WaitGraph graph(job);
  const std::vector<Root> roots = find_roots(job, graph);

  DumpVerdict verdict;
  verdict.warnings = dumps.warnings;
  if (roots.empty()) {
    add_limits_of_all_clear(job, verdict.warnings);
  } else {
    verdict.hang = describe_hang(job, graph, roots);
  }
  Ranks missing, cut;
  for (int rank = 0; rank < std::ssize(job.ranks); ++rank) {
    if (job.ranks[rank].dumps.empty()) missing.push_back(rank);
    if (std::ranges::any_of(job.ranks[rank].dumps, &Dump::is_cut)) cut.push_back(rank);
  }
  verdict.dumps = DumpsRead{job.ranks.size() - missing.size(),
                            job.ranks.size(),
                            {missing.begin(), missing.end()},
                            {cut.begin(), cut.end()}};
  // A rank that `record` watches writes no dump for as long as it makes progress.
  if (!missing.empty() && (!job.has_notes || verdict.hang))
    verdict.warnings.push_back(fmt::format("there is no dump of {}.", rank_list(missing)));
  if (!cut.empty())
    verdict.warnings.push_back(fmt::format("the dump of {} is cut short.", rank_list(cut)));
  return verdict;
}

}  // namespace overlap::hangs
