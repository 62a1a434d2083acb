"""A job that hangs: in one step, one rank's data loader never gives its batch."""

import datetime
import queue

import torch
import torch.distributed as dist


def next_batch(step: int) -> torch.Tensor:
    if dist.get_rank() == 1 and step == 3:
        queue.Queue().get()  # its worker has died
    return torch.randn(8, 64)


dist.init_process_group("gloo")
dist.barrier()
group = dist.new_group(timeout=datetime.timedelta(seconds=2))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64), process_group=group)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(100):
    model(next_batch(step)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
