import json
import os
import re
from pathlib import Path

import pytest
from harness import OVERLAP, TINY, execute, needs_two_cores, overlap, results, shaped_link

CONTRACT_KEYS = """collective dtype bytes compute_s comm_s both_s hidden_share efficiency
    efficiency_interval exposed_s interference_s uncovered_s compute_slowdown comm_slowdown
    timeline_overlap tflops algbw_GBps busbw_GBps busbw_under_load_GBps tracing_overhead wrong
    traces"""
CPU = ("--ranks", 2, "--backend", "cpu")


def test_the_document_has_the_contracts_keys_and_is_the_file():
    env = {"NCCL_DEBUG": "WARN", "NCCL_SECRET_TOKEN": "x", "PRIVATE": "x"}
    command = ("run", "--backend", "cpu", *TINY, "--rounds", 5)
    document = results(*command, prefix=("mpirun", "-n", 2), env=env)
    (case,) = document["cases"]
    assert set(CONTRACT_KEYS.split()) <= set(case)
    assert (document["schema"], document["method"], document["complete"]) == (1, 1, True)
    assert (case["collective"], case["dtype"], case["bytes"]) == ("all_reduce", "bf16", 12000)
    assert case["tflops"] == pytest.approx(3 * 2 * 16 * 32 * 32 / case["compute_s"] / 1e12)
    assert case["exposed_s"] == pytest.approx(case["interference_s"] + case["uncovered_s"])
    by_rank = [rank["samples"]["both_s"] for rank in case["ranks"]]
    assert case["samples"]["both_s"] == [max(pair) for pair in zip(*by_rank, strict=True)]
    assert case["slowest_rank"]["host"] == os.uname().nodename
    settings = document["environment"]["settings"]
    assert settings["NCCL_DEBUG"] == "WARN"
    assert "x" not in settings.values()
    assert json.loads(Path(document["directory"], "results.json").read_text()) == document


def test_the_summary_is_in_plain_words_and_in_the_unit_asked_for():
    text = overlap("run", *CPU, *TINY, "--unit", "Gbit/s").stdout
    for word in ("HIDDEN", "EXPOSED", "WHY", "Gbit/s busbw", "slowest rank", "overlap-runs/"):
        assert word in text


def test_counts_are_rounded_down_to_fit_with_one_notice():
    flags = ("-c", "all_gather,all_reduce", "--comms_numel", "2^10")
    done = overlap("run", "--ranks", 3, "--backend", "cpu", *TINY[:4], "--rounds", 1, *flags)
    assert done.stderr.count("--comms-numel 1024 is rounded down to 1023") == 1
    assert re.search(r"^all_gather, 2.00 KiB .*\nall_reduce, 2 KiB", done.stdout, re.M)


def test_each_launch_gets_a_new_folder():
    overlap("run", *CPU, *TINY, "--launches", 3, "--base-dir", "a b")
    assert len(list(Path("a b").glob("*/results.json"))) == 3


def test_values_stay_finite_through_many_fp16_layers():
    document = results("run", *CPU, *TINY, "--d-model", 256, "--layers", 200, "--dtype", "half")
    assert document["cases"][0]["wrong"] == 0


def test_gemms_wider_than_a_tile_are_right():
    shape = ("--seq-len", 1030, "--d-model", 1100, "--layers", 1, "--rounds", 1, "--active", 0)
    document = results("run", *CPU, "--comms-numel", "4M", *shape, "--dtype", "fp16")
    assert document["cases"][0]["wrong"] == 0


@pytest.mark.parametrize("wait", ["spin", "yield", "blocking"])
def test_each_way_of_waiting_is_recorded(wait):
    (case,) = results("run", *CPU, *TINY, "--wait", wait)["cases"]
    assert (case["settings"]["wait"], case["wrong"]) == (wait, 0)


def test_on_a_link_of_known_rate_busbw_is_the_links_and_the_collective_hides():
    needs_two_cores()
    sizes = ("--comms-numel", "256K", "--seq-len", 512, "--rounds", 11)
    (case,) = results("run", *CPU, *sizes, prefix=shaped_link(100))["cases"]
    assert case["busbw_GBps"] == pytest.approx(100e6 / 8 / 2 / 1e9, rel=0.2)
    assert case["busbw_under_load_GBps"] == pytest.approx(100e6 / 8 / 2 / 1e9, rel=0.35)
    assert case["efficiency_interval"][1] > 0.6


def test_32_ranks_give_32_traces():
    document = results("run", "--ranks", 32, "--backend", "cpu", *TINY, "--comms-numel", 64)
    assert {case["wrong"] for case in document["cases"]} == {0}
    assert len(document["cases"][0]["ranks"]) == len(document["cases"][0]["traces"]) == 32


def test_list_shows_the_collectives_and_back_ends():
    cases = results("list")["cases"]
    assert len([case for case in cases if case["kind"] == "collective"]) == 12
    assert {case["name"] for case in cases if case["kind"] == "backend"} == {"cpu", "cuda", "xpu"}


def test_every_commands_help_ends_with_an_example():
    commands = re.findall(r"^  (\w+)  ", overlap("--help").stdout, re.M)
    assert {"run", "bandwidth", "list"} <= set(commands)
    for command in commands:
        lines = overlap(command, "--help").stdout.splitlines()
        assert lines[-2] == "Example:"
        assert f"overlap {command}" in lines[-1]


def test_progress_shows_on_a_terminal_and_nowhere_else():
    command = " ".join(map(str, (OVERLAP, "run", *CPU, *TINY)))
    assert "2 rounds\r" in execute("script", "-qec", command, "/dev/null").stdout.replace(
        "\n", "\r"
    )
    assert "\x1b" not in overlap("run", *CPU, *TINY).stderr
