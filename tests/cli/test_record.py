"""`record` on real PyTorch jobs, and on jobs that are none."""

import gzip
import json
import os
import re
import shutil
import signal
import sys
import textwrap
from pathlib import Path

import psutil
import pytest
from harness import (
    OVERLAP,
    ROOT,
    beside_pytorch,
    execute,
    messages,
    overlap,
    results,
    saved_results,
    shaped_link,
    within,
)
from processes import alive, outcome, started, wait_for

TRAIN = ROOT / "tests" / "cli" / "jobs" / "train.py"
GLOO = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1}
MEASURE = ("--measure-overlap", "--skip", 5, "--steps", 3, "--rounds", 6)
STEPS = 25
ALONE = """
import torch
torch.set_num_threads(1)
model = torch.nn.Linear(8, 8)
"""


def two_ranks(*arguments):
    return ("mpirun", "-n", 2, "--bind-to", "none", beside_pytorch("python"), TRAIN, *arguments)


def record(*words, env=None, **options):
    """The document, and the job's own output, which --json sends to standard error."""
    done = overlap("record", "--json", *words, env={**GLOO, **(env or {})}, **options)
    return json.loads(done.stdout), done.stderr


def script(text):
    Path("job.py").write_text(ALONE + textwrap.dedent(text))
    return "--", beside_pytorch("python"), "job.py"


def step_names(document):
    return [[step["name"] for step in case["steps"]] for case in document["cases"]]


@pytest.fixture(scope="module")
def unrecorded_losses(tmp_path_factory):
    """By kind of job, for those that this PyTorch can run."""
    job, folder = two_ranks(STEPS, "small_buckets", "sharded"), tmp_path_factory.mktemp("plain")
    done = execute(*job, env=GLOO, cwd=folder, status=None)
    assert done.returncode == 0 or "OVERLAP_PYTORCH" in os.environ, done.stderr
    return {line.split()[0]: line for line in done.stdout.splitlines()}


def test_overlap_is_measured_under_torchrun_and_the_losses_stay_the_same(unrecorded_losses):
    torchrun = (beside_pytorch("torchrun"), "--master-addr", "127.0.0.1", "--nproc-per-node", 2)
    document, output = record(
        *(
            *MEASURE,
            "--",
            *torchrun,
            "--rdzv-id",
            "hunter2-argument",
            TRAIN,
            STEPS,
            "small_buckets",
        ),
        prefix=shaped_link(80),
        env={"WANDB_API_KEY": "hunter2-variable", "NCCL_ODD": "hunter2-setting"},
    )
    assert unrecorded_losses["small_buckets"] in output and "is deprecated" not in output
    assert document["complete"] and document["findings"]
    assert step_names(document) == [[f"ProfilerStep#{n}" for n in (5, 6, 7)]] * 2

    # Each of two ranks sends all 99,456 gradients once, over the one link, though a late rank finds
    # some of its data there. Five of the six buckets have a pause to hide behind.
    measured = document["measured_overlap"]
    assert measured["comm_s"] >= 2 * 99_456 * 4 * 8 / 80e6 * 0.6
    assert measured["collectives"] >= 6 and measured["left_out"] == []
    assert measured["in_turn_s"] > measured["step_s"] >= 0.1
    low, high = measured["hidden_share_interval"]
    assert low <= (measured["in_turn_s"] - measured["step_s"]) / measured["comm_s"] <= high
    assert high > 0.5

    for file in filter(Path.is_file, Path(document["directory"]).rglob("*")):
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        assert b"hunter2" not in content, file
    saved = Path(document["directory"], "results.json")
    assert "collectives in turn" in overlap("report", saved).stdout
    assert results("compare", saved, saved)["verdict"] != "regression"
    assert len(results("analyze", document["directory"])["cases"]) == 2


def test_the_manuals_example_finds_the_line_to_change_and_the_change_gains():
    Path("examples").symlink_to(ROOT / "examples")
    tools = f"{OVERLAP.parent}:{beside_pytorch('torchrun').parent}:{os.environ['PATH']}"
    commands = re.findall(r"^\$ (overlap .*)", (ROOT / "docs" / "record.md").read_text(), re.M)
    before, after, change = (
        execute(*shaped_link(200), "sh", "-c", command, env={**GLOO, "PATH": tools}).stdout
        for command in commands
    )
    assert "HIDDEN" in before or "cannot be told" in before
    assert "model.no_sync()" in before and "model.no_sync()" not in after
    assert "An improvement: a step went from" in change


def test_one_bucket_hides_nothing_and_stop_ends_torchrun_without_a_traceback():
    torchrun = (beside_pytorch("torchrun"), "--master-addr", "127.0.0.1", "--nproc-per-node", 2)
    job = (*torchrun, TRAIN, 10**9, "one_bucket")
    document, output = record(*MEASURE, "--stop", "--", *job, prefix=shaped_link(40))
    assert "Traceback" not in output and document["hang"] is None
    measured = document["measured_overlap"]
    assert measured["collectives"] == 1
    assert measured["hidden_share_interval"][0] < 0.25


