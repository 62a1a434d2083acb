"""Against a real torchrun, since its store's wire format is private to PyTorch."""

import json
import socket
import threading
from pathlib import Path

import pytest
from harness import OVERLAP, TINY, beside_pytorch, execute, messages, overlap, saved_results
from processes import LONG_RUN, outcome, running

RUN = ("run", "--backend", "cpu", *TINY)


def torchrun(*options):
    return (beside_pytorch("torchrun"), *options, "--no-python")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def on_this_node(ranks):
    return torchrun(
        "--nproc-per-node", ranks, "--master-addr", "127.0.0.1", "--master-port", free_port()
    )


def test_a_script_launches_twice_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "tmp").mkdir()
    shared_memory = set(Path("/dev/shm").iterdir())
    twice = ("sh", "-c", '"$@" && "$@" && sleep 0.5', "-", OVERLAP, *RUN)
    execute(*on_this_node(3), *twice, env={"TMPDIR": tmp_path / "tmp"})
    documents = [
        json.loads(path.read_text()) for path in Path().glob("overlap-runs/*/results.json")
    ]
    assert [(d["environment"]["launcher"], d["environment"]["ranks"]) for d in documents] == [
        ("torchrun", 3)
    ] * 2
    assert [d["cases"][0]["wrong"] for d in documents] == [0, 0]
    assert not list(tmp_path.glob("tmp/overlap-*"))
    assert set(Path("/dev/shm").iterdir()) <= shared_memory


def test_two_nodes():
    place = ("--nnodes", 2, "--nproc-per-node", 2, "--master-addr", "127.0.0.1")
    script = """ip link set lo up; launcher=$1; shift
        "$launcher" --node-rank 1 "$@" & "$launcher" --node-rank 0 "$@" && wait $!"""
    if execute("unshare", "-n", "true", status=None).returncode != 0:
        pytest.skip("cannot make a network namespace here")
    env = {"OMPI_MCA_btl_tcp_if_include": "127.0.0.1/8", "OMPI_MCA_mpi_yield_when_idle": 1}
    execute("unshare", "-n", "sh", "-c", script, "-", *torchrun(*place), OVERLAP, *RUN, env=env)
    document = saved_results()
    assert (document["environment"]["ranks"], document["cases"][0]["wrong"]) == (4, 0)
    assert not [notice for notice in document["notices"] if "UDP" in notice]


@pytest.mark.parametrize("disturb", ["kill", "suspend"])
def test_a_lost_rank_is_named_and_no_process_stays(disturb):
    with running(*on_this_node(3), OVERLAP, *LONG_RUN, "--timeout", 4) as (job, ranks):
        getattr(ranks[1], disturb)()
        done = outcome(job, 20)  # torchrun by itself would wait 30 s for a stopped rank
    assert done.returncode != 0
    assert "No answer from rank 1 (" in messages(done)[-1]
    assert saved_results()["complete"] is False


def test_a_server_that_cannot_start_says_why():
    command = ("env", "TMPDIR=/proc/nowhere", OVERLAP, *RUN)
    done = execute(*on_this_node(2), *command, status=1)
    assert "cannot make a temporary folder" in messages(done)[0]


def as_rank_0(port, **more):
    place = {
        "RANK": 0,
        "LOCAL_RANK": 0,
        "WORLD_SIZE": 2,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
    }
    return {"TORCHELASTIC_RUN_ID": "1", "TORCHELASTIC_USE_AGENT_STORE": "True", **place, **more}


def test_an_agent_that_keeps_its_store_is_refused():
    env = as_rank_0(free_port(), TORCHELASTIC_USE_AGENT_STORE="False")
    assert "--master-addr" in messages(overlap(*RUN, env=env, status=2))[0]


@pytest.mark.parametrize(
    ("reply", "words"),
    [(b"HTTP/1.1 400 Bad Request", "did not answer as PyTorch's does"), (b"", "timed out")],
)
def test_a_store_that_is_not_pytorchs(reply, words):
    with socket.create_server(("127.0.0.1", 0)) as server:
        clients = []

        def answer():
            clients.append(server.accept()[0])
            clients[0].sendall(reply)

        threading.Thread(target=answer, daemon=True).start()
        done = overlap(*RUN, "--timeout", 2, env=as_rank_0(server.getsockname()[1]), status=3)
        clients[0].close()
    (message,) = messages(done)
    assert words in message
