"""The CUDA back end against PyTorch on one GPU. `tests/gpu` runs it.

With --rehearse everything is tiny and PyTorch uses the CPU, which tests only this script.
"""

import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace

import gpu_peer as peer
from common import Document, estimate, interleaved, measure, report

REHEARSAL = "--rehearse" in sys.argv
PAIRS = 1 if REHEARSAL else 4
DEVICE = "cpu" if REHEARSAL else "cuda"


def ours(*arguments: object) -> Document:
    case: Document = measure(*arguments, "--backend", "cuda", "--timeout", 60)["cases"][0]
    return case


def loopback() -> None:
    rows, width, numel = (16, 32, 4096) if REHEARSAL else (8192, 16384, 2**30)
    os.environ["NCCL_MAX_CTAS"] = "32"  # for PyTorch too, as --loopback has it
    sizes = ("--seq-len", rows, "--d-model", width, "--comms-numel", numel)
    pairs = interleaved(
        lambda: ours("run", "--loopback", *sizes, "--max-seconds", 0 if REHEARSAL else 2),
        lambda: peer.loopback(rows, width, numel, DEVICE),
        PAIRS,
    )
    ratios = {key: [own[key] / other[key] for own, other in pairs] for key in pairs[0][1]}
    report("GEMM speed over PyTorch's", estimate([1 / r for r in ratios["compute_s"]]), 0.99)
    for key, values in ratios.items():
        report(f"run --loopback, {key} over PyTorch's", estimate(values), 0.97, 1.03)
    costs = [100 * own["tracing_overhead"] for own, _ in pairs]
    report("tracing's cost, %", estimate(costs), most=1)
    idle = [100 * own["attached_overhead"] for own, _ in pairs]
    report("the cost of CUPTI once attached, while it records nothing, %", estimate(idle))


def step(shape: peer.Shape) -> None:
    if REHEARSAL:
        shape = replace(shape, layers=1, width=32, heads=4, vocab=64, seq_len=8, batch=1)
    flags = (
        *("--model", shape.model, "--layers", shape.layers, "--d-model", shape.width),
        *("--heads", shape.heads, "--vocab", shape.vocab, "--seq-len", shape.seq_len),
        *("--batch-size", shape.batch, "--lr", 1e-5, "--warmup", 2, "--active", 0),
    )
    pairs = interleaved(lambda: ours("step", *flags), lambda: peer.step(shape, DEVICE), PAIRS)
    own, other = pairs[0]
    if own["parameters"] != other["parameters"]:
        raise SystemExit(f"the two models differ: {own['parameters']}, {other['parameters']}")
    report(
        f"{shape.model} step speed over PyTorch's, attention by {own['attention_method']}",
        estimate([other["step_s"] / own["step_s"] for own, other in pairs]),
        1,
    )


def adamw() -> None:
    shape = "64x64" if REHEARSAL else "8192x4096"
    flags = ("--optimizer", "adamw", "--variant", "fused", "--shape", shape, "--steps", 20)
    for dtype in ("bf16",) if REHEARSAL else ("bf16", "fp32"):
        shares = [
            ours("optimizer", *flags, "--dtype", dtype)["bandwidth_share"] for _ in range(PAIRS)
        ]
        report(f"fused AdamW in {dtype}, over the memory bandwidth", estimate(shares), 0.9)


def main() -> int:
    if REHEARSAL:
        print("a rehearsal: none of these figures means anything")
    parts: list[Callable[[], None]] = [
        loopback,
        lambda: step(peer.Shape("gpt2", 12, 768, 12, 50304, 1024, 8)),
        adamw,
        lambda: step(peer.Shape("llama-3-8b", 4, 4096, 32, 128256, 4096, 1)),
    ]
    failures = 0
    for part in parts:
        try:
            part()
        except (Exception, SystemExit):
            traceback.print_exc()
            failures += 1
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
