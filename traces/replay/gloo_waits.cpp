#include "traces/replay/gloo_waits.h"

#include <algorithm>
#include <set>

namespace overlap::traces {
namespace {

/// The longest that a thread takes to go on once another has woken it.
constexpr double kThreadWakingNs = 500e3;
/// A shorter run of the host is no wait, unless a collective ends within it.
constexpr std::int64_t kShortestWaitNs = 20'000;
/// How far back from a collective's end the wait for it is looked for.
constexpr std::ptrdiff_t kMostSearchedRuns = 512;

class GlooWaitFinder {
 public:
  GlooWaitFinder(const Queue& queue, const HostCode& code) : queue_(queue), code_(code) {
    for (std::size_t i = 1; i + 1 < code.runs.size(); ++i) {
      if (may_wait(i) && code.runs[i].end_ns - code.runs[i].start_ns >= kShortestWaitNs)
        long_runs_.push_back(i);
    }
  }

  std::vector<GlooWait> find() && {
    for (const Queue::Work& work : queue_.work) {
      for (const std::size_t run : runs_during(work)) {
        if (ends_with(run, work)) explained_.insert(run);
      }
    }
    std::vector<GlooWait> waits;
    std::size_t blocked_in = 0;  // for a collective that ends later, and so for this one too
    for (auto index = queue_.by_end.rbegin(); index != queue_.by_end.rend(); ++index) {
      const Queue::Work& work = queue_.work[*index];
      const std::size_t known = blocked_in;
      GlooWait longest{*index};
      for (const std::size_t run : runs_during(work)) {
        const GlooWait wait{*index, start_of(run), std::min(end_of(run), work.end)};
        if (wait.until - wait.since <= longest.until - longest.since) continue;
        if (run != known && !ends_with(run, work) && !ends_before(run, work) &&
            !has_just_issued(run, work))
          continue;
        longest = wait;
        blocked_in = run;
      }
      if (longest.until > longest.since) waits.push_back(longest);
    }
    return waits;
  }

 private:
  const CallSite& site_of(std::size_t run) const { return code_.sites[code_.runs[run].site]; }
  bool may_wait(std::size_t run) const { return site_of(run).may_wait; }
  bool is_plain(std::size_t run) const { return site_of(run).reason == FindingReason::unknown; }
  double start_of(std::size_t run) const { return queue_.host_time(code_.runs[run].start_ns); }
  double end_of(std::size_t run) const { return queue_.host_time(code_.runs[run].end_ns); }

  /// Those in which the host may have waited, from the last.
  std::vector<std::size_t> runs_during(const Queue::Work& work) const {
    const std::size_t last = code_.run_at(work.span->end_ns - 1);
    std::vector<std::size_t> runs;
    if (last > 0 && last + 1 < code_.runs.size() && may_wait(last)) runs.push_back(last);
    for (auto run = std::make_reverse_iterator(std::ranges::lower_bound(long_runs_, last));
         run != long_runs_.rend() && code_.runs[*run].end_ns > work.span->start_ns &&
         std::ssize(runs) < kMostSearchedRuns;
         ++run) {
      if (is_plain(*run)) runs.push_back(*run);
    }
    return runs;
  }

  bool ends_with(std::size_t run, const Queue::Work& work) const {
    const double waited = std::min(end_of(run), work.end) - start_of(run);
    return std::abs(end_of(run) - work.end) <= std::max(kThreadWakingNs, waited / 4);
  }

  /// The host took the core from gloo's thread, and no other collective explains this wait.
  bool ends_before(std::size_t run, const Queue::Work& work) const {
    const bool only_waits = site_of(run).communicates || !site_of(run).users_code;
    const double late = work.end - end_of(run);
    return only_waits && !explained_.contains(run) && late >= 0 &&
           late <= end_of(run) - start_of(run);
  }

  bool has_just_issued(std::size_t run, const Queue::Work& work) const {
    return end_of(run) >= work.end && is_plain(run) && work.launch != nullptr &&
           start_of(run) - queue_.host_time(work.launch->end_ns) <= kWakingNs;
  }

  const Queue& queue_;
  const HostCode& code_;
  std::vector<std::size_t> long_runs_;  // ascending
  std::set<std::size_t> explained_;     // they end when a collective is recorded to
};

}  // namespace

std::vector<GlooWait> find_gloo_waits(const Queue& queue, const HostCode& code) {
  return GlooWaitFinder(queue, code).find();
}

}  // namespace overlap::traces
