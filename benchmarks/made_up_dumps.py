"""Flight Recorder dumps of NCCL jobs that never ran, with the fault that hung them.

A job of tensor, pipeline and data parallelism is played until nothing can go on. Its entries follow
PyTorch's FlightRecorderDetail.hpp and ProcessGroupNCCL.cpp.
"""

import functools
import json
import pickle
import random
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

Entry = dict[str, Any]
START_NS = 1_700_000_000 * 10**9


@dataclass(frozen=True)
class Op:
    name: str
    group: str
    size: int
    line: int
    peer: int = -1  # of a send or a receive, in the job


Launch = tuple[Op, ...]  # a collective, a message, or a batch of messages


@dataclass
class Format:
    buffer: int = 2000
    only_open: bool = False
    timing: bool = False
    frames: bool = True
    as_json: bool = False
    batches: bool = False  # batch_isend_irecv
    batches_count_as_collectives: bool = False  # as in PyTorch 2.4


def entry(name: str, group: str, description: str, size: int, frames: list[Entry] | None) -> Entry:
    sizes, dtypes = ([[size]], ["BFloat16"]) if size else ([], [])
    return {
        **({} if frames is None else {"frames": frames}),
        "process_group": (group, description),
        "profiling_name": f"nccl:{name}",
        **{"input_sizes": sizes, "input_dtypes": dtypes},
        **{"output_sizes": sizes, "output_dtypes": dtypes},
        **{"state": "scheduled", "retired": False, "timeout_ms": 600_000},
        **{"time_discovered_started_ns": None, "time_discovered_completed_ns": None},
    }


@functools.cache
def frame(name: str, filename: str, line: int) -> Entry:
    """One object for each, as in PyTorch, so that a pickle has it once."""
    return {"name": name, "filename": filename, "line": line}


def frames_at(line: int) -> list[Entry]:
    c10d = "/usr/lib/python3/site-packages/torch/distributed/distributed_c10d.py"
    return [frame("call", c10d, 2800), frame("train_step", "/job/train.py", line)]


