"""Against a real torchrun, since its store's wire format is private to PyTorch."""

import contextlib
import json
import socket
import struct
import threading
from pathlib import Path

import psutil
import pytest
from harness import OVERLAP, TINY, beside_pytorch, execute, messages, overlap, saved_results
from processes import LONG_RUN, alive, first_finished_case, outcome, running, started, wait_for

RUN = ("run", "--backend", "cpu", *TINY)


def torchrun(*options):
    return (beside_pytorch("torchrun"), *options, "--no-python")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def on_this_node(ranks, port=None):
    return torchrun(
        "--nproc-per-node",
        ranks,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        port or free_port(),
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


@contextlib.contextmanager
def with_rank_1_held_back(*arguments, store_port=None):
    """Gives a job whose rank 1 starts once the file `go` is there, and its PMIx server's port."""
    held = ("sh", "-c", 'until [ $RANK = 0 ] || [ -e go ]; do sleep 0.05; done; exec "$@"', "-")
    with started(*on_this_node(2, store_port), *held, OVERLAP, *arguments) as job:

        def pmix_port():
            for process in psutil.Process(job.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    if process.name() == "pmix-server":
                        ends = process.net_connections("tcp")
                        ports = [end.laddr.port for end in ends if end.status == "LISTEN"]
                        # Once rank 0 has connected, the server has done all that it does at first.
                        if any(end.raddr and end.laddr.port in ports for end in ends):
                            return ports[0]
            return None

        try:
            yield job, wait_for(pmix_port)
        finally:
            Path("go").touch()


def test_idle_connections_to_the_pmix_port_do_not_stop_the_start():
    with (
        with_rank_1_held_back(*RUN, "--timeout", 20) as (job, port),
        contextlib.ExitStack() as kept,
    ):
        for begun in [b"", b"\0"] * 20:
            kept.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(begun)
        Path("go").touch()
        done = outcome(job, 60)
    assert done.returncode == 0, done.stderr
    assert "PMIX ERROR" not in done.stderr
    assert saved_results()["cases"][0]["wrong"] == 0


def test_nothing_in_the_store_sets_a_variable_or_names_a_process():
    def sized(text):
        return struct.pack("=Q", len(text)) + text.encode()

    port = free_port()
    with (
        started("sleep", 600) as bystander,
        with_rank_1_held_back(*LONG_RUN, store_port=port) as (job, _),
        socket.create_connection(("127.0.0.1", port)) as store,
    ):
        (rank_0,) = [p for p in psutil.Process(job.pid).children() if p.name() == "overlap"]
        scope = f"/overlap/{rank_0.environ()['TORCHELASTIC_RUN_ID']}/0/1"
        store.sendall(struct.pack("=BI", 0, 0x3C85F7CE))
        planted = {"variables/1": "NCCL_MIN_NCHANNELS=4", "process/1": str(bystander.pid)}
        for key, value in planted.items():
            store.sendall(b"\1" + sized(f"{scope}/{key}") + sized(value))
        store.sendall(b"\3" + sized(f"{scope}/host/0"))  # which shows that the scope is the job's
        assert store.recv(8, socket.MSG_WAITALL) == sized(socket.gethostname())[:8]
        Path("go").touch()
        assert "NCCL_MIN_NCHANNELS" not in json.dumps(wait_for(first_finished_case))
        (server,) = rank_0.children()
        rank_0.kill()
        outcome(job, 20)
        wait_for(lambda: not alive(server), 20)  # it ends whatever it takes for a rank
        assert bystander.poll() is None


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
