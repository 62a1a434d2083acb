"""What earlier releases wrote and accepted still works."""

import json
import re
import shutil
from pathlib import Path

import pytest
from harness import SANITIZED, execute, overlap, results
from launches import FIXTURES

RELEASE = FIXTURES / "release-0.1"
COMMANDS = json.loads((RELEASE / "commands.json").read_text())
SECOND = FIXTURES / "release-0.2"
SECOND_COMMANDS = json.loads((SECOND / "commands.json").read_text())
# Which keys these have depends on the machine, or on what was measured.
VARYING = re.compile(r"environment\.(settings|versions)\.|slowest_rank\.|speedup_interval")


def key_paths(value, above=""):
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, above)}
    if not isinstance(value, dict):
        return set()
    return {
        path for key in value for path in {above + key} | key_paths(value[key], f"{above}{key}.")
    }


@pytest.mark.parametrize("command", COMMANDS)
def test_no_flag_has_gone(command):
    # Later versions of CLI11 set long flags in a column of their own, and a space after a comma.
    shown = re.sub(r", +(?=-)", ",", overlap(command, "--help-all").stdout)
    listed = re.findall(r"^(?: {2}| {10})(-\S+)", shown, re.MULTILINE)
    released = json.loads((RELEASE / "flags.json").read_text())[command].split()
    assert set(released) - set(",".join(listed).split(",")) == set()


@pytest.mark.parametrize("command", COMMANDS)
def test_no_key_has_gone(command):
    shutil.copytree(RELEASE, ".", dirs_exist_ok=True)
    shutil.copytree(FIXTURES / "traces", "traces")
    released = json.loads((RELEASE / "results" / f"{command}.json").read_text())
    gone = key_paths(released) - key_paths(results(*COMMANDS[command].split(), status=None))
    assert [path for path in gone if not VARYING.search(path)] == []


def test_its_hardware_profile_gives_the_same_step():
    shutil.copy(RELEASE / "hardware.json", ".")
    (then,) = json.loads((RELEASE / "results/estimate.json").read_text())["cases"]
    (now,) = results(*COMMANDS["estimate"].split())["cases"]
    for key in ("step_s", "exposed_s", "peak_bytes", "parameters", "matmul_flops"):
        assert now[key] == pytest.approx(then[key], rel=1e-9)


def leaves(value, above=()):
    if isinstance(value, dict | list):
        members = value.items() if isinstance(value, dict) else enumerate(value)
        return {leaf for key, member in members for leaf in leaves(member, (*above, key))}
    return {(above, value)}


@pytest.mark.parametrize("command", SECOND_COMMANDS)
def test_the_second_releases_results_open_whole(command):
    stored = SECOND / "results" / f"{command}.json"
    opened = results("report", stored, "--html", "report.html")["cases"]
    assert leaves(json.loads(stored.read_text())["cases"]) - leaves(opened) == set()
    assert "does not know" not in Path("report.html").read_text()


@pytest.mark.parametrize("command", ["estimate", "plan", "checkpoint"])
def test_the_second_releases_profile_and_trainer_predict_what_they_did(command):
    shutil.copytree(SECOND, ".", dirs_exist_ok=True)
    then = json.loads(Path(f"results/{command}.json").read_text())
    now = results(*SECOND_COMMANDS[command].split())
    assert key_paths(then) - key_paths(now) == set()
    time = "predicted_s" if command == "checkpoint" else "step_s"
    for old, new in zip(then["cases"], now["cases"], strict=True):
        assert new["peak_bytes"] == pytest.approx(old["peak_bytes"], rel=0.01)
        # Its simulator let a pipeline's host run ahead of transfers that block.
        assert new[time] == pytest.approx(old[time], rel=0.1 if old["mesh"]["pp"] > 1 else 0.02)
    if command == "checkpoint":
        return  # it did not record its trainer, so it is no baseline for this one
    compared = results("compare", f"results/{command}.json", now["directory"], status=None)
    assert None not in [case["change"] for case in compared["cases"]]


def test_the_second_releases_profile_is_saved_again_whole():
    profile = SECOND / "hardware.json"
    overlap("estimate", "--hardware", profile, "--layers", 1, "--save-profile", "again.json")
    again = json.loads(Path("again.json").read_text())
    assert leaves(json.loads(profile.read_text())) - leaves(again) == set()


@pytest.mark.skipif(SANITIZED, reason="it is built without the sanitizers")
def test_a_plugin_built_against_its_header_runs():
    source = RELEASE / "plugin" / "pairwise_all_reduce.cpp"
    flags = ("-std=c++20", "-shared", "-fPIC", "-DOMPI_SKIP_MPICXX", "-I", source.parent)
    execute("mpicxx", *flags, source, "-o", "old.so")
    sweep = ("--ranks", 3, "--backend", "cpu", "-e", "64K", "--plugin", "old.so")
    assert [
        case["wrong"] for case in results("bandwidth", "pairwise_all_reduce", *sweep)["cases"]
    ] == [0, 0]
