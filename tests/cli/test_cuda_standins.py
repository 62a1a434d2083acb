"""Faults put into the stand-ins. They prove calls and results, never speed."""

import re
from collections import Counter

import pytest
from harness import (
    PLUGINS,
    TINY,
    messages,
    overlap,
    results,
    saved_results,
    standin_log,
    standins,
    trace_events,
)

CUDA = ("--ranks", 2, "--backend", "cuda")


def failed_checks(env, *arguments):
    done = overlap("doctor", *CUDA, "--dtype", "fp32", *arguments, env=env, status=1)
    assert "FAIL" in done.stdout
    return {c["check"]: c["detail"] for c in saved_results()["cases"] if c["status"] == "fail"}


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("dropped_wait", "stream waits"),
        ("one_queue", "two streams at once"),
        ("stretched_times", "trace times"),
        ("dropped_records", "trace times"),
        ("other_nccl@1", "library versions"),
        ("hot@1", "throttling"),
        ("no_driver", "back end"),
        ("no_causal_mask", "fused attention"),
    ],
)
def test_doctor_finds(fault, check):
    assert check in failed_checks(standins(fault))


@pytest.mark.parametrize("fault", ["wrong_count", "wrong_leading_dimension"])
def test_a_wrong_argument_gives_wrong_data(fault):
    done = overlap("run", *CUDA, *TINY, env=standins(fault), status=3)
    assert "wrong data" in messages(done)[-1]


def test_doctor_finds_one_queue_and_a_shared_gpu():
    failed = failed_checks(standins(STANDIN_GPUS=1, CUDA_DEVICE_MAX_CONNECTIONS=1))
    assert "--gpus-per-node" in failed["one GPU per rank"]
    assert "Unset it" in failed["settings"]


def test_doctor_on_one_gpu_skips_what_needs_more():
    document = results("doctor", "--backend", "cuda", env=standins(STANDIN_GPUS=1), status=None)
    status = {case["check"]: case["status"] for case in document["cases"]}
    assert (status["all_reduce"], status["launcher"]) == ("skip", "skip")
    assert status["gemm"] == status["two streams at once"] == status["trace times"] == "pass"


def test_ranks_that_disagree_on_a_count_are_caught():
    done = overlap("run", *CUDA, *TINY, env=standins("wrong_count@1"), status=3)
    assert "stand-in: ranks disagree" in done.stderr


@pytest.mark.parametrize(
    ("env", "status", "words"),
    [
        ({"fault": "no_driver"}, 2, "no NVIDIA driver is loaded"),
        ({"fault": "old_driver@1"}, 2, "the NVIDIA driver supports CUDA 11.4"),
        ({"fault": "ancient_nccl"}, 2, "libnccl.so.2 is NCCL 2.14, and 2.17 or later is needed"),
        ({"STANDIN_GPUS": 0}, 2, "no GPU is visible"),
        ({"STANDIN_GPUS": 1}, 2, "2 ranks are on one GPU"),
        ({"STANDIN_MEMORY_MIB": 16}, 2, "for NCCL, but its GPU has 16 MiB free"),
        ({"CUDA_LAUNCH_BLOCKING": 1}, 2, "nothing can overlap"),
        ({"fault": "out_of_memory@1"}, 3, "out of GPU memory"),
        ({"fault": "no_algorithm"}, 3, "cuBLASLt has no algorithm for a 16x32x32 GEMM"),
        ({"fault": "background_error@1:3"}, 3, "NCCL failed in the background: remote process"),
        ({"fault": "illegal_address@1:30"}, 3, "an illegal memory access"),
        ({"fault": "hang@1:3"}, 3, "timed out (--timeout 5) while timing"),
        ({"fault": "flipped_bit@1"}, 3, "wrong data"),
    ],
)
def test_a_fault_ends_the_job_with_one_message(env, status, words):
    timeout = 5 if "timed out" in words else 60
    done = overlap("run", *CUDA, *TINY, "--timeout", timeout, env=standins(**env), status=status)
    (message,) = messages(done)
    assert words in message
    if "@1" in env.get("fault", "") and "timed out" not in words and "wrong" not in words:
        assert "rank 1 (" in message


