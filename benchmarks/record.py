"""`record --measure-overlap` against a reference without our hooks, and what the hooks cost.

usage: python benchmarks/record.py [convnet] [fsdp] [tensor_parallel] [trainer] [cost]

In the reference's launch every second step sends nothing, by DDP's no-op hook or PyTorch's fake
process group. Its communication takes as long as the link needs for the bytes that crossed it.
`trainer` needs transformers and accelerate in the Python that PYTHON names. It all needs two idle
cores.
"""

import json
import os
import statistics
import sys
import tempfile

from common import (
    BUILD,
    OVERLAP,
    ROOT,
    SHAPED_LINK,
    Document,
    estimate,
    interleaved,
    output,
    report,
)

SLOW_MBIT, FAST_MBIT = 160, 20_000
PYTHON = os.environ.get("PYTHON", BUILD / "torch" / "bin" / "python")
ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
SHORTEST_STEP_S = 0.01
WARMUP, ROUNDS = 4, 24
SMALL_BUCKETS = {"convnet": ["bucket_cap_mb=0.07"], "trainer": ["bucket_cap_mb=0.15"]}


def launch(name: str, steps: int, *settings: str, ranks: int = 2) -> tuple[object, ...]:
    torchrun = (PYTHON, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1")
    script = ROOT / "benchmarks" / "recorded_jobs.py"
    return (*torchrun, "--nproc-per-node", ranks, script, name, steps, *settings)


def over_link(mbit: int, *command: object) -> str:
    return output(SHAPED_LINK, mbit, *command, env=ENVIRONMENT)


def own_figures(mbit: int, *command: object) -> Document:
    line = next(
        row for row in over_link(mbit, *command).splitlines() if row.startswith('{"steps_s"')
    )
    figures: Document = json.loads(line)
    return figures


def hidden_share(name: str, scratch: str) -> None:
    flags = ("--measure-overlap", "--rounds", ROUNDS, "--json", "--base-dir", scratch)
    recording = (OVERLAP, "record", *flags, "--")
    settings = SMALL_BUCKETS.get(name, [])
    job = launch(name, 14 + 2 * ROUNDS, *settings)
    ours = json.loads(over_link(SLOW_MBIT, *recording, *job))["measured_overlap"]
    own = own_figures(
        SLOW_MBIT, *launch(name, WARMUP + 2 * ROUNDS + 1, *settings, "silent_steps=1")
    )
    comm_s = statistics.median(own["bytes"][WARMUP + 1 :: 2]) * 8 / (SLOW_MBIT * 1e6)
    pairs = zip(own["steps_s"][WARMUP::2], own["steps_s"][WARMUP + 1 :: 2], strict=True)
    reference = statistics.median((silent + comm_s - both) / comm_s for silent, both in pairs)
    low, high = ours["hidden_share_interval"]
    share = (ours["in_turn_s"] - ours["step_s"]) / ours["comm_s"]
    print(
        f"{name}: {share:.2f} ({low:.2f} to {high:.2f}) of {ours['comm_s'] * 1e3:.0f} ms is hidden,"
        f" and by the reference {reference:.2f} of {comm_s * 1e3:.0f} ms"
    )
    report(f"{name}: difference in hidden share", abs(share - reference), most=0.1)


def cost(scratch: str) -> None:
    job = launch("tiny", 20_000, ranks=1)
    pairs = interleaved(
        lambda: own_figures(FAST_MBIT, OVERLAP, "record", "--base-dir", scratch, "--", *job),
        lambda: own_figures(FAST_MBIT, *job),
        pairs=4,
    )
    medians = [[statistics.median(side["steps_s"]) for side in pair] for pair in pairs]
    added = [(ours - plain) / SHORTEST_STEP_S for ours, plain in medians]
    report(
        "what the hooks add after recording, in % of a 10 ms step",
        estimate([100 * share for share in added]),
        most=1,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for part in sys.argv[1:] or ["convnet", "fsdp", "tensor_parallel", "trainer", "cost"]:
            cost(folder) if part == "cost" else hidden_share(part, folder)
