import json
import zipfile
from pathlib import Path

from harness import TINY, overlap, results, saved_results
from launches import long_log, save, sweep

SECRET = "hf_s3cr3tS3CR3T"
OUTPUTS = ("--html", "r.html", "--markdown", "r.md", "--csv", "r.csv", "--xlsx", "r.xlsx")


def everything_shared(done):
    with zipfile.ZipFile("r.xlsx") as book:
        texts = [book.read(name).decode() for name in book.namelist()]
    files = [Path(name).read_text() for name in ("r.html", "r.md", "r.csv")]
    return "".join([done.stdout, done.stderr, *texts, *files])


def test_a_launch_records_settings_and_no_secret():
    env = {
        "NCCL_PWD": SECRET,
        "NCCL_AUTH": SECRET,
        "NCCL_TOPO_FILE": f"https://me:{SECRET}@example.org/topology",
        "NCCL_ALGO": "Ring",
        "UCX_MAX_RNDV_RAILS": "2",
        "I_MPI_FABRICS": "shm:ofi",
    }
    mpirun = ("mpirun", "-n", 2, "--mca", "mca_base_env_list", f"HF_TOKEN={SECRET}")
    overlap("run", "--backend", "cpu", *TINY, prefix=mpirun, env=env)
    settings = saved_results()["environment"]["settings"]
    assert {name: settings[name] for name in env} == {
        name: "(not recorded)" if SECRET in value else value for name, value in env.items()
    }
    assert settings["OMPI_MCA_mca_base_env_list"] == "(not recorded)"
    (page,) = Path().glob("overlap-runs/*/report.html")
    assert SECRET not in json.dumps(saved_results()) + page.read_text()


def test_logs_and_stored_results_pass_on_none():
    Path("logs").mkdir()
    log = Path(long_log("logs/job-1.out", 3))
    setup = (
        f"export NCCL_AUTH={SECRET}\na:1:1 [0] NCCL INFO NCCL_X set by environment to {SECRET}.\n"
    )
    log.write_text(setup + "export FI_PROVIDER=efa\n" + log.read_text())
    Path("logs/job-2.out").write_text(f"+ mpirun -x HF_TOKEN={SECRET} --abort-on-error\n")
    old = {"settings": {"NCCL_PWD": SECRET}, "devices": [{"settings": {"NCCL_PWD": SECRET + "2"}}]}
    save("logs/results.json", "bandwidth", sweep(), environment=old)
    for command in (("report", "logs"), ("compare", "logs/job-1.out", "logs")):
        done = overlap(*command, *OUTPUTS, "--json", status=0 if command[0] == "report" else 1)
        assert SECRET not in everything_shared(done)
        assert "NCCL_PWD" in done.stdout
    assert results("report", log)["environment"]["settings"] == {
        "NCCL_AUTH": "(not recorded)",
        "NCCL_X": "(not recorded)",
        "FI_PROVIDER": "efa",
    }
