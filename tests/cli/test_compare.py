import math
import re
import shutil
from pathlib import Path

import pytest
from harness import overlap, results, shared
from launches import FIXTURES, five, save, sweep, table


def test_a_drop_at_one_size_is_a_regression_and_the_environments_differences_are_listed():
    five("old", environment={"versions": {"nccl": "2.27"}})
    five("new", (10, 8, 10), hosts="ac", environment={"settings": {"NCCL_ALGO": "Tree"}})
    document = results("compare", "old", "new", "--markdown", "pr.md", status=1)
    assert [case["verdict"] for case in document["cases"]] == ["same", "regression", "same"]
    assert document["cases"][1]["change"] == pytest.approx(-0.2)
    assert {row["what"] for row in document["differences"]} == {
        "NCCL_ALGO",
        "hosts",
        "nccl version",
    }
    assert Path("pr.md").read_text().startswith("## Regression in 1 of 3 cases.")
    assert results("compare", "new", "old")["verdict"] == "improvement"
    assert results("compare", "old", "new", "--threshold", "25%")["verdict"] == "same"


def test_a_bandwidths_interval_is_students_on_the_launches_logarithms():
    for i, step in enumerate([-2, -1, 0, 1, 2]):
        save(f"old/{i}.json", "bandwidth", sweep([10 * math.exp(0.01 * step)]))
        save(f"new/{i}.json", "bandwidth", sweep([8 * math.exp(0.01 * step)]))
    (case,) = results("compare", "old", "new", status=1)["cases"]
    assert [case["baseline"], case["candidate"]] == pytest.approx([10, 8])
    assert (case["baseline_launches"], case["candidate_launches"]) == (5, 5)
    # The difference has a standard error of 0.01, and t is 2.306 for 8 degrees of freedom.
    expected = [0.8 * math.exp(side * 2.306 * 0.01) - 1 for side in (-1, 1)]
    assert case["change_interval"] == pytest.approx(expected, abs=1e-5)


def test_noise_is_inconclusive_and_says_what_would_settle_it():
    done = overlap("compare", five("old", noise=0.05), five("new", (9, 9, 9), noise=0.05))
    assert done.stdout.startswith("Inconclusive") and "more launches a side" in done.stdout


def test_two_launches_against_one_at_half_speed_are_a_regression():
    for i, rate in enumerate((10, 10.4)):
        save(f"two/{i}.json", "bandwidth", sweep([rate] * 3))
    overlap("compare", "two", save("slow.json", "bandwidth", sweep((10, 5, 10))), status=1)
    overlap("compare", save("fast.json", "bandwidth", sweep((10, 20, 10))), "two", status=1)


def test_one_very_slow_launch_does_not_save_a_candidate():
    sides = [FIXTURES / "cluster/one_very_slow_launch" / side for side in ("baseline", "candidate")]
    document = results("compare", *sides, status=1)
    assert {case["verdict"] for case in document["cases"]} == {"regression"}
    assert [Path(one["file"]).name for one in document["health"]["flaky"]] == ["4.log"]


def test_a_stalled_launch_in_the_baseline_is_named_and_hides_nothing():
    save(f"{five('old', noise=0.01)}/0/results.json", "bandwidth", sweep([3] * 3))
    document = results("compare", "old", five("new", [8.5] * 3, noise=0.01), status=1)
    assert [case["baseline_launches"] for case in document["cases"]] == [4] * 3
    assert document["health"]["flaky"][0]["in_baseline"]
    assert results("compare", "old", five("same", noise=0.004))["verdict"] == "same"


def test_slow_cycles_are_named_and_are_not_the_same():
    sides = [FIXTURES / f"cluster/cycles_a_{side}.log" for side in ("base", "cand")]
    (flaky,) = results("compare", *sides)["health"]["flaky"]
    figures = ("cycles", "slow_cycles", "worst_busbw_GBps", "usual_busbw_GBps")
    assert [flaky[key] for key in figures] == [3, 1, 43.73, 435.47]
    text = overlap("compare", *sides).stdout
    assert text.startswith("Inconclusive") and "1 slow cycle of 3" in text


