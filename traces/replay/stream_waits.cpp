#include "traces/replay/stream_waits.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>

#include "traces/names.h"

namespace overlap::traces {
namespace {

/// How many candidates for a wait are looked at.
constexpr std::size_t kMostTried = 16;

/// A wait that the recorded times contradict is none.
bool add_wait(const Queue& queue, WorkWaits& waits, std::int32_t waiter, std::int32_t awaited) {
  const bool possible = awaited >= 0 && awaited < waiter &&
                        queue.work[awaited].end <= queue.work[waiter].start + kClockSlackNs &&
                        queue.work[awaited].span->row != queue.work[waiter].span->row;
  if (possible) waits.emplace_back(waiter, awaited);
  return possible;
}

WorkWaits recorded_waits(const Timeline& timeline, const Queue& queue) {
  WorkWaits waits;
  if (timeline.waits.empty()) return waits;
  using Entry = std::pair<std::int64_t, std::int32_t>;
  std::map<std::int32_t, std::vector<Entry>> by_row;  // and all of them under -1
  for (std::int32_t i = 0; i < std::ssize(queue.work); ++i) {
    const Span& span = *queue.work[i].span;
    for (const std::int32_t row : {span.row, -1}) by_row[row].emplace_back(span.correlation, i);
  }
  for (auto& [row, entries] : by_row) std::ranges::sort(entries);
  for (const StreamWait& wait : timeline.waits) {
    const std::vector<Entry>& own = by_row[wait.row];
    const std::vector<Entry>& other = by_row[wait.on_row];
    const auto waiter = std::ranges::lower_bound(own, wait.correlation, {}, &Entry::first);
    const auto after = std::ranges::upper_bound(other, wait.on_correlation, {}, &Entry::first);
    if (waiter != own.end() && after != other.begin())
      add_wait(queue, waits, waiter->second, (after - 1)->second);
  }
  return waits;
}

/// Work that could have started, and did only when other work ended, waited for that.
void add_evident_waits(const Queue& queue, WorkWaits& waits) {
  std::vector<double> ready(queue.work.size(), -INFINITY);
  for (const auto& [waiter, awaited] : waits)
    ready[waiter] = std::max(ready[waiter], queue.work[awaited].end);
  for (std::int32_t i = 0; i < std::ssize(queue.work); ++i) {
    const Queue::Work& work = queue.work[i];
    if (work.launch != nullptr) ready[i] = std::max(ready[i], work.issued);
    if (work.previous >= 0) ready[i] = std::max(ready[i], queue.work[work.previous].end);
    if (work.start - ready[i] <= kPromptNs) continue;
    const double within =
        work.launch == nullptr ? kPromptNs : std::max(kWakingNs, 0.2 * (work.start - ready[i]));
    // Only what was launched earlier can be waited for. Other work may have held the processors.
    std::int32_t best = -1;
    const std::size_t ended = queue.ended_by(work.start + kClockSlackNs);
    for (std::size_t tried = 1; tried <= std::min(ended, kMostTried); ++tried) {
      const std::int32_t index = queue.by_end[ended - tried];
      const Queue::Work& other = queue.work[index];
      if (other.end <= ready[i] || work.start - other.end > within) break;
      if (index >= i || other.span->row == work.span->row) continue;
      if (best < 0 || other.issued <= work.issued) best = index;
      if (other.issued <= work.issued) break;
    }
    add_wait(queue, waits, i, best);
  }
}

std::int32_t busiest_compute_stream(const Queue& queue) {
  std::map<std::int32_t, double> times{{-1, 0}};
  for (const Queue::Work& work : queue.work) {
    if (work.span->kind == SpanKind::compute) times[work.span->row] += work.end - work.start;
  }
  return std::ranges::max_element(times, {}, [](auto& stream) { return stream.second; })->first;
}

/// A collective waits for the compute launched before it. Compute waits for the oldest collective
/// wherever the host made a stream wait, and for all of them by the optimizer or the next step.
void add_customary_waits(const Timeline& timeline, const Queue& queue, WorkWaits& waits) {
  std::vector<std::int32_t> evident(queue.work.size(), -1);
  for (const auto& [waiter, awaited] : waits) evident[waiter] = awaited;
  const std::int32_t main_stream = busiest_compute_stream(queue);
  std::deque<std::int32_t> unused;  // collectives that nothing has waited for
  std::int32_t last_on_main = -1, last_compute = -1;
  int wait_calls = 0;
  auto call = queue.waiting_calls.begin();
  for (const std::int32_t index : queue.by_launch) {
    const Queue::Work& work = queue.work[index];
    for (; work.launch != nullptr && call != queue.waiting_calls.end() &&
           (*call)->start_ns <= work.launch->start_ns;
         ++call)
      wait_calls +=
          effect_of_call(timeline.names[(*call)->name]) == CallEffect::stream_waits ? 1 : 0;
    if (work.span->row != main_stream) {
      wait_calls = std::max(wait_calls - 1, 0);
      if (work.span->kind != SpanKind::communication) {
        last_compute = index;
        continue;
      }
      if (work.launch != nullptr && !add_wait(queue, waits, index, last_on_main))
        add_wait(queue, waits, index, last_compute);
      unused.push_back(index);
      continue;
    }
    for (std::size_t i = 0; i < std::min(unused.size(), kMostTried);) {
      const Queue::Work& collective = queue.work[unused[i]];
      const bool due =
          wait_calls > 0 || evident[index] >= unused[i] || work.step > collective.step ||
          (work.phase == StepPhase::optimizer && collective.phase != StepPhase::optimizer);
      // The wait for a later one on its stream says nothing of a wait for this one.
      const bool is_implied = evident[index] > unused[i] &&
                              queue.work[evident[index]].span->row == collective.span->row;
      if (is_implied || (due && add_wait(queue, waits, index, unused[i]))) {
        unused.erase(unused.begin() + static_cast<std::ptrdiff_t>(i));
        --wait_calls;
      } else {
        ++i;
      }
    }
    if (unused.size() > kMostTried) unused.erase(unused.begin(), unused.end() - kMostTried);
    wait_calls = 0;
    last_on_main = last_compute = index;
  }
}

}  // namespace

WorkWaits find_stream_waits(const DeviceTrace& trace, const Queue& queue) {
  if (trace.timeline.on_cpu) return {};
  WorkWaits waits = recorded_waits(trace.timeline, queue);
  const bool any_recorded = !waits.empty();
  add_evident_waits(queue, waits);
  if (!any_recorded) add_customary_waits(trace.timeline, queue, waits);
  std::ranges::sort(waits);
  waits.erase(std::unique(waits.begin(), waits.end()), waits.end());
  return waits;
}

}  // namespace overlap::traces