@pytest.mark.parametrize("fault", ["dropped_records@1", "lost_times:3"])
def test_no_figure_comes_from_an_incomplete_trace(fault):
    document = results("run", *CUDA, *TINY, env=standins(fault))
    (case,) = document["cases"]
    assert (case["trace_complete"], case["timeline_overlap"]) == (False, None)
    assert "the trace is incomplete" in document["notices"][0]


def test_where_another_tool_holds_cupti_events_stand_in():
    document = results("run", *CUDA, *TINY, env=standins("cupti_held"))
    assert document["cases"][0]["trace_source"] == "events"
    assert "another profiler holds CUPTI" in document["notices"][0]
    assert len([e for e in trace_events(document) if e.get("cat") == "kernel"]) == 8


def test_kernels_are_tied_to_their_ops():
    document = results("run", *CUDA, *TINY, "--layers", 70, "--active", 1, env=standins())
    gemms = [e for e in trace_events(document) if e["name"] == "standin_gemm_32x16x32"]
    assert [e["args"]["module"] for e in gemms] == [f"layers.{i}" for i in range(70)]


def test_each_rank_takes_the_gpu_of_its_local_rank_and_records_its_clocks():
    document = results("run", *CUDA, *TINY, env=standins("hot@1"))
    assert [device["index"] for device in document["environment"]["devices"]] == [0, 1]
    assert document["cases"][0]["conditions"] == {
        "clock_mhz": [1000, 1000],
        "memory_clock_mhz": [2000, 2000],
        "throttle_reasons": [[], ["power cap", "hardware thermal"]],
    }


def test_a_shared_gpu_is_checked_and_its_timings_are_marked():
    done = overlap("run", *CUDA, *TINY, "--share-gpu", env=standins(STANDIN_GPUS=1))
    assert "MEANINGLESS" in done.stdout
    assert len(re.findall("shared? a GPU", done.stdout + done.stderr)) == 1
    assert saved_results()["environment"]["timings_meaningful"] is False
    assert saved_results()["cases"][0]["wrong"] == 0


def test_settings_reach_nccl():
    settings = ("--nccl-max-ctas", 8, "--nccl-algo", "ring", "--nccl-proto", "LL")
    others = ("--comm-priority", "high", "--sm-target", 100)
    log = standin_log("run", *CUDA, *TINY, *settings, *others)
    assert sum("maxCTAs 8, algorithm Ring, protocol LL" in line for line in log) == 2


def test_the_stream_that_is_issued_first_holds_the_gate():
    (case,) = results("run", *CUDA, *TINY, "--order", "comm-first", env=standins())["cases"]
    assert (case["settings"]["order"], case["wrong"]) == ("comm-first", 0)


def test_a_rank_with_a_slow_host_is_named_as_late():
    (case,) = results(
        "run",
        *CUDA,
        *TINY,
        "--rounds",
        5,
        "--active",
        0,
        "--layers",
        1,
        env=standins("slow_host@1"),
    )["cases"]
    assert (case["slowest_rank"]["rank"], case["slowest_rank"]["cause"]) == (1, "arrives late")
    assert case["skew_s"] > 0.02 > case["comm_s"]


def test_a_plugin_gets_the_native_stream_and_communicator():
    plugin = ("--plugin", PLUGINS / "libnccl_plugin.so", "-c", "two_step", "--dtype", "fp32")
    document = results("run", *CUDA, *TINY, *plugin, env=standins())
    assert document["cases"][0]["wrong"] == 0
    assert "ncclDevKernel_Broadcast" in {event["name"] for event in trace_events(document)}


def test_tune_goes_on_past_a_refused_setting_and_keeps_its_communicators():
    flags = ("--layers", 1, "--max-seconds", 10, "--active", 0)
    log = standin_log("tune", *CUDA, *TINY, *flags, fault="refused_algorithm")
    cases = saved_results()["cases"]
    assert {c["settings"]["nccl_algo"] for c in cases if c["error"]} == {"Ring"}
    assert (
        min(
            case["rounds"]
            for case in cases
            if not case["error"] and not case["baseline"] and not case["speedup_interval"]
        )
        >= 10
    )
    assert [case["recommended"] for case in cases].count(True) == 1
    connected = Counter(line for line in log if line.startswith("communicator"))
    assert len(connected) >= 10
    assert set(connected.values()) == {2}  # once on each rank