def test_fsdp_dtensor_and_functional_collectives_are_all_made_to_wait(unrecorded_losses):
    if "sharded" not in unrecorded_losses:
        pytest.skip("this PyTorch cannot run FSDP2 on a CPU")
    document, output = record(*MEASURE, "--", *two_ranks(STEPS, "sharded"))
    assert unrecorded_losses["sharded"] in output
    # Tensor parallelism reduces the first block's output, FSDP gathers the second's weights and
    # scatters its gradients, and the script makes one call itself.
    assert document["measured_overlap"]["collectives"] >= 4
    assert document["measured_overlap"]["left_out"] == []


def test_calls_that_could_deadlock_are_left_alone_and_named():
    document, _ = record(*MEASURE, "--", *two_ranks(STEPS, "crossed"))
    measured = document["measured_overlap"]
    assert measured["left_out"] == ["point_to_point", "unlike_order"]
    assert measured["collectives"] == 1  # DDP's
    assert "Sends and receives" in overlap("report", document["directory"] + "/results.json").stdout


def test_an_order_that_changes_later_does_not_deadlock_either():
    document, output = record(*MEASURE, "--", *two_ranks(STEPS, "crossed_later"))
    assert "crossed_later " in output
    assert "timed_out" in document["measured_overlap"]["left_out"]


def test_under_srun_every_rank_is_traced():
    rank = f"RANK=$SLURM_PROCID exec {beside_pytorch('python')} {TRAIN} 14 one_bucket"
    srun = ("srun", "--mpi=none", "-n", 2, "sh", "-c", rank)
    done = within("with-slurm", OVERLAP, "record", "--json", "--", *srun, env=GLOO)
    document = json.loads(done.stdout)
    assert step_names(document) == [[f"ProfilerStep#{n}" for n in range(5, 10)]] * 2
    assert document["complete"] and document["hang"] is None


def test_on_two_hosts_every_rank_is_traced_and_the_one_that_fails_has_its_host(tmp_path_factory):
    seen_by_all = tmp_path_factory.mktemp("shared")
    Path(seen_by_all, "job.py").write_text(
        ALONE
        + textwrap.dedent(f"""
        import os
        rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
        store = "file://{seen_by_all}/store"
        torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
        model = torch.nn.parallel.DistributedDataParallel(model)
        optimizer = torch.optim.SGD(model.parameters())
        for step in range(99):
            assert (rank, step) != (1, 16)
            model(torch.ones(8)).sum().backward()
            optimizer.step()
        """)
    )
    # The tool calls mpirun itself, so this takes its place.
    recording = f"{OVERLAP} record --json --base-dir {seen_by_all} -- {shutil.which('mpirun')}"
    Path("mpirun").write_text(f'#!/bin/sh\nexec {recording} "$@"\n')
    Path("mpirun").chmod(0o755)
    env = {**GLOO, "GLOO_SOCKET_IFNAME": "wire", "PATH": f"{Path.cwd()}:{os.environ['PATH']}"}
    job = ("-x", "GLOO_SOCKET_IFNAME", beside_pytorch("python"), seen_by_all / "job.py")
    document = json.loads(within("hosts", 2, "-n", 2, *job, env=env, status=1).stdout)
    assert [case["rank"] for case in document["cases"]] == [0, 1]
    assert (document["hang"]["culprits"], document["hang"]["hosts"]) == ([1], ["beta"])
    assert "raised AssertionError" in document["hang"]["text"]


def test_on_a_device_steps_and_waits_are_timed_by_events_and_the_host_never_waits():
    shutil.copytree(ROOT / "recording" / "hooks" / "overlap_hooks", "overlap_hooks")
    done = execute(
        beside_pytorch("python"), TRAIN.with_name("fake_device.py"), env={"PYTHONPATH": "."}
    )
    too_early, (as_it_is, in_turn) = json.loads(done.stdout)
    assert too_early == []
    # 10 ms of compute, and then 30 ms of it beside a collective of 20 ms on another stream.
    assert (as_it_is["time_s"], as_it_is["comm_s"]) == pytest.approx((0.040, 0))
    assert (in_turn["time_s"], in_turn["comm_s"]) == pytest.approx((0.060, 0.020))


def test_a_job_keeps_its_own_profiler_and_its_sitecustomize():
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("MARK = 'the own one'")
    job = script("""
        import sitecustomize, sys
        print(sitecustomize.MARK, [entry for entry in sys.path if ".hooks" in entry])
        optimizer = torch.optim.SGD(model.parameters())
        plan = torch.profiler.schedule(wait=5, warmup=1, active=2, repeat=1)
        save = lambda profile: profile.export_chrome_trace("own.json")
        with torch.profiler.profile(schedule=plan, on_trace_ready=save) as profile:
            for step in range(20):
                model(torch.ones(8)).sum().backward()
                optimizer.step()
                profile.step()
        """)
    document, output = record(*job, env={"PYTHONPATH": "own"})
    assert "the own one []" in output
    own = {event["name"] for event in json.loads(Path("own.json").read_text())["traceEvents"]}
    assert {name for name in own if "ProfilerStep" in name} == {"ProfilerStep#6", "ProfilerStep#7"}
    assert document["recorded"]["first_traced_step"] > 8
    assert document["recorded"]["traced_steps"] == 5


