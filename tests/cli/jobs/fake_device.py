"""Runs the hooks' timer on a device whose streams are clocks, as FSDP would use it: the collective
is issued from a stream of its own. It prints the steps before the device has run them, and after.
"""

import json
from types import SimpleNamespace

import torch
from overlap_hooks.clock import clock_for
from overlap_hooks.timer import StepTimer


class Stream:
    busy_until_ms = 0

    def wait_stream(self, other):
        self.busy_until_ms = max(self.busy_until_ms, other.busy_until_ms)


class Event:
    def __init__(self, enable_timing):
        assert enable_timing

    def record(self, stream):
        self.at_ms = stream.busy_until_ms

    def query(self):
        return self.at_ms <= device.now_ms

    def elapsed_time(self, end):
        assert self.query() and end.query(), "CUDA raises an error here"
        return end.at_ms - self.at_ms


compute, side, nccl = Stream(), Stream(), Stream()
device = SimpleNamespace(Event=Event, now_ms=0, current=compute)
device.current_stream = lambda _: device.current
torch.get_device_module = lambda _: device
gpu = torch.device("cuda")
call = SimpleNamespace(op="allreduce_", in_training_loop=True, device=lambda: gpu)

timer = StepTimer()
timer.clock = clock_for(gpu)
timer.orders = SimpleNamespace(add=lambda call: True, end_step=lambda: None)
for step, in_turn in enumerate([False, True]):
    timer.begin_step(step, in_turn)
    compute.busy_until_ms += 10
    device.current = side
    wait = timer.before_call(call, observing=True)
    nccl.wait_stream(side)
    nccl.busy_until_ms += 20
    if wait:
        wait(SimpleNamespace(wait=lambda: device.current.wait_stream(nccl)))
    device.current = compute
    compute.busy_until_ms += 30
    timer.end_step()
too_early = timer.finished_steps()
device.now_ms = 1000
print(json.dumps([too_early, timer.finished_steps()]))
