"""A prediction is not pooled with one of other inputs, and says what weakens it."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from harness import ROOT, overlap, results, saved_results
from launches import FIXTURES, save, sweep, table
from test_estimate import skip_if_busy
from test_step import SMALL

JOB = {"--model": "mixtral-8x7b", "--layers": 4, "--d-model": 256, "--heads": 8, "--vocab": 512}
JOB |= {"--seq-len": 64, "--hardware": "h100", "--world-size": 16, "--parallel": "zero1"}
JOB |= {"--tp": 2, "--pp": 2, "--accumulate": 2}
# Other values for each flag that changes a prediction.
CHANGES = {
    "--model": ["llama-3-8b", "config.json", "same/config.json"],
    "--layers": [6],
    "--d-model": [512],
    "--heads": [16],
    "--vocab": [1024],
    "--kv-heads": [4],
    "--ffn": [512],
    "--mlp": ["plain"],
    "--experts": [4],
    "--top-k": [1],
    "--seq-len": [128],
    "--batch-size": [2],
    "--accumulate": [4],
    "--dropout": [0.1],
    "--dtype": ["fp16", "fp8"],
    "--optimizer": ["sgd"],
    "--parallel": ["fsdp"],
    "--tp": [1],
    "--pp": [1],
    "--cp": [2],
    "--ep": [2],
    "--virtual-stages": [2],
    "--schedule": ["zero-bubble"],
    "--stage-layers": ["1,3"],
    "--sequence-parallel": [None],
    "--recompute": ["full"],
    "--comm-overlap": ["all"],
    "--bucket-size": ["1M"],
    "--hardware": ["h200", "slow.json", "slower.json"],
    "--trainer": ["pytorch", "ideal", "lazy.json", "lazier.json"],
    "--attention": ["unfused"],
    "--world-size": [32],
    "--gpus-per-node": [4, 2],
    "--nvlink-domain": [16],
    "--network-gbps": [0.25, 0.5],
    "--links": ["ab.log", "cd.log"],
}
# These need another job than JOB, or the local device. `--collective` is part of `--links`.
ELSEWHERE = {
    "--budget",
    "--mode",
    "--collective",
    "--threads",
    "--family",
    "--measured-step",
    "--etp",
}
NO_INPUTS = {"--help", "--help-all", "--json", "--verbose", "--quiet", "--base-dir", "--depth"}
NO_INPUTS |= {"--validate", "--save-profile", "--recalibrate", "--ranks", "--backend"}
NO_INPUTS |= {"--tokens", "--gpu-hour-price"}


def words(flags):
    return [word for pair in flags.items() for word in pair if word is not None]


def write_files():
    """Files of one name inside, which differ in one number."""
    h100 = json.loads((ROOT / "planner/hardware/h100.json").read_text())
    config = {"model_type": "llama", "num_hidden_layers": 4, "hidden_size": 256, "vocab_size": 512}
    config |= {"num_attention_heads": 8, "intermediate_size": 512}
    files = {"slow.json": h100 | {"memory_GBps": 900}, "slower.json": h100 | {"memory_GBps": 90}}
    files |= {"lazy.json": {"name": "own", "module_s": 1e-3}}
    files |= {"lazier.json": {"name": "own", "module_s": 2e-3}}
    files |= {"config.json": config, "same/config.json": config | {"num_key_value_heads": 2}}
    Path("same").mkdir()
    for name, contents in files.items():
        Path(name).write_text(json.dumps(contents))
    Path("ab.log").write_text(table(40, ("a", "b")))
    Path("cd.log").write_text(table(20, ("c", "d")))


def test_every_flag_of_estimate_is_known_to_be_an_input_or_not():
    shown = re.findall(
        r"^ {2,10}(?:-\w, ?)?(--[a-z-]+)", overlap("estimate", "--help").stdout, re.M
    )
    assert len(shown) > 30 and set(shown) - set(CHANGES) - ELSEWHERE - NO_INPUTS == set()


def test_estimates_are_one_case_only_where_all_their_inputs_are():
    write_files()
    jobs = [JOB] + [JOB | {flag: value} for flag, values in CHANGES.items() for value in values]
    for job in [*jobs, JOB]:
        overlap("estimate", *words(job))
    headline = overlap("report", "overlap-runs").stdout
    assert f"{len(jobs)} different cases" in headline
    compared = results("compare", "overlap-runs", "overlap-runs", status=None)["cases"]
    assert len({case["label"] for case in compared}) == len(jobs)
    assert {case["change"] for case in compared} == {0}


@pytest.mark.parametrize(
    "command",
    [
        ("plan", "--global-batch", 16, "--tp", 1, "--pp", 1, "--cp", 1, "--batch-size", 1),
        ("checkpoint", "--plan-only", "--budget", "70G"),
    ],
)
def test_plans_and_checkpoints_for_other_software_or_nodes_stay_apart(command):
    job = (*command, "--layers", 2, "--hardware", "h100", "--world-size", 16, "--parallel", "fsdp")
    others = [("--trainer", "pytorch"), ("--attention", "unfused"), ("--gpus-per-node", 4)]
    others += [("--network-gbps", 10), ()]
    cases = sum(len(results(*job, *other)["cases"]) for other in others)
    assert len(results("compare", "overlap-runs", "overlap-runs")["cases"]) == cases
    text = overlap("report", "overlap-runs", "--verbose").stdout
    assert "pytorch" in text and "unfused" in text and "gpus-per-node=4" in text


def test_estimates_of_other_trainers_are_no_sweep_of_the_network():
    for trainer, rate in (("ideal", 50), ("pytorch", 100)):
        overlap("estimate", *words(JOB), "--trainer", trainer, "--network-gbps", rate)
    assert "NETWORK" not in overlap("report", "overlap-runs").stdout


def test_the_first_releases_estimate_is_still_a_baseline():
    release = FIXTURES / "release-0.1"
    job = ("--layers", 1, "--parallel", "fsdp", "--world-size", 16)
    overlap("estimate", "--hardware", release / "hardware.json", *job)
    (case,) = results("compare", release / "results/estimate.json", "overlap-runs")["cases"]
    assert case["change"] == pytest.approx(0, abs=1e-6)


FSDP = ("estimate", "--model", "llama-3-8b", "--layers", 4, "--hardware", "h100")
FSDP += ("--batch-size", 1, "--parallel", "fsdp", "--world-size", 8)


def pairs(**busbw):
    """`--links` with a log for each pair of hosts."""
    for pair, rate in busbw.items():
        Path(f"{pair}.log").write_text(table(rate, tuple(pair)))
    return [word for pair in busbw for word in ("--links", f"{pair}.log")]


def test_the_slowest_pair_sets_the_speed_and_is_named():
    text = overlap(*FSDP, *pairs(ab=40, cd=41, ef=4), "--save-profile", "saved.json").stdout
    document = saved_results()
    assert document["cases"][0]["step_s"] == results(*FSDP, *pairs(ef=4))["cases"][0]["step_s"]
    assert "e, f took 10." in str(document["warnings"])
    assert re.search(r"WARNING +In the measured links, e, f", text)
    assert "e, f took" in str(results(*FSDP, "--hardware", "saved.json")["warnings"])
    assert "took" not in str(results(*FSDP, *pairs(ab=40, cd=41, ef=39))["warnings"])
    within_node = results(*FSDP, "--hardware", "saved.json", "--gpus-per-node", 8)
    assert "took" not in str(within_node["warnings"])


def test_a_slow_pair_also_slows_the_collectives_that_it_did_not_run():
    gathers = sweep(collective="all_gather_into_tensor")
    healthy = ("--links", save("ab.json", "bandwidth", sweep() + gathers))
    slow = ("--links", save("cd.json", "bandwidth", sweep((2, 2, 2)), hosts="cd"))
    alone, both = (results(*FSDP, *links)["cases"][0] for links in (healthy, healthy + slow))
    assert both["comm_s"] == pytest.approx(5 * alone["comm_s"], rel=0.01)


def test_one_slow_launch_of_a_pair_is_outvoted_by_its_repeats():
    for night, rate in enumerate((10, 1, 10)):
        save(f"links/{night}.json", "bandwidth", sweep((rate,) * 3))
    healthy = ("--links", save("links/other.json", "bandwidth", sweep(), hosts="cd"))
    steps = [
        results(*FSDP, *links)["cases"][0]["step_s"] for links in (healthy, ("--links", "links"))
    ]
    assert steps[0] == steps[1]


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ((*FSDP, "--network-gbps", 1), "has no effect"),
        ((*FSDP, "--parallel", "ddp", "--bucket-size", 25), "without a unit"),
        ((*FSDP, "--parallel", "hsdp", "--gpus-per-node", 1), "runs as ddp"),
        ((*FSDP, "--links", "cpu.json"), "between CPUs"),
        ((*FSDP, "--links", "warned.json"), "ranks shared cores"),
        ((*FSDP, "--links", "warned.json"), "did not complete"),
        (("plan", *FSDP[1:], "--global-batch", 8, "--links", "cpu.json"), "between CPUs"),
        (("checkpoint", *FSDP[1:], "--plan-only", "--links", "cpu.json"), "between CPUs"),
        (
            ("checkpoint", *FSDP[1:], "--plan-only", "--budget", "900G", "--batch-size", 128),
            "has only",
        ),
    ],
)
def test_what_weakens_a_prediction_stands_beside_it(command, said):
    save("cpu.json", "bandwidth", sweep(), environment={"backend": "cpu"})
    save("warned.json", "bandwidth", sweep(), warnings=["ranks shared cores."], complete=False)
    text = " ".join(overlap(*command).stdout.split())
    document = saved_results()
    assert said in str(document["warnings"])
    assert re.search(f"WARNING .*{said}", text)
    assert said in Path(document["directory"], "report.html").read_text()


def test_ops_that_were_timed_under_load_are_not_cached():
    core = str(min(os.sched_getaffinity(0)))
    pinned = ("taskset", "--cpu-list", core)
    job = ("estimate", "--backend", "cpu", "--dtype", "fp32", "--mode", "benchmark", "--layers", 1)
    with subprocess.Popen([*pinned, "sh", "-c", "while :; do :; done"]) as load:
        try:
            document = results(*job, prefix=pinned)
        finally:
            load.kill()
    assert "had its cores for only" in str(document["warnings"])
    assert list(Path("cache/overlap").glob("*")) == []


def test_a_cache_of_an_earlier_release_is_not_trusted():
    job = ("estimate", *SMALL, "--backend", "cpu", "--mode", "benchmark")
    skip_if_busy(results(*job))
    (cache,) = Path("cache/overlap").iterdir()
    slow = json.dumps(dict.fromkeys(json.loads(cache.read_text()), 100))
    cache.write_text(slow)
    assert results(*job)["cases"][0]["step_s"] > 100
    cache.rename(cache.with_name(cache.name.replace("-idle", "")))
    assert results(*job)["cases"][0]["step_s"] < 100
