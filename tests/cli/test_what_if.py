"""`analyze --what-if` against jobs that are simulated again with the setting changed."""

import random
import re
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from harness import overlap, results
from made_up_jobs import COMPUTE, Job, Simulation

MIB = 2**20


@dataclass(frozen=True)
class Settings:
    gradient_mib: tuple[int, ...] = (16,) * 12
    us_per_mib: float = 100
    micro_batches: int = 1
    fsdp: bool = False
    shapes: bool = True
    bucket_cap_mb: float = 1000
    reduce_dtype: str = "fp32"
    no_sync: bool = False
    reshard_after_forward: bool = True


class Wrapped(Simulation):
    """A layer for each gradient, under DDP or FSDP. A call takes 50 us beyond its bytes."""

    def __init__(self, settings):
        self.settings = settings
        super().__init__(Job(steps=3))

    def hosts(self):
        return [rank.host for rank in self.ranks]

    def call(self, name, mib, half=False):
        time_us = 50 + mib * self.settings.us_per_mib / (2 if half else 1)
        self.job = replace(self.job, transfer_us=time_us)
        ends, count = self.collective(name), mib * MIB // 4
        sizes = {"In msg nelems": count, "Out msg nelems": count}
        for rank in self.ranks:
            rank.events[-1]["args"] |= sizes | {"dtype": "BFloat16" if half else "Float"}
        return ends

    def gather(self, mib):
        since = self.hosts()
        self.wait(COMPUTE, self.call("_allgather_base", mib))
        self.mark("FSDP::all_gather (layer)", since)

    def forward(self):
        since = self.hosts()
        for mib in self.settings.gradient_mib:
            if self.settings.fsdp:
                self.gather(mib)
            self.gemm()
        self.mark("forward" if self.settings.fsdp else "DistributedDataParallel.forward", since)

    def backward(self, reduces):
        own, since, held, ends = self.settings, self.hosts(), 0, []
        for left, mib in reversed(list(enumerate(own.gradient_mib))):
            if own.fsdp and own.reshard_after_forward:
                self.gather(mib)
            self.gemm(2)
            args = {"Input Dims": [[mib, MIB // 4]], "Input type": ["float"]} if own.shapes else {}
            for rank in self.ranks:
                rank.host += 3
                name = "torch::autograd::AccumulateGrad"
                rank.add("cpu_op", name, rank.host - 2, rank.host - 1, args=args)
            held += mib
            if reduces and (own.fsdp or held >= own.bucket_cap_mb or left == 0):
                name = "_reduce_scatter_base" if own.fsdp else "allreduce"
                ends, held = self.call(name, held, own.reduce_dtype != "fp32"), 0
        if ends:
            self.wait(COMPUTE, ends)
        self.mark("backward", since)

    def step(self, number):
        first = self.hosts()
        for left in reversed(range(self.settings.micro_batches)):
            self.forward()
            self.backward(reduces=left == 0 or not self.settings.no_sync)
        since = self.hosts()
        self.gemm(0.5)
        self.mark("Optimizer.step#AdamW.step", since)
        for rank in self.ranks:
            start, rank.host = rank.host + 1, max(rank.host + 1, *rank.free.values()) + 5
            rank.add("cuda_runtime", "cudaDeviceSynchronize", start, rank.host)
        self.mark(f"ProfilerStep#{number}", first)


def analysed(settings, *what_if):
    flags = [word for setting in what_if for word in ("--what-if", setting)]
    return results("analyze", Wrapped(settings).save(Path("job")), *flags)


def changed(settings, *what_if):
    kinds = {"bucket_cap_mb": float, "reduce_dtype": str}
    pairs = (setting.split("=") for setting in what_if)
    return replace(settings, **{k: kinds.get(k, "true".__eq__)(value) for k, value in pairs})


def drawn(seed):
    draw = random.Random(seed)
    return Settings(
        gradient_mib=tuple(draw.choice([1, 4, 16, 64]) for _ in range(draw.randint(8, 20))),
        us_per_mib=draw.uniform(60, 400),
        micro_batches=draw.choice([1, 2, 3]),
        fsdp=seed % 3 == 0,
        bucket_cap_mb=draw.choice([1, 25, 100, 1000]),
    )


@pytest.mark.parametrize("seed", range(15))
def test_any_mix_of_settings_is_predicted_within_3_percent(seed):
    job, draw = drawn(seed), random.Random(-seed)
    own = (
        "reshard_after_forward=false" if job.fsdp else f"bucket_cap_mb={draw.choice([2, 50, 500])}"
    )
    what_if = draw.sample([own, "reduce_dtype=bf16", "no_sync=true"], draw.randint(1, 3))
    answer = analysed(job, *what_if)["what_if"]
    assert answer["step_ns"] == pytest.approx(Wrapped(changed(job, *what_if)).step_ns, rel=0.03)
    assert sorted(answer["settings"]) == sorted(what_if)


@pytest.mark.parametrize("seed", range(20, 32))
def test_an_advised_setting_gains_what_is_expected(seed):
    job = drawn(seed)
    step_ns = Wrapped(job).step_ns
    for finding in analysed(job)["findings"]:
        if "what_if" in finding:
            gain_ns = step_ns - Wrapped(changed(job, finding["what_if"])).step_ns
            assert gain_ns > 0
            assert finding["expected_gain_ns"] == pytest.approx(gain_ns, abs=0.03 * step_ns)


@pytest.mark.parametrize(
    ("job", "setting", "line"),
    [
        (Settings(), "bucket_cap_mb=10", "DistributedDataParallel(model, bucket_cap_mb=10)"),
        (Settings(bucket_cap_mb=1, us_per_mib=600), "reduce_dtype=bf16", "bf16_compress_hook"),
        (Settings(micro_batches=4), "no_sync=true", "model.no_sync()"),
        (Settings(fsdp=True), "reshard_after_forward=false", "reshard_after_forward=False"),
    ],
)
def test_each_change_is_advised_for_a_job_that_needs_it(job, setting, line):
    first = analysed(job)["findings"][0]
    assert first["what_if"] == setting and line in first["change"]
    assert re.search(r"expect +A step that is \S+ ms shorter", overlap("analyze", "job").stdout)


def test_a_bucket_that_is_one_tensor_is_not_told_to_split():
    first = analysed(Settings(gradient_mib=(512, 1, 1, 1, 1)))["findings"][0]
    assert (first["reason"], first["what_if"]) == ("bandwidth", "reduce_dtype=bf16")


def test_16_bits_are_not_advised_on_a_link_so_fast_that_converting_takes_as_long():
    first = analysed(Settings(gradient_mib=(2048, 1, 1), us_per_mib=4))["findings"][0]
    assert first["cause"] == "exposed_communication" and "what_if" not in first


def test_a_transfer_that_the_backward_pass_is_too_short_to_hide_is_put_down_to_the_link():
    first, second = analysed(Settings(us_per_mib=2000))["findings"]
    assert (first["reason"], first["what_if"]) == ("bandwidth", "reduce_dtype=bf16")
    assert first["gain_ns"] == pytest.approx(192 * 2e6, rel=0.02)
    assert (second["reason"], second["what_if"]) == ("one_bucket", "bucket_cap_mb=10")


@pytest.mark.parametrize("between", ["an update", "other sizes"])
def test_the_passes_of_two_models_are_no_micro_batches(between):
    class TwoModels(Wrapped):
        def backward(self, reduces):
            super().backward(reduces)
            if between == "an update":
                since = self.hosts()
                self.gemm(0.5)
                self.mark("Optimizer.step#Adam.step", since)
            else:
                sizes = tuple(24 - mib for mib in self.settings.gradient_mib)
                self.settings = replace(self.settings, gradient_mib=sizes)

    found = results("analyze", TwoModels(Settings(micro_batches=2)).save(Path("job")))["findings"]
    assert "every_micro_batch" not in [finding.get("reason") for finding in found]
    assert found[0]["what_if"].startswith("bucket_cap_mb")


def test_without_shapes_gradients_are_taken_to_come_evenly():
    job = Settings(shapes=False)
    answer = analysed(job, "bucket_cap_mb=32")["what_if"]
    assert "shapes were not recorded" in answer["caveat"]
    assert answer["step_ns"] == pytest.approx(Wrapped(replace(job, bucket_cap_mb=32)).step_ns, 0.03)


@pytest.mark.parametrize(
    ("job", "setting", "why"),
    [
        (Settings(fsdp=True), "bucket_cap_mb=5", "no reduction by DDP"),
        (Settings(), "reshard_after_forward=False", "no FSDP"),
        (Settings(fsdp=True, reshard_after_forward=False), "reshard_after_forward=1", "keeps its"),
        (Settings(micro_batches=2, no_sync=True), "no_sync=false", "skips some reductions"),
    ],
)
def test_what_the_trace_cannot_show_is_not_predicted(job, setting, why):
    answer = analysed(job, setting)["what_if"]
    assert answer["step_ns"] is None and why in answer["caveat"]
    assert "There is no prediction" in overlap("analyze", "job", "--what-if", setting).stdout


def test_a_setting_that_the_job_has_already_changes_nothing():
    answer = analysed(Settings(), "No-Sync = True", "reduce_dtype=torch.float32")["what_if"]
    assert answer["step_ns"] == pytest.approx(answer["replayed_step_ns"], rel=0.002)
    assert "only once a step" in answer["caveat"]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("bucket_cap=5", "bucket_cap_mb"),
        ("no_sync", "KEY=VALUE"),
        ("no_sync=maybe", "maybe"),
        ("bucket_cap_mb=-1", "number of MiB"),
        ("bucket_cap_mb=nan", "number of MiB"),
        ("reduce_dtype=int8", "int8"),
    ],
)
def test_a_bad_setting_is_refused(setting, words):
    assert words in overlap("analyze", ".", "--what-if", setting, status=2).stderr
