#include "traces/replay/host_moments.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "traces/names.h"
#include "traces/replay/gloo_waits.h"

namespace overlap::traces {
namespace {

/// CUDA queues about a thousand launches, and then blocks the next.
constexpr std::ptrdiff_t kFullQueue = 900;
/// No job has more at work at once.
constexpr std::size_t kMostAwaitedStreams = 64;

struct HostEvent {
  enum class Kind : std::uint8_t { collective_ends, step_end, step_start, other, sync, work };
  double time = 0;
  Kind kind = Kind::work;
  std::int32_t index = 0;  ///< of its step, waiting call or work
  double since = 0;        ///< when the wait for a collective began
};

class MomentFinder {
 public:
  MomentFinder(const DeviceTrace& trace, const Queue& queue, const HostCode& code)
      : trace_(trace), queue_(queue), code_(code), records_syncs_(trace.timeline.on_cpu) {
    result_.of_work.assign(queue.work.size(), -1);
    result_.steps.resize(trace.steps.steps.size());
  }

  HostMoments find() && {
    for (const HostEvent& event : events_in_order()) {
      if (event.kind == Kind::work) {
        add_work(event.index);
      } else if (event.kind == Kind::sync) {
        add_sync(*queue_.waiting_calls[event.index]);
      } else if (event.kind == Kind::collective_ends) {
        block(std::max(now(), event.since), event.time, event.index);
      } else {
        infer_sync(event.time, /*least_share=*/0.5);
        if (event.kind == Kind::step_end && trace_.timeline.on_cpu) {
          add(event.time);
          await_all_streams(event.time);
        }
        const std::int32_t moment = add(event.time);
        if (event.kind == Kind::step_start) result_.steps[event.index].start = moment;
        if (event.kind == Kind::step_end) result_.steps[event.index].end = moment;
        if (event.kind != Kind::other) step_ = event.kind == Kind::step_start ? event.index : -1;
      }
    }
    return std::move(result_);
  }

 private:
  using Kind = HostEvent::Kind;

  CallEffect effect_of(const Span& call) const {
    return effect_of_call(trace_.timeline.names[call.name]);
  }

  std::vector<HostEvent> events_in_order() {
    std::vector<HostEvent> events;
    for (const std::int32_t i : queue_.by_launch) {
      const Queue::Work& work = queue_.work[i];
      events.push_back(
          {work.launch == nullptr ? work.start : queue_.host_time(work.launch->start_ns),
           Kind::work, i});
    }
    for (std::int32_t i = 0; i < std::ssize(queue_.waiting_calls); ++i) {
      if (effect_of(*queue_.waiting_calls[i]) == CallEffect::stream_waits) continue;
      // Before its end, and so before that of a step that it closes, however both were rounded.
      const Span& call = *queue_.waiting_calls[i];
      const double length = call.duration_ns();
      events.push_back(
          {queue_.host_time(call.end_ns) - std::min(kClockSlackNs, length / 2), Kind::sync, i});
      records_syncs_ = true;
    }
    for (std::int32_t i = 0; i < std::ssize(trace_.steps.steps); ++i) {
      const Step& step = trace_.steps.steps[i];
      events.push_back({queue_.host_time(step.host_start_ns), Kind::step_start, i});
      events.push_back({queue_.host_time(step.host_end_ns), Kind::step_end, i});
    }
    if (trace_.timeline.on_cpu) {
      for (const GlooWait& wait : find_gloo_waits(queue_, code_))
        events.push_back({wait.until, Kind::collective_ends, wait.work, wait.since});
      events.push_back({0, Kind::other});
      events.push_back({queue_.host_time(trace_.activity.last_ns), Kind::other});
    } else if (!records_syncs_) {
      // A wait that is not recorded ends, at the latest, where the host takes up something named.
      for (const HostCode::Run& run : code_.runs) {
        if (code_.sites[run.site].reason == FindingReason::input)
          events.push_back({queue_.host_time(run.start_ns), Kind::other});
      }
    }
    std::ranges::stable_sort(events, {},
                             [](auto& event) { return std::pair(event.time, event.kind); });
    return events;
  }

  double now() const { return result_.moments.empty() ? -INFINITY : result_.moments.back().time; }

  std::int32_t add(double time, std::int32_t awaited = -1) {
    time = std::max(time, now());
    result_.moments.push_back({time, awaited, step_, call_});
    return static_cast<std::int32_t>(result_.moments.size() - 1);
  }

