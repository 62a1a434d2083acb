import json
import random
import re
import sqlite3
import string
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from harness import TINY, overlap, results, saved_results
from launches import FIXTURES, long_log, save, sweep, table
from made_up_jobs import Job, Simulation

SECRET = "hf_s3cr3tS3CR3T"
OUTPUTS = ("--html", "r.html", "--markdown", "r.md", "--csv", "r.csv", "--xlsx", "r.xlsx")
MARK = "zq7marker"
CARRIERS = (
    "{}",
    "--token {}",
    "-p {}",
    "password: {}",
    'curl -H "Authorization: Bearer {}"',
    '{{"api_key": "{}"}}',
    "HF_TOKEN={}",
    "NCCL_AUTH='{}'",
    "https://me:{}@example.org/a",
)
ERROR_LINES = (
    "slurmstepd: error: pyxis: {} failed",
    "srun: error: a: task 1: {}: Exited with exit code 1",
    "bash: {}: command not found",
    "{} error",
    "a: Test NCCL failure common.cu:7 'internal error / {}'",
    "a: Test CUDA failure common.cu:7 '{}'",
)


def everything_shared(done):
    """What a command printed, and the files that it wrote, which are then removed."""
    texts = [done.stdout, done.stderr]
    for path in Path().glob("r.*"):
        if path.suffix == ".xlsx":
            with zipfile.ZipFile(path) as book:
                texts += [book.read(name).decode() for name in book.namelist()]
        else:
            texts.append(path.read_text())
        path.unlink()
    return "".join(texts)


def assert_nothing_leaks(*command, status=None):
    for form in ("--verbose", "--json"):
        done = overlap(*command, *OUTPUTS, form, status=status)
        assert done.returncode in (0, 1, 2)
        assert not re.findall(f".{{0,60}}{MARK}", everything_shared(done).lower())
    return done


def marker(draw):
    return MARK + "".join(draw.choices(string.ascii_letters + string.digits, k=draw.randint(5, 30)))


def free_text(draw):
    return draw.choice(CARRIERS).format(marker(draw))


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


@pytest.mark.parametrize("seed", range(8))
def test_no_free_text_of_a_log_is_passed_on(seed):
    draw = random.Random(seed)
    clean = (FIXTURES / "logs/all_gather.log").read_text().splitlines()
    Path("logs").mkdir()
    Path("logs/job-0.out").write_text("\n".join(clean))
    for number in range(1, 12):
        lines = []
        for line in clean[: draw.choice([0, 15, 99])]:
            # Other processes print between the lines, and into them.
            runs_on = draw.random() < 0.3 and "float" not in line
            lines += [f"{line} {free_text(draw)}" if runs_on else line, free_text(draw)]
            lines.append(f"a:1:1 [0] NCCL INFO NCCL_ALGO set by environment to Ring {lines[-1]}")
        lines.append(draw.choice(ERROR_LINES).format(free_text(draw)))
        Path(f"logs/job-{number}.out").write_text("\n".join(lines))
    Path("logs/setup.err").write_text(ERROR_LINES[0].format(free_text(draw)))
    assert (
        len(json.loads(assert_nothing_leaks("report", "logs", status=0).stdout)["launches"]) >= 12
    )
    assert_nothing_leaks("compare", "logs/job-0.out", "logs", status=1)


@pytest.mark.parametrize("name", ["all_gather.log", "all_reduce.json"])
def test_no_word_of_a_log_but_a_name_is_passed_on_even_where_it_is_refused(name):
    draw = random.Random(name)
    text = (FIXTURES / "logs" / name).read_text()
    text = text.replace('"version":2', '"overlap_backend":"cpu"').replace('[""]', '["failed"]')
    names = {"node1", "node2", "all_gather_perf", "all_reduce_perf", "NCCL_ALGO", "Ring"}
    first_places = {word[0]: word for word in reversed(list(re.finditer(r"\w+", text)))}
    for word in first_places.values():
        if word[0] in names:
            continue
        kept = word[0] if draw.random() < 0.5 else ""
        Path(name).write_text(text[: word.start()] + kept + marker(draw) + text[word.end() :])
        done = overlap("report", name, "--json", status=None)
        assert done.returncode in (0, 2) and MARK not in (done.stdout + done.stderr).lower(), word


def test_a_failure_says_where_the_rest_can_be_read():
    Path("job-1.out").write_text(table(None))
    Path("job-2.out").write_text(
        f"starting\nsrun: error: docker login -p {SECRET}: Permission denied\n"
    )
    text = (FIXTURES / "logs/all_reduce.json").read_text()
    Path("job.json").write_text(text.replace('[""]', f'["out of memory in {SECRET}"]'))
    assert {launch["source"]: launch["error"] for launch in results("report", ".")["launches"]} == {
        "./job-1.out": "line 6 reports Test NCCL failure at common.cu:1 on a: "
        "remote process exited",
        "./job-2.out": "line 2 reports an error from srun: permission denied",
        "./job.json": "line 11 reports an error: out of memory",
    }
    said = " ".join(overlap("report", "job-1.out").stdout.split())
    assert "The launch in job-1.out did not complete: line 6 reports" in said