def test_steps_are_those_of_the_optimizer_that_trains():
    """Not those of backward passes before it, of micro-batches, or of a second optimizer."""
    job = script("""
        for _ in range(7):
            model(torch.ones(8)).sum().backward()
        optimizers = [torch.optim.SGD([weight]) for weight in model.parameters()]
        for step in range(8):
            for micro_batch in range(3):
                model(torch.ones(8)).sum().backward()
            for optimizer in optimizers:
                optimizer.step()
        raise SystemExit(7)
        """)
    document, _ = record(*job, status=7)
    assert document["recorded"]["steps_marked_by"] == "optimizer"
    assert (document["recorded"]["first_traced_step"], document["recorded"]["traced_steps"]) == (
        5,
        3,
    )


def test_without_an_optimizer_a_step_is_the_round_of_collectives_over_all_layers():
    job = script("""
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        class Layer(torch.nn.Module):
            def forward(self, x):
                x = model(x)
                torch.distributed.all_reduce(x)
                return x
        layers = torch.nn.Sequential(*[Layer() for _ in range(4)])
        with torch.no_grad():
            for step in range(16):
                layers(torch.ones(8))
        """)
    document, _ = record(*job)
    assert document["recorded"]["steps_marked_by"] == "collectives"
    assert sum(kind["count"] for kind in document["cases"][0]["collectives"]) == 5 * 4


def test_an_error_of_ours_turns_recording_off_and_the_job_goes_on():
    job = script("""
        import glob, pathlib
        pathlib.Path(glob.glob("overlap-runs/*")[0], "traces").write_text("in the way")
        for step in range(15):
            model(torch.ones(8)).sum().backward()
        print("finished")
        """)
    done = overlap("record", *job)
    assert done.stdout == "finished\n"
    assert done.stderr.splitlines() == messages(done)  # and nothing of the profiler's
    assert "recording is off, and the job goes on: FileExistsError" in done.stderr
    assert saved_results()["recorded"]["steps_marked_by"] == "backward"
    assert "an error of ours" in saved_results()["error"]


def test_a_pytorch_that_the_hooks_cannot_use_is_named_as_the_cause():
    Path("torch.py").write_text("")
    done = overlap("record", "--", sys.executable, "-c", "import torch; print('finished')")
    assert done.stdout == "finished\n"
    assert "our hooks could not start" in saved_results()["error"]


def test_a_job_without_steps_is_told_so():
    done = overlap("record", *script("print(model.bias.numel())"))
    assert done.stdout == "8\n"
    assert ["imported PyTorch, but took no steps" in line for line in messages(done)] == [True]


def test_streams_status_and_environment_are_the_jobs_own():
    code = "import os, sys; print(input(), os.environ['OPAL_PREFIX'], sys.argv[1:]); sys.exit(42)"
    words = ("--", sys.executable, "-c", code, "--json", "--a_b", "--", "/dev/stdout")
    done = overlap("record", *words, input="typed\n", env={"OPAL_PREFIX": "/opt/mpi"}, status=42)
    assert done.stdout == "typed /opt/mpi ['--json', '--a_b', '--', '/dev/stdout']\n"
    assert ["no process of the job imported PyTorch" in line for line in messages(done)] == [True]

    done = overlap("record", "--json", *words, input="x\n", env={"OPAL_PREFIX": "/"}, status=42)
    assert json.loads(done.stdout)["complete"] is False and done.stderr.startswith("x / ")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_job_which_decides_what_it_means(number):
    code = f"""
import pathlib, signal, sys, time
signal.signal({int(number)}, lambda *_: sys.exit(9))
pathlib.Path("ready").touch()
time.sleep(60)
"""
    with started(OVERLAP, "record", "--", sys.executable, "-c", code) as job:
        wait_for(Path("ready").exists)
        job.send_signal(number)
        assert outcome(job, 20).returncode == 9


def test_a_job_that_a_signal_kills_shows_as_killed():
    overlap("record", "--", "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)


def test_stop_also_ends_what_a_shell_script_started():
    log = json.dumps({"rank": 0, "world_size": 1, "done": True})
    shell = f"sleep 60 & echo $! >pid; cd overlap-runs/*/.ranks; echo '{log}' >a.json; wait"
    overlap("record", "--stop", "--", "sh", "-c", shell, timeout=20)
    pid = int(Path("pid").read_text())
    assert not psutil.pid_exists(pid) or not alive(psutil.Process(pid))


def test_a_command_that_cannot_start_leaves_nothing():
    done = overlap("record", "--", "no-such-program", status=2)
    assert messages(done) == ["overlap: cannot start no-such-program: No such file or directory"]
    assert os.listdir("overlap-runs") == []