  /// Within a call from `start` to `end`. If another thread went on meanwhile, this one held up
  /// nothing that we know of.
  void block(double start, double end, std::int32_t awaited) {
    if (now() > start + kPromptNs) return;
    add(start);
    add(std::min(queue_.work[awaited].end, end), awaited);
    result_.moments.back().was_blocked = true;
  }

  void await_all_streams(double time) {
    if (last_on_stream_.size() > kMostAwaitedStreams) return;
    std::erase_if(last_on_stream_, [&](const auto& last) {
      const bool ended = queue_.work[last.second].end <= time + kClockSlackNs;
      if (ended) add(now(), last.second);
      return ended;
    });
  }

  /// Some traces leave the waiting calls out. A host that is silent until the device has finished,
  /// and then goes on, has waited for it.
  void infer_sync(double time, double least_share) {
    if (records_syncs_ || latest_ < 0 || result_.moments.empty()) return;
    const double silent_since = now();
    const double drained = queue_.work[latest_].end;
    if (drained < silent_since + kWakingNs || drained > time + kClockSlackNs ||
        (time - drained > kWakingNs &&
         drained - silent_since < least_share * (time - silent_since)))
      return;
    block(silent_since, time, latest_);
    await_all_streams(time);
  }

  /// The work that ended last within a call, or -1.
  std::int32_t ended_within(double start, double end) const {
    const std::size_t ended = queue_.ended_by(end + kClockSlackNs);
    return ended > 0 && queue_.work[queue_.by_end[ended - 1]].end > start ? queue_.by_end[ended - 1]
                                                                          : -1;
  }

  void add_sync(const Span& call) {
    const double start = queue_.host_time(call.start_ns);
    const double end = queue_.host_time(call.end_ns);
    const std::int32_t awaited = end - start > kPromptNs ? ended_within(start, end) : -1;
    if (awaited >= 0) {
      block(start, end, awaited);
    } else {
      add(start);
    }
    if (effect_of(call) == CallEffect::for_device) await_all_streams(end);
    if (effect_of(call) == CallEffect::for_stream && last_ >= 0 &&
        queue_.work[last_].end <= end + kClockSlackNs)
      add(now(), last_);
  }

  void add_launch(std::int32_t index) {
    const Queue::Work& work = queue_.work[index];
    const double start = queue_.host_time(work.launch->start_ns);
    const double end = queue_.host_time(work.launch->end_ns);
    infer_sync(start, /*least_share=*/0.9);
    while (started_ < std::ssize(queue_.work) && queue_.work[started_].start <= start) ++started_;
    // A copy to or from pageable memory first waits for its stream, and then for itself.
    const bool blocking_copy =
        work.span->kind == SpanKind::memory && work.start < end && end - start > kPromptNs;
    if (blocking_copy && work.previous >= 0 && queue_.work[work.previous].end > start) {
      block(start, work.start, work.previous);
    } else if (const std::int32_t freed =
                   launched_ - started_ >= kFullQueue ? ended_within(start, end) : -1;
               freed >= 0) {
      block(start, work.issued, freed);
    }
    if (work.call >= 0) call_ = work.call;
    result_.of_work[index] = add(work.issued);
    result_.moments.back().launches = true;
    // It returns once the last piece has been handed over, which is a little before the copy ends.
    if (blocking_copy && work.end - end <= std::max(kClockSlackNs, end - work.start))
      block(work.start, end, index);
  }

  void add_work(std::int32_t index) {
    const Queue::Work& work = queue_.work[index];
    if (work.launch != nullptr && last_ >= 0 && queue_.work[last_].launch == work.launch) {
      result_.of_work[index] = result_.of_work[last_];
    } else if (work.launch != nullptr) {
      add_launch(index);
    }
    ++launched_;
    last_ = last_on_stream_[work.span->row] = index;
    if (latest_ < 0 || work.end > queue_.work[latest_].end) latest_ = index;
  }

  const DeviceTrace& trace_;
  const Queue& queue_;
  const HostCode& code_;
  HostMoments result_;
  bool records_syncs_;
  std::int32_t step_ = -1, call_ = -1;
  std::map<std::int32_t, std::int32_t> last_on_stream_;
  std::int32_t last_ = -1;    // launched last
  std::int32_t latest_ = -1;  // of all that is launched, what ends last
  std::ptrdiff_t launched_ = 0, started_ = 0;
};

}  // namespace

HostMoments find_host_moments(const DeviceTrace& trace, const Queue& queue, const HostCode& code) {
  return MomentFinder(trace, queue, code).find();
}

}  // namespace overlap::traces
