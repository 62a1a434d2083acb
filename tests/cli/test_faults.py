"""Real processes are killed, stopped and starved."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import (
    OVERLAP,
    PLUGINS,
    TINY,
    execute,
    messages,
    needs_two_cores,
    overlap,
    results,
    saved_results,
)
from processes import LONG_RUN, outcome, running

HOST = os.uname().nodename
# mpirun takes up to two seconds to end the ranks, and a busy machine longer.
SLACK = 8


def assert_explained(done, *words):
    (message,) = [line for line in messages(done) if " while " in line]
    for word in words:
        assert word in message
    document = saved_results()
    assert document["complete"] is False
    assert document["cases"][0]["wrong"] == 0


@pytest.mark.parametrize("victim", [0, 1, 2])
def test_a_stopped_rank_is_named(victim):
    with running(OVERLAP, *LONG_RUN, "--ranks", 3, "--timeout", 5) as (job, ranks):
        ranks[victim].suspend()
        done = outcome(job, 5 + SLACK)
    assert done.returncode == 3
    assert_explained(done, "timed out", "(all_reduce, ", f"No answer from rank {victim} ({HOST}):")


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_rank_is_named(victim):
    with running(OVERLAP, *LONG_RUN, "--ranks", 3) as (job, ranks):
        ranks[victim].kill()
        done = outcome(job, SLACK)
    assert done.returncode == 3
    assert_explained(done, "(all_reduce, ", f"No answer from rank {victim} ({HOST}):")
    assert messages(done)[-1] == "overlap: a rank was ended by signal 9 (Killed)."
    assert "-" * 40 not in done.stderr  # mpirun's banner


def test_where_mpirun_itself_fails_its_words_are_shown():
    env = {
        "OMPI_MCA_rmaps_base_mapping_policy": "nowhere",
        "PRTE_MCA_rmaps_default_mapping_policy": "nowhere",
    }
    done = overlap("doctor", "--backend", "cpu", "--ranks", 2, env=env, status=3)
    assert messages(done)[0].startswith("overlap: mpirun failed with status")
    assert "nowhere" in done.stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_job_keeps_its_finished_cases(how):
    with running(OVERLAP, *LONG_RUN, "--ranks", 2, "--json") as (job, _):
        job.send_signal(how)
        done = outcome(job, SLACK)
    assert done.returncode == 3
    assert_explained(done, "interrupted while", "(all_reduce, ")
    assert json.loads(done.stdout) == saved_results()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_under_mpirun(how):
    with running("mpirun", "-n", 2, OVERLAP, *LONG_RUN) as (job, _):
        job.send_signal(how)
        done = outcome(job, SLACK)
    assert done.returncode != 0
    assert_explained(done, "(all_reduce, ")
    assert "No answer" not in done.stderr


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_rank_is_named_under_mpirun(victim):
    with running("mpirun", "-n", 3, OVERLAP, *LONG_RUN) as (job, ranks):
        ranks[victim].kill()
        done = outcome(job, SLACK)
    assert done.returncode != 0
    assert_explained(done, f"No answer from rank {victim} ({HOST}):")


def test_a_pause_shorter_than_the_timeout_is_survived():
    with running(OVERLAP, *LONG_RUN[:-1], ",".join(["100000"] * 8), "--ranks", 2) as (job, ranks):
        ranks[1].suspend()
        with pytest.raises(subprocess.TimeoutExpired):
            job.wait(1)
        ranks[1].resume()
        assert outcome(job, 60).returncode == 0


@pytest.mark.parametrize("late", [0, 1])
def test_a_rank_that_never_starts(late):
    script = f'[ "$OMPI_COMM_WORLD_RANK" != {late} ] || exec sleep 60; exec "$@"'
    prefix = ("mpirun", "-n", 2, "sh", "-c", script, "-")
    done = overlap("run", "--timeout", 2, prefix=prefix, status=3, timeout=2 + SLACK)
    assert messages(done) == [
        "overlap: timed out (--timeout 2) while waiting for all ranks to start."
    ]


def test_a_rank_stuck_in_its_work_is_named():
    plugin = ("--plugin", PLUGINS / "libodd_plugin.so", "-c", "odd", "--timeout", 5)
    env = {"ODD_PLUGIN": "stuck"}
    done = overlap("run", "--ranks", 2, "--backend", "cpu", *TINY, *plugin, env=env, status=3)
    assert f"The others are waiting for rank 1 ({HOST})" in messages(done)[0]


def test_a_full_disk():
    script = """mkdir disk && mount -t tmpfs -o size=96k none disk || exit 77
        "$@"; status=$?; cp -r disk/overlap-runs .; exit $status"""
    prefix = ("unshare", "-m", "sh", "-c", script, "-")
    flags = ("--ranks", 2, "--base-dir", "disk/overlap-runs", "--active", 2, "--rounds", 5)
    done = execute(*prefix, OVERLAP, *LONG_RUN, *flags, status=None)
    if not Path("overlap-runs").exists():
        pytest.skip("cannot mount a small disk here")
    assert done.returncode == 3
    assert "No space left on device" in messages(done)[-1]
    assert saved_results()["complete"] is False
    assert saved_results()["cases"]
    assert not list(Path("overlap-runs").rglob(".*"))


def test_a_rank_that_computes_slowly_is_named():
    needs_two_cores()
    cores = sorted(os.sched_getaffinity(0))[:2]
    spin = ["taskset", "-c", str(cores[1]), sys.executable, "-c", "while True: pass"]
    hogs = [subprocess.Popen(spin) for _ in range(2)]
    try:
        pin = f'exec taskset -c $((OMPI_COMM_WORLD_RANK ? {cores[1]} : {cores[0]})) "$@"'
        prefix = ("mpirun", "-n", 2, "--bind-to", "none", "sh", "-c", pin, "-")
        sizes = ("--comms-numel", "1M", "--rounds", 7, "--active", 0)
        document = results("run", "--backend", "cpu", *sizes, prefix=prefix)
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()
    slowest = document["cases"][0]["slowest_rank"]
    assert (slowest["rank"], slowest["cause"]) == (1, "computes slowly")
    assert "Something else is running" in document["notices"][0]
