"""Keeps the time of every step in a file of bounded size."""

from __future__ import annotations

import struct
import threading
import time
from collections import deque
from pathlib import Path

# `StepTime` in recording/slowdowns.h: the step, its seconds, and the Unix time of its end.
RECORD = struct.Struct("<Ifd")
MOST_RECORDS = 2**18


class StepLog:
    """The training loop adds steps, and any thread writes them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.unwritten: deque[bytes] = deque()
        self.lock = threading.Lock()
        self.written = 0

    def add(self, step: int, seconds: float) -> None:
        self.unwritten.append(RECORD.pack(step % 2**32, seconds, time.time()))

    def write(self) -> None:
        with self.lock:
            records = [self.unwritten.popleft() for _ in range(len(self.unwritten))]
            if not records:
                return
            with self.path.open("ab" if self.written else "wb") as file:
                file.write(b"".join(records))
            self.written += len(records)
            if self.written >= MOST_RECORDS:
                self.thin_out()

    def thin_out(self) -> None:
        """The older half keeps two steps of every four, so that one which alternates stays so."""
        data, pair = self.path.read_bytes(), 2 * RECORD.size
        half = len(data) // (4 * pair) * 2 * pair
        data = b"".join(data[at : at + pair] for at in range(0, half, 2 * pair)) + data[half:]
        write_whole(self.path, data)
        self.written = len(data) // RECORD.size


def write_whole(path: Path, data: bytes) -> None:
    unfinished = path.with_name(f".{path.name}")
    unfinished.write_bytes(data)
    unfinished.replace(path)
