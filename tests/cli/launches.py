"""Made-up launches, for the commands that read results."""

import gzip
import json
from pathlib import Path

from harness import ROOT

FIXTURES = ROOT / "tests" / "fixtures"
SIZES = [2**20, 2**22, 2**24]


def save(path, command, cases, hosts=("a", "b"), environment=None, **more):
    place = {"backend": "cuda", "ranks": 2, "hosts": list(hosts), **(environment or {})}
    head = {"schema": 1, "method": 1, "command": command, "complete": True}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps({**head, "environment": place, "cases": cases, **more}))
    return path


def sweep(busbw=(10, 10, 10), **more):
    """all_reduce on two ranks, where busbw is algbw."""
    fixed = {"collective": "all_reduce", "dtype": "fp32", "in_place": False, "wrong": 0}
    return [
        {**fixed, "bytes": size, "time_s": size / rate / 1e9, "busbw_GBps": rate, **more}
        for size, rate in zip(SIZES, busbw, strict=False)
    ]


def five(folder, busbw=(10, 10, 10), noise=0.002, **more):
    for i in range(5):
        cases = sweep([rate * (1 + noise * (i - 2)) for rate in busbw])
        save(f"{folder}/{i}/results.json", "bandwidth", cases, **more)
    return folder


def table(busbw, hosts=("a", "b")):
    """nccl-tests' output for all_reduce of 1 GB, a rank to a host. None fails before its row."""
    text = "# Collective test starting: all_reduce_perf\n# Using devices\n"
    for rank, host in enumerate(hosts):
        text += f"#  Rank {rank} Group 0 Pid 1 on {host} device 0 [0x07] GPU\n"
    text += "# size count type redop root" + " time algbw busbw #wrong" * 2 + "\n"
    if busbw is None:
        return text + f"{hosts[0]}: Test NCCL failure common.cu:1 'remote process exited'\n"
    algbw = busbw * len(hosts) / (2 * len(hosts) - 2)
    half = f" {1e6 / algbw:.1f} {algbw:.3f} {busbw:.3f} 0"
    return f"{text}1000000000 250000000 float sum -1{half * 2}\n# Out of bounds values : 0 OK\n"


def long_log(path, rows, runs=1):
    """all_reduce on two ranks, at 10 GB/s but for a dip at row 777 and a peak at row 778."""
    head = """# Collective test starting: all_reduce_perf
#  Rank  0 Group  0 Pid  1 on a device  0 [0x07] GPU
#  Rank  1 Group  0 Pid  2 on b device  0 [0x07] GPU
#                        out-of-place            in-place
# size count type redop root time algbw busbw #wrong time algbw busbw #wrong
"""
    with open(path, "w") as log:
        for _ in range(runs):
            log.write(head)
            for row in range(1, rows + 1):
                rate = {777: 1.25, 778: 20}.get(row, 10)
                half = f"{row * 4096 / rate / 1e3:9.3f} {rate:7.2f} {rate:7.2f} 0"
                log.write(f"{row * 4096:12} {row * 1024:12} float sum -1 {half} {half}\n")
            log.write("# Out of bounds values : 0 OK\n")
    return path


def kernel_trace(path, kernels=2, rank=0):
    events = (
        {"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "tid": 7, "ts": 1 + i, "dur": 1}
        for i in range(kernels)
    )
    info = {"rank": rank, "world_size": 2, "nccl_version": "2.17.1"}
    text = json.dumps({"distributedInfo": info, "traceEvents": [{**e, "args": {}} for e in events]})
    packed = str(path).endswith(".gz")
    Path(path).write_bytes(gzip.compress(text.encode(), 1) if packed else text.encode())
    return path
