#include "results/verdicts.h"

#include <algorithm>

#include "results/health/health.h"
#include "results/step_case.h"
#include "results/warnings.h"
#include "traces/diagnosis/diagnose.h"

namespace overlap::results {
namespace {

Outcome outcome_of(const ThreeWay& f) {
  const Range<Share>& interval = f.efficiency_interval;
  if (interval.high < 0 || (!interval.known() && f.hidden_share < 0)) return Outcome::slower;
  if (!f.hidden_share.known()) return Outcome::unknown;
  return interval.low <= 0 ? Outcome::no_gain : Outcome::gain;
}

Cause cause_of(const ThreeWay& f, Outcome outcome) {
  // The noise of so long a collective leaves the efficiency open, but not the answer.
  if (!f.efficiency.known() && f.comm_s > 5 * f.compute_s && f.hidden_share > -0.2)
    return Cause::little_compute;
  if (!f.efficiency.known() && outcome != Outcome::slower) return Cause::noise;
  if (f.efficiency >= 0.9 && outcome == Outcome::gain)
    return f.comm_s <= f.compute_s ? Cause::all_hidden : Cause::compute_covered;
  if (!f.interference_s.known()) return Cause::one_queue;
  if (f.interference_s >= f.uncovered_s) return Cause::slower_compute;
  return f.comm_slowdown > 1.1 ? Cause::slower_collective : Cause::longer_collective;
}

/// In N chunks, at most N - 1 of one side can run beside the other.
Cause coupled_cause(const RunCase& f) {
  if (!f.in_one_piece) return Cause::one_piece;
  if (f.in_one_piece->speedup_interval.high.or_else(f.in_one_piece->speedup) < 1)
    return Cause::small_pieces;
  if (!f.efficiency.known()) return Cause::noise;
  return f.efficiency >= 0.8 * (1 - 1 / number_at(f.settings, "chunks").value_or(1))
             ? Cause::first_and_last_piece
             : Cause::slowed_pieces;
}

Remedy remedy_for(Cause cause, const Environment& job, const Nullable<Observed>& observed) {
  if (cause == Cause::one_piece || cause == Cause::first_and_last_piece) return Remedy::more_chunks;
  if (cause == Cause::small_pieces) return Remedy::fewer_chunks;
  if (cause == Cause::noise) return Remedy::less_noise;
  if (cause == Cause::all_hidden) return Remedy::nothing;
  if (cause == Cause::little_compute || cause == Cause::compute_covered) return Remedy::less_data;
  if (cause == Cause::one_queue) return Remedy::more_queues;
  if (ran_on_cpu(job)) return Remedy::spare_core;
  if (observed && observed->ctas == 0) return Remedy::less_memory_traffic;
  if (cause != Cause::slower_compute && cause != Cause::slowed_pieces) return Remedy::priority;
  return job.backend == "xpu" ? Remedy::copy_engines : Remedy::fewer_sms;
}

void diagnose_runs(const Launch& launch, Json& cases) {
  for (Json& result : cases) {
    const auto figures = read<ThreeWay>(result);
    const Outcome outcome = outcome_of(figures);
    const Cause cause = read<OverlapSubject>(result).coupled()
                            ? coupled_cause(read<RunCase>(result))
                            : cause_of(figures, outcome);
    put(result,
        Diagnosis{outcome, cause, remedy_for(cause, launch.job(), read<Traced>(result).observed),
                  read<Traced>(result).timeline_overlap > figures.hidden_share + 0.15});
  }
}

void rank_steps(const Launch& launch, Json& cases) {
  const auto steps = launch.cases_as<StepCase>();
  const auto best = std::ranges::min_element(
      steps, {}, [](const StepCase& step) { return step.step_s.or_else(INFINITY); });
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const bool fastest = &steps[i] == &*best;
    const bool near = launch.command == "plan"
                          ? steps[i].step_s <= best->step_interval_s.high
                          : steps[i].step_interval.low <= best->step_interval.high;
    put(cases[i], Standing{fastest, !fastest && near});
  }
}

SameLosses same_losses(const Launch& launch) {
  std::vector<Json> losses;
  for (const Timed& plan : launch.cases_as<Timed>()) {
    if (!plan.losses.empty()) losses.push_back(encode(plan.losses));
  }
  if (losses.size() < 2) return {};
  return {std::ranges::count(losses, losses[0]) == std::ssize(losses)};
}

/// Earlier releases had only notices, and caveats on findings.
void add_earlier_warnings(const Launch& launch, Json& document) {
  document[key_of(&Header::warnings)] = Json::array();
  if (document.contains("format") || launch.command == "analyze") {
    for (const std::string& notice : launch.notices) {
      if (!notice.starts_with("skipped "))
        add_warning(document,
                    launch.command == "analyze" ? "when the traces were read: " + notice : notice);
    }
  }
  if (launch.command != "analyze") return;
  for (const traces::ReplayedJob& job : read<traces::Diagnosis>(document).replays) {
    if (const std::string text = traces::replay_warning(job); !text.empty())
      add_warning(document, text);
  }
}

}  // namespace

bool ran_on_cpu(const Environment& job) {
  if (job.backend == "xpu") return !job.devices.empty() && job.devices[0].id.empty();
  return job.backend == "cpu";
}

void add_verdicts(Json& document) {
  if (!document.contains("warnings")) add_earlier_warnings(Launch(document), document);
  const Launch launch(document);
  Json& cases = document["cases"];
  if (launch.command == "step" || launch.command == "estimate" || launch.command == "plan")
    rank_steps(launch, cases);
  if (launch.command == "checkpoint") put(document, same_losses(launch));
  if (launch.command == "run") diagnose_runs(launch, cases);
  if (launch.command == "run" || launch.by_pairs())
    put(document, WithHealth{health_of({&launch, 1})});
}

}  // namespace overlap::results
