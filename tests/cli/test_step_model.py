"""What must hold of the usual step and its critical path, whatever the job."""

import gzip
import json
import random
import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
from harness import TINY, overlap, results
from launches import FIXTURES
from made_up_jobs import COMPUTE, Job, Simulation, planted


def edited(job, edit, name="job"):
    """Saves a job with `edit(events, rank)` in place of each rank's events."""
    simulation = Simulation(job)
    for rank in simulation.ranks:
        rank.events = edit(rank.events, rank.number)
    return simulation.save(Path(name))


def renamed_steps(name):
    return lambda events, _: [
        event | {"name": re.sub(r"ProfilerStep#(\d+)", name, event["name"])} for event in events
    ]


def outline(document):
    return [(found["cause"], found.get("rank"), found["gain_ns"]) for found in document["findings"]]


@pytest.mark.parametrize("seed", range(100, 112))
def test_the_critical_path_adds_up_to_the_step_and_is_drawn_within_it(seed):
    document = results("analyze", Simulation(planted(seed)[0]).save(Path("job")))
    step = document["replays"][0]["usual_step_ns"]
    assert step in document["replays"][0]["steps_ns"]
    path = document["critical_path"]
    assert sum(entry["time_ns"] for entry in path) == pytest.approx(step, abs=2)
    assert all(entry["name"] and entry["time_ns"] >= 0 for entry in path)
    assert "not_recorded" not in [entry["category"] for entry in path]
    timeline = document["step_timeline"]
    assert sum(timeline["lanes"][0]["time_ns"]) == pytest.approx(step, abs=2)
    assert sum(place["time_ns"] for place in timeline["critical_path"]) == pytest.approx(
        step, rel=0.01
    )
    assert len({lane["rank"] for lane in timeline["lanes"][1:]}) == len(document["cases"])
    for lane in timeline["lanes"]:
        spans = list(zip(lane["start_ns"], lane["time_ns"], strict=True))
        assert all(a + time <= b + 1 for (a, time), (b, _) in pairwise(spans))
        assert spans[0][0] >= 0 and sum(spans[-1]) <= step
        assert max(lane["label"]) < len(timeline["labels"])
    assert 0 in {place["finding"] for place in timeline["places"]}


def test_the_timeline_of_many_ranks_is_bounded_and_has_the_straggler():
    job = Job(ranks=80, steps=2, layers=100, slow_rank=77, slowness=1.5)
    timeline = results("analyze", Simulation(job).save(Path("job")))["step_timeline"]
    assert timeline["ranks_left_out"] == 16
    assert sum(len(lane["label"]) for lane in timeline["lanes"]) <= 40_000
    marked = [place["lane"] for place in timeline["places"] if place["finding"] == 0]
    assert {timeline["lanes"][lane]["rank"] for lane in marked} == {77}


@pytest.mark.parametrize("seed", range(8))
def test_a_pause_in_any_step_changes_nothing_else(seed):
    draw = random.Random(seed)
    job = replace(planted(seed)[0], steps=5)
    paused, number, length = draw.randrange(job.ranks), draw.randrange(1, 5), draw.uniform(1e6, 9e6)

    class Paused(Simulation):
        def mark(self, name, starts):
            if name == f"ProfilerStep#{number}":
                rank = self.ranks[paused]
                rank.add("user_annotation", "write_samples", rank.host, rank.host + length)
                rank.host += length
            return super().mark(name, starts)

    plain = results("analyze", Simulation(job).save(Path("plain")))["findings"]
    found = results("analyze", Paused(job).save(Path("job")))["findings"]
    (pause,) = [finding for finding in found if finding["cause"] == "pause"]
    assert (pause["rank"], pause["where"]["name"]) == (paused, "write_samples")
    assert pause["step"] == f"ProfilerStep#{number}"
    assert found[0]["cause"] == plain[0]["cause"]
    assert found[0]["gain_ns"] == pytest.approx(plain[0]["gain_ns"], rel=0.03)


