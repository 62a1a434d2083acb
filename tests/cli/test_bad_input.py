"""Each gets one clear message, before anything is timed or written."""

from pathlib import Path

import pytest
from harness import OVERLAP, execute, messages, overlap

CPU = ("--backend", "cpu")


def assert_refused(done, words):
    (message,) = messages(done)
    assert words in message
    assert done.stdout == ""
    assert not Path("overlap-runs").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("run", "-c", "all_redcue"), "Did you mean all_reduce?"),
        (("run", "--comms-numel", 0), "--comms-numel must be at least 1"),
        (("run", "--comms-numel", "2^64"), "too large"),
        (("run", "--comms-numel", 1, "-c", "scatter"), "at least 2"),
        (("run", "--seq-len", "2^30", "--d-model", "2^30"), "too large"),
        (("run", "--comms-numel", "2^44"), "needs 64.0 TiB but its host has"),
        (("run", "--base-dir", "/proc/nowhere"), "cannot make a folder in /proc/nowhere"),
        (("run", "--layer", 3), "Did you mean --layers?"),
        (("run", "--dtype", "int8"), "only bandwidth takes int8"),
        (("run", "--nccl-max-ctas", 4), "is for the cuda back end"),
        (("run", "--loopback"), "--loopback is for one rank"),
        (("run", "--cuda-graph"), "is for the cuda back end"),
        (("run", "--group-size", 3), "does not divide"),
        (("run", "--ranks", 4), "the launcher started 2"),
        (("bandwidth", "reduce", "-b", "2M", "-e", "1M"), "is above -e"),
        (("bandwidth", "reduce", "-r", 2), "the ranks are 0 to 1"),
        (("bandwidth", "reduce", "-g", 8), "a process per GPU"),
        (("bandwidth", "reduce", "-y", 1), "-y (--stream-null) can only be 0"),
        (("bandwidth", "reduce", "-G", 2, "-z", 1), "-z cannot go with -G"),
        (("bandwidth", "reduce", "-J", "out.csv"), "must end in .json"),
        (("bandwidth", "reduce", "--pairs"), "at least 2 hosts"),
    ],
)
def test_under_mpirun(arguments, words):
    assert_refused(overlap(*arguments, *CPU, prefix=("mpirun", "-n", 2), status=2), words)


@pytest.mark.parametrize("command", [("run",), ("tune",), ("bandwidth", "reduce")])
def test_one_rank(command):
    done = overlap(*command, *CPU, status=2)
    assert_refused(done, "at least 2 ranks")
    assert ("--loopback" in done.stderr) == (command[0] != "bandwidth")


def test_loopback_takes_only_sendrecv():
    done = overlap("run", "--loopback", "-c", "all_reduce", *CPU, status=2)
    assert_refused(done, "all_reduce is only a copy")


@pytest.mark.parametrize(
    ("other", "words"), [(2, "All ranks need the same arguments"), ("x", "'x' is not a size")]
)
def test_ranks_with_different_arguments(other, words):
    program = (OVERLAP, "run", *CPU, "--layers")
    done = execute("mpirun", "-n", 2, *program, 1, ":", "-n", 1, *program, other, status=2)
    assert_refused(done, words)
    assert messages(done)[0].startswith("overlap: rank 2 (")


def test_cuda_where_it_cannot_run():
    if Path("/dev/nvidiactl").exists():
        pytest.skip("this host has a driver")
    assert_refused(
        overlap("run", "--ranks", 2, "--backend", "cuda", status=2), "cuda back end cannot"
    )


def test_auto_does_not_pass_over_a_gpu():
    script = """gpu=/sys/bus/pci/devices/gpu; mount -t tmpfs none ${gpu%/*} && mkdir $gpu &&
        echo 0x10de >$gpu/vendor && echo 0x030200 >$gpu/class && exec "$@" """
    prefix = ("unshare", "-m", "sh", "-c", script, "-")
    if Path("/dev/nvidiactl").exists() or execute(*prefix, "true", status=None).returncode != 0:
        pytest.skip("cannot pretend to have a GPU here")
    done = overlap("run", "--ranks", 2, prefix=prefix, status=2)
    assert_refused(done, "the job has an NVIDIA GPU, but the cuda back end cannot run")
