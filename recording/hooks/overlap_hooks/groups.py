"""Notes what PyTorch's dumps leave out for gloo: who is in a group, and the sends and receives."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import torch

from overlap_hooks.guard import Guard, uncompiled


class Groups:
    """`joined` is given the rank and the world size, before the default group connects."""

    def __init__(self, joined: Callable[[int, int], None], guard: Guard) -> None:
        self.joined = joined
        self.guard = guard
        self.members: dict[str, str] = {}
        self.shortest_timeout_s = math.inf
        self.messages: dict[tuple[str, int], int] = {}  # by op and peer; the latest comes last
        self.message_count = 0
        self.receives_from_any = False
        self.counts_messages = False
        if not torch.distributed.is_available():
            return
        self.c10d = torch.distributed.distributed_c10d
        make_group = self.c10d._new_process_group_helper
        note_group = guard.outside_the_model(self.note_group)

        @functools.wraps(make_group)
        def note_and_make(*args: Any, **keywords: Any) -> Any:
            note_group(make_group, args, keywords)
            return make_group(*args, **keywords)

        self.c10d._new_process_group_helper = note_and_make

    def note_group(self, function: Callable[..., Any], args: Any, keywords: Any) -> None:
        given = inspect.signature(function).bind(*args, **keywords).arguments
        if given.get("timeout") is not None:
            self.shortest_timeout_s = min(self.shortest_timeout_s, given["timeout"].total_seconds())
        if not given["global_ranks_in_group"]:
            self.members, self.messages = {}, {}
            self.joined(given["group_rank"], given["group_size"])
        elif given["group_rank"] is not None and str(given["backend"]) != "nccl":
            self.members[str(given["group_name"])] = str(list(given["global_ranks_in_group"]))
        if str(given["backend"]) != "nccl" and not self.counts_messages:
            self.counts_messages = True
            for op in ("send", "recv", "recv_anysource"):
                self.count_calls_of(op)

    def count_calls_of(self, op: str) -> None:
        issue, count = getattr(torch.distributed.ProcessGroup, op), self.guard(self.count)

        @functools.wraps(issue)
        def count_and_issue(group: Any, *args: Any, **keywords: Any) -> Any:
            count(op, group, args)
            return issue(group, *args, **keywords)

        setattr(torch.distributed.ProcessGroup, op, uncompiled(count_and_issue))

    def count(self, op: str, group: Any, args: tuple[Any, ...]) -> None:
        self.message_count += 1
        if op == "recv_anysource" or len(args) < 2 or group not in self.c10d._world.pg_group_ranks:
            self.receives_from_any = True  # so the counts of the two ends need not agree
        elif args[0][0].is_cpu:
            key = op, self.c10d.get_global_rank(group, args[1])
            self.messages[key] = self.messages.pop(key, 0) + 1
