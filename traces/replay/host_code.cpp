#include "traces/replay/host_code.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <tuple>

#include "support/encoding.h"
#include "support/text.h"
#include "traces/names.h"

namespace overlap::traces {
namespace {

constexpr std::size_t kLongestCallName = 160;
/// Deeper functions replace the innermost.
constexpr std::size_t kMostCallers = 12;

bool starts_with_any(std::string_view name, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](std::string_view each) { return name.starts_with(each); });
}

bool has_any(std::string_view name, std::initializer_list<std::string_view> signs) {
  return std::ranges::any_of(signs,
                             [&](std::string_view sign) { return name.find(sign) != name.npos; });
}

FindingReason reason_named_in(const std::string& name, FrameKind kind) {
  const std::string lower = lowercase(name);
  if (lower == "gc" || starts_with_any(lower, {"python gc", "<built-in function collect>"}) ||
      has_any(lower, {"garbage", "gc.collect"}))
    return FindingReason::garbage_collection;
  if (kind == FrameKind::runtime) {
    return has_any(name, {"alloc", "Alloc", "Free", "MemMap", "MemUnmap", "MemCreate", "MemRelease",
                          "MemSetAccess"})
               ? FindingReason::allocator
               : FindingReason::unknown;
  }
  if (is_input_name(name)) return FindingReason::input;
  return kind == FrameKind::annotation && phase_named_in(name) == StepPhase::optimizer
             ? FindingReason::optimizer
             : FindingReason::unknown;
}

/// Of Python's own modules, those that a step is seen to call; and the common numerical ones.
bool is_library_file(const std::string& path) {
  constexpr std::string_view modules =
      " abc asyncio codecs collections concurrent contextlib copy copyreg csv dataclasses enum "
      "functools gzip importlib inspect json logging multiprocessing os pathlib pickle posixpath "
      "queue random re selectors shutil socket subprocess tarfile tempfile threading traceback "
      "typing warnings weakref zipfile PIL numpy pandas scipy triton ";
  return path.starts_with('<') || has_any(path, {"overlap_hooks/"}) ||
         has_any(modules, {" " + path.substr(0, path.find_first_of("/.")) + " "});
}

/// PyTorch names a Python frame "file(line): function", without the folders of `sys.path`. Returns
/// the function.
std::string enter_python(CallSite& site, const std::string& name) {
  const std::size_t close = name.find("): ");
  const std::size_t open = close == name.npos ? close : name.rfind('(', close);
  const std::string function = open == name.npos ? name : name.substr(close + 3);
  if (name.starts_with("torch/") || has_any(name, {"-packages/torch/"})) {
    site.users_code = false;
    site.communicates |=
        has_any(name, {"distributed/c10d_logger.py", "distributed/distributed_c10d.py"});
  } else if (open != name.npos && !is_library_file(name.substr(0, open))) {
    const UserFunction user{function,
                            name.substr(0, open) + ":" + name.substr(open + 1, close - open - 1)};
    site.callers.erase(std::ranges::find(site.callers, user), site.callers.end());
    if (site.callers.size() == kMostCallers) site.callers.pop_back();
    site.callers.push_back(user);
    site.users_code = true;
  }
  return function;
}

/// By the ranges that DDP and both FSDPs record.
WrapperWork wrapper_work_within(const CallSite& site, const std::string& name) {
  if (starts_with_any(name,
                      {"FSDP::all_gather", "FSDP::pre_backward", "FSDP::backward_prefetch"}) ||
      (name.starts_with("FullyShardedDataParallel.") && has_any(name, {"._pre_", "_prefetch"})))
    return WrapperWork::gathers_weights;
  if (has_any(name, {"reducer::", "FSDP::post_backward_reduce", "Parallel._post_backward_hook"}) ||
      (site.ends_gradient && site.wrapper == WrapperWork::none && is_communication_plumbing(name)))
    return WrapperWork::reduces_gradients;
  return site.wrapper;
}

CallSite site_within(CallSite site, const std::string& name, FrameKind kind) {
  site.ends_gradient |= name.ends_with(kAccumulateGrad);
  if (kind != FrameKind::python) site.wrapper = wrapper_work_within(site, name);
  const StepPhase phase = kind == FrameKind::python ? StepPhase::other : phase_named_in(name);
  // Recomputation is a forward pass within the backward one.
  if (phase != StepPhase::other && site.phase != StepPhase::backward) site.phase = phase;
  const FindingReason reason = reason_named_in(name, kind);
  const bool interrupts =
      reason == FindingReason::garbage_collection || reason == FindingReason::allocator;
  // An annotation says more than the Python function around it.
  const bool renames = reason == site.reason && kind != FrameKind::python;
  if (reason != FindingReason::unknown &&
      (interrupts || renames || site.reason == FindingReason::unknown)) {
    site.name = kind == FrameKind::python ? enter_python(site, name) : name;
    site.reason = reason;
    site.in_op = kind == FrameKind::runtime;
    return site;
  }
  if (is_communication_plumbing(name) || name.starts_with("gloo:")) {
    if (site.name.empty()) site.name = name;
    if (site.reason == FindingReason::input) site.reason = FindingReason::unknown;
    site.may_wait = site.communicates = true;
    return site;
  }
  // What one of ATen's ops calls is no business of its caller's.
  if (!site.may_wait) return site;
  if (kind == FrameKind::runtime && site.in_op) return site;
  site.in_op = kind == FrameKind::op || kind == FrameKind::runtime;
  site.is_runtime_call = kind == FrameKind::runtime && site.reason == FindingReason::unknown;
  site.may_wait = !name.starts_with("aten::");
  site.communicates &= site.may_wait;
  if (kind == FrameKind::annotation) site.annotation = name;
  std::string own = name;
  if (kind == FrameKind::python) {
    own = enter_python(site, name);
    if (!site.annotation.empty()) own = site.annotation;
  } else {
    site.users_code = kind == FrameKind::annotation && phase == StepPhase::other &&
                      !has_any(name, {"::", "DataParallel", "Optimizer."});
  }
  if (site.reason == FindingReason::unknown) site.name = own;
  return site;
}

