"""`step` and `optimizer` against eager PyTorch and the memory bandwidth, on one thread.

Run it with a Python that has torch.
"""

import json
import sys
from functools import partial

from common import ROOT, Document, estimate, interleaved, measure, output, report

ONE_THREAD = ("--backend", "cpu", "--threads", 1)
PAIRS = 8


def pytorch(what: str) -> Document:
    figures: Document = json.loads(
        output(sys.executable, ROOT / "benchmarks/peers/pytorch.py", what)
    )
    return figures


def step() -> None:
    model = ("--layers", 4, "--d-model", 256, "--heads", 4, "--vocab", 8192, "--seq-len", 256)
    flags = (*model, "--batch-size", 4, "--dtype", "fp32", "--steps", 3, "--active", 0, *ONE_THREAD)
    pairs = interleaved(
        lambda: measure("step", *flags)["cases"][0], partial(pytorch, "step"), PAIRS
    )
    report(
        "step speed over PyTorch's",
        estimate([peer["step_s"] / ours["step_s"] for ours, peer in pairs]),
        1.2,
    )
    memory = [ours["memory"]["device_growth_bytes"] / peer["growth_bytes"] for ours, peer in pairs]
    report("growth in resident memory over PyTorch's", estimate(memory), most=1)


def optimizer() -> None:
    def ours() -> Document:
        flags = ("--variant", "fused", "--shape", "768x3072", "--steps", 5, "--warmup", 1)
        return {
            f"{c['optimizer']} {c['dtype']}": c
            for c in measure("optimizer", *flags, *ONE_THREAD)["cases"]
        }

    pairs = interleaved(ours, partial(pytorch, "optimizer"), PAIRS)
    for row in pairs[0][0]:
        shares = [own[row]["bandwidth_share"] for own, _ in pairs]
        report(f"fused {row}, over the memory bandwidth", estimate(shares), 0.9)
        if row in pairs[0][1]:
            report(
                "  speed over PyTorch's fused",
                estimate([peer[row] / own[row]["step_s"] for own, peer in pairs]),
            )


if __name__ == "__main__":
    step()
    optimizer()
