"""A job on four gloo ranks and five groups, with one planted fault. It knows nothing of overlap.

Under torchrun it is one rank. Started by itself it forks its ranks, which saves importing PyTorch
four times, and like any launcher it ends them all when one fails.
"""

import argparse
import ctypes
import datetime
import os
import signal
import tempfile
import time

import torch
import torch.distributed as dist

FAULTS = ("none", "sleeps", "dies", "raises", "holds_gil", "skips", "larger", "smaller", "slows")
parser = argparse.ArgumentParser()
parser.add_argument("fault", choices=FAULTS)
parser.add_argument("--rank", type=int, default=0)
parser.add_argument("--step", type=int, default=3)
parser.add_argument("--call", type=int, default=0, help="of the four in a step")
parser.add_argument("--seconds", type=float, default=600, help="of the sleep, or added to a step")
parser.add_argument("--steps", type=int, default=30)
parser.add_argument("--step-seconds", type=float, default=0.01)
parser.add_argument("--timeout", type=float, default=3)
parser.add_argument("--pipeline", action="store_true", help="also pass a tensor from rank to rank")
options = parser.parse_args()


def go_wrong() -> None:
    if options.fault in ("sleeps", "slows"):
        time.sleep(options.seconds)
    elif options.fault == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    elif options.fault == "raises":
        raise ValueError("a bad batch")
    elif options.fault == "holds_gil":
        ctypes.PyDLL(None).sleep(int(options.seconds))


def train(rank: int, rendezvous: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", rendezvous, rank=rank, world_size=4)
    # The time-out starts small only once all ranks are there.
    timeout = datetime.timedelta(seconds=options.timeout)
    dist.barrier()
    pairs = [dist.new_group(ranks, timeout) for ranks in ([0, 1], [2, 3], [0, 2], [1, 3])]
    everyone = dist.new_group(timeout=timeout)
    row, column = pairs[rank // 2], pairs[2 + rank % 2]
    calls = [(row, 64), (row, 64), (column, 256), (everyone, 16)]
    weight = torch.nn.Parameter(torch.ones(8))
    optimizer = torch.optim.SGD([weight], foreach=False)
    for step in range(options.steps):
        time.sleep(options.step_seconds)
        weight.sum().backward()
        for index, (group, size) in enumerate(calls):
            is_due = step >= options.step if options.fault == "slows" else step == options.step
            if is_due and rank == options.rank and index == options.call:
                go_wrong()
                if options.fault == "skips":
                    continue
                size = {"larger": 4 * size, "smaller": size // 4}.get(options.fault, size)
            if options.pipeline and index == 0:
                if rank > 0:
                    dist.recv(torch.ones(4), rank - 1, everyone)
                if rank < 3:
                    dist.send(torch.ones(4), rank + 1, everyone)
            dist.all_reduce(torch.ones(size), group=group)
        optimizer.step()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    if "RANK" in os.environ:
        train(int(os.environ["RANK"]), "env://")
    else:
        import torch._dynamo  # which an optimizer imports

        with tempfile.TemporaryDirectory() as scratch:
            torch.multiprocessing.start_processes(
                train, (f"file://{scratch}/store",), 4, start_method="fork"
            )