def test_tune_finds_the_one_change_that_matters_and_leaves_sends_their_protocol():
    sizes = ("-c", "all_to_all", *TINY, "--layers", 1, "--max-seconds", 8)
    done = overlap("tune", *CUDA, *sizes, env=standins("wants_8_ctas"))
    cases = saved_results()["cases"]
    assert cases[0]["settings"]["nccl_max_ctas"] == 8
    assert "export NCCL_MAX_CTAS=8" in cases[0]["advice"]
    assert "export NCCL_MAX_CTAS=8" in done.stdout
    assert {(c["settings"]["nccl_algo"], c["settings"]["nccl_proto"]) for c in cases} == {
        (None, None)
    }


def test_an_algorithm_that_nccl_lacks_is_named_and_an_old_nccl_gets_a_warning():
    tree = ("run", *CUDA, *TINY, "-c", "broadcast", "--nccl-algo", "tree")
    assert "Change --nccl-algo" in messages(overlap(*tree, env=standins(), status=3))[-1]
    assert "silently runs Ring" in results(*tree, env=standins("old_nccl"))["notices"][0]


def test_nccl_conf_is_checked_and_recorded(tmp_path):
    (tmp_path / ".nccl.conf").write_text("# the site's\nNCCL_MIN_NCHANNELS=8\nNCCL_DEBUG=INFO\n")
    env = standins(HOME=tmp_path, NCCL_DEBUG="WARN")
    done = overlap("run", *CUDA, *TINY, "--nccl-max-ctas", 4, env=env, status=2)
    assert "NCCL_MIN_NCHANNELS is set" in done.stderr
    settings = results("run", *CUDA, *TINY, "--nccl-max-ctas", 8, env=env)["environment"][
        "settings"
    ]
    assert (settings["NCCL_MIN_NCHANNELS"], settings["NCCL_DEBUG"]) == ("8", "WARN")


def test_a_gpu_per_task_gets_a_warning():
    document = results("run", *CUDA, *TINY, env=standins("gpu_per_task", STANDIN_GPUS=1))
    assert "invalid device ordinal" in document["notices"][0]


@pytest.mark.parametrize("env", [{"NCCL_WORK_FIFO_BYTES": 1024}, {"NCCL_COMM_BLOCKING": 0}])
def test_many_sends_neither_fill_nccls_queue_nor_overtake_each_other(env):
    flags = ("-c", "all_to_all,all_reduce", "--chunks", 16, "--order", "comm-first")
    cases = results("run", *CUDA, *TINY, *flags, env=standins(**env))["cases"]
    assert [case["wrong"] for case in cases] == [0, 0]


def test_in_one_queue_each_sides_own_figures_are_unknown():
    document = results("run", *CUDA, *TINY, env=standins(CUDA_DEVICE_MAX_CONNECTIONS=1))
    (case,) = document["cases"]
    assert case["comm_slowdown"] is case["interference_s"] is case["busbw_under_load_GBps"] is None
    assert case["both_s"] > 0


@pytest.mark.parametrize("kind", [(), ("symmetric",)])
def test_graphs_and_registered_buffers(kind):
    flags = ("--cuda-graph", "--chunks", 2, "--register-buffers", *kind)
    log = standin_log("run", *CUDA, *TINY, *flags)
    assert {line for line in log if "graph" in line} == {"a graph of 3", "a graph of 2"}
    assert log.count("registered") == 2
    document = saved_results()
    assert document["cases"][0]["wrong"] == 0
    assert len([e for e in trace_events(document) if e.get("cat") == "kernel"]) == 2 * 5


def test_buffers_that_nccl_did_not_register_are_not_passed_off_as_registered():
    document = results(
        "run", *CUDA, *TINY, "--register-buffers", env=standins(NCCL_LOCAL_REGISTER=0)
    )
    assert "did not register" in document["warnings"][0]


