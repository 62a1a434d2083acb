"""Takes one process through a recording: skipped steps, traced, timed, and then watched ones."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from overlap_hooks.calls import Call, Interposer
from overlap_hooks.clock import clock_for, is_capturing
from overlap_hooks.guard import Guard
from overlap_hooks.steps import StepFinder
from overlap_hooks.timer import StepTimer
from overlap_hooks.tracer import Tracer
from overlap_hooks.watch import Watch

HOOKS = Path(__file__).parents[1]
FOLDER = HOOKS.parent
OLDEST_PYTORCH = (2, 4)
# How long tracing waits for the job's own profiler to end.
MOST_STEPS_OF_WAITING = 30
MOST_TIMED_STEPS_BEFORE_TRACE = 8


def hide_traceback_of_stop() -> None:
    """torchrun takes SIGTERM for an error. It is none where `--stop` has sent it."""
    print_traceback = sys.excepthook

    def print_unless_stopped(kind: type[BaseException], *rest: Any) -> None:
        if kind.__name__ != "SignalException" or not (HOOKS / "stopped").exists():
            print_traceback(kind, *rest)

    sys.excepthook = print_unless_stopped


class Recorder:
    """It reports in one file, whose keys are those of `RankLog` in recording/rank_log.h."""

    def __init__(self) -> None:
        (HOOKS / "imported_pytorch").touch()
        if torch.__version__ < OLDEST_PYTORCH:
            raise RuntimeError(f"it needs PyTorch 2.4 or later, and this is {torch.__version__}")
        if not torch.profiler.kineto_available():
            raise RuntimeError("this PyTorch was built without its profiler, Kineto")
        self.settings = json.loads((HOOKS / "settings.json").read_text())
        self.guard = Guard(self.turn_off)
        self.tracer = Tracer(self.guard(self.give_way))
        self.interposer = Interposer(self.before_call, self.guard)
        self.finder = StepFinder(self.step_ended, self.restart, self.guard)
        self.watch = Watch(FOLDER)
        self.log: dict[str, Any] = {}
        self.restart()
        atexit.register(self.at_exit)
        os.register_at_fork(after_in_child=self.in_forked_child)
        hide_traceback_of_stop()

    def restart(self) -> None:
        self.tracer.stop()
        self.timer, self.timer_before_trace = StepTimer(), StepTimer()
        self.steps = 0  # that have ended, and so the number of the one that is running
        self.observing = False
        self.step_began_s = time.perf_counter()
        self.plan = self.follow_plan()
        had_saved = bool(self.log)
        self.log = {}
        if had_saved:
            self.path().unlink(missing_ok=True)
        self.interpose(self.settings["measure_overlap"])

    def interpose(self, wanted: bool) -> None:
        if wanted or self.finder.marked_by == "collectives":
            self.interposer.install()
        else:
            self.interposer.remove()

    def before_call(self, call: Call) -> Callable[[Any], None] | None:
        self.finder.before_call(call)
        if self.log.get("done") or not self.settings["measure_overlap"]:
            return None
        return self.timer.before_call(call, self.observing)

    def step_ended(self) -> None:
        if is_capturing():
            return
        began_s, self.step_began_s = self.step_began_s, time.perf_counter()
        self.steps += 1
        self.watch.steps += 1
        self.watch.last_step_s = self.step_began_s - began_s if self.steps > 1 else 0
        self.interposer.loop_thread = self.watch.loop_thread = threading.get_ident()
        self.log = self.log or self.new_log()
        next(self.plan, None)

    def follow_plan(self) -> Iterator[None]:
        """Each `yield` lets the job take one step."""
        yield from self.skip_steps(self.settings["skip"] - 1)
        self.interpose(False)
        for _ in range(MOST_STEPS_OF_WAITING):
            self.log["job_profiles"] = self.tracer.job_is_profiling
            self.save()
            if not self.tracer.job_is_profiling:
                yield from self.trace_steps("traces", self.settings["skip"])
            if "trace" in self.log:
                break
            yield
        yield from self.time_steps()
        self.interpose(False)
        self.log["done"] = True
        self.save()
        yield from self.watch_steps()

    def skip_steps(self, until: int) -> Iterator[None]:
        """On a GPU the last of them are timed, since launches stay slower after a trace."""
        timer = self.timer_before_trace
        while self.steps < until:
            self.save()
            if self.log["on_gpu"] and until - self.steps <= MOST_TIMED_STEPS_BEFORE_TRACE:
                timer.clock = clock_for(self.finder.device)
                timer.begin_step(self.steps, in_turn=False)
            yield
            timer.end_step()

    def watch_steps(self) -> Iterator[None]:
        step_log = self.watch.begin_step_log(self.log["rank"])
        traced_from = None
        yield
        while not self.watch.guard.off:
            yield
            step_log.add(self.steps - 1, self.watch.last_step_s)
            first: Any = self.watch.request.get("trace_from")
            if first not in (None, traced_from) and self.steps >= first - 1:
                traced_from = first
                if not self.tracer.job_is_profiling:
                    yield from self.trace_steps(f"slower-{first}", first)
                    yield  # the ranks meet again

    def trace_steps(self, folder: str, first: int) -> Iterator[None]:
        self.trace_folder = folder
        self.tracer.prepare()
        if self.steps < first:
            yield
        self.first_traced = self.steps
        for _ in range(self.settings["steps"]):
            if self.tracer.profile is None:
                break
            self.tracer.begin_step(self.steps)
            yield
        self.end_trace()

    def end_trace(self) -> None:
        if self.tracer.step_range is None or self.steps == self.first_traced:
            return self.tracer.stop()
        name = f"{self.trace_folder}/rank{self.log['rank']}.{self.path().stem}.json.gz"
        self.tracer.stop(FOLDER / name)
        if self.log.get("done"):
            return
        traced = self.steps - self.first_traced
        self.log.update(trace=name, first_traced_step=self.first_traced, traced_steps=traced)
        self.save()

    def give_way(self) -> None:
        if self.log and "trace" not in self.log:
            self.log["job_profiles"] = True
        self.end_trace()

    def time_steps(self) -> Iterator[None]:
        self.observing = self.settings["measure_overlap"]
        self.interpose(self.observing)
        yield  # the ranks take unequal times to write their traces, and meet again in this step
        self.timer.clock = clock_for(self.timer.device or self.finder.device)
        self.timer.end_step()
        for index in range(self.settings["timed_steps"]):
            # Going by the job's own count keeps the ranks together. With two steps of each kind in
            # a row, neither a drift nor something that happens every other step favours one kind.
            in_turn = self.observing and index > 0 and self.steps % 4 < 2
            self.timer.begin_step(self.steps, in_turn)
            yield
            self.timer.end_step()
            self.save()
        self.observing = False
        while self.timer.unread:
            yield
            self.save()

    def new_log(self) -> dict[str, Any]:
        joined = torch.distributed.is_available() and torch.distributed.is_initialized()
        return {
            "rank": torch.distributed.get_rank() if joined else 0,
            "world_size": torch.distributed.get_world_size() if joined else 1,
            "started_s": time.time(),
            "pytorch": str(torch.__version__),
            "steps_marked_by": self.finder.marked_by,
            "on_gpu": self.finder.device is not None and self.finder.device.type == "cuda",
            "steps_before_trace": [],
            "timed_steps": [],
        }

    def path(self) -> Path:
        return FOLDER / ".ranks" / f"{socket.gethostname()}.{os.getpid()}.json"

    def save(self) -> None:
        self.log["steps_before_trace"] += self.timer_before_trace.finished_steps()
        self.log["timed_steps"] += self.timer.finished_steps()
        self.log.update(steps=self.steps, left_out=sorted(self.timer.left_out))
        unfinished = self.path().with_suffix(".part")
        unfinished.write_text(json.dumps(self.log))
        unfinished.replace(self.path())

    def at_exit(self) -> None:
        """A job may end before the recording does."""
        if self.tracer.profile is not None:
            self.guard(self.end_trace)()
        if self.log and not self.log.get("done"):
            self.guard(self.save)()

    def in_forked_child(self) -> None:
        """One that is forked before the first step may be a rank. A later one is a helper."""
        self.tracer.leave_in_forked_child()
        self.guard.off |= self.steps > 0

    def turn_off(self, error: Exception) -> None:
        with contextlib.suppress(Exception):
            print(f"overlap: recording is off, and the job goes on: {error!r}", file=sys.stderr)
        with contextlib.suppress(Exception):
            self.tracer.stop()
        with contextlib.suppress(Exception):
            self.log = {**(self.log or self.new_log()), "error": repr(error), "done": True}
            self.save()
