"""Keeps watch over one process for as long as it runs, from a thread beside the job's.

A rank that stands still writes its dumps, and takes them back when it goes on. It also writes them
as it ends. Whether that was a hang is for the program to say, which sees all ranks.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import re
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch

from overlap_hooks import dumps
from overlap_hooks.groups import Groups
from overlap_hooks.guard import Guard
from overlap_hooks.sigterm import HeldSigterm
from overlap_hooks.step_log import StepLog

TICK_S = 0.1
LEAST_STALL_S, STEPS_IN_A_STALL = 5.0, 3
MOST_SHARE_OF_TIME = 0.002  # that looking may take
WAIT_FOR_THREAD_S = 3.0
NOTABLE_WRITE_BYTES = 2**20
MOST_STACKS = 10_000


def bytes_written() -> int:
    with contextlib.suppress(OSError):
        return sum(map(int, re.findall(r"wchar: (\d+)", Path("/proc/self/io").read_text())))
    return 0


class Exit(NamedTuple):
    ending: str
    exception: str | None
    stack: dumps.Stack

    @classmethod
    def by(cls, error: BaseException) -> Exit:
        return cls(dumps.ending_by(error), type(error).__name__, dumps.stack_of_error(error))


class Watch:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.guard = Guard(self.turn_off)
        self.lock = threading.RLock()
        self.sigterm = HeldSigterm()
        self.groups = Groups(self.join, self.guard)
        self.files: dumps.RankFiles | None = None
        self.step_log: StepLog | None = None
        self.thread: threading.Thread | None = None
        self.loop_thread = threading.get_ident()
        self.period_s = TICK_S
        self.steps = 0
        self.last_step_s = 0.0
        self.request: dict[str, Any] = {}  # from recording/watch.cpp
        self.progress: object = None
        self.progress_at = time.monotonic()
        self.has_dumped = False
        self.stacks_of_stall: set[int] = set()
        self.stack_of_last_stall: dumps.Stack = ()
        self.written_bytes = 0
        self.exit: tuple[Exit, int] | None = None  # and in which step, since a job may catch it
        # Before PyTorch 2.7, the Flight Recorder is off unless it is asked for. Later releases
        # warn about this variable.
        if torch.__version__ < "2.7":  # which compares as a version
            os.environ.setdefault("TORCH_NCCL_TRACE_BUFFER_SIZE", "2000")
        os.register_at_fork(after_in_child=self.in_forked_child)

    def join(self, rank: int, world_size: int) -> None:
        with self.lock:
            is_first = self.files is None
            self.files = dumps.RankFiles(self.folder / "dumps", rank, world_size)
            if is_first and self.files.note.exists():
                self.files.move_to(self.folder / ".watch" / "before-restart")
            self.files.take_back()
            self.sigterm.hold(self.files.sigterm_stack)
            self.loop_thread = threading.get_ident()
            # As in recording/watch.cpp. All ranks share one file system.
            self.period_s = 0.2 + world_size / 2000
        self.start()

    def start(self) -> None:
        if self.thread is not None:
            return
        self.thread = threading.Thread(target=self.guard.outside_the_model(self.run), daemon=True)
        self.thread.name = "overlap watch"
        self.thread.start()
        end = self.guard.outside_the_model(self.end)
        note_exit = self.guard.outside_the_model(self.note_exit)
        exit_by_raising, exit_at_once = sys.exit, os._exit

        def note_and_exit(status: Any = None) -> Any:
            note_exit()
            exit_by_raising(status)

        def end_and_exit(status: int) -> Any:
            note_exit()
            end()
            exit_at_once(status)

        sys.exit, os._exit = note_and_exit, end_and_exit
        atexit.register(end)

    def note_exit(self) -> None:
        """An error that is being handled is why it exits, as in torch.multiprocessing's ranks."""
        if threading.get_ident() != self.loop_thread:
            return
        if isinstance(error := sys.exc_info()[1], (Exception, KeyboardInterrupt)):
            self.exit = Exit.by(error), self.steps
        elif self.exit is None or self.exit[1] != self.steps:
            self.exit = Exit("exited", None, dumps.stack_of_thread(self.loop_thread)), self.steps

    def begin_step_log(self, rank: int) -> StepLog:
        name = f"rank{rank}.{socket.gethostname()}.{os.getpid()}.steps"
        self.step_log = StepLog(self.folder / ".watch" / name)
        self.start()
        return self.step_log

    def run(self) -> None:
        next_look = 0.0
        while not self.guard.off:
            time.sleep(TICK_S)
            with self.lock:
                if self.sigterm.arrived_ns() is not None:
                    self.end()
                elif time.monotonic() >= next_look and not self.guard.off:
                    cost_s = self.look()
                    pause_s = max(self.period_s, cost_s / MOST_SHARE_OF_TIME)
                    next_look = time.monotonic() + min(pause_s, self.stall_s() / 2) - TICK_S / 2

    def stall_s(self) -> float:
        """NCCL's watchdog aborts the process at a time-out, so the dumps must be there by then."""
        usual_s = max(LEAST_STALL_S, STEPS_IN_A_STALL * self.last_step_s)
        return min(usual_s, self.groups.shortest_timeout_s / 2)

    def has_stalled(self) -> bool:
        return time.monotonic() - self.progress_at >= self.stall_s()

    def progress_now(self) -> object:
        return self.steps, self.groups.message_count, dumps.recorder_statuses()

    def look(self) -> float:
        """Returns the processor's time for the part that recurs at every look."""
        start_s = time.thread_time()
        if self.step_log is not None:
            self.step_log.write()
        sample = self.request.get("sample")
        with contextlib.suppress(OSError, ValueError):
            self.request = json.loads((self.folder / ".watch" / "request.json").read_bytes())
        if self.files is None:
            return time.thread_time() - start_s
        progress = self.progress_now()
        cost_s = time.thread_time() - start_s
        if progress != self.progress:
            self.progress, self.progress_at = progress, time.monotonic()
            self.stacks_of_stall.clear()
            self.files.take_back() if self.has_dumped else self.files.note.touch()
            self.has_dumped = False
        elif self.has_stalled():
            self.look_at_stall()
        if self.request.get("sample") != sample:
            folder = self.folder / ".watch" / f"sample-{self.request['sample']}"
            dumps.write_dumps(folder, self.files.rank, with_stacks=False)
        return cost_s

    def look_at_stall(self) -> None:
        """The note is written again for as long as the rank runs other code or writes files, as it
        does for an evaluation or a checkpoint. That tells the program that the job is at work.
        """
        stack, written = dumps.stack_of_thread(self.loop_thread), bytes_written()
        is_new = hash(stack) not in self.stacks_of_stall and len(self.stacks_of_stall) < MOST_STACKS
        if is_new:
            self.stacks_of_stall.add(hash(stack))
        if is_new or written - self.written_bytes > NOTABLE_WRITE_BYTES:
            self.stack_of_last_stall = stack
            self.write("stalled", stack, with_dumps=not self.has_dumped)
            self.has_dumped = True
        self.written_bytes = bytes_written()

    def write(self, ending: str, stack: dumps.Stack, with_dumps: bool, **facts: Any) -> None:
        if self.files is None:
            return
        if with_dumps:
            dumps.write_dumps(self.files.folder, self.files.rank, with_stacks=True)
        messages = list(self.groups.messages.items())
        innermost = (self.stack_of_last_stall if self.has_dumped else stack)[:1]
        # A rank may have gone on since the last look. A call that fails also counts as progress.
        went_on = ending == "interrupted" and self.progress_now() != self.progress
        self.files.write_note(
            ending,
            stalled=self.has_stalled() and not went_on,
            stack=stack,
            stack_of_last_stall=self.stack_of_last_stall,
            in_c10d=any("torch/distributed/" in file for file, _, _ in innermost),
            groups=dict(self.groups.members),
            messages=[{"op": op, "peer": peer, "count": count} for (op, peer), count in messages],
            receives_from_any=self.groups.receives_from_any,
            **facts,
        )

    def end(self) -> None:
        ended_ns = time.time_ns()
        if self.lock.acquire(timeout=WAIT_FOR_THREAD_S):
            try:
                if not self.guard.off:
                    self.write_last(ended_ns)
                self.guard.off = True
                # If this rank went at once, the others would print errors before they end.
                self.sigterm.release(pause_s=3 * TICK_S)
            finally:
                self.lock.release()

    def write_last(self, ended_ns: int) -> None:
        if self.step_log is not None:
            self.step_log.write()
        sigterm_ns = self.sigterm.arrived_ns()
        if (error := getattr(sys, "last_value", None)) is not None:
            last = Exit.by(error)
        elif self.exit is not None and self.exit[1] == self.steps:
            last = self.exit[0]
        else:
            last = Exit("exited", None, ())
        # A launcher's SIGTERM often overtakes a rank whose call has just failed.
        if sigterm_ns is not None and last.ending != "communication_error":
            stack = last.stack or dumps.stack_of_thread(self.loop_thread)
            last, ended_ns = Exit("interrupted", None, stack), sigterm_ns
        self.write(last.ending, last.stack, True, ended_ns=ended_ns, exception=last.exception)

    def in_forked_child(self) -> None:
        """One that is forked before the watch has started may be a rank."""
        if self.thread is not None:
            self.guard.off = True
            self.sigterm.forget()

    def turn_off(self, error: Exception) -> None:
        with contextlib.suppress(Exception):
            print(f"overlap: the watch is off, and the job goes on: {error!r}", file=sys.stderr)
        with contextlib.suppress(Exception):
            if self.files is not None:
                self.files.note.unlink()  # or the rank would seem to have been killed
        self.sigterm.release()
