"""Finds and runs the `overlap` program."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Union

Value = Union[str, int, float, "os.PathLike[str]"]
Flag = Union[Value, bool, Sequence[Value], None]
# A second use of these flags replaces the first, so their lists go in one word.
COMMA_LISTS = ("hardware", "world_size", "stage_layers")
# By these the program tells that it is one rank of a job.
LAUNCHER_VARIABLES = (
    "TORCHELASTIC_",
    "OMPI_COMM_WORLD_",
    "OMPI_MCA_ess",
    "OMPI_MCA_orte_",
    "PMI",
    "SLURM_",
)


def program_path() -> Path:
    """The wheel's own, or for a checkout of this module the one on PATH."""
    own = Path(__file__).parent / "bin" / "overlap"
    found = own if own.exists() else shutil.which("overlap")
    if found is None:
        raise FileNotFoundError(f"the overlap program is neither at {own} nor on PATH")
    return Path(found)


def as_words(flags: Mapping[str, Flag]) -> list[str]:
    """True gives the bare flag; False and None leave it out; a list repeats it."""
    words = []
    for key, given in flags.items():
        name = f"-{key}" if len(key) == 1 else f"--{key.replace('_', '-')}"
        if key == "shape" and isinstance(given, tuple) and isinstance(given[0], int):
            given = [str(given)]
        if key in COMMA_LISTS and isinstance(given, (list, tuple)):
            given = ",".join(map(str, given))
        if given is True:
            words.append(name)
        elif given is not False and given is not None:
            many = isinstance(given, Sequence) and not isinstance(given, str)
            for value in given if many else [given]:  # type: ignore[union-attr]
                words += [name, str(value)] if len(key) == 1 else [f"{name}={value}"]
    return words


def execute(words: Sequence[str], alone: bool = False) -> subprocess.CompletedProcess[str]:
    """An interrupt reaches the program too, which keeps its finished cases.

    If `alone`, it does not join the job that this process is a rank of.
    """
    own = {k: v for k, v in os.environ.items() if not (alone and k.startswith(LAUNCHER_VARIABLES))}
    # So that it finds the nvidia-* wheels of this Python, and not of the one on PATH.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    with subprocess.Popen(
        [str(program_path()), *words],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        env={**own, "PATH": path},
    ) as process:
        try:
            stdout, stderr = process.communicate()
        except KeyboardInterrupt:
            process.terminate()
            process.communicate()
            raise
    return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)
