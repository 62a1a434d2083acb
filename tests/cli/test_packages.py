"""The bundle and the wheel, as a user gets them."""

import json
import os
import platform
import re
import shutil
import signal
import sys
import tarfile
from pathlib import Path

import pytest
from harness import BUILD, PLUGINS, ROOT, TINY, beside_pytorch, execute, messages, standins
from processes import LONG_RUN, outcome, running

RUN = ("run", "--backend", "cpu", *TINY, "--json")
ARCH = platform.machine()
LOADER = "/lib/ld-linux-aarch64.so.1" if ARCH == "aarch64" else "/lib64/ld-linux-x86-64.so.2"
HOSTS_OWN = (
    Path(LOADER).name,
    "libc.so.6",
    "libm.so.6",
    "libdl.so.2",
    "libpthread.so.0",
    "librt.so.1",
    "libutil.so.1",
    "libstdc++.so.6",
    "libgcc_s.so.1",
)


@pytest.fixture(scope="module")
def dist():
    if "OVERLAP_DIST" in os.environ:
        return Path(os.environ["OVERLAP_DIST"])
    if BUILD != ROOT / "build":
        pytest.skip("packages are made from build/")
    execute(ROOT / "launch" / "package", "--as-built", timeout=900)
    return BUILD / "dist"


@pytest.fixture(scope="module")
def bundle(dist, tmp_path_factory):
    (packed,) = dist.glob("overlap-*-linux-*.tar.gz")
    assert packed.stat().st_size < 56 * 2**20
    folder = tmp_path_factory.mktemp("un [packed]")
    execute("tar", "xf", packed, "-C", folder)
    (top,) = folder.iterdir()
    return top


