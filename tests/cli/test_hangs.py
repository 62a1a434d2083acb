"""`analyze` on Flight Recorder dumps: real ones, and those of made-up jobs with a planted fault."""

import gzip
import json
import os
import pickle
import random
import shutil
from pathlib import Path

import pytest
from harness import messages, overlap, results, shared
from launches import FIXTURES
from made_up_dumps import Format, MadeUpJob, plant, random_job, write_large_job

# PyTorch 2.13 wrote these as its three ranks ended. Rank 2 had skipped the sixth all_reduce of
# group 2, which it has with rank 1. Ranks 0 and 1 have group 1. Rank 0's dump is JSON.
GLOO = FIXTURES / "dumps" / "gloo"


def hang_in(*paths):
    return results("analyze", *paths)["hang"]


def made_up(fault, seed):
    draw = random.Random(seed)
    job = random_job(draw)
    rank = plant(job, fault, draw)
    job.write(Path(str(seed)))
    return job, rank, Path(str(seed))


def simple_job(fault, **form):
    job = MadeUpJob(4, 1, 2, 12, Format(**form))
    rank = plant(job, fault, random.Random(0))
    job.write(Path("dumps"))
    return job, rank


@pytest.mark.parametrize(
    ("name", "reason"), [("gpu_error_2nd", "device_stopped"), ("lock_gil_1st", "never_arrived")]
)
def test_real_hangs_give_their_culprits_and_a_lost_dump_blames_no_victim(name, reason):
    hang = hang_in(shared(f"data/hangs/{name}"))
    assert (hang["culprits"], hang["candidates"], hang["reason"]) == ([9, 14], [], reason)
    assert (hang["group"], hang["collective"]) == ("EXPERT_MODEL_PARALLEL_GROUP", "all_to_all")
    files = {int(file.name[6:]): file for file in shared(f"data/hangs/{name}").iterdir()}
    for lost in range(16):
        hang = hang_in(*(file for rank, file in files.items() if rank != lost))
        assert set(hang["culprits"]) == {9, 14} - {lost}
        assert lost not in (9, 14) or lost in hang["candidates"]
    assert hang_in(*(files[rank] for rank in files.keys() - {9, 14}))["culprits"] == [9, 14]
    one_host = hang_in(*(files[rank] for rank in range(8)))
    assert (one_host["culprits"], one_host["candidates"]) == ([], list(range(8, 16)))


def test_gloo_dumps_name_the_rank_that_skipped_though_they_list_no_groups_and_no_failures():
    hang = hang_in(GLOO)
    assert (hang["culprits"], hang["reason"], hang["group"]) == ([2], "mismatch", "2")
    overlap("analyze", GLOO, "--html", "page.html", "--csv", "rows.csv", "--xlsx", "book.xlsx")
    assert "Rank 2 hung the job" in Path("page.html").read_text()
    Path("saved.json").write_text(overlap("analyze", GLOO, "--json").stdout)
    assert "Rank 2 hung the job" in overlap("report", "saved.json").stdout


