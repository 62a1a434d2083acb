"""`capture` and `apply`, against real PyTorch. Most checks are in jobs/capture_checks.py."""

import json
import re
import socket
from pathlib import Path

import pytest
from harness import OVERLAP, ROOT, beside_pytorch, environment, execute, results

JOBS = Path(__file__).parent / "jobs"
CHECKS = re.findall(r"^def (check_\w+)", (JOBS / "capture_checks.py").read_text(), re.M)
WITH_MODULE = {
    "PYTHONPATH": ROOT / "python",
    "PATH": f"{OVERLAP.parent}:{environment()['PATH']}",
    "PYTHONDONTWRITEBYTECODE": 1,
    "OMP_NUM_THREADS": 1,
    "GLOO_SOCKET_IFNAME": "lo",
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """One process runs all checks, since importing PyTorch takes longer than most of them."""
    folder = tmp_path_factory.mktemp("checks")
    env = {**WITH_MODULE, "XDG_CACHE_HOME": folder}
    execute(beside_pytorch("python"), JOBS / "capture_checks.py", "out.json", env=env, cwd=folder)
    return json.loads((folder / "out.json").read_text())


@pytest.mark.parametrize("check", CHECKS)
def test_in_pytorch(outcomes, check):
    assert outcomes[check] is None, outcomes[check]


def test_a_plan_keeps_the_gradients_under_ddp_and_fsdp2():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    address = ("--master-addr", "127.0.0.1", "--master-port", port)
    job = (*address, "--nproc-per-node", 2, JOBS / "planned_ranks.py")
    execute(beside_pytorch("torchrun"), *job, env=WITH_MODULE)


def test_the_manuals_example_runs_and_gives_the_stored_workload():
    page = (ROOT / "docs" / "capture.md").read_text()
    model = (ROOT / "examples" / "capture_unet.py").read_text()
    lines = re.search(r"^```python\n(.*?)^```", page, re.M | re.S)[1]
    then = 'assert "_call_impl" in vars(model.down[0][0])'
    execute(beside_pytorch("python"), "-c", model + lines + then, env=WITH_MODULE)
    new, stored = (
        results("estimate", "--model", path, "--hardware", "h100")["cases"][0]
        for path in ("unet.json", ROOT / "tests" / "fixtures" / "workloads" / "unet.json")
    )
    assert new["matmul_flops"] == stored["matmul_flops"]
    assert new["peak_bytes"] == pytest.approx(stored["peak_bytes"], rel=0.05)
