"""The xpu back end against bare oneMKL and oneCCL calls, on two ranks of this host.

Without GPUs, set ONEAPI_DEVICE_SELECTOR=opencl:cpu.
"""

import statistics
from functools import cache, partial
from pathlib import Path

from common import BUILD, measure, output, paired_ratio, report

MPIRUN = ("mpirun", "-n", 2, "--bind-to", "core")
PAIRS = 40


@cache
def peers_environment() -> dict[str, str]:
    """What overlap sets for itself, so that both sides run the libraries alike."""
    sweep = ("-b", 8, "-e", 8, "--backend", "xpu")
    job = measure("bandwidth", "all_reduce", *sweep, prefix=MPIRUN)["environment"]
    env = {k: v for k, v in job["settings"].items() if k.startswith(("CCL_", "FI_"))}
    folder = Path(job["libraries"]["ccl"]).parent
    if (folder / "libfabric.so.1").exists():
        env |= {
            "CCL_ROOT": str(folder.parent),
            "CCL_OFI_LIBRARY_PATH": str(folder / "libfabric.so.1"),
            "FI_PROVIDER_PATH": str(folder),
            "OCL_ICD_FILENAMES": str(folder / "libintelocl.so"),
        }
    return {**env, "CCL_LOG_LEVEL": "error"}


def bare_speed(*arguments: object) -> float:
    text = output(
        *MPIRUN, BUILD / "benchmarks" / "bare_oneapi", *arguments, env=peers_environment()
    )
    return 1 / float(text.split()[-1])  # oneCCL logs before it


def gemm_speed() -> float:
    sizes = ("--dtype", "fp32", "--seq-len", 256, "--d-model", 1024, "--comms-numel", "1K")
    flags = ("--backend", "xpu", *sizes, "--rounds", 15, "--active", 0)
    (case,) = measure("run", *flags, prefix=MPIRUN)["cases"]
    return 1 / statistics.fmean(rank["compute_s"] for rank in case["ranks"])


def all_reduce_speed(size: int, calls: int, warmup: int) -> float:
    sweep = ("-b", size, "-e", size, "-n", calls, "-w", warmup, "-c", 0, "--backend", "xpu")
    return 1 / float(
        measure("bandwidth", "all_reduce", *sweep, prefix=MPIRUN)["cases"][0]["time_s"]
    )


if __name__ == "__main__":
    ratio = paired_ratio(gemm_speed, partial(bare_speed, "gemm"), PAIRS)
    report("GEMM over bare oneMKL", ratio, 0.97)
    for label, size, calls in [("1 KiB", 2**10, 2000), ("16 MiB", 2**24, 20)]:
        ours, bare = (partial(f, size, calls, calls // 4) for f in (all_reduce_speed, bare_speed))
        report(f"all-reduce over bare oneCCL, {label}", paired_ratio(ours, bare, PAIRS), 0.95)
