"""Job scripts and logs that were written for, or by, nccl-tests."""

import json
import re
import signal
import subprocess
from pathlib import Path

import pytest
from harness import (
    BUILD,
    OVERLAP,
    environment,
    execute,
    overlap,
    results,
    saved_results,
    standin_log,
)
from launches import FIXTURES

LOGS = FIXTURES / "cluster"
SMALL = ("--backend", "cpu", "-b1K", "-e", "1K", "-n", 3)


def rows_of(text):
    return [line.split() for line in text.splitlines() if not line.startswith("#")]


def test_a_link_with_every_flag_at_its_default_and_g_for_ranks():
    flags = """--nthreads 1 --ngpus 2 --minbytes 1M --maxbytes 1M --stepbytes 1M --op sum
        --datatype float --root 0 --iters 20 --warmup_iters 5 --agg_iters 1 --average 1
        --parallel_init 0 --check 1 --blocking 0 --cudagraph 0 --run_cycles 1 --stream_null 0
        --report_cputime 0 --local_register 0 -T 0 -S 0 -x 0 -D 0 -V 16 -M 0 -u 0 -I 0 -K 0
        --backend cpu"""
    done = execute(BUILD / "libexec/nccl-tests/all_reduce_perf_mpi", *flags.split())
    assert len(rows_of(done.stdout)) == 1
    assert (saved_results()["environment"]["ranks"], saved_results()["sweep"]["iterations"]) == (
        2,
        20,
    )


def test_under_a_launcher_g_gets_the_line_that_does_the_same():
    done = overlap(
        "bandwidth",
        "all_reduce",
        "-g2",
        *SMALL,
        "--nthreads",
        1,
        prefix=("mpirun", "-n", 2),
        status=2,
    )
    (line,) = re.findall(r"^  (mpirun .*)", done.stderr, re.MULTILINE)
    assert line == "mpirun -n 4 --map-by ppr:4:node overlap bandwidth all_reduce " + " ".join(
        map(str, SMALL)
    )
    assert (
        "only one of them" in overlap("bandwidth", "reduce", "-g2", "--ranks", 3, status=2).stderr
    )


def test_cycles_timestamps_and_cpu_times_are_printed_and_read_back():
    done = overlap(
        "bandwidth", "alltoall_perf", "-g", 2, *SMALL, "-N", 2, "-S", 1, "-C", 1, "-R", 1, "-z", 3
    )
    assert "-R changes nothing" in done.stderr
    assert re.search(r"cputime.*cputime.*timestamp", done.stdout)
    cases = saved_results()["cases"]
    assert [case["cycle"] for case in cases] == [1, 1, 2, 2]
    assert [" ".join(row[-2:]) for row in rows_of(done.stdout)] == [
        c["timestamp"] for c in cases[1::2]
    ]
    assert all(0 < case["cpu_time_s"] <= case["time_s"] for case in cases)
    Path("a.log").write_text(done.stdout)
    (launch,) = results("report", "a.log")["launches"]
    assert (launch["sweep"]["blocking"], launch["sweep"]["registered"]) == (3, 1)


def test_zero_cycles_go_on_until_the_job_is_stopped():
    command = [str(word) for word in (OVERLAP, "bandwidth", "reduce", "-g2", *SMALL, "-N", 0)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment()) as job:
        rows = (line for line in job.stdout if not line.startswith("#"))
        assert len([next(rows) for _ in range(5)]) == 5
        job.send_signal(signal.SIGINT)
        job.communicate(timeout=60)
    assert saved_results()["cases"][-1]["cycle"] >= 5
    overlap("report", "overlap-runs", "--check", "--min-busbw", 1e-9)


@pytest.mark.parametrize("name", ["all_reduce", "alltoall"])
@pytest.mark.parametrize("flags", [("-m", 3, "-z", 1), ("-z", 2), ("-G", 2, "-m", 2), ("-R", 2)])
def test_every_pace_gives_right_data(on_backend, name, flags):
    document = on_backend("bandwidth", name, "-g2", "-e", "4K", "-n", 3, *flags)
    assert document["cases"][0]["wrong"] == 0


def test_on_cuda_the_graph_holds_every_iteration_and_buffers_are_registered():
    flags = ("-g2", "-e", "4K", "-n", 5, "-G", 2, "-R", 1, "--backend", "cuda")
    log = standin_log("bandwidth", "all_reduce", *flags)
    # On two ranks, out of place and in place.
    assert (log.count("a graph of 5"), log.count("registered")) == (2 * 4, 4)


