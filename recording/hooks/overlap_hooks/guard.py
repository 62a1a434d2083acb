"""Keeps our errors, and our frames, out of the job."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch


class Guard:
    """Wraps every function of ours that the job calls. The first error turns all of them off."""

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self.on_error = on_error
        self.off = False

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return uncompiled(self.outside_the_model(function))

    def outside_the_model(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """For what torch.compile never sees. That saves importing it, which takes a second."""

        def guarded(*args: Any) -> Any:
            if self.off:
                return None
            try:
                return function(*args)
            except Exception as error:
                self.off = True
                self.on_error(error)
                return None

        return guarded


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Otherwise torch.compile would take it for a part of the model."""
    wrapped: Callable[..., Any] = torch._disable_dynamo(function)
    return wrapped
