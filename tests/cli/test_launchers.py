import json

import pytest
from harness import (
    OVERLAP,
    ROOT,
    TINY,
    messages,
    saved_results,
    standins,
    trace_events,
    within,
)
from processes import LONG_RUN

RUN = (OVERLAP, "run", "--backend", "cpu", *TINY)


def test_srun_with_pmix():
    done = within("with-slurm", "srun", "--mpi=pmix", "-n", 2, *RUN, "--json")
    document = json.loads(done.stdout)
    assert (document["environment"]["launcher"], document["environment"]["ranks"]) == ("srun", 2)
    assert document["cases"][0]["wrong"] == 0


def test_srun_without_pmix_is_told_what_to_use():
    done = within("with-slurm", "srun", "--mpi=none", "-n", 2, *RUN, status=2)
    (message,) = messages(done)
    assert "Use srun --mpi=pmix" in message


@pytest.mark.parametrize("command", [("step", "--layers", 1), ("run", "--ranks", 2, *TINY)])
def test_in_an_interactive_slurm_shell(command):
    done = within(
        "with-slurm", "srun", "--mpi=none", "-n", 1, OVERLAP, *command, "--backend", "cpu", "--json"
    )
    assert json.loads(done.stdout)["complete"]


def test_the_job_script_repeats_the_launch(tmp_path):
    # The test's Slurm has no GPUs to ask for.
    script = (ROOT / "launch" / "overlap.sbatch").read_text().replace("#SBATCH --gpus", "# ")
    (tmp_path / "job").write_text(script)
    size = ("--nodes=1", "--ntasks-per-node=2", "--cpus-per-task=1")
    within(
        "with-slurm",
        "sbatch",
        "--wait",
        *size,
        "job",
        *RUN[1:],
        env={"OVERLAP": OVERLAP, "LAUNCHES": 2},
    )
    assert len(list(tmp_path.glob("overlap-runs/*/results.json"))) == 2


@pytest.mark.parametrize(
    ("disturb", "words"),
    [
        ("scancel --signal=TERM 1.0", "stopped by SIGTERM"),
        ("scancel 1", "stopped by SIGTERM"),
        ("kill -STOP $rank_1", "No answer from rank 1 (localhost)"),
    ],
)
def test_under_slurm_a_disturbed_job_ends_and_leaves_no_process(disturb, words):
    script = f"""srun --mpi=pmix -n 2 "$@" &
        until grep -qs both_s overlap-runs/*/results.json; do sleep 0.1; done
        rank_1=$(sed -n 's/.*"pid": \\([0-9]*\\).*/\\1/p' overlap-runs/*/results.json | tail -n 1)
        {disturb}; wait $! && exit 9
        timeout 10 sh -c 'while pgrep -x overlap; do sleep 0.1; done'"""
    within("with-slurm", "sh", "-c", script, "-", OVERLAP, *LONG_RUN, "--timeout", 5)
    assert saved_results()["complete"] is False
    assert words in saved_results()["error"]


def test_two_hosts_with_no_common_folder_or_clock():
    document = json.loads(within("hosts", 2, "-n", 2, *RUN, "--json").stdout)
    assert document["environment"]["hosts"] == ["alpha", "beta"]
    calls = [
        next(e for e in trace_events(document, 0, rank) if e["name"].startswith("nccl"))
        for rank in (0, 1)
    ]
    # Neither rank can finish an all-reduce before the other has begun it.
    error_us = document["cases"][0]["clock_error_s"] * 1e6
    assert max(c["ts"] for c in calls) <= min(c["ts"] + c["dur"] for c in calls) + error_us
    assert error_us < 1e5


def test_on_two_hosts_gpus_are_chosen_by_local_rank():
    command = ("-n", 4, "-x", "LD_LIBRARY_PATH", OVERLAP, "run", "--backend", "cuda", *TINY)
    # The stand-in for NCCL has no network, so each group stays on its host.
    groups = ("--group-size", 2, "--group-layout", "strided", "--json")
    document = json.loads(within("hosts", 2, *command, *groups, env=standins()).stdout)
    places = [(device["host"], device["index"]) for device in document["environment"]["devices"]]
    assert places == [("alpha", 0), ("beta", 0), ("alpha", 1), ("beta", 1)]
    assert document["cases"][0]["wrong"] == 0