@dataclass
class MadeUpJob:
    tp: int
    pp: int
    dp: int
    steps: int
    form: Format
    groups: dict[str, tuple[str, list[int]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.ranks = range(self.tp * self.pp * self.dp)
        self.groups["0"] = ("default_pg", list(self.ranks))
        for kind, stride, size in (
            ("tp", 1, self.tp),
            ("dp", self.tp, self.dp),
            ("pp", self.tp * self.dp, self.pp),
        ):
            for first in (rank for rank in self.ranks if rank // stride % size == 0):
                members = list(range(first, first + stride * size, stride))
                self.groups[str(len(self.groups))] = (kind, members)
        self.programs = [self.step_of(rank) * self.steps for rank in self.ranks]
        self.host_stops_at: dict[int, int] = {}
        self.device_stops_at: dict[int, int] = {}
        self.broken_group: tuple[str, int] | None = None  # and from which call on
        self.done = [0] * len(self.ranks)
        self.issued = [0] * len(self.ranks)

    def step_of(self, rank: int) -> list[Launch]:
        own = {kind: name for name, (kind, ranks) in self.groups.items() if rank in ranks}
        stride = self.tp * self.dp
        before, after = rank >= stride, rank + stride in self.ranks
        layer: list[Launch] = [
            (Op("_all_gather_base", own["tp"], 4096, 10),),
            (Op("_reduce_scatter_base", own["tp"], 8192, 11),),
        ]
        layers = layer * 2 if self.tp > 1 else []

        def messages(*wanted: tuple[str, int, bool]) -> list[Launch]:
            ops = [
                Op(name, own["pp"], 512, 20, rank + way * stride) for name, way, on in wanted if on
            ]
            return [tuple(ops)] if self.form.batches and ops else [(op,) for op in ops]

        return [
            *messages(("recv", -1, before)),
            *layers,
            *messages(("send", 1, after), ("recv", 1, after)),
            *layers,
            *messages(("send", -1, before)),
            *[(Op("all_reduce", own["dp"], 2**20, 30),)] * (self.dp > 1),
            *[(Op("broadcast", own["pp"], 8, 35),)] * (self.pp > 1),
            (Op("all_reduce", "0", 1, 40),),
        ]

    def play(self, draw: random.Random) -> None:
        """A call ends when all its ranks are at it. Hosts run a little ahead of their devices."""
        ended: list[set[Op]] = [set() for _ in self.ranks]  # of the launch that each rank is at

        def open_at(rank: int) -> list[Op]:
            stop = min(self.host_stops_at.get(rank, 10**9), self.device_stops_at.get(rank, 10**9))
            if self.done[rank] >= min(stop, len(self.programs[rank])):
                return []
            return [op for op in self.programs[rank][self.done[rank]] if op not in ended[rank]]

        def partners(rank: int, op: Op) -> list[tuple[int, Op]]:
            if op.peer >= 0:
                other = replace(op, name="recv" if op.name == "send" else "send", peer=rank)
                return [(rank, op), (op.peer, other)]
            return [(member, op) for member in self.groups[op.group][1]]

        def is_broken(rank: int, op: Op) -> bool:
            group, first = self.broken_group or ("", 0)
            return op.group == group and self.done[rank] >= first

        went_on = True
        while went_on:
            went_on = False
            for rank in self.ranks:
                for op in open_at(rank):
                    needed = partners(rank, op)
                    if any(is_broken(one, own) or own not in open_at(one) for one, own in needed):
                        continue
                    went_on = True
                    for one, own in needed:
                        ended[one].add(own)
                        if not open_at(one):
                            self.done[one] += 1
                            ended[one].clear()
        for rank in self.ranks:
            most = self.host_stops_at.get(rank, len(self.programs[rank]))
            self.issued[rank] = min(most, self.done[rank] + draw.randint(1, 12))

    def dump_of(self, rank: int) -> Entry:
        names = [name for name, (_, ranks) in self.groups.items() if rank in ranks]
        counts = {name: {"collective_seq_id": 0, "p2p_seq_id": 0, "op_id": 0} for name in names}
        entries: list[Entry] = []
        status: dict[str, Entry] = {}
        for place, launch in enumerate(self.programs[rank][: self.issued[rank]]):
            group, is_p2p = launch[0].group, launch[0].peer >= 0
            description, ranks = self.groups[group]
            is_batch = is_p2p and self.form.batches
            is_old = is_batch and self.form.batches_count_as_collectives
            counter = "p2p_seq_id" if is_p2p and not is_old else "collective_seq_id"
            counts[group][counter] += 1
            for op in (*launch, *[Op("coalesced", group, 0, 20)] * is_batch):
                arrow = "->" if op.name == "send" else "<-"
                ends = f" {ranks.index(rank)}{arrow}{ranks.index(op.peer)}" if op.peer >= 0 else ""
                frames = frames_at(op.line) if self.form.frames and not self.form.as_json else None
                counts[group]["op_id"] += op.name != "coalesced"
                entries.append(entry(op.name + ends, group, description, op.size, frames))
                entries[-1].update(counts[group], record_id=len(entries) - 1, is_p2p=is_p2p)
                entries[-1].update(
                    pg_id=names.index(group), time_created_ns=START_NS + place * 1000
                )
            own = status.setdefault(str(names.index(group)), {"last_completed_collective": -1})
            own["last_enqueued_collective"] = counts[group][counter]
            if place < self.done[rank]:
                entries[-1].update(state="completed", retired=True)
                own["last_completed_collective"] = counts[group][counter]
            if self.form.timing and place <= min(
                self.done[rank], self.device_stops_at.get(rank, 10**9) - 1
            ):
                entries[-1]["time_discovered_started_ns"] = START_NS + place * 1000 + 1
                entries[-1]["state"] = "completed" if place < self.done[rank] else "started"
        entries = entries[-self.form.buffer :]
        used = {name: self.groups[name] for name in names if str(names.index(name)) in status}
        return {
            "version": "2.10",
            "pg_config": {
                name: {"name": name, "desc": kind, "ranks": str(ranks)}
                for name, (kind, ranks) in used.items()
            },
            "pg_status": status,
            "entries": [e for e in entries if not (self.form.only_open and e["retired"])],
        }

    def write(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for rank in self.ranks:
            dump = self.dump_of(rank)
            if self.form.as_json:
                for own in dump["pg_status"].values():
                    own.update({key: str(count) for key, count in own.items()})
                data = json.dumps(dump, sort_keys=True).encode()
            else:
                data = pickle.dumps(dump, protocol=2 + rank % 4)
            (folder / f"nccl_trace_rank_{rank}").write_bytes(data)


def write_large_job(folder: Path, ranks: int, entries: int, culprit: int) -> None:
    """Groups of eight ranks, and the whole job. Ranks whose dumps are equal share one file."""
    folder.mkdir(exist_ok=True)
    world = {"name": "0", "desc": "default_pg", "ranks": str(list(range(ranks)))}
    calls, counts = [], {True: 0, False: 0}
    for place in range(entries):
        in_world = (entries - place) % 10 == 1
        call = entry("all_reduce", "0", "default_pg", 1, frames_at(40))
        if not in_world:
            call = entry("all_reduce", "NAMEXXXX", "tp", 4096, frames_at(10 + place % 10))
        number = counts[in_world] = counts[in_world] + 1
        call.update(record_id=place, pg_id=0 if in_world else 1, is_p2p=False, p2p_seq_id=0)
        call.update(collective_seq_id=number, op_id=number, time_created_ns=START_NS + place * 1000)
        calls.append(call)
    finished = [{**call, "state": "completed", "retired": True} for call in calls]
    # The culprit has not come to its group's last call, and all other groups wait for that one.
    forms = {
        "culprit": finished[:-2],
        "partner": finished[:-2] + calls[-2:],
        "other": finished[:-1] + calls[-1:],
    }
    members = "M" * 80
    own = {"name": "NAMEXXXX", "desc": "tp", "ranks": members}
    config = {"0": world, "NAMEXXXX": own}
    pickles = {
        form: pickle.dumps({"version": "2.10", "pg_config": config, "entries": kept}, protocol=2)
        for form, kept in forms.items()
    }
    written: dict[tuple[str, int], Path] = {}
    for rank in range(ranks):
        form = "culprit" if rank == culprit else "partner" if rank // 8 == culprit // 8 else "other"
        path, first = folder / f"rank_{rank}", rank // 8 * 8
        if (form, first) in written:
            path.hardlink_to(written[form, first])
            continue
        listed = str(list(range(first, first + 8))).ljust(len(members))
        data = pickles[form].replace(b"NAMEXXXX", b"%08d" % (1 + rank // 8))
        path.write_bytes(data.replace(members.encode(), listed.encode()))
        written[form, first] = path


def random_job(draw: random.Random) -> MadeUpJob:
    batches = draw.random() < 0.5
    form = Format(
        buffer=draw.choice([2000, 2000, 100, 60]),
        only_open=draw.random() < 0.25,
        timing=draw.random() < 0.25,
        frames=draw.random() < 0.7,
        as_json=draw.random() < 0.3,
        batches=batches,
        batches_count_as_collectives=batches and draw.random() < 0.25,
    )
    tp, pp, dp = draw.choice([(2, 2, 2), (4, 1, 2), (1, 4, 2), (2, 3, 1), (1, 1, 4), (4, 2, 1)])
    return MadeUpJob(tp, pp, dp, 12, form)


def plant(job: MadeUpJob, fault: str, draw: random.Random) -> int:
    """Returns the rank at fault."""
    rank = draw.choice(job.ranks)
    program = job.programs[rank]
    places = range(len(program) // 4, len(program) * 3 // 4)
    if fault in ("skips", "resizes", "network"):
        place = draw.choice([place for place in places if program[place][0].peer < 0])
    else:
        place = draw.choice(places)
    if fault == "host_stops":
        job.host_stops_at[rank] = place
    elif fault == "device_stops":
        job.device_stops_at[rank] = place
    elif fault == "skips":
        del program[place]
    elif fault == "resizes":
        program[place] = (replace(program[place][0], size=77),)
    elif fault == "network":
        job.broken_group = program[place][0].group, place
    job.play(draw)
    return rank
