"""Writes a rank's Flight Recorder dumps, and beside them a note on what the rank was doing."""

from __future__ import annotations

import json
import re
import socket
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from overlap_hooks.step_log import write_whole

MOST_FRAMES = 200
RECORDERS = {"gloo": "_dump_fr_trace", "nccl": "_dump_nccl_trace", "xccl": "_dump_xccl_trace"}

Stack = tuple[tuple[str, int, str], ...]  # the innermost frame first


def recorder_statuses() -> dict[str, bytes]:
    """Of each recorder that this PyTorch has: how many calls each group has issued and finished."""
    c10d, statuses = getattr(torch._C, "_distributed_c10d", None), {}
    for name, function in RECORDERS.items():
        if hasattr(c10d, f"{function}_json"):
            whole = getattr(c10d, f"{function}_json")(includeCollectives=False)
            statuses[name] = whole[whole.rfind(b'"pg_status"') :]
        elif hasattr(c10d, function):
            statuses[name] = getattr(c10d, function)(includeCollectives=False)
    return statuses


def write_dumps(folder: Path, rank: int, with_stacks: bool) -> None:
    # To name the frames, PyTorch imports Inductor. On our thread, that can break an import which
    # the job is in the middle of.
    with_stacks = with_stacks and "_inductor" in vars(torch)
    statuses = recorder_statuses()
    used = [name for name, status in statuses.items() if b"last_enqueued" in status]
    folder.mkdir(exist_ok=True)
    for name in used or list(statuses)[:1]:
        dump = getattr(torch._C._distributed_c10d, RECORDERS[name])(includeStackTraces=with_stacks)
        write_whole(folder / f"{name}_rank{rank}", dump)


def stack_of(frames: Iterable[tuple[FrameType, int]]) -> Stack:
    stack = [(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in frames]
    return tuple(stack[:MOST_FRAMES])


def stack_of_thread(thread: int) -> Stack:
    frame = sys._current_frames().get(thread)
    return stack_of(traceback.walk_stack(frame)) if frame else ()


def stack_of_error(error: BaseException) -> Stack:
    return stack_of(list(traceback.walk_tb(error.__traceback__))[::-1])


def ending_by(error: BaseException | None) -> str:
    """Gloo's errors are plain RuntimeErrors that name its source files."""
    if error is None:
        return "exited"
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    for _ in range(8):
        if type(error).__name__ in ("DistBackendError", "DistNetworkError", "DistStoreError") or (
            isinstance(error, RuntimeError) and re.search(r"gloo/|NCCL|Timed out", str(error))
        ):
            return "communication_error"
        error = error.__cause__ or error.__context__ or error
    return "raised"


class RankFiles:
    """The note's keys are those that hangs/dumps/rank_note.cpp reads."""

    def __init__(self, folder: Path, rank: int, world_size: int) -> None:
        self.folder, self.rank, self.world_size = folder, rank, world_size
        self.note = folder / f"rank{rank}.note.json"
        self.sigterm_stack = folder / f"rank{rank}.sigterm.txt"
        self.dumps = [folder / f"{name}_rank{rank}" for name in RECORDERS]
        folder.mkdir(exist_ok=True)

    def move_to(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for file in filter(Path.exists, (self.note, self.sigterm_stack, *self.dumps)):
            file.replace(folder / file.name)

    def write_note(self, ending: str, **facts: Any) -> None:
        for key in {"stack", "stack_of_last_stall"} & facts.keys():
            facts[key] = [dict(zip(("filename", "line", "name"), frame)) for frame in facts[key]]  # noqa: B905
        own = {"rank": self.rank, "world_size": self.world_size, "host": socket.gethostname()}
        write_whole(self.note, json.dumps({**own, "ending": ending, **facts}).encode())

    def take_back(self) -> None:
        self.write_note("silent")
        for file in self.dumps:
            file.unlink(missing_ok=True)
