"""Reads and rewrites shared libraries and programs."""

import re
import subprocess
from collections.abc import Iterable
from pathlib import Path


def output(*command: object, cwd: Path | None = None) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True, cwd=cwd).stdout


def binaries(folder: Path) -> list[Path]:
    def is_elf(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(4) == b"\x7fELF"

    return [
        p for p in sorted(folder.rglob("*")) if p.is_file() and not p.is_symlink() and is_elf(p)
    ]


def needed(binary: Path) -> list[str]:
    return output("patchelf", "--print-needed", binary).split()


def resolved(binary: Path) -> dict[str, Path]:
    """Where the loader finds each library."""
    return {
        name: Path(path) for name, path in re.findall(r"(\S+) => (/.*) \(", output("ldd", binary))
    }


def exported(library: Path) -> list[str]:
    lines = output("nm", "--dynamic", "--defined-only", library).splitlines()
    return [line.split()[-1].split("@")[0] for line in lines]


def newest_version(files: Iterable[Path], library: str) -> tuple[int, ...]:
    """The newest of a library's symbol versions that any of the files needs, as (2, 28)."""
    needs = "".join(
        output("readelf", "--version-info", file).partition("Version needs")[2] for file in files
    )
    return max(
        tuple(map(int, text.split("."))) for text in re.findall(rf"\b{library}_([0-9.]+)", needs)
    )
