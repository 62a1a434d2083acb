"""The manual's commands run, on few ranks and with small sizes in place of their own."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from harness import OVERLAP, PLUGINS, ROOT, TINY, overlap, standins, within
from launches import FIXTURES, five, table

PAGES = [ROOT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")]
PAGES += sorted((ROOT / "docs").glob("*.md"))
COMMAND = re.compile(
    r"^ *((?:mpirun|srun|torchrun) .* )?(?:build/bin/)?overlap ([a-z]+\b.*)$", re.M
)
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
            # These need a PyTorch job. test_record.py follows that page's example.
            if page.name != "record.md" and not line.startswith("record"):
                found.setdefault(" ".join(shlex.split(line, comments=True)), bool(launcher))
    return sorted(found.items())


def make_inputs():
    for folder in (
        "last-week",
        "today",
        "tonight",
        "$tonight",
        "baseline",
        "history",
        "overlap-runs",
    ):
        five(folder)
    shutil.copy("today/0/results.json", ".")
    shutil.copytree(FIXTURES / "traces", "traces")
    shutil.copytree(FIXTURES / "dumps" / "gloo", "dumps")
    shutil.copytree(FIXTURES / "logs", "nightly-logs")
    shutil.copytree(PLUGINS, "mine")
    Path("pair-logs").mkdir()
    for hosts in ("ab", "cd", "ac", "bd", "ad", "bc"):
        Path(f"pair-logs/{hosts}.log").write_text(table(350, hosts))


@pytest.mark.parametrize(("line", "launched"), commands())
def test_a_command_of_the_manual_runs(line, launched):
    make_inputs()
    words = re.sub(r"--comms-numel \S+", "--comms-numel 6000", line).split()
    if words[0] in SMALL and "--hardware" not in words:
        words += [*SMALL[words[0]], "--backend", "cpu"]
        if words[0] in ("run", "tune") and not {"--pattern", "--comms-numel"} & set(words):
            words += ["--comms-numel", 6000]
    if "--nccl-" in line:
        done = overlap(*words, "--backend", "cuda", "--ranks", 2, env=standins(), status=None)
    elif "--pairs" in words:
        done = within("hosts", 2, "-n", 2, OVERLAP, *words, env={"MBIT": 20}, status=None)
    else:
        ranks = ("mpirun", "-n", 4 if "--pp" in words else 2) if launched else ()
        done = overlap(*words, prefix=ranks, status=None)
    # These two judge the times of the machine that the tests run on.
    assert done.returncode in ((0, 1) if words[0] == "doctor" or "--pairs" in words else (0,)), (
        done.stderr
    )


def test_every_page_is_listed_and_every_link_leads_somewhere():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                slugs = [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
                assert anchor in slugs, f"{page.name}: {path}#{anchor}"
