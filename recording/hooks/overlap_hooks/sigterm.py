"""Holds back a SIGTERM that would kill the rank at once, until it has written its dump.

A launcher sends it to all ranks as soon as one fails. A handler in Python would not run while the
rank waits in a collective, and the job could see it. Faulthandler's runs at once, needs no GIL, and
is replaced by any handler that the job sets.
"""

from __future__ import annotations

import ctypes
import faulthandler
import os
import re
import signal
from pathlib import Path

LIBC = ctypes.PyDLL(None)  # its calls keep the GIL
LIBC.signal.argtypes = (ctypes.c_int, ctypes.c_void_p)


def is_default() -> bool:
    """The kernel also knows of handlers that were set in C."""
    masks = re.findall(r"^Sig(?:Ign|Cgt):\s*(\w+)", Path("/proc/self/status").read_text(), re.M)
    return not any(int(mask, 16) >> (signal.SIGTERM - 1) & 1 for mask in masks)


class HeldSigterm:
    def __init__(self) -> None:
        self.stack_file: int | None = None

    def hold(self, stack_file: Path) -> None:
        if self.stack_file is not None or not is_default():
            return
        self.stack_file = os.open(stack_file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        # Faulthandler goes on to this handler, which makes the call alarm(15). So a rank that can
        # run no Python, because one thread keeps the GIL, still ends 15 s later.
        LIBC.signal(signal.SIGTERM, ctypes.cast(LIBC.alarm, ctypes.c_void_p))
        faulthandler.register(signal.SIGTERM, self.stack_file, chain=True)

    def arrived_ns(self) -> int | None:
        if self.stack_file is None or os.lseek(self.stack_file, 0, os.SEEK_CUR) == 0:
            return None
        return os.fstat(self.stack_file).st_mtime_ns

    def forget(self) -> None:
        if self.stack_file is not None and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            faulthandler.unregister(signal.SIGTERM)
            LIBC.signal(signal.SIGTERM, None)
        self.stack_file = None

    def release(self, pause_s: float = 0) -> None:
        """If it has arrived, the process ends. The job's Python stands still during the pause."""
        has_arrived = self.arrived_ns() is not None
        if has_arrived:
            LIBC.usleep(int(pause_s * 1e6))
        self.forget()
        if has_arrived:
            os.kill(os.getpid(), signal.SIGTERM)