/// A step's own annotation says nothing about the code within it, unless it also names a pass.
std::set<std::string> names_of_steps(const Steps& steps) {
  std::set<std::string> names{"ProfilerStep", "iteration"};
  for (const Step& step : steps.steps) {
    if (phase_named_in(step.name) == StepPhase::other && !is_input_name(step.name))
      names.insert(step.name);
  }
  return names;
}

/// The site of each of a Timeline's frames.
std::vector<std::int32_t> number_sites(const Timeline& timeline, const Steps& steps,
                                       std::vector<CallSite>& sites) {
  const std::set<std::string> step_names = names_of_steps(steps);
  sites = {CallSite()};
  std::map<CallSite, std::int32_t> numbers{{CallSite(), 0}};
  std::map<std::tuple<std::int32_t, std::int32_t, FrameKind>, std::int32_t> known;
  std::vector<std::int32_t> of_frame;
  of_frame.reserve(timeline.frames.size());
  for (const Frame& frame : timeline.frames) {
    const std::int32_t outer = frame.parent < 0 ? 0 : of_frame[frame.parent];
    const auto [seen, is_new] = known.try_emplace({outer, frame.name, frame.kind}, outer);
    if (is_new && !step_names.contains(timeline.names[frame.name])) {
      CallSite site = site_within(
          sites[outer], shortened(timeline.names[frame.name], kLongestCallName), frame.kind);
      const auto [entry, added] = numbers.try_emplace(site, sites.size());
      if (added) sites.push_back(std::move(site));
      seen->second = entry->second;
    }
    of_frame.push_back(seen->second);
  }
  return of_frame;
}

}  // namespace

HostCode::HostCode(const Timeline& timeline, const std::vector<std::int32_t>& threads,
                   const Steps& steps) {
  const std::vector<std::int32_t> site_of_frame = number_sites(timeline, steps, sites);
  std::vector<std::span<const HostSlice>> ahead;
  ahead.reserve(threads.size());
  for (const std::int32_t row : threads) ahead.emplace_back(timeline.rows[row].slices);
  std::size_t most_runs = 1;
  for (const std::span<const HostSlice> slices : ahead) most_runs += 2 * slices.size();
  runs.reserve(most_runs);
  for (std::int64_t now = INT64_MIN; now < INT64_MAX;) {
    std::int64_t until = INT64_MAX;
    std::int32_t site = 0, calls = 0;
    for (std::span<const HostSlice>& slices : ahead) {
      while (!slices.empty() && slices[0].end_ns <= now) slices = slices.subspan(1);
      if (slices.empty()) continue;
      const bool is_open = slices[0].start_ns <= now;
      if (slices[0].start_ns == now) calls += slices[0].calls;
      until = std::min(until, is_open ? slices[0].end_ns : slices[0].start_ns);
      const std::int32_t own = is_open ? site_of_frame[slices[0].frame] : 0;
      // Other threads have a phase only within autograd's ops.
      const bool is_busy = sites[own].in_op || sites[own].phase == StepPhase::backward;
      if (&slices == ahead.data() || (is_busy && !sites[site].in_op)) site = own;
    }
    if (runs.empty() || runs.back().site != site) runs.push_back({now, until, site});
    runs.back().calls += calls;
    now = runs.back().end_ns = until;
  }
  const auto in_op = [&](const Run& run) { return sites[run.site].in_op; };
  for (auto run = runs.begin(); (run = std::find_if_not(run, runs.end(), in_op)) != runs.end();) {
    const auto next_op = std::find_if(run, runs.end(), in_op);
    const double length = static_cast<double>((next_op - 1)->end_ns) - run->start_ns;
    for (; run != next_op; ++run) run->between_ops_ns = static_cast<float>(length);
  }
}

std::size_t HostCode::run_at(std::int64_t time_ns) const {
  return std::ranges::upper_bound(runs, time_ns, {}, &Run::start_ns) - runs.begin() - 1;
}

}  // namespace overlap::traces
