"""What the errors on sources that were left out of a fit say: its intervals, and its scores."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from common import Document, report
from fit_ops import rounded
from published_steps import Files, Row, predict
from scipy.stats import t as student

Errors = list[tuple[str, float]]  # each with its source

COVERAGE = 0.9
CLOSE = 1.2  # layouts that are further apart than this are never in question
# What the allocator holds in pieces that it cannot use, beyond the usual. No source measures it.
FRAGMENTATION = 0.08


@dataclass
class Outcome:
    row: Row
    case: Document
    error: float  # the logarithm of predicted over measured; NaN where it ran out of memory

    @staticmethod
    def of(row: Row, case: Document) -> "Outcome":
        measured_s = float(row["step_s"].replace("oom", "nan"))
        return Outcome(row, case, math.log(case["step_s"] / measured_s))

    @property
    def ran(self) -> bool:
        return not math.isnan(self.error)

    @property
    def covered(self) -> bool:
        low, high = self.case["step_interval_s"]
        return bool(low <= float(self.row["step_s"]) <= high)

    @property
    def has_experts(self) -> bool:
        return bool(self.case["experts"])

    def cluster(self) -> Hashable:
        return self.row["source"], self.row["hardware"], self.row["trainer"]

    def model(self) -> Hashable:
        return self.cluster(), self.case["layers"], self.case["d_model"], self.case["experts"]

    def job(self) -> Hashable:
        """The same for layouts of the same work. A table's jobs may differ a little in batch."""
        case = self.case
        sequences = case["batch_size"] * case["accumulate"] * case["mesh"]["dp"]
        work = self.row.get("job") or (sequences, case["seq_len"], case["dtype"])
        return self.model(), case["world_size"], work


def groups(outcomes: Iterable[Outcome], key: Callable[[Outcome], Hashable]) -> list[list[Outcome]]:
    found = defaultdict(list)
    for outcome in outcomes:
        found[key(outcome)].append(outcome)
    return list(found.values())


def jobs(outcomes: Iterable[Outcome]) -> list[list[Outcome]]:
    """Those with several layouts. Of repeats of one layout, the first counts."""
    flags = ("layout", "parallel", "batch_size")
    layouts = groups(outcomes, lambda one: (one.job(), *(one.case[key] for key in flags)))
    return [job for job in groups((same[0] for same in layouts), Outcome.job) if len(job) > 1]


def source_weights(errors: Errors) -> list[float]:
    """Each source counts once, however many rows it has."""
    sizes = Counter(source for source, _ in errors)
    return [1 / sizes[source] / len(sizes) for source, _ in errors]


def reach_of_new_source(errors: Errors, sources: int) -> float:
    """Most of an error is its whole source's, and Student's t allows for how few those are."""
    mean_square = np.dot(source_weights(errors), [error**2 for _, error in errors])
    return math.sqrt(mean_square) * float(student.ppf((1 + COVERAGE) / 2, sources))


def reach_within_source(errors: Errors, share: float) -> float:
    sizes = [abs(error) for _, error in errors]
    return float(np.quantile(sizes, share, weights=source_weights(errors), method="inverted_cdf"))


def interval(reach: float) -> list[float]:
    return [rounded(math.exp(-reach)), rounded(math.exp(reach))]


def differences(together: Iterable[list[Outcome]], within: float = math.inf) -> Errors:
    """Of the errors of two steps of one group, where their predictions are `within` a factor."""
    return [
        (one.row["source"], one.error - other.error)
        for group in together
        for one, other in itertools.combinations(group, 2)
        if abs(math.log(one.case["step_s"] / other.case["step_s"])) <= math.log(within)
    ]


def memory_error(outcomes: Sequence[Outcome]) -> list[float]:
    """A run that happened needed no more than its GPU has, and a few give their peak."""
    room = [one.case["memory_bytes"] / one.case["needed_bytes"] for one in outcomes]
    peaks = [
        float(one.row["peak_gib"]) * 2**30 / one.case["peak_bytes"]
        for one in outcomes
        if one.row.get("peak_gib")
    ]
    return [
        rounded(min([float(np.quantile(room, 0.02)), 0.95, *peaks])),
        rounded(max([1, *peaks]) + FRAGMENTATION),
    ]


def checked(outcomes: Sequence[Outcome], trainer: str) -> Document:
    """A trainer file's `checked`. The errors are all trainers', and the traits its own."""
    dense = [one for one in outcomes if not one.has_experts]
    mixtures = [one for one in outcomes if one.has_experts]
    sources = len({one.row["source"] for one in outcomes})
    usual, with_experts = (
        reach_of_new_source([(one.row["source"], one.error) for one in kind], sources)
        for kind in (dense, mixtures)
    )
    same_model, same_mixture = (
        reach_within_source(differences(groups(kind, Outcome.model)), COVERAGE)
        for kind in (dense, mixtures)
    )
    same_cluster = reach_within_source(differences(groups(dense, Outcome.cluster)), COVERAGE)
    own = [one.case["traits"] for one in outcomes if one.row["trainer"] == trainer]
    sizes = defaultdict(list)
    for size in (size for traits in own for size in traits["sizes"]):
        sizes[size["name"]].append(size["value"])
    return {
        "measured_over_predicted": interval(usual),
        "with_experts": interval(max(with_experts, usual)),
        "after_measured_step": interval(same_model),
        "after_measured_step_with_experts": interval(min(same_mixture, with_experts)),
        "after_another_models_step": interval(max(same_cluster, same_model)),
        # A layout that is predicted to be this much slower is the faster in one case of ten.
        "difference_error": rounded(
            math.expm1(reach_within_source(differences(jobs(outcomes), CLOSE), 0.8))
        ),
        "memory": memory_error(outcomes),
        "ranges": {name: [min(seen), max(seen)] for name, seen in sizes.items()},
        "features": sorted({feature for traits in own for feature in traits["features"]}),
    }


