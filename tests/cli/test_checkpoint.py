import re
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness import overlap, results
from test_step import SMALL

PLAN = ("checkpoint", "--plan-only", "--hardware", "a100-80")
DEEP = (*SMALL, "--layers", 6, "--seq-len", 32, "--dtype", "fp32", "--mode", "benchmark")


def test_the_default_sweep_runs_from_the_least_memory_to_no_checkpoints():
    cases = results(*PLAN)["cases"]
    assert len({str(case["plan"]) for case in cases}) == 15
    assert cases[0]["peak_bytes"] == cases[0]["budget_bytes"]
    assert not results(*PLAN, "--budget", f"{cases[0]['peak_bytes'] - 1}B")["cases"][0]["feasible"]
    assert cases[-1]["plan"] == []


def test_a_sweep_starts_at_a_tenth_of_the_free_memory():
    cases = results(*PLAN, "--free-memory", 56000)["cases"]
    assert [case["budget_bytes"] for case in cases] == [
        (5600 + 3600 * i) * 2**20 for i in range(15)
    ]
    assert (cases[0]["model"], cases[0]["batch_size"], cases[0]["seq_len"]) == (
        "gpt2-medium",
        8,
        1024,
    )
    assert (cases[0]["feasible"], cases[0]["peak_bytes"], cases[-1]["step_s"]) == (
        False,
        None,
        None,
    )


@pytest.mark.parametrize("model", ["gpt2", "llama-2-7b"])
def test_plans_fit_and_are_never_slower_than_periodic_ones(model):
    flags = (*PLAN, "--model", model, "--layers", 10, "--batch_size", 16)
    (edge,) = results(*flags, "--budget", 1)["cases"]
    least, most = edge["least_bytes"], edge["plain_bytes"]
    assert not results(*flags, "--budget", f"{least - 1}B")["cases"][0]["feasible"]
    cases = results(*flags, "--free_memory", f"{most}B", "--start_factor", most / (least + 1))[
        "cases"
    ]
    for case in cases:
        assert case["peak_bytes"] <= case["budget_bytes"]
        assert case["periodic_s"] is None or case["predicted_s"] <= case["periodic_s"]
    assert all(a["predicted_s"] >= b["predicted_s"] * 0.999 for a, b in pairwise(cases))
    assert cases[0]["predicted_s"] > cases[-1]["predicted_s"] == edge["plain_s"]


def test_with_fsdp_on_a_slow_network_more_memory_never_gives_a_slower_plan():
    job = ("--parallel", "fsdp", "--world-size", 64, "--network-gbps", 25)
    model = ("--hardware", "h100", "--model", "llama-2-7b", "--seq-len", 4096, "--batch-size", 2)
    sweep = ("--free-memory", "36G", "--start-factor", 4.8, "--sample-points", 20)
    cases = results(*PLAN, *job, *model, *sweep)["cases"]
    for less, more in pairwise(cases):
        assert more["periodic_s"] <= less["periodic_s"]
        assert more["predicted_s"] <= min(less["predicted_s"] * 1.005, more["periodic_s"])


def test_a_plan_that_is_larger_than_the_gpu_is_pointed_out():
    flags = ("--hardware", "a100-40", "--model", "gpt2-xl", "--vocab", 50304)
    (notice,) = results(*PLAN, *flags, "--budget", "60G")["notices"]
    assert "40 GiB" in notice
    assert results(*PLAN, *flags, "--budget", "39G")["notices"] == []


def test_each_plan_runs_within_its_budget_with_the_same_losses(on_backend):
    flags = ("checkpoint", *DEEP, "--dropout", 0.1, "--num_steps", 2)
    (edge,) = on_backend(*flags, "--budget", 0)["cases"]
    least, most = edge["least_bytes"], edge["plain_bytes"]
    sweep = (
        "--free-memory",
        f"{most}B",
        "--start-factor",
        most / (least + 1),
        "--sample-points",
        4,
    )
    document = on_backend(*flags, *sweep)
    cases = document["cases"]
    for case in cases:
        assert case["peak_bytes"] <= case["budget_bytes"]
        assert case["losses"] == cases[-1]["losses"]
        assert case["step_s"] > 0
    assert cases[0]["plan"] != cases[-1]["plan"] == []
    charts = sorted(Path(document["directory"]).glob("*.svg"))
    assert [ElementTree.parse(chart).getroot().tag[-3:] for chart in charts] == ["svg", "svg"]
    assert Path(document["directory"], "report.html").read_text().count("<svg") == 2


def test_a_budget_prints_its_plan_as_modules():
    text = overlap(*PLAN, "--budget", "8G").stdout
    assert "torch.utils.checkpoint" in text
    assert re.search(r"^transformer\.\S+ to transformer\.h\.\d+\.(attn|mlp)\b", text, re.M)


def test_step_takes_a_budget_with_ddp():
    flags = ("step", "--ranks", 2, "--backend", "cpu", "--parallel", "ddp", *DEEP, "--rounds", 1)
    (plain,) = results(*flags)["cases"]
    budget = plain["peak_bytes"] - plain["memory"]["activation_bytes"] // 2
    (case,) = results(*flags, "--budget", f"{budget}B")["cases"]
    assert case["peak_bytes"] <= budget
    assert (case["losses"], case["matmul_flops"]) == (plain["losses"], plain["matmul_flops"])
    assert case["recomputed_flops"] > 0
