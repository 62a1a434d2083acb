import shutil
from pathlib import Path

import pytest
from harness import (
    BUILD,
    PLUGINS,
    ROOT,
    TINY,
    execute,
    messages,
    overlap,
    results,
    saved_results,
    trace_events,
)

CPU = ("--ranks", 2, "--backend", "cpu")
ODD = ("--plugin", PLUGINS / "libodd_plugin.so", "-c", "odd")
PAIRWISE = ("--plugin", PLUGINS / "libpairwise_all_reduce.so")


@pytest.mark.parametrize("ranks", [2, 3, 5])
def test_the_example_is_right_in_and_out_of_place(ranks):
    sweep = ("-b", 10, "-e", "1M", "-f", 100, "-n", 2, "-d", "bf16", "--backend", "cpu")
    cases = results(
        "bandwidth", "pairwise_all_reduce", "--ranks", ranks, *PAIRWISE, *sweep, "-e", "10M"
    )["cases"]
    assert [case["wrong"] for case in cases] == [0] * 8


def test_compare_sets_a_plugin_against_the_collective_that_it_is_like():
    overlap("bandwidth", "all_reduce", *CPU, "-e", "1K", "--base-dir", "old")
    overlap("bandwidth", "pairwise_all_reduce", *CPU, *PAIRWISE, "-e", "1K", "--base-dir", "new")
    for sides in (("old", "new"), ("new", "old")):
        case = results("compare", *sides, status=None)["cases"][0]
        names = {case["collective"], case["baseline_collective"]}
        assert names == {"all_reduce", "pairwise_all_reduce"} and case["change"] is not None


def test_a_plugin_is_timed_and_traced_like_ours():
    document = results("run", *CPU, *TINY, *PAIRWISE, "-c", "pairwise_all_reduce")
    assert document["cases"][0]["busbw_GBps"] == pytest.approx(
        12000 / document["cases"][0]["comm_s"] / 1e9
    )
    assert "ncclKernel_pairwise_all_reduce [MPI]" in {
        event["name"] for event in trace_events(document)
    }
    assert "pairwise_all_reduce" in overlap("list", *PAIRWISE).stdout


@pytest.mark.parametrize("way", ["corrupting", "corrupting_later"])
def test_one_corrupted_element_is_caught(way):
    done = overlap("run", *CPU, *TINY, *ODD, env={"ODD_PLUGIN": way}, status=3)
    assert "wrong data" in messages(done)[-1]
    assert "WRONG" in done.stdout
    assert saved_results()["complete"] is False


@pytest.mark.parametrize(
    ("way", "status", "words"),
    [
        ("newer", 2, "built for plug-in version 2, and this program takes version 1"),
        ("duplicate", 2, "already a collective named 'all_reduce'"),
        ("path", 2, "letters, digits and underscores"),
        ("failing", 3, "odd failed: the plug-in's own words"),
    ],
)
def test_a_bad_plugin_gets_one_message(way, status, words):
    done = overlap("run", *CPU, *TINY, *ODD, env={"ODD_PLUGIN": way}, status=status)
    (message,) = messages(done)
    assert words in message


def test_what_is_no_plugin_is_refused():
    assert "No such file" in overlap("list", "--plugin", "absent.so", status=2).stderr
    library = BUILD / "lib" / "overlap" / "liboverlap_support.so"
    assert "no overlap_plugin_entry" in overlap("list", "--plugin", library, status=2).stderr


def test_a_package_stands_alone_and_a_plugin_builds_against_it(tmp_path):
    execute("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("*.tar.gz")
    execute("tar", "xf", package)
    prefix = tmp_path / package.name.removesuffix(".tar.gz")
    program = prefix / "bin" / "overlap"
    for binary in [program, *prefix.glob("lib/overlap/*")]:
        assert f"{BUILD}/lib" not in execute("ldd", binary).stdout
    assert not list(prefix.rglob("libcudart*"))

    shutil.copytree(ROOT / "examples" / "pairwise_all_reduce", "mine")
    execute("cmake", "-S", "mine", "-B", "built", f"-DCMAKE_PREFIX_PATH={prefix}")
    execute("cmake", "--build", "built")
    plugin = Path("built/libpairwise_all_reduce.so")
    done = execute(program, "run", *CPU, *TINY, "--plugin", plugin, "-c", "pairwise_all_reduce")
    assert "correct on every rank" in done.stdout