def after_one_step(outcomes: Sequence[Outcome], files: Files) -> list[Outcome]:
    """On each cluster, each model's first row is the measured step, and predicts its others."""
    wanted = [one for one in outcomes if one.ran and "relabelled" not in one.row]
    models = [group for group in groups(wanted, Outcome.model) if len(group) > 1]
    measured = [
        group[0].row | {"measured-step": group[0].row["step_s"], "save-profile": f"saved-{i}"}
        for i, group in enumerate(models)
    ]
    profiles = dict(files)
    predict(measured, profiles)
    rest = [(i, one.row) for i, group in enumerate(models) for one in group[1:]]
    cases = predict([row | {"hardware": f"saved-{i}"} for i, row in rest], profiles)
    return [Outcome.of(row, case) for (_, row), case in zip(rest, cases, strict=True)]


def median_error(outcomes: Iterable[Outcome]) -> float:
    return 100 * float(np.median([abs(math.expm1(one.error)) for one in outcomes]))


def percent(flags: Iterable[bool]) -> float:
    return 100 * float(np.mean(list(flags)))


def median_width(outcomes: Iterable[Outcome]) -> float:
    widths = [np.diff(one.case["step_interval_s"]) / one.case["step_s"] for one in outcomes]
    return 50 * float(np.median(widths))


def as_labelled(outcomes: Iterable[Outcome]) -> list[Outcome]:
    return [one for one in outcomes if "relabelled" not in one.row]


def coverages(outcomes: Sequence[Outcome], calibrated: Sequence[Outcome]) -> dict[str, float]:
    """The intervals' labels, rounded down. None claims more than its interval was made for."""
    ran = [one for one in as_labelled(outcomes) if one.ran]
    kinds = {
        "coverage": [one for one in ran if not one.has_experts],
        "coverage_with_experts": [one for one in ran if one.has_experts],
        "coverage_after_measured_step": calibrated,
    }
    return {
        key: min(math.floor(percent(one.covered for one in kind)) / 100, COVERAGE)
        for key, kind in kinds.items()
    }


def describe(name: str, outcomes: Sequence[Outcome], most: float = math.inf) -> None:
    errors = [100 * math.expm1(one.error) for one in outcomes]
    about = (
        f"{len(errors)} runs, bias {np.median(errors):+.1f}%, worst {max(errors, key=abs):+.0f}%"
    )
    about += (
        f", {percent(one.covered for one in outcomes):.0f}% within ±{median_width(outcomes):.0f}%"
    )
    report(f"{name} ({about}): median % error", median_error(outcomes), most=most)


def judge_time(outcomes: Sequence[Outcome], calibrated: Sequence[Outcome]) -> None:
    ran = [one for one in as_labelled(outcomes) if one.ran]
    sources = groups(ran, lambda one: one.row["source"])
    for source in sources:
        describe(source[0].row["source"], source)
    describe("as --trainer compiled", [one for one in outcomes if "relabelled" in one.row])
    describe("all", ran, most=12)
    report("  the median source's", float(np.median(list(map(median_error, sources)))), most=12)
    describe("mixtures of experts", [one for one in ran if one.has_experts], most=25)
    describe("after one measured step", calibrated, most=7)
    report("% of runs within the interval", percent(one.covered for one in ran), least=90)
    report("its median % width, either way", median_width(ran), most=35)


def judge_memory(outcomes: Sequence[Outcome]) -> None:
    ran = [one.case["memory_verdict"] for one in outcomes if one.ran]
    failed = [one.case["memory_verdict"] for one in outcomes if not one.ran]
    report("% of runs said not to fit", percent(said == "does_not_fit" for said in ran), most=3)
    name = f"% of the {len(failed)} that ran out of memory said to fit"
    report(name, percent(said == "fits" for said in failed), most=5)
    report("% borderline", percent(said == "borderline" for said in ran + failed), most=25)
    errors = [
        100 * abs(one.case["peak_bytes"] / 2**30 / float(one.row["peak_gib"]) - 1)
        for one in outcomes
        if one.row.get("peak_gib")
    ]
    report(f"peak memory of {len(errors)} runs: median % error", float(np.median(errors)), most=5)


def judge_picks(outcomes: Sequence[Outcome]) -> None:
    """The pick is as `plan` ranks: by the verdict on memory, and then by time."""
    verdicts = ("fits", "borderline", "does_not_fit")
    regrets, tied = [], []
    for job in jobs(outcomes):
        pick = min(job, key=lambda o: (verdicts.index(o.case["memory_verdict"]), o.case["step_s"]))
        fastest_s = min(float(one.row["step_s"]) for one in job if one.ran)
        regrets.append(float(pick.row["step_s"].replace("oom", "inf")) / fastest_s - 1)
        reach_s = pick.case["step_s"] * (1 + pick.case["difference_error"])
        near = [one for one in job if one.ran and one.case["step_s"] <= reach_s]
        tied.append(min(float(one.row["step_s"]) for one in near) == fastest_s)
    name = f"the pick in {len(regrets)} jobs: median % slower than the fastest"
    report(name, 100 * float(np.median(regrets)), most=5)
    report("  at worst", 100 * max(regrets))
    report("  % of jobs where it is within 5%", percent(regret <= 0.05 for regret in regrets))
    report("  % of jobs whose fastest is the pick or is marked as fast", percent(tied))


def judge(outcomes: Sequence[Outcome], calibrated: Sequence[Outcome]) -> None:
    judge_time(outcomes, calibrated)
    judge_memory(as_labelled(outcomes))
    judge_picks(as_labelled(outcomes))
