"""The manual's examples run, on few ranks and with small sizes in place of their own."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from harness import OVERLAP, PLUGINS, ROOT, TINY, execute, overlap, standins, within
from launches import FIXTURES, five, table

PAGES = [ROOT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")]
PAGES += sorted((ROOT / "docs").glob("*.md"))
INDEX = ROOT / "docs" / "README.md"
# These need PyTorch. test_record.py and test_watch.py run the examples of these pages.
RECORDED = [ROOT / "docs" / name for name in ("record.md", "hangs.md")]
COMMAND = re.compile(
    r"^(?: *|\$ )((?:mpirun|srun|torchrun) .* )?(?:build/bin/)?overlap ([a-z]+\b.*)$", re.M
)
# A command after a prompt, and the lines up to the next prompt or the end of the block.
TRANSCRIPT = re.compile(r"^\$ overlap (.*)\n((?:(?!\$ |```).*\n)*)", re.M)
PYTHON = re.compile(r"^```python\n(import overlap_harness.*?)^```", re.M | re.S)
# The output of a command with such an input does not depend on the machine.
FIXED_INPUT = re.compile(r"tests/fixtures/|examples/pair_logs|--hardware (?!local)")
MODEL = (
    "--layers",
    2,
    "--d-model",
    32,
    "--heads",
    4,
    "--kv-heads",
    2,
    "--vocab",
    64,
    "--seq-len",
    16,
)
SMALL = {
    "run": (*TINY[:4], *TINY[6:], "--active", 1),
    "tune": (*TINY[:4], *TINY[6:], "--max-seconds", 0.2),
    "bandwidth": ("-b", "1K", "-e", "4K", "-n", 2, "-w", 1),
    "step": (*MODEL, "--steps", 1, "--rounds", 1, "--active", 1),
    "checkpoint": (
        "--layers",
        2,
        "--sample-points",
        2,
        "--steps",
        1,
        "--plan-only",
        "--hardware",
        "h100",
    ),
    "optimizer": ("--tensors", 1, "--steps", 1, "--warmup", 1),
    "doctor": ("--dtype", "fp32"),
}


def commands():
    found = {}
    for page in PAGES:
        for launcher, line in COMMAND.findall(page.read_text()):
            if page.name != "record.md" and not line.startswith("record"):
                found.setdefault(" ".join(shlex.split(line, comments=True)), bool(launcher))
    return sorted(found.items())


def lines_shown_for(command):
    return [
        " ".join(line.split())
        for page in PAGES
        for typed, output in TRANSCRIPT.findall(page.read_text())
        if " ".join(shlex.split(typed)) == command
        for line in output.splitlines()
    ]


def python_examples():
    examples = [code for page in PAGES for code in PYTHON.findall(page.read_text())]
    return [code for code in examples if "torch" not in code and "capture(" not in code]


def recorded_jobs(pages):
    lines = [line for page in pages for _, line in COMMAND.findall(page.read_text())]
    return {line.split(" -- ")[1] for line in lines if line.startswith("record ")}


def make_inputs():
    for folder in ("examples", "tests"):
        Path(folder).symlink_to(ROOT / folder)
    for folder in ("last-week", "today", "tonight"):
        five(folder)
    shutil.copytree(FIXTURES / "traces", "traces")
    shutil.copytree(FIXTURES / "dumps" / "gloo", "dumps")
    shutil.copytree(PLUGINS, "mine")
    Path("pair-logs").mkdir()
    for hosts in ("ab", "cd", "ac", "bd", "ad", "bc"):
        Path(f"pair-logs/{hosts}.log").write_text(table(350, hosts))


@pytest.mark.parametrize(("line", "launched"), commands(), ids=str)
def test_a_command_of_the_manual_runs_and_prints_what_is_shown(line, launched):
    make_inputs()
    words = re.sub(r"--comms-numel \S+", "--comms-numel 6000", line).split()
    healthy = "examples/pair_logs" not in words and "one_very_slow_launch" not in line
    if words[0] in SMALL and "--hardware" not in words:
        words += [*SMALL[words[0]], "--backend", "cpu"]
        if words[0] in ("run", "tune") and not {"--pattern", "--comms-numel"} & set(words):
            words += ["--comms-numel", 6000]
    if "--nccl-" in line:
        done = overlap(*words, "--backend", "cuda", "--ranks", 2, env=standins(), status=None)
    elif "--pairs" in words:
        done = within("hosts", 2, "-n", 2, OVERLAP, *words, env={"MBIT": 20}, status=None)
    else:
        ranks = ("mpirun", "-n", 2) if launched else ()
        done = overlap(*words, prefix=ranks, status=None)
    # These two judge the times of the machine that the tests run on.
    statuses = (0, 1) if words[0] == "doctor" or "--pairs" in words else (0,) if healthy else (1,)
    assert done.returncode in statuses, done.stderr
    if FIXED_INPUT.search(line):
        printed = " ".join(done.stdout.split())
        assert [shown for shown in lines_shown_for(line) if shown not in printed] == [], done.stdout


@pytest.mark.parametrize("code", python_examples(), ids=lambda code: code.splitlines()[2][:40])
def test_a_python_example_of_the_manual_runs(code):
    path = f"{OVERLAP.parent}:{os.environ['PATH']}"
    execute(sys.executable, "-c", code, env={"PYTHONPATH": ROOT / "python", "PATH": path})


def test_the_manual_records_only_jobs_that_other_tests_run():
    assert recorded_jobs(PAGES) == recorded_jobs(RECORDED) != set()


def test_the_index_lists_every_page():
    listed = set(re.findall(r"\]\(([\w-]+\.md)\)", INDEX.read_text()))
    assert listed == {page.name for page in INDEX.parent.glob("*.md")} - {INDEX.name}
    assert "(docs/README.md)" in PAGES[0].read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            prose = re.sub(r"^```.*?^```", "", target.read_text(), flags=re.M | re.S)
            titles = re.findall(r"^#+ (.*)", prose, re.M)
            slugs = [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
            assert anchor in slugs, f"{path}#{anchor}"