@pytest.mark.parametrize("seed", range(12))
def test_in_any_layout_and_format_the_culprit_is_named_or_is_a_candidate(seed):
    assert hang_in(made_up("none", seed)[2]) is None
    for fault, reason in {
        "device_stops": "device_stopped",
        "skips": "mismatch",
        "resizes": "mismatch",
        "host_stops": "never_arrived",
    }.items():
        job, rank, folder = made_up(fault, seed)
        hang = hang_in(folder)
        can_tell = {"host_stops": True, "device_stops": job.form.timing}.get(
            fault, not job.form.only_open
        )
        if can_tell or hang["culprits"]:
            assert (hang["culprits"], hang["reason"]) == ([rank], reason), fault
        else:
            assert rank in hang["candidates"], fault

    dump = folder / f"nccl_trace_rank_{rank}"
    whole = dump.read_bytes()
    for size in (0, 1, len(whole) // 9, len(whole) - 9):
        dump.write_bytes(whole[:size])
        document = results("analyze", folder)
        assert (document["hang"]["culprits"], document["dumps"]["cut"]) == ([rank], [rank])
    dump.write_bytes(whole)
    (folder / f"nccl_trace_rank_{(rank + 1) % len(job.ranks)}").unlink()
    hang = hang_in(folder)
    assert hang["culprits"] == [rank] or (not hang["culprits"] and rank in hang["candidates"])

    hang = hang_in(made_up("network", seed)[2])
    assert (hang["culprits"], hang["reason"]) == ([], "network")


def test_a_mismatch_shows_both_sides_and_an_absent_rank_its_last_line():
    job, rank = simple_job("resizes")
    text = hang_in("dumps")["text"]
    (usual,) = {op.size for (op,) in job.step_of(rank) if f"train.py:{op.line} " in text}
    assert " of 77 BFloat16" in text and f" of {usual} BFloat16" in text

    job, rank = simple_job("host_stops")
    (last,) = job.programs[rank][job.issued[rank] - 1]
    assert hang_in("dumps")["source"] == f"/job/train.py:{last.line} in train_step"


def test_dumps_of_a_running_job_are_no_hang():
    Path("dumps").mkdir()
    for rank in range(4):
        job = MadeUpJob(1, 1, 4, 12, Format())
        job.device_stops_at = dict.fromkeys(job.ranks, 2 + 5 * rank)
        job.play(random.Random(0))
        job.issued = [done + 1 for done in job.done]
        Path(f"dumps/rank_{rank}").write_bytes(pickle.dumps(job.dump_of(rank)))
    document = results("analyze", "dumps")
    assert document["hang"] is None and "went on between" in document["warnings"][0]


def test_dumps_without_entries_are_no_all_clear():
    for rank in range(2):
        Path(f"rank_{rank}").write_bytes(
            pickle.dumps({"version": "2.4", "pg_config": {}, "entries": []})
        )
    hang = hang_in(".")
    assert (hang["culprits"], hang["reason"]) == ([], None) and "cannot tell" in hang["text"]


def test_files_as_people_keep_them_give_the_same_answer():
    job, rank = simple_job("host_stops")
    expected = hang_in("dumps")["culprits"]
    forms = [
        ("a/trace_{}.pkl.gz", lambda dump: gzip.compress(pickle.dumps(dump))),
        ("b/job77_rank{}_try2.json", lambda dump: json.dumps(dump, indent=2).encode("utf-16")),
        ("c/rank_{}/dump.json", lambda dump: json.dumps(dump).encode("utf-8-sig")),
        ("d/{}", lambda dump: pickle.dumps(dump) + bytes(4096)),
    ]
    for one in job.ranks:
        name, encode = forms[one % 4]
        path = Path("kept", name.format(one))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode({**job.dump_of(one), "host_name": f"node{one}"}))
    Path("kept/notes.txt").write_text("the job hung at 3 am")
    shutil.copytree(FIXTURES / "traces", "traces")
    hang = hang_in("kept")
    assert (hang["culprits"], hang["hosts"]) == (expected, [f"node{rank}"])
    both = results("analyze", "kept", "traces")
    assert both["hang"] == hang and both["cases"] == results("analyze", "traces")["cases"]
    assert "are both of rank" in overlap("analyze", "kept", "dumps", status=2).stderr


def test_a_large_job_gets_an_answer_of_a_few_lines():
    write_large_job(Path("large"), 1024, 20, culprit=700)
    lines = overlap("analyze", "large").stdout.splitlines()
    assert lines[0].startswith("Rank 700 hung the job") and len(lines) < 16


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


def repeated_many_times():
    entry = {"profiling_name": "nccl:all_reduce", "frames": [{}] * 20_000}
    return pickle.dumps({"entries": [entry] * 20_000})


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (pickle.dumps({"pg_config": MakesAFolder()}, 2), "refers to Python code"),
        (pickle.dumps({"pg_config": MakesAFolder()}, 5), "refers to Python code"),
        (b"\x80\x02" + b"](" * 100, "nests deeper than 64"),
        (b'{"pg_config": ' + b"[" * 100, "nests deeper than 64"),
        (b"\x80\x02]r\xff\xff\xff\x7f.", "its memo has an entry"),
        (b"\x80\x02h\x05.", "corrupt pickle"),
        (repeated_many_times(), "repeat its contents"),
        (pickle.dumps({"pg_config": {"0": {"ranks": "[99999999]"}}}), "beyond the limit"),
        (pickle.dumps({"segments": []}), "no Flight Recorder dump"),
    ],
    ids=range(9),
)
def test_a_file_that_is_no_plain_dump_is_refused_with_the_cause(content, words):
    Path("rank_0").write_bytes(content)
    (message,) = messages(overlap("analyze", "rank_0", status=2, timeout=20))
    assert words in message and not Path("made").exists()


@pytest.mark.parametrize("marked_as_over", [True, False])
def test_a_rank_that_raises_is_the_culprit_whether_or_not_gloo_has_retired_its_call(marked_as_over):
    Path("dumps").mkdir()
    for rank, (calls, ending) in enumerate([(22, "communication_error"), (21, "raised")]):
        entries = [
            {
                "record_id": number - 1,
                "process_group": ["0", "default_pg"],
                "collective_seq_id": number,
                "profiling_name": "gloo:all_reduce",
                "time_created_ns": 10**18 + number * 10**7,
                "input_sizes": [[72]],
                "state": "scheduled",
                "retired": marked_as_over or (rank, number) != (1, 21),
            }
            for number in range(1, calls + 1)
        ]
        Path(f"dumps/gloo_rank{rank}").write_text(
            json.dumps({"version": "2.10", "entries": entries})
        )
        note = {"rank": rank, "world_size": 2, "ending": ending, "stalled": False}
        note |= {"exception": "ValueError", "ended_ns": 10**18 + (2 - rank) * 10**9}
        Path(f"dumps/rank{rank}.note.json").write_text(json.dumps(note))
    hang = results("analyze", "dumps")["hang"]
    assert (hang["culprits"], hang["reason"]) == ([1], "never_arrived")
