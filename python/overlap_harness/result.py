"""What a command returns."""

from __future__ import annotations

import html
import json
import math
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from overlap_harness.program import execute

if TYPE_CHECKING:
    import pandas

Model = TypeVar("Model")


@dataclass(frozen=True)
class Result:
    """A Results document. As the last value of a notebook's cell, it shows its page."""

    document: dict[str, Any] = field(repr=False)
    status: int
    """0, or 1 for a regression or a failed check."""

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Result:
        """From a results.json, or what `--json` printed."""
        return cls(json.loads(Path(path).read_bytes()), 0)

    @property
    def cases(self) -> list[dict[str, Any]]:
        return list(self.document["cases"])

    def apply(self, model: Model, case: int | None = None) -> Model:
        """Makes the model that was captured follow a checkpoint plan, and returns it.

        Of several cases, such as a sweep's budgets, `case` says which.
        """
        from overlap_harness.pytorch import recompute

        if not self.cases or "workload" not in self.cases[0]:
            raise ValueError("only a plan for a captured model can be applied. See capture().")
        if case is None and len(self.cases) > 1:
            raise ValueError(
                f"this result has {len(self.cases)} plans. Give checkpoint() one budget, or choose"
                " with apply(model, case=N)."
            )
        chosen = self.cases[case or 0]
        if chosen.get("feasible") is False:
            least = math.ceil(chosen["least_bytes"] / 2**20)
            raise OverlapError(
                f"no checkpoint plan fits this budget. The least that would do is {least} MiB"
                f' (budget="{least}M").',
                2,
            )
        recompute.apply(model, chosen)
        return model

    def to_dataframe(self) -> pandas.DataFrame:
        """A row per case. Nested keys become columns such as `settings.order`."""
        import pandas

        return pandas.json_normalize(self.cases)

    def page(self) -> str:
        """The report, as HTML that works offline."""
        with tempfile.TemporaryDirectory() as scratch:
            source, page = Path(scratch, "results.json"), Path(scratch, "report.html")
            source.write_text(json.dumps(self.document), encoding="utf-8")
            done = execute(["report", str(source), f"--html={page}"])
            if not page.exists():
                raise OverlapError(done.stderr, done.returncode)
            return page.read_text(encoding="utf-8")

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 720px; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.page())}"></iframe>'


class OverlapError(RuntimeError):
    """Bad input (status 2) or a failed run (3). `partial` holds any cases that were finished."""

    def __init__(self, messages: str, status: int, partial: Result | None = None) -> None:
        super().__init__(messages.strip() or f"overlap ended with status {status}")
        self.status = status
        self.partial = partial
