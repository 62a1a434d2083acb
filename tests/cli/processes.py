"""Starts a job in the background, to disturb it. Only processes that it started are signalled."""

import contextlib
import json
import subprocess
import time
from pathlib import Path

import psutil
from harness import environment

# Many short cases, so that some are finished and the job is still running.
LONG_RUN = (
    *("run", "--backend", "cpu", "--seq-len", 64, "--d-model", 256, "--rounds", 100, "--active", 0),
    *("--comms-numel", ",".join(str(100_000 + i) for i in range(400))),
)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def first_finished_case():
    for path in Path("overlap-runs").glob("*/results.json"):
        if (document := json.loads(path.read_text()))["cases"]:
            return document
    return None


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextlib.contextmanager
def started(*command, env=None):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    job = subprocess.Popen(
        [str(word) for word in command], env=environment(env), text=True, **pipes
    )
    try:
        yield job
    finally:
        job.kill()


@contextlib.contextmanager
def running(*command, env=None):
    """Gives the launcher and its ranks, once a case is on disk."""
    with started(*command, env=env) as job:
        devices = wait_for(first_finished_case)["environment"]["devices"]
        family = psutil.Process(job.pid).children(recursive=True)
        by_pid = {process.pid: process for process in family}
        try:
            yield job, [by_pid[device["pid"]] for device in devices]
            wait_for(lambda: not any(map(alive, family)), 5)
        finally:
            for process in filter(alive, family):
                process.kill()


def outcome(job, seconds):
    stdout, stderr = job.communicate(timeout=seconds)
    return subprocess.CompletedProcess(job.args, job.returncode, stdout, stderr)