def test_json_output_is_nccl_tests_and_replaces_nothing():
    Path("out.json").write_text("mine")
    env = {"NCCL_ALGO": "Ring", "HF_TOKEN": "private"}
    overlap("bandwidth", "all_gather_perf", "-g2", *SMALL, "-J", "out.json", env=env)
    assert Path("out.json").read_text() == "mine"
    text = Path("out.json.0").read_text()
    output, own = json.loads(text), saved_results()["cases"]
    assert "NCCL_ALGO=Ring" in output["env"] and "private" not in text
    assert output["results"][0]["in_place"]["time"] == pytest.approx(own[1]["time_s"] * 1e6)
    assert output["out_of_bounds"] == {"count": 0, "okay": "true"}
    assert results("compare", "out.json.0", "overlap-runs")["verdict"] == "same"
    assert len(results("report", "out.json.0", "overlap-runs")["launches"]) == 1


@pytest.mark.parametrize(
    ("env", "groups"),
    [
        ({"NCCL_TESTS_SPLIT_MASK": "0x1", "NCCL_TESTS_SPLIT": "DIV 2"}, [0, 1, 0, 1]),
        ({"NCCL_TESTS_SPLIT": "div 2"}, [0, 0, 1, 1]),
        ({"NCCL_TESTS_SPLIT_MASK": "0x0"}, [0, 0, 0, 0]),
    ],
)
def test_a_split_job_measures_its_groups(env, groups):
    text = overlap("bandwidth", "all_reduce_perf", "--ranks", 4, *SMALL, env=env).stdout
    assert [int(group) for group in re.findall(r"Group +(\d+)", text)] == groups
    size = groups.count(0)
    Path("a.log").write_text(text)
    for case in (saved_results()["cases"][0], results("report", "a.log")["cases"][0]):
        assert (case["group_size"], case["wrong"]) == (size, 0)
        assert case["busbw_GBps"] == pytest.approx(
            case["algbw_GBps"] * 2 * (size - 1) / size, rel=0.03
        )


@pytest.mark.parametrize(
    ("least", "status", "word"), [("0.000001", 0, "OK"), ("9000", 1, "FAILED")]
)
def test_the_least_bandwidth(least, status, word):
    done = overlap(
        "bandwidth", "reduce", "-g2", *SMALL, env={"NCCL_TESTS_MIN_BW": least}, status=status
    )
    assert re.search(rf"# Avg bus bandwidth +: \S+ {word}\n", done.stdout)


def test_runs_that_wrote_at_once_are_untangled():
    log = LOGS / "concurrent_a.log"
    document = results("report", log, "--collective", "all_reduce")
    jobs = [
        (one["environment"]["hosts"], one["environment"]["ranks"]) for one in document["launches"]
    ]
    assert document["complete"] and jobs == [(["nodeA00"], 4), (["nodeB00"], 4)]
    assert [case["launch"] for case in document["cases"]] == [0] * 6 + [1] * 6
    text = " ".join(overlap("report", log).stdout.split())
    assert "rank 0 appears twice" in text and "nothing crossed the network" in text


def test_other_layouts():
    hydra = results("report", LOGS / "hydra_a.log")["cases"]
    assert (len(hydra), hydra[4]["busbw_GBps"]) == (6, 435.47)
    bare = results("report", LOGS / "bare_all_reduce_a.log")
    assert (bare["cases"][0]["collective"], bare["environment"]["ranks"]) == ("all_reduce", 16)
    document = results("report", LOGS / "mscclpp.log", "--collective", "all_reduce")
    (case,) = document["cases"]
    assert (document["complete"], case["in_place"], case["busbw_GBps"]) == (True, True, 70)
    assert (
        "one rank, so nothing was communicated" in overlap("report", LOGS / "one_rank.log").stdout
    )


def test_a_split_log_gives_the_links_that_the_whole_job_would():
    job = ("--model", "llama-3-8b", "--hardware", "h100", "--parallel", "fsdp", "--world-size", 16)

    def predict(log):
        return results("estimate", *job, "--seq-len", 8192, "--batch-size", 1, "--links", log)[
            "cases"
        ][0]

    split, whole = predict(LOGS / "split_links_a.log"), predict(LOGS / "split_links_a_unsplit.log")
    assert split["comm_s"] == pytest.approx(whole["comm_s"], rel=0.03)
    # Groups that never left a host say nothing of the network.
    text = (LOGS / "split_links_a.log").read_text()
    Path("a.log").write_text(
        re.sub(r"Rank +(\d+) Group +\d+", lambda m: f"Rank {m[1]} Group {int(m[1]) // 2}", text)
    )
    assert any("the network is not measured" in line for line in predict("a.log")["assumptions"])