@pytest.mark.parametrize("labels", [True, False])
def test_unlike_runs_of_one_file_are_not_pooled(labels):
    for side in ("base", "cand"):
        text = (FIXTURES / f"cluster/two_setups_a_{side}.log").read_text()
        Path(side).write_text(text if labels else re.sub(r"(first|second) test.*", "", text))
    cases = results("compare", "base", "cand", status=1)["cases"]
    largest = [c for c in cases if c["bytes"] == 2**30 and not c["in_place"]]
    assert [(c["baseline"], c["candidate"], c["verdict"]) for c in largest] == [
        (pytest.approx(470.1, abs=0.1), pytest.approx(235.66), "regression"),
        (pytest.approx(47.23), pytest.approx(47.23), "same"),
    ]


def test_a_loop_into_one_file_is_repeats_even_with_a_stall():
    for side, rates in {
        "old": (10, 10.1, 4, 9.9, 9.95),
        "new": (10.1, 10, 9.9, 10.05, 10.2),
    }.items():
        runs = [f"pass {i}\n{table(rate)}" for i, rate in enumerate(rates)]
        Path(side).write_text("export NCCL_ALGO=Ring\n" + "".join(runs))
    (case, _) = results("compare", "old", "new")["cases"]
    assert (case["baseline_launches"], case["candidate_launches"], case["verdict"]) == (
        4,
        5,
        "same",
    )


def test_a_changed_setting_is_compared_and_named_but_never_pooled():
    ring, tree = (
        {"settings": {"NCCL_ALGO": algo, "NCCL_DEBUG": algo}} for algo in ("Ring", "Tree")
    )
    five("old/ring", environment=ring)
    five("new", [7] * 3, environment=tree)
    document = results("compare", "old", "new", status=1)
    cause = {"what": "NCCL_ALGO", "baseline": ["Ring"], "candidate": ["Tree"]}
    assert document["likely_causes"] == [cause]
    assert not document["health"]["new_faults"]
    assert "NCCL_ALGO is Ring in the baseline" in overlap("compare", "old", "new", status=1).stdout
    five("old/tree", [7.01] * 3, environment=tree)
    document = results("compare", "old", "new")
    assert (document["verdict"], document["cases"][0]["baseline_launches"]) == ("same", 5)
    assert "for its other settings" in document["notices"][-1]


def test_bare_tables_of_other_rank_counts_are_refused():
    sides = [FIXTURES / f"cluster/ranks_a_{side}.log" for side in ("base", "cand")]
    error = overlap("compare", *sides, "--collective", "all_reduce", status=2).stderr
    assert "ranks is 8 in the baseline and 2 in the candidate" in error


def test_an_inconclusive_answer_shows_a_large_change():
    for i, rate in enumerate((10, 10.4)):
        save(f"old/{i}.json", "bandwidth", sweep([rate] * 3))
    done = overlap("compare", "old", save("new.json", "bandwidth", sweep((10, 7, 10))))
    assert "not yet confirmed, is in all_reduce, 4 MiB: busbw -31.4%" in done.stdout


def test_a_copy_of_a_launch_is_no_second_sample():
    for name in ("a.json", "latest.json"):
        save(f"old/{name}", "bandwidth", sweep())
        save(f"new/{name}", "bandwidth", sweep((9, 10, 10)))
    document = results("compare", "old", "new", status=1)
    assert document["threshold_only"] and document["cases"][0]["baseline_launches"] == 1
    assert "counts once" in document["notices"][0]


@pytest.mark.parametrize("text", ["", "srun: error: n2: task 3: Segmentation fault\n"])
def test_a_launch_that_died_before_it_printed_anything_is_a_regression(text):
    log = FIXTURES / "logs" / "all_gather.log"
    Path("new").mkdir()
    shutil.copy(log, "new/slurm-9.out")
    Path("new/notes.txt").write_text(text)
    overlap("compare", log, "new", "--markdown", "pr.md")
    assert "notes.txt" in Path("pr.md").read_text()
    Path("new/slurm-10.out").write_text(text)
    assert "slurm-10.out did not complete" in overlap("compare", log, "new", status=1).stdout


