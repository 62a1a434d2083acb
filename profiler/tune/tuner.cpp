#include "profiler/tune/tuner.h"

#include <algorithm>

#include "profiler/tune/candidates.h"
#include "profiler/tune/search.h"
#include "support/clock.h"
#include "support/text.h"
#include "support/units.h"

namespace overlap::profiler {
namespace {

/// The lines that take a PyTorch job from `base` to `settings`.
std::vector<std::string> advice_for(const Settings& settings, const Settings& base,
                                    const backends::Tuned& tuned) {
  std::vector<std::string> lines;
  for (const Knob* knob : knobs_of(tuned.device.backend)) {
    if (!settings.changed.contains(knob->key) && !base.changed.contains(knob->key)) continue;
    const Json value = knob->value_in(settings);
    const std::string text = value.is_string() ? value.get<std::string>()
                             : value.is_null() ? ""
                                               : compact_json(value);
    for (std::string& line : split(knob->advice(text, tuned), '\n'))
      lines.push_back(std::move(line));
  }
  return lines;
}

}  // namespace

std::vector<results::TuneCase> tune(Session& session, const TuneTask& task, std::size_t number,
                                    const OverlapOptions& options) {
  const OverlapCase& item = task.cases.at(number);
  const Settings& base = task.base;
  Job& job = session.job;
  backends::Device& device = *session.device;
  const Program base_program = item.program(base);
  const auto call = std::find_if(base_program.ops.begin(), base_program.ops.end(),
                                 [](const Op& op) { return op.communication(); });
  const backends::Tuned tuned{device.info(), call->communication()->primitive, item.coupled(),
                              !item.collective->like.empty()};
  const Candidates listed = list_candidates(job, base, tuned);
  std::vector<Settings> candidates = listed.all;
  std::map<std::size_t, std::string> errors;
  std::map<std::size_t, std::int64_t> wrong;
  Trials trials(session, task);
  const std::int64_t start_ns = now_ns();

  SearchSpace space{.candidates = candidates.size(),
                    .least_samples = device.info().is_host ? 1 : 10,
                    .essential = listed.before_combinations};
  space.spent = [&] {
    return max_over_ranks(job, seconds_since(start_ns)) / options.stopping.seconds;
  };
  space.sample = [&](std::size_t index, int count) {
    session.progress(fmt::format("setting {} of {}, {:.0f} s", index + 1, candidates.size(),
                                 seconds_since(start_ns)));
    std::vector<double> times;
    try {
      trials.make_room(number);
      const auto trial = trials.start(number, candidates[index], std::min(options.warmup, 1),
                                      trials.needs_deputy(candidates[index]));
      wrong[index] += trial->wrong;
      if (trial->wrong > 0) errors[index] = "it gave wrong data";
      while (trial->wrong == 0 && std::ssize(times) < count) times.push_back(trial->sample());
    } catch (const AgreedError& error) {
      if (index == 0) throw;
      errors[index] = error.what();
      times.clear();
    }
    return times;
  };
  space.simpler = [&](std::size_t index) {
    std::vector<std::size_t> found;
    for (const Knob* knob : knobs_of(device.info().backend)) {
      Settings less = candidates[index];
      knob->set(less, base.text(knob->key));
      if (less == candidates[index]) continue;
      const std::size_t at =
          std::find(candidates.begin(), candidates.end(), less) - candidates.begin();
      if (at == candidates.size()) candidates.push_back(less);
      if (errors[at].empty()) found.push_back(at);
    }
    return found;
  };
  space.sample_pairs = [&](std::size_t one, std::size_t other, int count) {
    session.progress("confirming the winner");
    trials.make_room(number);
    // Deputies start a little less closely together than ranks, so both sides get one or neither.
    const bool apart =
        trials.needs_deputy(candidates[one]) || trials.needs_deputy(candidates[other]);
    Columns pairs(2);
    try {
      const auto first = trials.start(number, candidates[one], options.warmup, apart);
      const auto second = trials.start(number, candidates[other], options.warmup, apart);
      wrong[one] += first->wrong;
      wrong[other] += second->wrong;
      for (int pair = 0; pair < count; ++pair) {
        for (const int side : {pair % 2, 1 - pair % 2})
          pairs[side].push_back((side == 0 ? first : second)->sample());
      }
    } catch (const AgreedError& error) {
      if (!apart) throw;
      errors[trials.needs_deputy(candidates[other]) ? other : one] =
          fmt::format("it could not be confirmed: {}", error.what());
      trials.end_deputies();
      pairs.clear();
    }
    return pairs;
  };
  SearchResult found = search(space, options.stopping.rounds.value_or(options.stopping.least));

  found.samples.resize(candidates.size());
  std::vector<results::TuneCase> cases;
  const std::vector<double>& base_times = found.pairs.empty() ? found.samples[0] : found.pairs[0];
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    const bool fresh = !found.pairs.empty() && (i == 0 || i == found.challenger);
    if (!fresh && found.samples[i].empty() && errors[i].empty()) continue;
    if (wrong[i] > 0) errors[i] = "it gave wrong data";
    const std::vector<double>& times = fresh ? found.pairs[i == 0 ? 0 : 1] : found.samples[i];
    results::TuneCase& result =
        cases.emplace_back(results::TuneCase{{item.subject(candidates[i], device)}});
    if (errors[i].empty() && !base_times.empty()) {
      result.both_s = median(times);
      result.speedup = median(base_times) / median(times);
      result.recommended = i == found.recommended();
    }
    if (fresh && i != 0) result.speedup_interval = found.interval;
    if (i == found.challenger) result.advice = advice_for(candidates[i], base, tuned);
    result.baseline = i == 0;
    result.rounds = times.size();
    result.wrong = wrong[i];
    result.error = errors[i];
    session.note_wrong(wrong[i]);
  }
  cases[0].default_settings = describe({}, device.info().backend);
  cases[0].candidates = std::max(listed.all.size(), cases.size());
  cases[0].conditions = trials.conditions();
  std::ranges::stable_sort(cases, {}, [](const results::TuneCase& c) {
    return std::pair(!c.recommended, c.both_s.or_else(INFINITY));
  });
  return cases;
}

}  // namespace overlap::profiler