def test_the_lines_that_an_earlier_release_quoted_are_not_passed_on_again():
    Path("a.log").write_text(table(40))
    Path("b.log").write_text(table(None))
    for command in (("report", "b.log"), ("compare", "a.log", "b.log")):
        document = results(*command, status=None)
        for part in (document, *document.get("launches", [])):
            del part["warnings"]
        quoted = f"Test NCCL failure common.cu:1 'internal error / -p {MARK}'"
        Path("old.json").write_text(re.sub(r'line 6 reports[^"]*', quoted, json.dumps(document)))
        assert MARK in Path("old.json").read_text()
        assert "internal error" in assert_nothing_leaks("report", "old.json", status=0).stdout


def planted_trace(trace, draw):
    """Puts a marker wherever a profiler or a framework may write arguments, values or messages."""

    def value():
        text = free_text(draw)
        return draw.choice([text, [[1], text], {"a": text}, {text: 1}])

    events = trace["traceEvents"]
    for event in events:
        keys = ["Concrete Inputs", "kernel_kwargs", "cmdline", "Input Dims", "Input Strides", "Seq"]
        event.setdefault("args", {}).update({draw.choice(keys): value(), marker(draw): 1})
        event.update({draw.choice(["comment", "sf", "bp", marker(draw)]): value()})
    place = {key: events[0][key] for key in ("pid", "tid", "ts")}
    for name in (
        "environment",
        "process_name",
        "process_labels",
        "thread_sort_index",
        marker(draw),
    ):
        args = {"name": value(), "labels": value(), "sort_index": value()}
        events.append({"ph": "M", "name": name, **place, "args": args})
    events.append(
        {"ph": "M", "name": "thread_name", **place, "args": {"name": "main", "a": value()}}
    )
    for phase in "iIONPRc":
        events.append({"ph": phase, "name": free_text(draw), **place, "args": {"a": value()}})
    events.append({"ph": "C", "name": "power", **place, "args": {"watts": 300, "a": value()}})
    trace["distributedInfo"].update(pg_config=value(), backend=free_text(draw))
    return {"traceName": value(), marker(draw): value(), "deviceProperties": [value()], **trace}


@pytest.mark.parametrize("seed", range(4))
def test_no_argument_or_metadata_of_a_trace_is_passed_on(seed):
    draw = random.Random(seed)
    folder = Simulation(Job(seed=seed, ranks=2, steps=2, layers=3, transfer_us=5000)).save(
        Path("t")
    )
    clean = results("analyze", folder)["overall"]["exposed_ns"]
    for path in sorted(folder.iterdir()):
        path.write_text(json.dumps(planted_trace(json.loads(path.read_text()), draw)))
    done = assert_nothing_leaks("analyze", folder, "--merge", "r.json", status=0)
    assert json.loads(done.stdout)["overall"]["exposed_ns"] == clean
    assert_nothing_leaks("compare", folder, folder, status=0)
    overlap("analyze", folder, "--merge", "all.json")
    args = [event.get("args") for event in json.loads(Path("all.json").read_text())["traceEvents"]]
    assert {"name": "main"} in args and {"watts": 300} in args
    assert any(some.get("Collective name") and some["In msg nelems"] > 0 for some in args if some)

    text = path.read_text()
    errors = ""
    for place in draw.sample([found.start() for found in re.finditer(MARK, text)], 10):
        path.write_text(text[:place] + '"' + text[place:])
        errors += assert_nothing_leaks("analyze", path).stderr
    assert "invalid JSON: near line 1 (byte" in errors


def test_no_value_of_an_nsight_export_is_passed_on():
    draw = random.Random(0)
    Path("job.sqlite").write_bytes((FIXTURES / "nsight/two_devices.sqlite").read_bytes())
    with closing(sqlite3.connect("job.sqlite")) as database, database:
        database.execute("insert into StringIds values (9999, ?)", [free_text(draw)])
        database.execute(f"create table META_DATA_CAPTURE as select '{marker(draw)}' as value")
        tail = f", sizes = [[1, {free_text(draw)}"
        database.execute("update NVTX_EVENTS set text = 'aten::add, op_id = 1' || ?", [tail])
    assert_nothing_leaks("analyze", "job.sqlite", status=0)
    with closing(sqlite3.connect("job.sqlite")) as database, database:
        database.execute("pragma writable_schema = on")
        database.execute(f"update sqlite_master set sql = 'create {MARK}'")
    assert "corrupt" in assert_nothing_leaks("analyze", "job.sqlite", status=2).stderr