def test_repeats_within_one_launch_are_one_sample():
    save("old.json", "bandwidth", sweep() * 20)
    save("new.json", "bandwidth", sweep((9, 10, 10)) * 20)
    assert "threshold alone" in overlap("compare", "old.json", "new.json", status=1).stdout


@pytest.mark.parametrize(
    ("cases", "more", "reason"),
    [
        (sweep()[:2], {}, "it is missing"),
        (sweep(wrong=3), {}, "wrong data"),
        (sweep(), {"complete": False, "error": "lost rank 1"}, "lost rank 1"),
        ([], {"complete": False}, "did not complete"),
    ],
)
def test_a_failure_is_a_regression(cases, more, reason):
    save("new.json", "bandwidth", cases, **more)
    assert reason in overlap("compare", five("old"), "new.json", status=1).stdout


@pytest.mark.parametrize(
    ("command", "cases", "more", "why"),
    [
        ("bandwidth", sweep(), {"method": 2}, "method 1 and method 2"),
        ("bandwidth", sweep(), {"environment": {"ranks": 8}}, "ranks is 2 in the baseline and 8"),
        ("bandwidth", sweep(), {"environment": {"backend": "cpu"}}, "backend is cuda"),
        ("bandwidth", sweep(), {"environment": {"timings_meaningful": False}}, "shared a GPU"),
        ("bandwidth", sweep(dtype="bf16"), {}, "dtype is fp32"),
        ("run", sweep(both_s=1), {}, "command is bandwidth"),
    ],
)
def test_what_cannot_be_compared_is_refused_with_the_reason(command, cases, more, why):
    save("new.json", command, cases, **more)
    assert why in overlap("compare", five("old"), "new.json", status=2).stderr


@pytest.mark.parametrize(
    ("command", "keys", "time"),
    [
        ("run", {"collective": "all_reduce", "bytes": 8, "comm_s": 1}, "both_s"),
        ("tune", {"settings": {}, "recommended": True}, "both_s"),
        ("step", {"parameters": 5}, "step_s"),
        ("checkpoint", {"budget_bytes": 5, "step_s": None}, "predicted_s"),
        ("optimizer", {"optimizer": "adam", "variant": "fused", "shape": [2, 3]}, "step_s"),
        ("unheard-of", {"name": "x"}, "total_s"),
    ],
)
def test_other_commands_are_judged_by_their_time(command, keys, time):
    save("old.json", command, [{**keys, time: 1.0}])
    save("new.json", command, [{**keys, time: 1.2}])
    (case,) = results("compare", "old.json", "new.json", "--html", "c.html", status=1)["cases"]
    assert (case["metric"], case["change"]) == (time, pytest.approx(0.2))
    assert "1.20 s" in overlap("report", "new.json").stdout


def test_a_launch_and_its_printed_table_are_one_launch():
    table = overlap("bandwidth", "all_reduce", "--ranks", 2, "-b", "1K", "-e", "4K", "-f", 2).stdout
    Path("table.log").write_text(table)
    assert results("compare", "table.log", "overlap-runs")["verdict"] == "same"
    shutil.copy("table.log", "overlap-runs")
    assert len(results("report", "overlap-runs")["launches"]) == 1


def test_real_logs_are_judged():
    folder = shared("data/nccl-tests-logs")
    whole = folder / "multi_run_h100x10.log"
    assert results("compare", whole, whole)["verdict"] == "same"
    failed = [folder / "cut_off_second_run_h100x2.log", folder / "failed_alltoall_h100x2.log"]
    assert "Test NCCL failure" in overlap("compare", *failed, status=1).stdout


def test_an_output_never_replaces_an_input():
    log = shutil.copy(FIXTURES / "logs" / "all_gather.log", ".")
    assert "is an input" in overlap("compare", log, log, "--csv", log, status=2).stderr
