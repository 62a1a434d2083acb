"""`run` and `bandwidth` against a link of known rate, a bare MPI loop and a bare GEMM.

usage: python3 benchmarks/run.py [known_link] [bandwidth] [gemm] [costs]    with none, all of them
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

from common import BUILD, SHAPED_LINK, Document, estimate, measure, output, paired_ratio, report

MPIRUN = ("mpirun", "-n", 2, "--bind-to", "core")
PEERS = BUILD / "benchmarks"
PAIRS = 20


def run(*flags: object, prefix: tuple[object, ...] = MPIRUN) -> Document:
    case: Document = measure("run", "--backend", "cpu", *flags, prefix=prefix)["cases"][0]
    return case


def known_link() -> None:
    link = (SHAPED_LINK, 100, *MPIRUN)
    sizes = ("--comms-numel", "256K", "--active", 0)
    probe = run(*sizes, "--seq-len", 512, "--rounds", 5, prefix=link)
    rows = round(512 * probe["comm_s"] / probe["compute_s"] / 16) * 16
    cases = [run(*sizes, "--seq-len", rows, "--rounds", 10, prefix=link) for _ in range(5)]
    report("compute over communication", estimate([c["compute_s"] / c["comm_s"] for c in cases]))
    rate_GBps = 100e6 / 8 / 2 / 1e9
    report(
        "busbw over the link's", estimate([c["busbw_GBps"] / rate_GBps for c in cases]), 0.97, 1.03
    )
    # From the times, since the figure itself is null in a launch that is very noisy.
    gains = [
        (c["compute_s"] + c["comm_s"] - c["both_s"]) / min(c["compute_s"], c["comm_s"])
        for c in cases
    ]
    report("efficiency", estimate(gains), 0.95)


def speed(size: int, calls: int, *flags: object, name: str = "all_reduce") -> float:
    sweep = ("-b", size, "-e", size, "-n", calls, "-w", calls // 4, "-c", 0, "--backend", "cpu")
    return 1 / float(
        measure("bandwidth", name, *sweep, *flags, prefix=MPIRUN)["cases"][0]["time_s"]
    )


def bare_speed(size: int, calls: int) -> float:
    return 1 / float(output(*MPIRUN, PEERS / "bare_mpi", size, calls, calls // 4))


def bandwidth() -> None:
    for label, size, calls, least in [
        ("1 KiB", 2**10, 20_000, 0.98),
        ("1 MiB", 2**20, 200, 0.98),
        ("16 MiB", 2**24, 12, 0.98),
    ]:
        ratio = paired_ratio(partial(speed, size, calls), partial(bare_speed, size, calls), PAIRS)
        report(f"bandwidth over a bare MPI loop, {label}", ratio, least)
    large = partial(speed, 2**24, 12)
    report("bf16 over fp32, 16 MiB", paired_ratio(partial(large, "-d", "bf16"), large, 6), 0.85)
    plugin = ("--plugin", BUILD / "plugins" / "libpairwise_all_reduce.so")
    pairwise = partial(large, *plugin, name="pairwise_all_reduce")
    report("the example plug-in over MPI's own, 16 MiB", paired_ratio(pairwise, large, 4))


def gemm() -> None:
    def ours() -> float:
        case = run("--dtype", "fp32", "--comms-numel", "1M", "--rounds", 15, "--active", 0)
        return float(1 / case["ranks"][0]["compute_s"] + 1 / case["ranks"][1]["compute_s"])

    def bare() -> float:
        text = output(*MPIRUN, PEERS / "bare_gemm", env={"OMP_NUM_THREADS": "1"})
        return sum(1 / float(word) for word in text.split())

    report("GEMM over the bare call", paired_ratio(ours, bare, 8), 0.97)


def costs() -> None:
    small = ("--seq-len", 32, "--d-model", 512, "--comms-numel", "512K")
    shares = [100 * run(*small, "--max-seconds", 2)["tracing_overhead"] for _ in range(6)]
    report("tracing's cost on short iterations, %", estimate(shares), most=1)
    for numel in (2**23, 2**26):
        buffers = 2 * (2 * numel + 3 * 1024 * 1024 + 4 * 256 * 1024)
        with tempfile.TemporaryDirectory() as scratch:
            peaks = Path(scratch, "peaks")
            watched = (*MPIRUN, "/usr/bin/time", "--format=%M", "--append", f"--output={peaks}")
            run("--comms-numel", numel, "--rounds", 1, prefix=watched)
            peak_kib = max(map(int, peaks.read_text().split()))
        beyond = peak_kib / 1024 - buffers / 2**20
        report(f"MiB a rank beyond the buffers, {numel * 2 // 2**20} MiB message", beyond, most=64)


if __name__ == "__main__":
    for part in (known_link, bandwidth, gemm, costs):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