@pytest.mark.parametrize("model", ["gpt2", "llama-3-8b"])
def test_attention_is_fused_only_where_it_agrees_with_the_lowered_form(model):
    sizes = ("--layers", 2, "--d-model", 64, "--heads", 8, "--vocab", 64, "--seq-len", 12)
    step = (
        "step",
        "--backend",
        "cuda",
        "--model",
        model,
        *sizes,
        "--batch-size",
        2,
        "--lr",
        0.003,
        "--active",
        0,
    )
    (fused,) = results(*step, env=standins("large_workspace"))["cases"]
    assert fused["attention_method"] == "cuDNN"
    for fault, words in [("no_attention_engine", "no kernel"), ("no_causal_mask", "output is off")]:
        document = results(*step, env=standins(fault))
        assert words in document["notices"][0]
        assert document["cases"][0]["attention_method"] != "cuDNN"
        assert document["cases"][0]["losses"] == pytest.approx(fused["losses"], rel=0.01)


def test_nccls_connections_to_peers_are_counted_before_it_runs_out_of_memory():
    # Of 64 MiB, 32 are cuBLASLt's. These buffers leave 1.25, and three peers take 0.5 each.
    flags = ("--ranks", 4, "--backend", "cuda", "-c", "all_to_all", "--comms-numel", 8_050_000)
    done = overlap("run", *flags, *TINY[:4], env=standins(STANDIN_MEMORY_MIB=64), status=2)
    assert "for NCCL, but its GPU has 64 MiB free" in messages(done)[0]


def test_long_graphs_do_not_fill_the_queue_behind_the_gate():
    flags = ("--cuda-graph", "--layers", 70, "--active", 0)
    assert results("run", *CUDA, *TINY, *flags, env=standins())["cases"][0]["wrong"] == 0


SMALL_MODEL = ("--layers", 2, "--d-model", 64, "--heads", 8, "--vocab", 64, "--seq-len", 12)
SHORT_STEP = (*SMALL_MODEL, "--batch-size", 1, "--steps", 1, "--rounds", 1)


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", *TINY, "-c", "all_reduce,broadcast"),
        ("step", *SHORT_STEP, "--parallel", "ddp", "--bucket-size", "1K,1M"),
    ],
    ids=["run", "step"],
)
def test_every_case_is_timed_before_cupti_attaches(arguments):
    # NVML is read as a case's timing ends, on each rank.
    log = standin_log(*arguments, *CUDA, "--active", 1)
    events = [line for line in log if line in ("clocks read", "CUPTI attached")]
    assert events.count("clocks read") >= 4
    assert "clocks read" not in events[events.index("CUPTI attached") :]
    assert [len(case["traces"]) for case in saved_results()["cases"]] == [2, 2]


def test_each_attention_plan_is_compiled_once():
    log = standin_log("step", "--backend", "cuda", *SHORT_STEP, "--active", 0)
    assert log.count("cuDNN compiled a plan") == 2  # forward and backward


def test_a_workspace_beyond_our_estimate_is_reserved_and_checked_beforehand():
    step = ("step", "--backend", "cuda", *SHORT_STEP, "--active", 0)
    (usual,) = results(*step, env=standins())["cases"]
    (large,) = results(*step, env=standins("large_workspace"))["cases"]
    assert large["peak_bytes"] - usual["peak_bytes"] > 31 * 2**20
    done = overlap(*step, env=standins("large_workspace", STANDIN_MEMORY_MIB=48), status=2)
    assert "its GPU has 48 MiB free" in messages(done)[0]


def test_where_cudnn_cannot_compile_its_first_reason_is_given():
    step = ("step", "--backend", "cuda", *SHORT_STEP, "--active", 0)
    (warning,) = results(*step, env=standins("no_nvrtc"))["warnings"]
    assert "(libnvrtc could not be opened)" in warning


def test_fp8_without_its_scales_is_wrong_data():
    flags = ("run", *CUDA, *TINY, "--gemm-dtype", "fp8")
    assert "wrong data" in messages(overlap(*flags, env=standins("ignored_scales"), status=3))[-1]


@pytest.mark.parametrize("ordered", [0, 1])
def test_a_hang_beside_several_communicators_names_nccls_launch_order(ordered):
    layout = ("--ranks", 4, "--tp", 2, "--parallel", "ddp", "--comm-overlap", "all")
    env = standins("hang@1:3", NCCL_LAUNCH_ORDER_IMPLICIT=ordered)
    done = overlap(
        "step", "--backend", "cuda", *layout, *SHORT_STEP, "--timeout", 8, env=env, status=3
    )
    assert "timed out" in messages(done)[-1]
    assert ("NCCL_LAUNCH_ORDER_IMPLICIT=1" in messages(done)[-1]) == (not ordered)
