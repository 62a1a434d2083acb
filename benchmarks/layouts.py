"""`run --pattern` and the layouts of `step`, over a link of known rate.

With the path of another build's program, it also holds the one-rank step against that one's.
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean

from common import OVERLAP, SHAPED_LINK, Document, estimate, measure, output, paired_ratio, report

MPIRUN = ("mpirun", "-n", 2, "--bind-to", "core")
CPU = ("--backend", "cpu", "--active", 0)
LAYERS, WIDTH, KV_WIDTH, TOKENS = 8, 256, 128, 256
MODEL = (
    "--model",
    "llama-3-8b",
    "--layers",
    LAYERS,
    "--d-model",
    WIDTH,
    "--heads",
    4,
    "--kv-heads",
    2,
    "--ffn",
    768,
    "--vocab",
    64,
    "--seq-len",
    TOKENS,
    "--batch-size",
    1,
)


def first_case(command: str, *flags: object, mbit: int) -> Document:
    case: Document = measure(command, *CPU, *flags, prefix=(SHAPED_LINK, mbit, *MPIRUN))["cases"][0]
    return case


def patterns() -> None:
    for pattern in ("all-gather-gemm", "gemm-reduce-scatter", "all-to-all-gemm"):
        run = partial(first_case, "run", "--pattern", pattern, "--seq-len", 512, "--layers", 6)
        for chunks in (4, 8):
            probe = run("--chunks", chunks, "--rounds", 5, mbit=100)
            mbit = round(100 * probe["comm_s"] / probe["compute_s"])
            cases = [run("--chunks", chunks, "--rounds", 7, mbit=mbit) for _ in range(4)]
            shares = [
                (c["compute_s"] + c["comm_s"] - c["both_s"])
                / min(c["compute_s"], c["comm_s"])
                / (1 - 1 / chunks)
                for c in cases
            ]
            report(f"{pattern} in {chunks} chunks, over its limit", estimate(shares), 0.85)
            report("  C / M", estimate([c["compute_s"] / c["comm_s"] for c in cases]))


def bubble() -> None:
    for micro_batches, chunks in [(2, 1), (4, 1), (2, 2)]:
        flags = ("--pp", 2, "--accumulate", micro_batches, "--virtual-stages", chunks)
        step = ("step", *MODEL, *flags, "--seq-len", 128, "--rounds", 20, "--active", 3)
        ratios = []
        for case in (first_case(*step, mbit=400) for _ in range(5)):
            passes_s = fmean(rank["compute_s"] for rank in case["ranks"]) - case["optimizer_s"]
            ratios.append(case["bubble_s"] / (passes_s / micro_batches / chunks))
        report(
            f"bubble over the arithmetic, {micro_batches} micro-batches, {chunks} chunks",
            estimate(ratios),
            0.9,
            1.1,
        )


def wire_bytes(flags: tuple[object, ...], warmup: int) -> tuple[int, Document]:
    """What crosses the link in a whole launch."""
    script = '"$@" && grep lo: /proc/net/dev'
    with tempfile.TemporaryDirectory() as scratch:
        step = (
            OVERLAP,
            "step",
            *MODEL,
            *flags,
            *CPU,
            "--warmup",
            warmup,
            "--steps",
            1,
            "--rounds",
            1,
        )
        output_text = output(
            SHAPED_LINK, 10_000, "sh", "-c", script, "sh", *MPIRUN, *step, "--base-dir", scratch
        )
        (saved,) = Path(scratch).glob("*/results.json")
        return int(output_text.rpartition("lo:")[2].split()[0]), json.loads(saved.read_text())[
            "cases"
        ][0]


def traffic() -> None:
    """On two ranks, each sends half of an all-gather's or a reduce-scatter's tensor."""
    hidden = TOKENS * WIDTH
    attention = 2 * WIDTH * (WIDTH + KV_WIDTH)
    dense = LAYERS * (attention + 2 * WIDTH) + 2 * 64 * WIDTH + WIDTH
    weights = dense + LAYERS * 3 * WIDTH * 768
    block = (weights - 2 * 64 * WIDTH - WIDTH) / LAYERS
    textbook: dict[tuple[object, ...], float] = {
        ("--tp", 2): (4 * LAYERS + 2) * hidden,
        # Megatron gathers each layer's input again for its weights' gradient.
        ("--tp", 2, "--sequence-parallel"): (5 * LAYERS + 2.5) * hidden,
        ("--pp", 2, "--accumulate", 4): 4 * hidden,
        ("--pp", 2, "--accumulate", 4, "--virtual-stages", 2): 3 * 4 * hidden,
        ("--cp", 2): 3 * LAYERS * TOKENS * KV_WIDTH + weights,
        ("--ep", 2, "--experts", 4): 4 * LAYERS * hidden + dense + LAYERS * 4 * WIDTH,
        ("--parallel", "zero1"): weights,
        # The root and the last two blocks are still gathered when backward begins.
        ("--parallel", "fsdp"): weights + (LAYERS - 2) * block / 2,
    }
    for flags, elements in textbook.items():
        (few, case), (many, _) = wire_bytes(flags, 1), wire_bytes(flags, 5)
        name = " ".join(map(str, flags))
        report(
            f"{name}: on the wire over the textbook",
            (many - few) / 4 / 2 / (2 * elements),
            0.99,
            1.03,
        )
        sent = sum(group["sent_bytes"] for group in case["groups"])
        report("  as reported, over the textbook", sent / (2 * elements), 0.99, 1.01)


def one_rank(other: Path) -> None:
    def speed(program: Path, model: str) -> float:
        sizes = ("--layers", 4, "--d-model", 256, "--heads", 4, "--vocab", 4096, "--seq-len", 256)
        with tempfile.TemporaryDirectory() as scratch:
            flags = (
                "--model",
                model,
                *sizes,
                "--threads",
                1,
                *CPU,
                "--json",
                "--base-dir",
                scratch,
            )
            return 1 / float(json.loads(output(program, "step", *flags))["cases"][0]["step_s"])

    for model in ("gpt2", "llama-3-8b"):
        ratio = paired_ratio(partial(speed, OVERLAP, model), partial(speed, other, model), 16)
        report(f"one rank's speed over the other build's, {model}", ratio, 0.98)


if __name__ == "__main__":
    traffic()
    patterns()
    bubble()
    if len(sys.argv) > 1:
        one_rank(Path(sys.argv[1]))