@pytest.fixture(scope="module")
def venv(dist, tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    execute(sys.executable, "-m", "venv", "--without-pip", folder)
    install = ("install", "--quiet", "--no-index", *dist.glob("overlap_harness-*.whl"))
    execute(sys.executable, "-m", "pip", "--python", folder / "bin" / "python", *install)
    return folder


def bare_root(folder):
    """A command prefix for a root with the C and C++ run times, and `folder` at /opt/elsewhere."""
    words = [
        "bwrap",
        "--unshare-net",
        "--clearenv",
        "--dev",
        "/dev",
        "--proc",
        "/proc",
        "--ro-bind",
        "/sys",
        "/sys",
    ]
    words += [
        "--tmpfs",
        "/tmp",
        "--setenv",
        "HOME",
        "/tmp",
        "--chdir",
        "/tmp",
        "--ro-bind",
        folder,
        "/opt/elsewhere",
    ]
    words += ["--setenv", "OPAL_PREFIX", "/opt/hpcx/ompi"]  # as NVIDIA's containers have it
    for path in [
        LOADER,
        *(f"/usr/lib/{ARCH}-linux-gnu/{n}" for n in HOSTS_OWN),
    ]:
        words += ["--ro-bind", path, path]
    if (
        not shutil.which("bwrap")
        or execute(*words, LOADER, "--version", status=None).returncode != 0
    ):
        pytest.skip("cannot make a bare root here")
    return words


@pytest.mark.parametrize("package", ["bundle", "wheel"])
def test_it_runs_in_a_bare_root_at_another_path(package, bundle, venv):
    top = bundle if package == "bundle" else next(venv.glob("lib/*/site-packages/overlap_harness"))
    done = execute(*bare_root(top), "/opt/elsewhere/bin/overlap", *RUN, "--ranks", 2)
    document = json.loads(done.stdout)
    assert document["environment"]["versions"]["mpi"].startswith("Open MPI v5")
    assert (document["cases"][0]["wrong"], done.stderr) == (0, "")
    assert len(document["environment"]["settings"]) < 4


@pytest.mark.parametrize("package", ["bundle", "wheel"])
def test_it_records_a_job_in_another_python(package, bundle, venv):
    job = "import torch\nfor _ in range(8): torch.ones(2, requires_grad=True).sum().backward()"
    program = (bundle if package == "bundle" else venv) / "bin" / "overlap"
    done = execute(program, "record", "--json", "--", beside_pytorch("python"), "-c", job)
    assert json.loads(done.stdout)["recorded"]["traced_steps"] == 3


@pytest.mark.parametrize("launcher", ["own mpirun", "the system's mpirun", "srun", "torchrun"])
def test_the_bundle_runs_under(launcher, bundle):
    prefix = {
        "own mpirun": lambda: (bundle / "bin" / "mpirun", "-n", 2),
        "the system's mpirun": lambda: ("mpirun", "-n", 2),
        "srun": lambda: (
            ROOT / "tests/tools/with-slurm",
            "env",
            "-u",
            "OMPI_MCA_btl",
            "srun",
            "--mpi=pmix",
            "-n",
            2,
        ),
        "torchrun": lambda: (
            beside_pytorch("torchrun"),
            "--standalone",
            "--local-addr",
            "127.0.0.1",
            "--nproc-per-node",
            2,
            "--no-python",
        ),
    }[launcher]()
    plugin = ("--plugin", PLUGINS / "libpairwise_all_reduce.so", "-c", "pairwise_all_reduce")
    done = execute(*prefix, bundle / "bin" / "overlap", *RUN, *plugin, status=None)
    if done.returncode == 77:
        pytest.skip("Slurm cannot run here")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["environment"]["ranks"] == 2


def test_the_wheel_gives_our_error_and_no_banner_of_open_mpis(venv):
    done = execute(venv / "bin" / "overlap", *RUN, "--ranks", 2, "--group-size", 3, status=2)
    assert done.stderr.endswith("overlap: --group-size 3 does not divide the job's 2 ranks.\n")


@pytest.mark.parametrize("launcher", ["mpirun", "--ranks"])
@pytest.mark.parametrize("fault", ["a killed rank", "ctrl-c"])
def test_open_mpi_5_does_not_lose_our_message(fault, launcher, bundle):
    start = (bundle / "bin" / "mpirun", "-n", 2) if launcher == "mpirun" else ()
    command = (*start, bundle / "bin" / "overlap", *LONG_RUN, "--ranks", 2, "--json")
    with running(*command) as (job, ranks):
        job.send_signal(signal.SIGINT) if fault == "ctrl-c" else ranks[1].kill()
        done = outcome(job, 10)
    (message,) = [line for line in messages(done) if " while " in line]
    assert ("No answer from rank 1 (" in message) == (fault == "a killed rank")
    assert not done.stdout or json.loads(done.stdout)["complete"] is False


def test_every_bundled_library_has_its_licence_and_none_is_nvidias(bundle):
    licences = " ".join(path.name for path in (bundle / "share" / "licenses").iterdir())
    for name in ("openmpi", "openblas", "dnn", "fmt", "simdjson", "nlohmann", "cli11"):
        assert name in licences
    assert not [
        path for name in ("libcud*", "libnccl*", "libcublas*") for path in bundle.rglob(name)
    ]


def test_its_mpi_leaves_libfabric_and_ucx_to_nccls_plugins(bundle):
    for library in (bundle / "lib" / "mpi").rglob("*.so.*"):
        assert not library.name.startswith(("libfabric.", "libucp."))
        assert not {"fi_getinfo", "ucp_init_version"} & {
            line.split()[-1].split("@")[0]
            for line in execute("nm", "-D", library).stdout.splitlines()
        }


def test_the_python_module(venv):
    script = """
import overlap_harness as overlap
result = overlap.run(ranks=2, backend="cpu", collective=["all_reduce", "broadcast"], seq_len=16,
                     d_model=32, comms_numel=2**10, rounds=2, share_gpu=False, base_dir="-x y")
assert list(result.to_dataframe()["collective"]) == ["all_reduce", "broadcast"]
assert "srcdoc=" in result._repr_html_() and "broadcast" in result.page()
assert overlap.compare(result.document["directory"], result.document["directory"]).status == 0
sweep = overlap.bandwidth("all_reduce", b=8, e="1K", f=128, ranks=2, backend="cpu")
assert [case["bytes"] for case in sweep.cases] == [8, 8, 1024, 1024]
try:
    overlap.step(layer=3)
except overlap.OverlapError as error:
    print(error.status, error)
"""
    pandas_from = {
        "PYTHONPATH": os.pathsep.join(path for path in sys.path if "site-packages" in path)
    }
    printed = execute(venv / "bin" / "python", "-c", script, env=pandas_from).stdout
    assert printed.startswith("2 overlap: unknown flag '--layer'. Did you mean --layers?")
    commands = execute(venv / "bin" / "overlap", "--help").stdout.split("\n\n")[2]
    for line in commands.splitlines():
        execute(venv / "bin" / "python", "-c", f"from overlap_harness import {line.split()[0]}")


def nvidia_wheels(folder, without=()):
    """The stand-ins, laid out as pip lays out NVIDIA's libraries."""
    for library in standins()["LD_LIBRARY_PATH"].glob("*.so.*"):
        package = library.name.partition(".")[0][3:]
        place = folder / "nvidia" / (package if package in ("nccl", "cudnn") else "cu13") / "lib"
        place.mkdir(parents=True, exist_ok=True)
        if package not in without:
            shutil.copy(library, place)
    return {"PYTHONPATH": folder, "LD_LIBRARY_PATH": ""}


def test_cuda_comes_from_the_wheels_beside_pytorch(bundle, tmp_path):
    loopback = (
        bundle / "bin" / "overlap",
        "run",
        "--backend",
        "cuda",
        "--loopback",
        *TINY,
        "--json",
    )
    env = nvidia_wheels(tmp_path)
    libraries = json.loads(execute(*loopback, env=env).stdout)["environment"]["libraries"]
    assert libraries["nccl"] == str(tmp_path / "nvidia/nccl/lib/libnccl.so.2")
    assert all(path.startswith(str(tmp_path)) for path in libraries.values())
    other = execute(*loopback, env={**env, **standins()})
    assert "PyTorch's wheels bring another NCCL" in messages(other)[0]


def test_a_missing_library_is_named_with_the_version_that_is_there(bundle, tmp_path):
    shutil.copytree(bundle, tmp_path / "overlap_harness", symlinks=True)
    nvidia_wheels(tmp_path)
    (cupti,) = tmp_path.rglob("libcupti.so.*")
    cupti.rename(cupti.with_name("libcupti.so.11"))
    done = execute(
        *bare_root(tmp_path),
        "/opt/elsewhere/overlap_harness/bin/overlap",
        "step",
        "--backend",
        "cuda",
        status=2,
    )
    assert (
        f"{cupti.name} was not found, only /opt/elsewhere/nvidia/cu13/lib/libcupti.so.11"
        in done.stderr
    )


def steps_of(done):
    """Each step of tests/gpu's summary, with its verdict. Other work on this host is forgiven."""
    found = re.findall(r"^(pass|FAIL|MISS|skip) +([\w-]+)", done.stdout, re.M)
    assert done.returncode == any(verdict == "FAIL" for verdict, _ in found), done.stdout
    steps = {name: verdict for verdict, name in found}
    with tarfile.open(*Path().glob("overlap-gpu-*.tar.gz")) as archive:
        for log in archive:
            name = Path(log.name)
            if name.match("doctor*.log"):
                failed = re.findall(rb"^FAIL  (\S+ ?\S*)", archive.extractfile(log).read(), re.M)
                if set(failed) == {b"CPU time"}:
                    steps[name.stem] = "pass"
    return steps


def test_the_gpu_suite_passes_a_rehearsal_on_one_gpu_and_counts_its_targets(bundle):
    env = {**standins(STANDIN_GPUS=1), "PYTHON": beside_pytorch("python")}
    done = execute(bundle / "tests" / "gpu", env=env, timeout=600, status=None)
    (archive,) = Path().glob("overlap-gpu-*.tar.gz")
    assert archive.stat().st_size < 2**20
    steps = steps_of(done)
    assert "FAIL" not in steps.values(), done.stdout
    assert {steps[name] for name in ("pipeline", "tune", "bandwidth", "window", "graph")} == {
        "pass"
    }
    missed = done.stdout.count("MISSED]")
    assert ("MISS" in (steps["benchmarks"], steps["advice"])) == (missed > 0)
    assert f"Of {done.stdout.count('[target')} speed targets, {missed} were missed" in done.stdout
    assert done.stdout.count("attention by cuDNN") == 2


@pytest.mark.long
def test_on_several_gpus_the_suite_times_a_collective_and_earns_each_pass(bundle):
    # Every command succeeds, but no window is real, and the trace says so.
    env = {**standins("no_peer_access", STANDIN_GPUS=2), "PYTHON": "false"}
    done = execute(bundle / "tests" / "gpu", env=env, timeout=600, status=1)
    steps = steps_of(done)
    assert {name for name in steps if steps[name] == "FAIL"} == {"window", "copy-engines"}
    assert steps["collective"] == steps["bandwidth-graph"] == steps["tune"] == "pass"
    assert "HIDDEN" in done.stdout


def test_without_a_gpu_the_suite_goes_on_and_leaves_its_archive(dist):
    env = {**standins("no_driver"), "PYTHON": "false"}
    done = execute(ROOT / "tests" / "gpu", *dist.glob("*.tar.gz"), env=env, status=1)
    assert set(steps_of(done).values()) == {"FAIL", "skip"}
    assert "total 0 passed" in done.stdout
    with tarfile.open(*Path().glob("overlap-gpu-*.tar.gz")) as archive:
        log = archive.extractfile(next(m for m in archive if m.name.endswith("/doctor.log")))
        assert b"no NVIDIA driver" in log.read()
