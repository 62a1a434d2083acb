"""`record`'s watch over real gloo jobs that hang, die or turn slow."""

import json
import re
import shlex
import signal
import struct
from pathlib import Path

import psutil
import pytest
from harness import OVERLAP, ROOT, beside_pytorch, overlap, results, saved_results
from processes import alive, outcome, started, wait_for

JOB = ROOT / "benchmarks" / "watched_job.py"
GLOO = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1}
UNTRACED = ("--skip", 10**6)


def job(*arguments):
    return "--", beside_pytorch("python"), JOB, *arguments


def record(*words, status):
    return json.loads(overlap("record", "--json", *words, env=GLOO, status=status).stdout)


def source_line(hang):
    file, line = re.match(r"(.*?):(\d+) in ", hang["source"]).groups()
    return Path(file).read_text().splitlines()[int(line) - 1]


def test_the_manuals_example_names_the_rank_and_its_line():
    Path("examples").symlink_to(ROOT / "examples")
    command = re.search(r"^\$ overlap (record .*)", (ROOT / "docs/hangs.md").read_text(), re.M)[1]
    torchrun = f"{beside_pytorch('torchrun')} --master-addr 127.0.0.1"
    done = overlap(*shlex.split(command.replace("torchrun", torchrun)), env=GLOO, status=1)
    assert "hung the job: it never arrived at all_reduce" in done.stdout
    hang = saved_results()["hang"]
    assert re.search(r"Rank 1 \(.*?\) is at \S*train.py:", hang["text"])
    assert hang["culprits"] == [1] and "its worker has died" in source_line(hang)
    assert results("analyze", "overlap-runs")["hang"] == hang


@pytest.mark.parametrize(
    ("arguments", "reason", "line"),
    [
        (("dies", "--rank", 3, "--call", 3), "never_arrived", None),
        pytest.param(
            ("skips", "--rank", 1, "--timeout", 1), "mismatch", "all_reduce", marks=pytest.mark.long
        ),
        (("larger", "--rank", 2, "--step", 0), "mismatch", "all_reduce"),
        pytest.param(
            ("holds_gil", "--rank", 0, "--timeout", 1),
            "never_arrived",
            "sleep",
            marks=pytest.mark.long,
        ),
        pytest.param(
            ("raises", "--rank", 2), "never_arrived", "a bad batch", marks=pytest.mark.long
        ),
        (("sleeps", "--rank", 1, "--pipeline", "--timeout", 1), "never_arrived", "time.sleep"),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_a_fault_in_the_warm_up_gives_the_culprit_alone(arguments, reason, line):
    hang = record(*job(*arguments), status=1)["hang"]
    assert (hang["culprits"], hang["reason"]) == ([arguments[2]], reason), hang["text"]
    assert line is None or line in source_line(hang)
    assert arguments[0] != "dies" or "If gloo aborted it (SIGABRT)" in hang["text"]


@pytest.mark.long
def test_a_stall_is_told_while_the_job_lives_and_is_no_hang_once_it_goes_on():
    arguments = job("sleeps", "--rank", 2, "--seconds", 19, "--timeout", 300, "--steps", 5)
    with started(OVERLAP, "record", *UNTRACED, *arguments, env=GLOO) as running:
        wait_for(lambda: list(Path().glob("overlap-runs/*/results.json")))
        hang = wait_for(lambda: saved_results().get("hang"))
        assert hang["culprits"] == [2] and "time.sleep" in source_line(hang)
        done = outcome(running, 60)
    assert done.returncode == 0 and "the job seems to hang" in done.stderr
    assert (
        saved_results()["hang"] is None
        and results("analyze", "overlap-runs", status=2)["hang"] is None
    )


def test_the_folder_of_a_job_that_was_killed_with_record_is_enough():
    arguments = job("sleeps", "--rank", 3, "--step", 20, "--timeout", 6)
    with started(OVERLAP, "record", *arguments, env=GLOO) as running:
        wait_for(lambda: len(list(Path().glob("overlap-runs/*/dumps/gloo_rank*"))) == 4)
        notes = list(Path().glob("overlap-runs/*/dumps/*.note.json"))
        wait_for(lambda: all('"stack"' in note.read_text() for note in notes))
        family = [
            psutil.Process(running.pid),
            *psutil.Process(running.pid).children(recursive=True),
        ]
        for stop in (signal.SIGSTOP, signal.SIGKILL):
            for process in filter(alive, family):
                process.send_signal(stop)
    document = results("analyze", "overlap-runs")
    assert document["hang"]["culprits"] == [3] and len(document["cases"]) == 4
    assert document["watched"]["last_step"] == 19


def test_a_slowdown_is_placed_and_traced_and_a_sigterm_is_no_hang():
    slows = ("slows", "--rank", 2, "--step", 45, "--seconds", 0.05, "--step-seconds", 0.03)
    arguments = job(*slows, "--steps", 10**6, "--timeout", 300)
    with started(OVERLAP, "record", "--json", "--when-slower", 40, *arguments, env=GLOO) as running:
        wait_for(lambda: len(list(Path().glob("overlap-runs/*/slower-*/rank*"))) == 4)
        *_, ranks = (
            one.children() for one in psutil.Process(running.pid).children() if one.children()
        )
        for rank in ranks:
            rank.terminate()
        done = outcome(running, 60)
    document = json.loads(done.stdout)
    assert "terminated with signal SIGTERM" in done.stderr and document["hang"] is None
    slowdown = max(document["slowdowns"], key=lambda one: one["change"])
    assert abs(slowdown["step"] - 45) <= 5 and slowdown["ranks"] == [2] and slowdown["change"] > 0.4
    assert slowdown["findings"] and Path(document["directory"], slowdown["traces"]).is_dir()
    again = results("analyze", document["directory"])
    assert again["slowdowns"] == document["slowdowns"] and len(again["cases"]) == 4
    assert "Rank 2 arrives late" in " ".join(overlap("analyze", "overlap-runs").stdout.split())


def test_a_dump_imports_nothing_beside_the_job():
    """An import on the watch's thread can break one that the job is in the middle of."""
    code = """
import datetime, glob, sys, time, torch.distributed as dist
timeout = datetime.timedelta(seconds=0.4)
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1, timeout=timeout)
dist.barrier()
before = set(sys.modules)
while not glob.glob("overlap-runs/*/dumps/gloo_rank0"):
    time.sleep(0.1)
print(set(sys.modules) - before)
"""
    done = overlap("record", "--", beside_pytorch("python"), "-c", code, env=GLOO, timeout=60)
    assert done.stdout == "set()\n"


def test_the_steps_times_take_bounded_space_and_the_recent_ones_are_all_there():
    source = ROOT / "recording" / "hooks" / "overlap_hooks" / "step_log.py"
    step_log = {}
    exec(source.read_text(), step_log)
    step_log["MOST_RECORDS"] = 1024
    log = step_log["StepLog"](Path("steps"))
    for step in range(20_000):
        log.add(step, 1)
        if step % 7 == 0:
            log.write()
            assert Path("steps").stat().st_size <= 16 * 1024
    steps = [record[0] for record in struct.iter_unpack("<Ifd", Path("steps").read_bytes())]
    assert steps == sorted(set(steps)) and steps[0] == 0
    assert steps[-512:] == list(range(20_000 - 512, 20_000))
