"""The GPU's own kernels, with their warps, barriers and shuffles, under ThreadSanitizer."""

import json
import platform

import pytest
from harness import BUILD, execute

PROGRAM = BUILD / "bin" / "kernels_on_threads"
pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="built with another sanitizer")


def on_threads(*arguments, **options):
    # An older ThreadSanitizer does not start under the wide address randomisation of newer kernels.
    return execute("setarch", platform.machine(), "-R", PROGRAM, *arguments, **options)


def programs_run(dtype, which):
    done = on_threads(dtype, which)
    assert "ThreadSanitizer" not in done.stderr
    return {row["program"]: row for row in map(json.loads, done.stdout.splitlines())}


def test_every_op_has_no_race_and_matches_the_reference():
    ran = programs_run("bf16", "all")
    assert [row["right"] for row in ran.values()] == [True] * 10
    assert ran["wide rows"]["block_barriers"] > 0
    assert ran["Llama ops"]["exchanges"] > 0


def test_whole_blocks_agree_with_the_reference_to_fp32s_precision():
    assert programs_run("fp32", "wide rows")["wide rows"]["right"]


def test_a_weakened_barrier_is_found():
    env = {"TSAN_OPTIONS": "halt_on_error=1"}
    done = on_threads("fp32", "wide rows", "weakened", env=env, status=66)
    assert "ThreadSanitizer: data race" in done.stderr
