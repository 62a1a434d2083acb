"""Inputs near the limits: memory, the size of a page, and running out."""

import json
from pathlib import Path

import pytest
from harness import messages, overlap, real_memory, results
from launches import kernel_trace, long_log, save, sweep


def peak_bytes(*arguments):
    overlap(*arguments, prefix=("time", "-f", "%M", "-o", "peak"))
    return int(Path("peak").read_text()) * 1024


@real_memory
@pytest.mark.parametrize(("rows", "runs"), [(30_000, 1), (30, 1000)])
def test_a_row_takes_under_2_kB_and_the_page_stays_small(rows, runs):
    outputs = ("--json", "--html", "r.html", "--csv", "r.csv")
    least = peak_bytes("report", long_log("few.log", 3000), *outputs)
    most = peak_bytes("report", long_log("many.log", rows, runs), *outputs)
    assert (most - least) / (rows * runs - 3000) < 2000
    assert Path("r.html").stat().st_size < 2 * 2**20
    assert len(Path("r.csv").read_text().splitlines()) == 1 + 2 * rows * runs


@pytest.mark.parametrize("runs", [1, 2])
def test_a_thinned_chart_keeps_the_one_dip_and_the_one_peak(runs):
    done = overlap("report", long_log("a.log", 5000, runs), "--html", "r.html")
    assert "reaches 20.0 GB/s" in done.stdout
    assert ": 1.25 GB/s busbw" in Path("r.html").read_text()
    assert runs == 2 or "(9761 more)" in done.stdout


@real_memory
@pytest.mark.parametrize("command", ["report", "analyze"])
def test_running_out_of_memory_is_a_failed_run(command):
    path = long_log("a.log", 100_000) if command == "report" else kernel_trace("t.json", 600_000)
    for mebibytes in (48, 64, 96):
        limit = ("prlimit", f"--data={mebibytes * 2**20}")
        done = overlap(command, path, "--json", prefix=limit, status=None)
        assert done.returncode == 3 or (command, mebibytes) == ("analyze", 96)
        assert done.returncode == 0 or "memory" in messages(done)[-1]


def test_an_object_with_200_000_keys():
    """Searching it from the start for each key would take minutes."""
    keys = {f"key {i}": i for i in range(200_000)}
    save("a.json", "bandwidth", sweep(), environment=keys, more=keys)
    assert len(results("report", "a.json")["environment"]) == 200_003
    assert json.loads(overlap("compare", "a.json", "a.json", "--json").stdout)["verdict"] == "same"