@pytest.mark.parametrize("name", [r"train_step_\1", "Iteration", "run_batch"])
def test_any_repeating_annotation_marks_steps(name):
    job = Job(slow_rank=1, slowness=1.3)
    marked = results("analyze", Simulation(job).save(Path("marked")))
    document = results("analyze", edited(job, renamed_steps(name)))
    assert document["replays"][0]["steps"] == job.steps
    (cause, rank, gain_ns), *others = outline(marked)
    assert outline(document) == [(cause, rank, pytest.approx(gain_ns, rel=0.01)), *others]


def test_a_pattern_chooses_the_steps():
    folder = Simulation(Job(steps=6)).save(Path("job"))
    (one,) = results("analyze", folder)["replays"]
    (two,) = results("analyze", folder, "--step-pattern", "ProfilerStep#[135]")["replays"]
    assert two["usual_step_ns"] == pytest.approx(2 * one["usual_step_ns"], rel=0.01)
    document = results("analyze", folder, "--step-pattern", "no such range")
    assert document["replays"][0]["steps"] == 0
    assert "--step-pattern" in document["warnings"][0]
    assert "(" in overlap("analyze", folder, "--step-pattern", "(", status=2).stderr


@pytest.mark.parametrize("seed", range(12))
def test_the_path_adds_up_though_records_are_lost_or_misplaced(seed):
    draw = random.Random(seed)

    def damaged(events, _):
        kept = [event for event in events if draw.random() > draw.choice([0.02, 0.4])]
        for event in draw.sample(kept, len(kept) // 10):
            event[draw.choice(["ts", "dur"])] += draw.expovariate(1 / 3000)
        return kept

    document = results("analyze", edited(planted(seed)[0], damaged))
    step = document["replays"][0]["usual_step_ns"]
    assert sum(entry["time_ns"] for entry in document["critical_path"]) == pytest.approx(
        step, abs=2
    )
    assert all(0 <= found["gain_ns"] <= step for found in document["findings"])


def test_the_order_of_events_changes_nothing():
    job = planted(1)[0]
    shuffled = edited(job, lambda events, rank: random.Random(rank).sample(events, len(events)))
    in_order = Simulation(job).save(Path("in order"))
    assert outline(results("analyze", shuffled)) == outline(results("analyze", in_order))


def test_a_finding_has_the_users_line_where_the_trace_has_stacks():
    def with_stacks(events, _):
        loads = [event for event in events if "DataLoader" in event["name"]]
        frames = [
            "train.py(88): read_batch",
            "torch/serialization.py(12): load",
            "re/__init__.py(9): sub",
        ]
        return events + [
            load
            | {"cat": "python_function", "name": name, "ts": load["ts"] + i, "dur": 29e3 - 2 * i}
            for load in loads
            for i, name in enumerate(frames, 1)
        ]

    folder = edited(Job(input_us=30000), with_stacks)
    first = results("analyze", folder)["findings"][0]
    assert (first["reason"], first["where"]["source"]) == ("input", "train.py:88")
    assert "num_workers" in first["change"]
    assert "(read_batch at train.py:88)" in overlap("analyze", folder).stdout


def test_code_that_only_the_slow_rank_runs_is_named_by_its_outermost_function():
    def with_stacks(events, rank):
        loads = [event for event in events if "DataLoader" in event["name"]]
        frames = [loads[0] | {"name": "train.py(1): main", "ts": 0, "dur": 1e7}]
        for i, name in enumerate(
            ["train.py(40): sample"] * (rank == 2) + ["model.py(7): embed"], 1
        ):
            frames += [
                e | {"name": name, "ts": e["ts"] + i, "dur": e["dur"] - 2 * i} for e in loads
            ]
        return events + [frame | {"cat": "python_function"} for frame in frames]

    folder = edited(Job(slow_rank=2, slow_input_us=30000), with_stacks)
    where = results("analyze", folder)["findings"][0]["where"]
    assert (where["function"], where["source"]) == ("sample", "train.py:40")
    assert where["time_ns"] == pytest.approx(30e6, rel=0.01)


@pytest.mark.parametrize(("shared_us", "cause"), [(2000, "straggler"), (30000, "host_bound")])
def test_input_that_all_ranks_wait_for_is_one_cause_though_one_waits_longer(shared_us, cause):
    job = Job(input_us=shared_us, slow_input_us=30000)
    first, *others = results("analyze", Simulation(job).save(Path("job")))["findings"]
    assert (first["cause"], first["reason"]) == (cause, "input")
    assert first["gain_ns"] == pytest.approx(30e6 + shared_us * 1e3 * (cause != "straggler"), 0.02)
    assert all(other["gain_ns"] < 3e6 for other in others)


def test_ranks_that_wait_for_a_slow_one_in_an_unrecorded_call_do_not_hide_its_gain():
    class WithBarrier(Simulation):
        def mark(self, name, starts):
            if name == "backward":
                done = max(rank.free[COMPUTE] for rank in self.ranks)
                for rank in self.ranks:
                    rank.add("cuda_runtime", "cudaStreamSynchronize", rank.host, rank.free[COMPUTE])
                    rank.host = done + 5
            return super().mark(name, starts)

        def layers(self, backward):
            for _ in range(self.job.layers):
                self.gemm()
            if not backward:
                self.wait(COMPUTE, self.collective("allreduce"))

    job = Job(slow_rank=1, slowness=2)
    slow = WithBarrier(job)
    first = results("analyze", slow.save(Path("job")))["findings"][0]
    assert (first["cause"], first["rank"]) == ("straggler", 1)
    gain_ns = slow.step_ns - WithBarrier(replace(job, slowness=1)).step_ns
    assert first["gain_ns"] == pytest.approx(gain_ns, rel=0.03)
    assert "ranks 0, 2, 3 is taken as waiting" in first["caveat"]


def test_ranks_that_take_turns_at_being_slow_are_no_stragglers():
    class InTurn(Simulation):
        def step(self, number):
            self.job = replace(self.job, slow_rank=number)
            super().step(number)

    uneven = InTurn(Job(slowness=1.4))
    (found,) = results("analyze", uneven.save(Path("job")))["findings"]
    assert found["cause"] == "uneven_arrival"
    even = Simulation(Job(gemm_us=1.1 * Job.gemm_us))
    assert found["gain_ns"] == pytest.approx(uneven.step_ns - even.step_ns, rel=0.05)


@pytest.mark.parametrize("layer", ["model.blocks.{}.attention", "layer {}"])
def test_the_layers_of_one_step_are_not_taken_for_steps(layer):
    events = []
    for number in range(12):
        place = {"ph": "X", "pid": 0, "ts": 1000 + 100 * number, "dur": 90}
        events.append(place | {"cat": "kernel", "name": "gemm", "tid": 7})
        for name in (layer.format(number), "Attention"):
            events.append(place | {"cat": "user_annotation", "name": name, "pid": 1, "tid": 1})
    Path("t.json").write_text(json.dumps(events))
    assert results("analyze", "t.json")["replays"][0]["steps"] == 0


@pytest.mark.parametrize(
    ("annotation", "advice"), [("write_logs", "Move that code"), ("forward", "Python's stacks")]
)
def test_only_the_users_own_code_is_told_to_leave_the_step(annotation, advice):
    def renamed(events, _):
        return [e | {"name": annotation} if "DataLoader" in e["name"] else e for e in events]

    first = results("analyze", edited(Job(input_us=30000), renamed))["findings"][0]
    assert (first["reason"], first["where"]["name"]) == ("cpu_work", annotation)
    assert advice in first["advice"]


def test_the_link_is_blamed_only_with_the_traces_of_all_ranks():
    folder = Simulation(Job(transfer_us=9000)).save(Path("job"))
    assert results("analyze", folder / "rank0.json")["findings"][0]["advice"].startswith("Analyse")
    assert "all ranks" not in (results("analyze", folder)["findings"][0]["advice"] or "")


@pytest.mark.parametrize("late_us", [0, 500, 4000, 9000])
def test_a_wait_for_gloo_is_found_though_its_end_is_recorded_late(late_us):
    for rank in range(2):
        events = []
        for step in range(4):
            for category, name, thread, start, length in [
                ("user_annotation", f"ProfilerStep#{step}", 1, 0, 30000),
                ("cpu_op", "aten::mm", 1, 0, 10000),
                ("cpu_op", "c10d::allreduce_", 1, 10000, 20),
                ("user_annotation", "gloo:all_reduce", 2, 10030, 9950 + late_us * rank),
                *(("cpu_op", "aten::add_", 1, 20000 + 10 * i, 8) for i in range(1000)),
            ]:
                place = {"pid": 1, "tid": thread, "ts": 1000 + 30000 * step + start, "dur": length}
                events.append({"ph": "X", "cat": category, "name": name, **place})
        about = {"backend": "gloo", "rank": rank, "world_size": 2, "pg_config": [{"pg_size": 2}]}
        trace = {"distributedInfo": about, "host_name": "a", "traceEvents": events}
        Path(f"rank{rank}.json").write_text(json.dumps(trace))
    document = results("analyze", ".", "--comm-scale", 0.5)
    found = document["findings"][0]
    assert found["cause"] == "exposed_communication"
    assert found["gain_ns"] == pytest.approx(10e6, rel=0.02)
    assert document["what_if"]["step_ns"] == pytest.approx(25e6, rel=0.01)


@pytest.mark.parametrize("late", range(4))
def test_gloos_groups_are_told_apart_by_who_meets_whom(late):
    """Pairs reduce, and then the other pairs do. Each end is recorded up to 1 ms late."""
    draw, events, now = random.Random(late), [[] for _ in range(4)], [1000] * 4

    def add(rank, category, name, thread, start, end):
        place = {"pid": 1, "tid": thread, "ts": start, "dur": end - start}
        events[rank].append({"ph": "X", "cat": category, "name": name, **place})

    for step in range(5):
        starts = now
        for partner_bit in (1, 2):
            work = [10000 + 20000 * (rank == late and partner_bit == 1) for rank in range(4)]
            came = [start + time for start, time in zip(now, work, strict=True)]
            ends = [max(came[rank], came[rank ^ partner_bit]) + 2000 for rank in range(4)]
            for rank, end in enumerate(ends):
                add(
                    rank,
                    "cpu_op",
                    ("aten::mm", "aten::bmm")[partner_bit - 1],
                    1,
                    now[rank],
                    came[rank],
                )
                add(rank, "cpu_op", "c10d::allreduce_", 1, came[rank], came[rank] + 20)
                recorded = end + draw.uniform(0, 1000)
                add(rank, "user_annotation", "gloo:all_reduce", 2, came[rank] + 30, recorded)
            now = ends
        for rank in range(4):
            add(rank, "cpu_op", "aten::add_", 1, now[rank], now[rank] + 2000)
            add(rank, "user_annotation", f"ProfilerStep#{step}", 1, starts[rank], now[rank] + 2000)
        now = [end + 2000 for end in now]
    for rank in range(4):
        groups = [{"pg_size": 4}, {"pg_size": 2}, {"pg_size": 2}]
        about = {"backend": "gloo", "rank": rank, "world_size": 4, "pg_config": groups}
        trace = {"distributedInfo": about, "host_name": "a", "traceEvents": events[rank]}
        Path(f"rank{rank}.json").write_text(json.dumps(trace))
    document = results("analyze", ".")
    first = document["findings"][0]
    assert (first["cause"], first["rank"], document["warnings"]) == ("straggler", late, [])
    assert first["gain_ns"] == pytest.approx(20e6, rel=0.1)


@pytest.mark.parametrize(("elements", "reason"), [(4, "small_messages"), (16384, "after_backward")])
def test_messages_are_small_only_where_latency_takes_their_time(elements, reason):
    folder = Path("job")
    folder.mkdir()
    for path in (FIXTURES / "diagnosis" / "serial_reductions").iterdir():
        trace = json.loads(gzip.decompress(path.read_bytes()))
        for event in [e for e in trace["traceEvents"] if "In msg nelems" in e.get("args", {})]:
            event["args"] |= {"In msg nelems": elements, "Out msg nelems": elements}
            event["dur"] /= 2
            trace["traceEvents"].append(event | {"ts": event["ts"] + event["dur"]})
        (folder / path.stem).write_text(json.dumps(trace))
    assert results("analyze", folder)["findings"][0]["reason"] == reason


def ddp_job(bucket_us, gather_us=0):
    """A bucket after each GEMM of the backward pass, as large as its time says."""

    class Buckets(Simulation):
        def timed(self, name, time_us):
            self.job = replace(self.job, transfer_us=time_us)
            ends = self.collective(name)
            for rank in self.ranks:
                rank.events[-1]["args"] |= {"In msg nelems": 1000 * time_us}
            return ends

        def layers(self, backward):
            ends = []
            for time_us in bucket_us:
                self.gemm()
                ends = self.timed("allreduce", time_us) if backward else []
            if not backward and gather_us:
                ends = self.timed("allgather", gather_us)
            if ends:
                self.wait(COMPUTE, ends)

        def mark(self, name, starts):
            return super().mark(name.replace("forward", "DistributedDataParallel.forward"), starts)

    return results("analyze", Buckets(Job()).save(Path("job")))["findings"]


@pytest.mark.parametrize(("earlier", "splits"), [(1, True), (6, False)])
def test_a_large_last_bucket_after_many_small_ones_cannot_be_split(earlier, splits):
    found = ddp_job([200] * earlier + [9000])
    assert [finding["reason"] for finding in found] == ["bandwidth"] + ["one_bucket"] * splits
    assert ("bucket_cap_mb" in found[-1]["change"]) == splits


def test_the_users_own_collective_is_not_taken_for_ddps():
    first, second = ddp_job([1000] * 6, gather_us=5000)
    assert "all_gather" in first["text"] and "all_reduce" not in first["text"]
    assert (first["advice"], first["gain_ns"]) == (None, pytest.approx(5e6, rel=0.03))
    assert second["gain_ns"] == pytest.approx(1e6, rel=0.03)


def test_an_analysis_without_a_critical_path_is_still_compared_by_its_findings():
    old = results("analyze", Simulation(Job()).save(Path("old")))
    for key in ("critical_path", "usual_step_ns", "usual_step"):
        del old["replays"][0][key]
    Path("old.json").write_text(json.dumps(old))
    new = Simulation(Job(input_us=20000)).save(Path("new"))
    first = results("compare", "old.json", new, status=1)["findings"][0]
    assert (first["cause"], first["gain_ns"]) == ("host_bound", pytest.approx(20e6, rel=0.05))


def test_recordings_that_cannot_be_paired_are_refused():
    for side, sizes in (("old", (2, 4)), ("new", (2, 4, 6))):
        for ranks in sizes:
            Simulation(Job(ranks=ranks)).save(Path(side, str(ranks)))
    assert "cannot be paired" in overlap("compare", "old", "new", status=2).stderr


def test_the_traces_of_our_own_run_are_replayed_as_recorded():
    document = results("analyze", results("run", *TINY, "--ranks", 2)["directory"])
    (replay,) = document["replays"]
    assert replay["replayed_step_ns"] == pytest.approx(replay["recorded_step_ns"], rel=0.02)
