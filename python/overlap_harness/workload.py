"""A model's training step as a file: what `capture` returns, and what `--model` takes."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FORMAT, SCHEMA = "overlap-workload", 1


class CaptureError(RuntimeError):
    """The step cannot run on fake tensors. The message names the module."""


@dataclass(repr=False)
class Workload:
    """Ops with their shapes, and tensors with their lifetimes. It holds no weights and no code."""

    document: dict[str, Any]
    path: str | None = None
    """Where it was last saved or loaded."""

    def __repr__(self) -> str:
        step = self.document["steps"]["gpu"]
        parameters = sum(each["count"] for each in step["parameters"])
        name, ops = self.document["name"], len(step["ops"])
        return f"<Workload {name}: {parameters:,} parameters, {ops:,} ops>"

    def save(self, path: str | os.PathLike[str]) -> None:
        text = json.dumps(self.document, separators=(",", ":"), allow_nan=False)
        Path(path).write_text(text + "\n", encoding="utf-8")
        self.path = os.fspath(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Workload:
        document = json.loads(Path(path).read_bytes())
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError(f"{path} is not a workload file")
        if document.get("schema") != SCHEMA:
            raise ValueError(f"{path} is from a newer version of overlap")
        if not isinstance(document.get("steps"), dict):
            raise ValueError(f"{path} has no steps")
        return cls(document, os.fspath(path))

    def benchmark(self, device: str | None = None) -> Workload:
        """Times each distinct op in this PyTorch, on its GPU if it has one. `save` keeps that."""
        from overlap_harness.pytorch import timing

        timing.add_times(self.document, device)
        return self

    def calibrate(self, device: str | None = None, again: bool = False) -> Workload:
        """Adds this PyTorch's times for other models' ops, to which `local` is fitted."""
        from overlap_harness.pytorch import timing

        timing.add_calibration(self.document, device, again)
        return self


def workload_at(path: object) -> Workload | None:
    """None for anything but a workload's file. The program says what is wrong with that."""
    try:
        return (
            Workload.load(path)
            if isinstance(path, (str, os.PathLike)) and os.path.isfile(path)
            else None
        )
    except (OSError, ValueError):
        return None
