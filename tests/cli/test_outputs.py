"""No output destroys a measurement, and no failure to write goes unsaid."""

import gzip
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import OVERLAP, TINY, execute, messages, overlap, saved_results
from launches import kernel_trace, long_log, save, sweep

FLAGS = ["--html", "--markdown", "--csv", "--xlsx", "--merge", "optimizer"]
ONE_ROW = ("--backend", "cpu", "--optimizer", "sgd", "--variant", "fused", "--dtype", "fp32")


def writing(flag, name):
    if flag == "optimizer":
        return ("optimizer", *ONE_ROW, "--shape", "8x8", "--steps", 3, "--xlsx", name)
    if flag == "--merge":
        return ("analyze", flag, name, kernel_trace("input.json"))
    return ("report", flag, name, long_log("input.log", 3))


@pytest.mark.parametrize("flag", FLAGS)
def test_a_forgotten_name_replaces_no_measurement(flag):
    log = Path(long_log("whole", 3)).read_text()
    Path("late.txt").write_text("starting\n" * 100_000 + log)
    Path("dead.out").write_text("srun: error: node07: task 0: Killed\n")
    Path("packed").write_bytes(gzip.compress(log.encode()))
    Path("cut").write_bytes(Path(kernel_trace("rank0.json.gz")).read_bytes()[:40])
    Path("link.csv").symlink_to(save("results.json", "bandwidth", sweep()))
    for name in ("whole", "late.txt", "dead.out", "packed", "cut", "rank0.json.gz", "link.csv"):
        before = Path(name).read_bytes()
        assert f"would replace {name}" in overlap(*writing(flag, name), status=2).stderr
        assert Path(name).read_bytes() == before


@pytest.mark.parametrize("flag", FLAGS[:5])
def test_yesterdays_output_is_rewritten_and_keeps_its_mode(flag):
    output = Path("out.json.gz" if flag == "--merge" else "nightly.out")
    overlap(*writing(flag, output))
    output.chmod(0o640)
    first = output.stat().st_ino
    overlap(*writing(flag, output))
    assert output.stat().st_ino != first
    assert output.stat().st_mode & 0o777 == 0o640


def test_a_merge_is_replaced_only_by_a_merge_even_where_the_pattern_matches_it():
    traces = [kernel_trace(f"{rank}.json.gz", rank=rank) for rank in (0, 1)]
    overlap("analyze", *traces, "--merge", "all.json.gz")
    overlap("analyze", *traces, "all.json.gz", "--merge", "all.json.gz")
    overlap(*writing("--csv", "all.json.gz"), status=2)


def test_output_to_a_redirected_standard_output_is_appended():
    Path("job.log").write_text("earlier\n")
    execute("sh", "-c", '"$@" >> job.log', "-", OVERLAP, *writing("--csv", "/dev/stdout"))
    text = Path("job.log").read_text()
    assert text.startswith("earlier\n") and "busbw_GBps" in text


@pytest.mark.parametrize("redirection", ["> /dev/full", ">&-"])
@pytest.mark.parametrize(
    "command",
    [("bandwidth", "all_reduce", "--backend", "cpu", "--ranks", 2, "-e", 8, "--json"), ("--help",)],
)
def test_an_answer_that_cannot_be_written_is_a_failure(command, redirection):
    done = execute("sh", "-c", f'"$@" {redirection}', "-", OVERLAP, *command, status=3)
    assert "cannot write to standard output" in messages(done)[-1]


def test_an_optimizer_launch_in_which_every_row_failed_has_failed():
    done = overlap("optimizer", *ONE_ROW, "--shape", "1000000x1000000", status=3)
    assert "every row failed" in messages(done)[-1]
    assert saved_results()["complete"] is False


def test_a_page_that_did_not_fit_on_the_disk_is_not_claimed():
    script = (
        'mkdir small && mount -t tmpfs -o size=12k none small && "$@"; s=$?; ls -AR small; exit $s'
    )
    if execute("unshare", "-m", "true", status=None).returncode != 0:
        pytest.skip("cannot mount a small disk here")
    command = ("run", "--loopback", "--backend", "cpu", *TINY, "--active", 0, "--base-dir", "small")
    done = execute("unshare", "-m", "sh", "-c", script, "-", OVERLAP, *command, status=3)
    assert "report.html: No space left" in messages(done)[-1]
    assert "(results.json)" in done.stdout
    assert "report.html" not in done.stdout.split("wrote")[1] and ".part" not in done.stdout


@pytest.mark.parametrize("flag", ["--html", "--csv", "--xlsx", "--merge"])
def test_a_file_size_limit_is_an_error_and_leaves_nothing(flag):
    inputs = kernel_trace("t.json", 500) if flag == "--merge" else long_log("a.log", 500)
    command = ("analyze" if flag == "--merge" else "report", inputs, flag, "out")
    done = overlap(*command, prefix=("prlimit", "--fsize=2000"), status=3)
    assert "cannot" in messages(done)[-1]
    assert [path.name for path in Path().iterdir()] == [inputs]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_a_merge_leaves_nothing(number):
    # The second reading of a named pipe waits for ever, with the merge begun.
    execute("mkfifo", "pipe")
    command = ["env", "--default-signal", OVERLAP, "analyze", "pipe", "--merge", "all.json"]
    with subprocess.Popen(command) as process:
        kernel_trace("pipe")
        while not list(Path().glob(".*.part")):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(number)
    assert process.returncode == -number
    assert [path.name for path in Path().iterdir()] == ["pipe"]
