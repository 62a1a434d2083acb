"""The terminal, the page and Markdown say the same, and the answer first."""

import html
from pathlib import Path

from harness import overlap
from launches import table


def test_an_estimate_says_everywhere_that_it_does_not_fit_and_folds_its_layers():
    text = overlap("estimate", "--model", "llama-3-8b", "--layers", 80, "--hardware", "h100").stdout
    (folder,) = Path("overlap-runs").iterdir()
    overlap("report", folder, "--markdown", "r.md")
    assert "DOES NOT FIT" in "".join(text.splitlines()[:4]) and len(text.splitlines()) < 70
    for shown in (
        text,
        html.unescape((folder / "report.html").read_text()),
        Path("r.md").read_text(),
    ):
        for words in ("DOES NOT FIT", "H100", "0-79, each"):
            assert words in shown.replace("\\", "")


def test_an_estimates_page_has_its_checkpoint_plan():
    overlap("estimate", "--hardware", "h100", "--batch-size", 16, "--budget", "8G")
    (page,) = Path("overlap-runs").glob("*/report.html")
    assert "torch.utils.checkpoint" in page.read_text()


def test_a_cluster_gets_a_summary_unless_verbose():
    for i in range(150):
        Path(f"{i}.log").write_text(table(40, (f"a{i}", f"b{i}")))
    assert len(overlap("report", ".").stdout.splitlines()) < 40
    assert len(overlap("report", ".", "--verbose").stdout.splitlines()) > 300


def test_help_leaves_out_what_does_not_apply_and_no_far_flag_is_offered():
    assert "--stream-null" not in overlap("bandwidth", "--help").stdout
    assert "--stream-null" in overlap("bandwidth", "--help-all").stdout
    assert "--lr" not in overlap("step", "--tq", 2, status=2).stderr
