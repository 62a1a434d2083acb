"""Our traces, and merged ones, in Perfetto's trace processor."""

import gzip
import json
from collections import Counter
from pathlib import Path

import pytest
from harness import TINY, overlap, results, shared
from trace_processor import trace_processor

FAULTS = "select name, value from stats where value > 0 and severity != 'info'"
SLICES = "select name, count(*) as n from slice group by name"
FLOWS = """select tail.name as a, head.name as b from flow
           join slice tail on tail.id = slice_out join slice head on head.id = slice_in"""


@pytest.fixture(scope="module")
def perfetto():
    with trace_processor() as ask:
        yield ask


def events_of(path):
    text = Path(path).read_bytes()
    return json.loads(gzip.decompress(text) if str(path).endswith(".gz") else text)["traceEvents"]


def flows_of_whole_trace(perfetto, path):
    """Checks that Perfetto has every slice and every arrow of the file, and gives the arrows."""
    events = events_of(path)
    faults, slices, flows = perfetto(path, FAULTS, SLICES, FLOWS)
    assert faults == []
    assert min(event.get("ts", 0) for event in events) >= 0
    assert dict(slices) == Counter(event["name"] for event in events if event["ph"] in "Xi")
    phases = Counter(event["ph"] for event in events)
    assert len(flows) == phases["s"] == phases["f"] > 0
    return flows


@pytest.mark.parametrize(
    "command",
    [
        ("run", "-c", "all_gather", *TINY),
        (
            "step",
            "--parallel",
            "fsdp",
            "--layers",
            2,
            "--d-model",
            32,
            "--heads",
            2,
            "--vocab",
            64,
            "--seq-len",
            16,
        ),
    ],
    ids=lambda command: command[0],
)
def test_our_traces_and_their_merge_open_whole(perfetto, command):
    folder = Path(results(*command, "--ranks", 2, "--backend", "cpu")["directory"])
    traces = sorted(folder.rglob("*.json.gz"))
    assert len(traces) == 2
    flows = [flow for trace in traces for flow in flows_of_whole_trace(perfetto, trace)]
    work = [e for trace in traces for e in events_of(trace) if "stream" in e.get("args", {})]
    assert Counter(head for _, head in flows) == Counter(event["name"] for event in work)
    overlap("analyze", folder, "--merge", "all.json")
    assert Counter(flows_of_whole_trace(perfetto, "all.json")) == Counter(flows)


def test_a_merge_keeps_what_starts_first_and_kernels_that_overlap_on_a_stream(perfetto):
    def event(phase, category, name, pid, ts, **more):
        return {"ph": phase, "cat": category, "name": name, "pid": pid, "tid": 7, "ts": ts, **more}

    events = [event("X", "python_function", "train.py(1): main", 9, 500, dur=900)]
    for i in range(3):
        events += [
            event("X", "cuda_runtime", f"launch {i}", 9, 1000 + 10 * i, dur=5),
            event("X", "kernel", f"kernel {i}", 0, 1100 + 50 * i, dur=120),
            event("s", "ac2g", "ac2g", 9, 1000 + 10 * i, id=i),
            event("f", "ac2g", "ac2g", 0, 1100 + 50 * i, id=i, bp="e"),
        ]
    Path("t.json").write_text(json.dumps({"traceEvents": events}))
    assert perfetto("t.json", FAULTS) != [[]]
    overlap("analyze", "t.json", "--merge", "all.json")
    flows = flows_of_whole_trace(perfetto, "all.json")
    assert sorted(flows) == [(f"launch {i}", f"kernel {i}") for i in range(3)]
    starts = {e["name"]: e["ts"] for e in events_of("all.json") if e["ph"] == "X"}
    assert (starts["train.py(1): main"], starts["kernel 2"]) == (0, 700)


@pytest.mark.parametrize("job", ["jobs/dlrm_8_ranks", "traces/b200_allgather_metadata.json.gz"])
def test_a_real_jobs_merge_opens_whole(perfetto, job):
    files = [
        case["file"]
        for case in results("analyze", shared(f"data/{job}"), "--merge", "all.json.gz")["cases"]
    ]
    flows = flows_of_whole_trace(perfetto, "all.json.gz")
    recorded = Counter(event["ph"] for file in files for event in events_of(file))
    assert sum(event["ph"] == "X" for event in events_of("all.json.gz")) == recorded["X"]
    assert len(flows) >= 0.99 * recorded["s"]
