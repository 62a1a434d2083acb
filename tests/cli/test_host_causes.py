"""What holds up a GPU from the host's side, in traces shaped as a real GPU's are."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
from harness import overlap, results
from made_up_jobs import Job, Simulation


class OneGpu:
    """Writes five steps of one thread and one stream. Times are in microseconds."""

    def __init__(self, step):
        self.host, self.free, self.events = 1000, 0, []
        for number in range(5):
            began = self.host
            step(self)
            self.add("user_annotation", f"ProfilerStep#{number}", began, self.host)
        Path("trace.json").write_text(json.dumps({"traceEvents": self.events}))

    def add(self, category, name, start, end, on=(100, 1), **args):
        place = {"pid": on[0], "tid": on[1], "ts": start, "dur": end - start}
        self.events.append({"ph": "X", "cat": category, "name": name, **place, "args": args})

    def launch(self, op, length, name="gemm", category="kernel", returns_early_by=None):
        began, tie = self.host, len(self.events)
        start = max(began + 12, self.free + 1)
        self.free = start + length
        self.host = began + 8 if returns_early_by is None else self.free - returns_early_by
        call = "cudaLaunchKernel" if category == "kernel" else "cudaMemcpyAsync"
        self.add("cuda_runtime", call, began + 1, self.host, correlation=tie)
        self.add(category, name, start, self.free, on=(0, 7), correlation=tie, stream=7)
        self.host += 1
        self.add("cpu_op", op, began, self.host)
        self.host += 1

    def compute(self):
        for _ in range(30):
            self.launch("aten::mm", 2000)

    def wait(self, op, call="cudaStreamSynchronize", category="cpu_op", longer=5):
        began, self.host = self.host, max(self.host, self.free) + longer
        self.add("cuda_runtime", call, began + 1, self.host - 1)
        self.add(category, op, began, self.host)

    def optimizer(self, python, *work):
        began = self.host
        self.host += python
        self.launch(*work)
        self.add("user_annotation", "Optimizer.step#AdamW.step", began, self.host)


def findings(step):
    OneGpu(step)
    return results("analyze", "trace.json")["findings"]


@pytest.mark.parametrize("early", [0, 7, 300])
def test_a_pageable_copy_is_the_cause_though_its_call_returns_just_before_it_ends(early):
    def step(gpu):
        gpu.launch("aten::to", 24000, "Memcpy HtoD (Pageable -> Device)", "gpu_memcpy", early)
        gpu.wait("aten::to")
        gpu.compute()

    (found,) = findings(step)
    assert found["cause"] == "copies"
    assert found["gain_ns"] == pytest.approx(24e6, rel=0.02)
    assert "pin_memory" in found["change"]


def test_a_copy_and_the_cpu_that_hide_each_other_are_no_all_clear():
    def step(gpu):
        gpu.launch("aten::to", 20000, "Memcpy HtoD (Pinned -> Device)", "gpu_memcpy")
        gpu.add("user_annotation", "augment", gpu.host, gpu.host + 20100)
        gpu.host += 20100
        gpu.compute()
        gpu.wait("aten::item")

    (found,) = findings(step)
    assert found["gain_ns"] == pytest.approx(20e6, rel=0.03)


def test_a_fused_optimizer_that_a_synchronisation_exposes_is_not_called_offloaded():
    def step(gpu):
        gpu.compute()
        gpu.wait("aten::item")
        gpu.optimizer(3000, "aten::_fused_adamw_", 900, "multi_tensor_apply_kernel")

    (found,) = findings(step)
    assert (found["reason"], found["where"]["name"]) == ("synchronisation", "aten::item")
    assert found["gain_ns"] == pytest.approx(3e6, rel=0.05)


@pytest.mark.parametrize(
    ("work", "advised"),
    [
        (("aten::_foreach_add_", 900, "multi_tensor_apply_kernel"), "fused=True"),
        (("aten::copy_", 500, "Memcpy HtoD (Pinned -> Device)", "gpu_memcpy"), "offloading"),
    ],
)
def test_an_optimizers_advice_follows_where_it_computes(work, advised):
    def step(gpu):
        gpu.compute()
        gpu.wait("aten::item")
        gpu.optimizer(9000, *work)

    found = findings(step)[0]
    assert found["reason"] == "optimizer"
    assert advised in found["change"]


def test_a_job_that_empties_its_cache_is_told_to_stop_that():
    def step(gpu):
        gpu.compute()
        gpu.wait("<built-in function _cuda_emptyCache>", "cudaFree", "python_function", 9000)

    found = findings(step)[0]
    assert (found["reason"], found["change"][:29]) == ("allocator", "Remove torch.cuda.empty_cache")


def test_a_healthy_job_on_one_gpu_leads_with_its_compute_and_not_with_an_ops_own_copies():
    def step(gpu):
        gpu.compute()
        gpu.launch("aten::select_backward", 1000, "Memcpy DtoD (Device -> Device)", "gpu_memcpy")

    assert findings(step) == []
    assert overlap("analyze", "trace.json").stdout.startswith("Compute takes 98% of each 61.0 ms")


@pytest.mark.parametrize("seed", range(8))
def test_with_the_untraced_step_gains_are_those_of_the_job_without_the_profiler(seed):
    draw = random.Random(seed)
    healthy = Job(seed=seed, style=draw.choice(["ddp", "fsdp"]), layers=40, launch_us=4)
    healthy = replace(healthy, gemm_us=draw.uniform(16, 20), transfer_us=3)
    cause, job = [
        ("host_bound", replace(healthy, input_us=draw.uniform(500, 900))),
        ("exposed_communication", replace(healthy, style="ddp", transfer_us=draw.uniform(42, 44))),
    ][seed % 2]
    healthy = replace(job, transfer_us=0) if seed % 2 else healthy
    traces = Simulation(replace(job, launch_us=draw.uniform(15, 17))).save(Path("job"))
    step_ns = Simulation(job).step_ns

    as_traced = results("analyze", traces)
    (blamed,) = [found for found in as_traced["findings"] if found["reason"] == "launches"]
    assert "--untraced-step" in blamed["caveat"]

    document = results("analyze", traces, "--untraced-step", step_ns / 1e9)
    (replay,) = document["replays"]
    assert replay["usual_step_ns"] == pytest.approx(step_ns, rel=0.03)
    assert (
        replay["usual_step_ns"] + replay["profiler_ns"] == as_traced["replays"][0]["usual_step_ns"]
    )
    path = sum(entry["time_ns"] for entry in document["critical_path"])
    assert path == pytest.approx(replay["usual_step_ns"], abs=2)
    first = document["findings"][0]
    assert first["cause"] == cause
    assert first["gain_ns"] == pytest.approx(step_ns - Simulation(healthy).step_ns, rel=0.15)
    assert all(found["gain_ns"] < 0.05 * step_ns for found in document["findings"][1:])


@pytest.mark.parametrize("share", [0.1, 2])
def test_an_untraced_step_that_no_profiler_explains_hides_no_cause(share):
    job = Job(input_us=30000)
    traces, step_ns = Simulation(job).save(Path("job")), Simulation(job).step_ns
    document = results("analyze", traces, "--untraced-step", share * step_ns / 1e9)
    assert document["findings"][0]["gain_ns"] == pytest.approx(30e6, rel=0.02)
    assert document["replays"][0]["usual_step_ns"] == pytest.approx(step_ns, rel=0.02)


@pytest.mark.parametrize("on_gpu", [True, False])
def test_a_recording_on_a_gpu_gives_its_own_untraced_step(on_gpu):
    job = Job(ranks=1, layers=40, launch_us=4, gemm_us=18, transfer_us=3, input_us=700)
    traced = Simulation(replace(job, launch_us=16))
    traced.save(Path("recording/traces"))
    step_s = Simulation(job).step_ns / 1e9
    log = {"rank": 0, "world_size": 1, "on_gpu": on_gpu}
    # Launches stay slower after a trace, so the steps before it are the ones to go by.
    for key, time_s in (("steps_before_trace", step_s), ("timed_steps", 1.2 * step_s)):
        log[key] = [{"step": number, "time_s": time_s} for number in range(3)]
    for folder in (".ranks", ".watch"):
        Path("recording", folder).mkdir()
    Path("recording/.ranks/host.1.json").write_text(json.dumps(log))
    (replay,) = results("analyze", "recording")["replays"]
    expected_ns = 1e9 * step_s if on_gpu else traced.step_ns
    assert replay["usual_step_ns"] == pytest.approx(expected_ns, rel=0.03)
