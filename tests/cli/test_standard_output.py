"""Standard output holds our answer and nothing else, and a document is whole or not there."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
from harness import OVERLAP, PLUGINS, TINY, execute, messages, overlap, saved_results
from launches import long_log
from processes import first_finished_case, outcome, running, started, wait_for

ODD = ("--plugin", PLUGINS / "libodd_plugin.so")
PRINTING = {"ODD_PLUGIN": "printing"}
PRINTED = ["odd: loaded", "odd: loaded", "odd: rank 0 is called", "odd: rank 1 is called"]
SWEEP = ("-b", 8, "-e", "8K", "-f", 2, "-n", 2, "-w", 1, "--backend", "cpu")
ENDLESS = ("bandwidth", "all_reduce", *SWEEP, "-N", 0, "--json")
LAUNCHERS = {"--ranks": (OVERLAP,), "mpirun": ("mpirun", "-n", 2, OVERLAP)}


def plugins_lines(text):
    return sorted(line for line in text.splitlines() if line.startswith("odd: "))


@pytest.mark.parametrize(
    "command",
    [
        ("run", "-c", "odd", "--backend", "cpu", *TINY),
        ("run", "-c", "odd", "--backend", "cpu", *TINY, "--json"),
        ("bandwidth", "odd", *SWEEP, "--json"),
    ],
)
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_what_a_library_prints_goes_to_standard_error(launcher, command):
    done = execute(*LAUNCHERS[launcher], *command, *ODD, "--ranks", 2, env=PRINTING)
    assert "odd: " not in done.stdout
    assert all(done.stderr.count(line) == PRINTED.count(line) for line in PRINTED)
    assert "--json" not in command or json.loads(done.stdout) == saved_results()


def test_so_it_does_for_a_command_without_ranks():
    done = overlap("list", *ODD, "--json", env=PRINTING)
    assert "odd" in [case["name"] for case in json.loads(done.stdout)["cases"]]
    assert plugins_lines(done.stderr) == ["odd: loaded"]


def test_the_table_of_bandwidth_shares_standard_output_as_in_nccl_tests():
    done = overlap("bandwidth", "odd", *SWEEP, *ODD, "--ranks", 2, env=PRINTING)
    assert (plugins_lines(done.stdout), plugins_lines(done.stderr)) == (PRINTED, [])
    assert "busbw" in done.stdout


@pytest.mark.parametrize("flags", [("--csv", "/dev/stdout"), ("--csv=link",)])
def test_a_file_that_is_sent_there_still_arrives(flags):
    Path("link").symlink_to("/dev/stdout")
    assert "busbw_GBps" in overlap("report", long_log("a.log", 3), *flags).stdout


@pytest.mark.parametrize("fault", ["SIGTERM", "SIGINT", "a killed rank", "a stopped rank"])
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_long_document_is_whole_or_not_there(launcher, fault):
    with running(*LAUNCHERS[launcher], *ENDLESS, "--ranks", 2, "--timeout", 4) as (job, ranks):
        wait_for(lambda: len(first_finished_case()["cases"]) >= 200)  # more than a pipe holds
        if fault.startswith("SIG"):
            job.send_signal(signal.Signals[fault])
        else:
            ranks[1].kill() if fault == "a killed rank" else ranks[1].suspend()
        done = outcome(job, 15)
    assert done.returncode != 0
    assert [line for line in messages(done) if " while " in line]
    if launcher == "mpirun" and fault != "a stopped rank":
        assert done.stdout == ""
    elif done.stdout or fault != "a killed rank":  # Open MPI 5 leaves rank 0 only 0.2 s
        assert json.loads(done.stdout) == saved_results()


def test_a_sigcont_that_only_resumes_the_job_costs_no_document():
    with running(*LAUNCHERS["mpirun"], *ENDLESS) as (job, ranks):
        for rank in ranks:
            rank.resume()
        with pytest.raises(subprocess.TimeoutExpired):
            job.wait(0.5)
        job.send_signal(signal.SIGUSR1)  # which mpirun only hands on
        done = outcome(job, 15)
    assert json.loads(done.stdout) == saved_results()


def begun(*command):
    """A process that is blocked within its document, and the first character of that."""
    words = [str(word) for word in ("env", "--default-signal", *command, "--json")]
    process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0)
    return process, process.stdout.read(1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_waits_for_a_document_that_is_begun(number):
    process, first = begun(OVERLAP, "report", long_log("a.log", 1000))
    with process:
        process.send_signal(number)
        assert len(json.loads(first + process.stdout.read())["cases"]) == 2000
    assert process.returncode == -number


def test_so_does_the_watchdog():
    shapes = [word for size in range(1, 41) for word in ("--shape", size)]
    process, first = begun(OVERLAP, "optimizer", "--backend", "cpu", "--steps", 3, *shapes)
    with process:
        process.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1)
        assert json.loads(first + process.stdout.read()) == saved_results()


def test_a_signal_does_not_wait_for_ever_on_a_reader_that_has_stopped():
    with started(OVERLAP, "report", long_log("a.log", 1000), "--json") as process:
        process.stdout.read(1)
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM
