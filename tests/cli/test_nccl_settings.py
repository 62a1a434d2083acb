"""No result names a setting of NCCL's that did not hold. These run on the stand-ins."""

import json
from pathlib import Path

import pytest
from harness import TINY, messages, overlap, results, saved_results, standin_log, standins

CUDA = ("--ranks", 2, "--backend", "cuda")
RUN = ("run", *CUDA, *TINY)
WINDOWS = ("--register-buffers", "symmetric")
ZERO = (*WINDOWS, "--nccl-cta-policy", "zero")
EFFICIENT = ("-c", "all_gather", "--register-buffers", "local", "--nccl-cta-policy", "efficiency")
MODEL = ("--layers", 2, "--d-model", 32, "--heads", 4, "--vocab", 64, "--seq-len", 8)
STEP = ("step", "--backend", "cuda", *MODEL, "--batch-size", 1, "--steps", 1, "--rounds", 1)
SWEEP = (*CUDA, "-b", "1K", "-e", "1K", "-n", 2)


def test_what_nccl_logs_stays_out_of_the_json():
    done = overlap(*RUN, "--json", env=standins(NCCL_DEBUG="VERSION"))
    assert json.loads(done.stdout)["complete"]
    assert "NCCL version" in done.stderr


def test_as_with_nccl_tests_the_plain_table_has_what_nccl_logs():
    done = overlap("bandwidth", "all_reduce", *SWEEP, env=standins(NCCL_DEBUG="VERSION"))
    assert "NCCL version" in done.stdout


@pytest.mark.parametrize(("version", "native"), [(22809, True), (22707, False)])
def test_exchanges_are_nccls_own_where_it_has_them(version, native, tmp_path):
    env = standins(STANDIN_NCCL=version, STANDIN_LOG=tmp_path / "log")
    for name in ("all_to_all", "gather", "scatter"):
        (tmp_path / "log").write_text("")
        sweep = ("--ranks", 3, "--backend", "cuda", "-b", "3K", "-e", "3K", "-n", 1, "-r", 2)
        assert results("bandwidth", name, *sweep, env=env)["cases"][0]["wrong"] == 0
        assert ("a native exchange" in (tmp_path / "log").read_text()) == native


def test_the_copy_engines_run_no_kernel():
    names = "all_gather_into_tensor,all_to_all,gather,scatter"
    done = overlap(*RUN, "-c", names, *ZERO, env=standins())
    document = saved_results()
    assert [case["observed"] for case in document["cases"]] == [{"kernels": [], "ctas": 0}] * 4
    assert {case["wrong"] for case in document["cases"]} == {0}
    assert document["warnings"] == []
    assert "the copy engines moved the data" in done.stdout
    assert "fewer_sms" not in {case["to_change"] for case in document["cases"]}
    traces = Path(document["directory"], document["cases"][1]["traces"][0]).parent
    assert all(case["comm_ns"] > 0 for case in results("analyze", traces)["cases"])


@pytest.mark.parametrize(
    "flags",
    [EFFICIENT, (*WINDOWS, "--dtype", "fp64", "--nccl-algo", "ring")],
    ids=["policy", "fp64"],
)
def test_settings_that_do_go_together_run_without_a_warning(flags):
    assert results(*RUN, *flags, env=standins())["warnings"] == []


def test_the_kernels_that_ran_are_named_with_their_ctas():
    done = overlap(*RUN, "--nccl-max-ctas", 8, env=standins())
    document = saved_results()
    assert document["cases"][0]["observed"] == {"kernels": ["ncclDevKernel_AllReduce"], "ctas": 8}
    assert document["warnings"] == []
    assert "ncclDevKernel_AllReduce, on up to 8 CTAs" in done.stdout


@pytest.mark.parametrize(
    ("flags", "fault", "words"),
    [
        (WINDOWS, "no_peer_access", "no symmetric kernel ran for all_reduce"),
        (("-c", "all_to_all", *ZERO), "no_peer_access", "ran as ncclDevKernel_SendRecv on 32 CTAs"),
        (("-c", "all_to_all", "--nccl-max-ctas", 24), None, "32 CTAs, so --nccl-max-ctas 24 did"),
        (("--nccl-max-ctas", 4), "tuner_plugin@1", "24 CTAs, so --nccl-max-ctas 4 did not hold"),
        (("-c", "all_reduce,gather", "--nccl-algo", "ring"), None, "changes nothing for gather"),
    ],
)
def test_a_setting_that_did_not_hold_is_named_beside_the_answer(flags, fault, words):
    done = overlap(*RUN, *flags, env=standins(fault))
    document = saved_results()
    (warning,) = document["warnings"]
    assert words in warning
    assert done.stdout.startswith("WARNING")
    assert words[2:] in " ".join(done.stdout.split())
    with open(document["directory"] + "/report.html") as page:
        assert words[2:] in page.read()


def test_without_a_trace_windows_across_hosts_are_in_doubt():
    shared = ("bandwidth", "all_reduce", *SWEEP, "-R", 2)
    document = results(*shared, "--share-gpu", env=standins(STANDIN_GPUS=1))
    assert any("may only have registered locally" in text for text in document["warnings"])
    assert results(*shared, env=standins())["warnings"] == []


def test_events_in_place_of_cupti_observe_nothing():
    document = results(*RUN, *WINDOWS, env=standins("cupti_held"))
    assert document["cases"][0]["observed"] is None
    assert not any("symmetric" in text for text in document["warnings"])


@pytest.mark.parametrize(
    ("flags", "env", "words"),
    [
        ((*WINDOWS, "--nccl-algo", "ring"), {}, "before any algorithm is chosen"),
        ((*WINDOWS, "--nccl-proto", "LL"), {}, "before any algorithm is chosen"),
        (("-c", "gather", "--nccl-cta-policy", "zero"), {}, "need --register-buffers symmetric"),
        (ZERO, {}, "changes nothing for all_reduce"),
        (("-c", "all_to_all_v", *ZERO), {}, "changes nothing for all_to_all_v"),
        (("--nccl-cta-policy", "efficiency"), {}, "with --register-buffers local"),
        (("-c", "gather", *ZERO), {"STANDIN_NCCL": 22707}, "needs NCCL 2.28, and this is 2.27.7"),
        (("--nccl-cta-policy", "efficiency"), {"STANDIN_NCCL": 22605}, "needs NCCL 2.27"),
        (("-c", "gather", *ZERO), {"STANDIN_DRIVER": 12040}, "needs a driver for CUDA 12.5"),
        (("-c", "gather", *ZERO), {"NCCL_CTA_POLICY": 0}, "NCCL_CTA_POLICY is set"),
        (("--nccl-max-ctas", 4), {"NCCL_MIN_P2P_NCHANNELS": 8}, "NCCL_MIN_P2P_NCHANNELS is set"),
        (("--nccl-max-ctas", 4), {"NCCL_SYM_CTAS": 16}, "NCCL_SYM_CTAS is set"),
        (EFFICIENT, {"NCCL_ALGO": "Ring"}, "NCCL_ALGO is set"),
        (EFFICIENT, {"fault": "a100"}, "efficiency needs an NVSwitch"),
        (("-c", "gather", "--register-buffers"), {"STANDIN_NCCL": 22902}, "only in a graph"),
        (("-c", "gather", *WINDOWS, "--nccl-max-ctas", 8), {"NCCL_CTA_POLICY": 2}, "uses no CTAs"),
        (("--nccl-algo", "NVLS"), {"fault": "a100"}, "compute capability 9.0"),
        (("--gemm-dtype", "fp8"), {"fault": "a100"}, "compute capability 8.9"),
        (("--gemm-dtype", "fp8", "--d-model", 40), {}, "a multiple of 16"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused(flags, env, words):
    (message,) = messages(overlap(*RUN, *flags, env=standins(**env), status=2))
    assert words in message


def test_x_reaches_nccl_and_says_where_it_changes_nothing():
    log = standin_log("bandwidth", "alltoall_perf", *SWEEP, "-R", 2, "-x", 2)
    assert sum(line.endswith("policy 2") for line in log) == 2
    assert (saved_results()["sweep"]["cta_policy"], saved_results()["warnings"]) == (2, [])
    done = overlap("bandwidth", "alltoall_perf", *SWEEP, "-x", 2, env=standins())
    assert "# WARNING" in done.stdout
    assert "need --register-buffers symmetric" in done.stderr


def test_bandwidth_checks_the_graph_that_it_timed():
    env = standins("flipped_bit_in_graphs")
    assert results("bandwidth", "all_reduce", *SWEEP, env=env)["cases"][0]["wrong"] == 0
    done = overlap("bandwidth", "all_reduce", *SWEEP, "-G", 2, env=env, status=3)
    assert "wrong data" in messages(done)[-1]


@pytest.mark.parametrize(
    ("ranks", "layout", "groups"), [(2, "--tp 2", 1), (4, "--tp 2 --parallel fsdp", 2)]
)
def test_a_step_registers_with_every_communicator(ranks, layout, groups):
    log = standin_log(*STEP, "--ranks", ranks, *layout.split(), *WINDOWS)
    assert log.count("a window") == log.count("registered") >= ranks * groups
    document = saved_results()
    assert document["warnings"] == []
    assert any(name.startswith("ncclSym") for name in document["cases"][0]["observed"]["kernels"])


def test_a_pipeline_has_no_window_and_says_so():
    log = standin_log(*STEP, "--ranks", 2, "--pp", 2, *WINDOWS, "--active", 0)
    assert log.count("registered") >= 2
    assert "a window" not in log
    assert "registered theirs locally" in saved_results()["warnings"][0]


def test_loopback_takes_a_real_exchanges_ctas():
    alone = ("run", "--backend", "cuda", "--loopback", *TINY)
    (case,) = results(*alone, env=standins())["cases"]
    assert (case["settings"]["nccl_max_ctas"], case["observed"]["ctas"]) == (32, 32)
    (case,) = results(*alone, "--nccl-max-ctas", 64, env=standins())["cases"]
    assert case["observed"]["ctas"] == 64


def test_tune_finds_the_copy_engines_which_take_two_settings_together():
    sizes = ("-c", "all_to_all", *TINY, "--layers", 1, "--max-seconds", 15)
    done = overlap("tune", *CUDA, *sizes, env=standins("wants_copy_engines"))
    cases = saved_results()["cases"]
    assert cases[0]["recommended"]
    assert {"export NCCL_CTA_POLICY=2", "#   backend.register_mem_pool(pool, symm=True)"} <= set(
        cases[0]["advice"]
    )
    assert cases[0]["observed"] == {"kernels": [], "ctas": 0}
    (baseline,) = [case for case in cases if case["baseline"]]
    assert baseline["observed"] == {"kernels": ["ncclDevKernel_SendRecv"], "ctas": 32}
    assert "--register-buffers symmetric --nccl-cta-policy zero" in done.stdout
