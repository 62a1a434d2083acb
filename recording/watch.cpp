#include "recording/watch.h"

#include <algorithm>

#include "recording/rank_log.h"
#include "recording/step_history.h"
#include "support/clock.h"
#include "support/error.h"
#include "support/text.h"
#include "support/units.h"
#include "support/whole_file.h"

namespace overlap::recording {
namespace {

/// After the last rank has written its dump, which it does when it has stood still for some steps.
constexpr double kQuietS = 10;
/// The watch rests this many times as long as a look takes.
constexpr int kRestFactor = 200;
constexpr std::size_t kStepsInFirstSample = 10;
constexpr int kMostSamples = 8, kMostSlowTraces = 3;
/// For a rank's steps to get here, and for a request to get to all ranks, with some to spare.
constexpr double kPeriodsToStartTrace = 4;

hangs::DumpVerdict verdict_on(const std::filesystem::path& folder) {
  hangs::JobDumps dumps = hangs::read_dumps(hangs::find_dumps({folder.string()}));
  return dumps.notes.empty() ? hangs::DumpVerdict() : hangs::analyze_dumps(dumps);
}

std::int64_t processor_time_ns() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

}  // namespace

Watch::Watch(std::filesystem::path recording, std::optional<double> when_slower,
             std::function<void(std::string_view)> notice)
    : recording_(std::move(recording)), when_slower_(when_slower), notice_(std::move(notice)) {}

double Watch::least_change() const { return std::min(kLeastSlowdown, when_slower_.value_or(1)); }

/// As in hooks/overlap_hooks/watch.py.
double Watch::ranks_period_s() const { return 0.2 + static_cast<double>(ranks_) / 2000; }

bool Watch::look() {
  if (now_ns() < next_look_ns_) return false;
  const std::int64_t start_ns = processor_time_ns();
  bool has_changed = false;
  try {
    has_changed = look_at_stall();
    has_changed |= look_at_steps();
  } catch (const std::exception& error) {
    if (!std::exchange(has_failed_, true))
      notice_(fmt::format("the watch had an error, and the job goes on: {}", error.what()));
  }
  const std::int64_t rest_ns = kRestFactor * (processor_time_ns() - start_ns);
  next_look_ns_ = now_ns() + std::min<std::int64_t>(rest_ns, 60'000'000'000);
  return has_changed;
}

void Watch::ask_ranks() {
  write_whole(watch_folder(recording_) / "request.json",
              compact_json({{"sample", samples_}, {"trace_from", or_null(trace_from_)}}));
}

bool Watch::look_at_steps() {
  const std::vector<StepTime> steps = read_step_times(recording_);
  if (samples_ == 0 && steps.size() >= kStepsInFirstSample) {
    ++samples_;
    ask_ranks();
  }
  const std::vector<SlowStretch> stretches = find_slow_stretches(steps, least_change());
  if (stretches.empty() || stretches.back().end < steps.size()) return false;
  const SlowStretch& slow = stretches.back();
  const std::int64_t first = steps[slow.begin].step, latest = steps.back().step;
  if (first > sampled_at_ && samples_ < kMostSamples) {
    sampled_at_ = latest;
    ++samples_;
    ask_ranks();
  }
  const bool traces = when_slower_ && slow.change() >= *when_slower_ && first > traced_at_ &&
                      traces_ < kMostSlowTraces;
  if (traces) {
    traced_at_ = latest;
    ++traces_;
    trace_from_ = latest + 3 + std::llround(kPeriodsToStartTrace * ranks_period_s() / slow.step_s);
    ask_ranks();
  }
  if (first <= told_at_ || !(traces || has_lasted(slow, steps))) return false;
  told_at_ = latest;
  notice_(fmt::format("since step {}, a step takes {} in place of {} ({}).{}", first,
                      format_seconds(slow.step_s), format_seconds(slow.before_s),
                      format_change(slow.change()),
                      traces ? fmt::format(" Tracing starts at step {}.", *trace_from_) : ""));
  found_.history.slowdowns.push_back(slowdown_of(slow, steps));
  return true;
}

/// A rank touches its note for as long as it makes progress, or is at work between two calls.
bool Watch::look_at_stall() {
  auto last_write = std::filesystem::file_time_type::min();
  bool any_dump = false;
  ranks_ = 0;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(recording_ / "dumps", ignored)) {
    const std::string name = entry.path().filename();
    any_dump |= name.find("_rank") != name.npos;
    ranks_ += name.ends_with(hangs::kNoteSuffix) ? 1 : 0;
    last_write = std::max(last_write, entry.last_write_time(ignored));
  }
  if (std::exchange(last_write_, last_write) != last_write) {
    last_write_seen_ns_ = now_ns();
    has_judged_stall_ = false;
    if (!found_.hang || any_dump) return false;
    notice_("the job has gone on, so that was only a long wait.");
    found_.hang.reset();
    found_.dumps.reset();
    return true;
  }
  if (!any_dump || has_judged_stall_ ||
      seconds_since(last_write_seen_ns_) < kQuietS + 3 * ranks_period_s())
    return false;
  has_judged_stall_ = true;
  const hangs::DumpVerdict verdict = verdict_on(recording_ / "dumps");
  if (!verdict.hang || !verdict.hang->reason) return false;
  if (!found_.hang) {
    std::string evidence;
    for (const hangs::HangDetail& detail : verdict.hang->details) {
      if (detail.topic != "NEXT") evidence += " " + detail.text;
    }
    notice_(printable(fmt::format("the job seems to hang, and is left running.{} See {}", evidence,
                                  (recording_ / "report.html").string())));
  }
  static_cast<hangs::DumpVerdict&>(found_) = verdict;
  return true;
}

WatchFindings Watch::conclude(bool succeeded, bool was_stopped) const {
  WatchFindings found;
  hangs::DumpVerdict& verdict = found;
  if (!was_stopped) verdict = verdict_on(recording_ / "dumps");
  if (!verdict.hang) {
    if (auto earlier = verdict_on(watch_folder(recording_) / "before-restart"); earlier.hang) {
      verdict = std::move(earlier);
      verdict.warnings.emplace_back("this hang came before the job was last restarted.");
    }
  }
  found.history = read_step_history(recording_, least_change());
  // The dumps of a sound job are only a last sample of when its ranks arrive.
  if (was_stopped || (succeeded && !verdict.hang)) {
    std::error_code ignored;
    std::filesystem::rename(recording_ / "dumps", watch_folder(recording_) / "sample-last",
                            ignored);
  }
  return found;
}

}  // namespace overlap::recording
