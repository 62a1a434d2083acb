"""Calibration to a measured step, and what a whole run costs on one cluster or several."""

from pathlib import Path

import pytest
from harness import messages, overlap, results, saved_results

MODEL = ("--model", "llama-3-8b", "--layers", 4, "--seq-len", 4096, "--batch-size", 1)
JOB = (*MODEL, "--hardware", "h100", "--parallel", "fsdp", "--world-size", 16)
PLAN = ("plan", *MODEL, "--global-batch", 32, "--tp", 1, "--pp", 1, "--cp", 1)


def estimate(*flags):
    return results("estimate", *JOB, *flags)["cases"][0]


def width(case):
    low, high = case["step_interval_s"]
    return (high - low) / case["step_s"]


def test_a_measured_step_is_met_is_saved_and_narrows_other_layouts():
    trainer = ("--trainer", "compiled")
    measured_s = 1.3 * estimate(*trainer)["step_s"]
    case = estimate(*trainer, "--measured-step", measured_s, "--save-profile", "ours.json")
    assert case["step_s"] == pytest.approx(measured_s, rel=1e-5)
    assert estimate("--hardware", "ours.json")["step_s"] == case["step_s"]
    other = ("--tp", 2, "--sequence-parallel", "--accumulate", 2)
    assumed, calibrated = estimate(*other, *trainer), estimate(*other, "--hardware", "ours.json")
    assert calibrated["step_s"] / assumed["step_s"] == pytest.approx(1.3, abs=0.1)
    assert width(calibrated) < 0.75 * width(assumed)
    again = estimate("--hardware", "ours.json", "--measured-step", measured_s)
    assert again["step_s"] == pytest.approx(measured_s, rel=1e-5)


def test_a_step_that_the_network_bounds_mostly_calibrates_the_network():
    slow = ("--network-gbps", 5)
    estimate(*slow, "--measured-step", 2 * estimate(*slow)["step_s"], "--save-profile", "ours.json")
    one_node = ("--world-size", 8)
    moved = estimate(*one_node, "--hardware", "ours.json")["step_s"] / estimate(*one_node)["step_s"]
    assert 1 < moved < 1.15


def test_another_trainers_calibration_is_cautioned_and_narrows_nothing():
    estimate("--measured-step", estimate()["step_s"], "--save-profile", "ours.json")
    other = ("--trainer", "pytorch")
    assert width(estimate("--hardware", "ours.json", *other)) == pytest.approx(
        width(estimate(*other))
    )
    done = overlap("estimate", *JOB, "--hardware", "ours.json", *other)
    assert "calibrated to a step of --trainer megatron" in done.stderr


def test_plan_calibrates_to_the_layout_that_ran_and_searches_the_others():
    measured_s = 1.5 * estimate("--layers", 1, "--accumulate", 2)["step_s"]
    job = ("plan", *JOB, "--layers", 1, "--seq-len", 4096, "--global-batch", 32)
    cases = results(*job, "--measured-step", measured_s, "--save-profile", "ours.json")["cases"]
    assert len({case["layout"] for case in cases}) > 5
    assert results("estimate", *cases[0]["flags"])["cases"][0]["step_s"] == cases[0]["step_s"]
    ran = estimate("--layers", 1, "--accumulate", 2, "--hardware", "ours.json")
    assert ran["step_s"] == pytest.approx(measured_s, rel=1e-5)


@pytest.mark.parametrize("tokens", ["1.5T", "1500b", "1.5e12", "1500000000000"])
def test_tokens_and_a_price_give_days_gpu_hours_and_cost(tokens):
    case = estimate("--tokens", tokens, "--gpu-hour-price", 2.5)
    seconds = 1.5e12 / (16 * 4096) * case["step_s"]
    assert case["days"] == pytest.approx(seconds / 86400)
    assert case["gpu_hours"] == pytest.approx(16 * seconds / 3600)
    assert case["cost"] == pytest.approx(2.5 * case["gpu_hours"])
    assert estimate("--tokens", tokens)["cost"] is None


@pytest.mark.parametrize("command", [("estimate", *MODEL, "--parallel", "fsdp"), PLAN])
def test_lists_give_a_case_for_each_cluster_a_table_and_a_plot(command):
    clusters = ("--hardware", "a100-80,b300", "--world-size", "8,32", "--gpu-hour-price", "1,50")
    text = " ".join(overlap(*command, *clusters, "--tokens", "100B").stdout.split())
    document = saved_results()
    found = [(c["hardware"], c["world_size"], c["gpu_hour_price"]) for c in document["cases"]]
    assert found == [("a100-80", 8, 1), ("a100-80", 32, 1), ("b300", 8, 50), ("b300", 32, 50)]
    assert "32 x b300 is predicted to be the fastest, and 8 x a100-80 the cheapest" in text
    assert "Cost against time" in Path(document["directory"], "report.html").read_text()
    alone = results(*command, "--hardware", "b300", "--world-size", 32)["cases"][0]
    assert alone["step_s"] == document["cases"][3]["step_s"]


def test_a_cluster_that_the_job_does_not_fit_is_never_the_cheapest():
    job = ("estimate", *JOB, "--layers", 32, "--hardware", "a100-40", "--world-size", "2,64")
    assert "64 x a100-40 to need the fewest GPU-hours" in " ".join(overlap(*job).stdout.split())


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--measured-step", 150), "too far apart"),
        (("--measured-step", 0), "--measured-step takes a number"),
        (("--measured-step", 0.1, "--hardware", "h100,b200"), "for one --hardware"),
        (("--gpu-hour-price", 2), "needs --tokens"),
        (("--tokens", "1T", "--gpu-hour-price", "2,3"), "one for each --hardware"),
        (("--tokens", "many"), "such as 300B"),
        (("--tokens", "-1T"), "such as 300B"),
        (("--hardware", "h100,local"), "cannot hold local"),
        (("--world-size", "8,8"), "has 8 twice"),
    ],
)
def test_bad_input(flags, words):
    assert words in messages(overlap("estimate", *JOB, *flags, status=2))[-1]


def test_checkpoint_takes_no_list():
    done = overlap("checkpoint", *JOB, "--plan-only", "--world-size", "8,16", status=2)
    assert "only estimate and plan" in done.stderr
