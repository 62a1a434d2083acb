import csv
import itertools
import json
import re
import shutil
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness import TINY, execute, overlap, results, shared
from launches import FIXTURES, five, save, sweep, table

HOSTILE = '=cmd|"<script>alert(1)</script>\x1b[2J'
FLAT = {
    "all_gather": "all_gather_into_tensor",
    "reduce_scatter": "reduce_scatter_tensor",
    "alltoall": "all_to_all",
}
# Runs in the browser, on a copy of the page, and leaves what it sees as the title.
PROBE = """<script>
const all = query => [...document.querySelectorAll(query)];
const outside = all("svg text, svg rect, svg circle").filter(mark => {
  const a = mark.getBoundingClientRect(), b = mark.closest("svg").getBoundingClientRect();
  return a.left < b.left - 1 || a.right > b.right + 1 ||
    a.top < b.top - 1 || a.bottom > b.bottom + 1;
});
const luminance = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(c => c / 255)
  .map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
  .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0);
const behind = node => {
  if (node.matches(".cell")) return getComputedStyle(node.previousSibling).fill;
  const own = getComputedStyle(node).backgroundColor;
  return own.startsWith("rgba") ? behind(node.parentElement) : own;
};
const contrasts = all("h1, h2, p, dt, dd, th, td, svg text, .c1").map(node => {
  const style = getComputedStyle(node);
  const [a, b] = [node.closest("svg") ? style.fill : style.color, behind(node)].map(luminance);
  return (Math.max(a, b) + 0.05) / (Math.min(a, b) + 0.05);
});
document.title = JSON.stringify({
  charts: all("svg").length, outside: outside.length, scripts: all("script").length - 1,
  bare: all("svg circle, svg rect").filter(mark => !mark.querySelector("title")).length,
  faint: contrasts.filter(ratio => !(ratio >= 4.5)).length,
  wide: document.documentElement.scrollWidth > innerWidth,
  paper: getComputedStyle(document.body).backgroundColor});
</script>"""


def in_browser(page, dark=False):
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    text = re.sub(r"<meta http-equiv.*", "", Path(page).read_text())
    Path("probe.html").write_text(text + PROBE)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", "--user-data-dir=profile"]
    flags += [f"--blink-settings=preferredColorScheme={int(not dark)}", "--window-size=1000,800"]
    dom = execute("chromium", *flags, "--dump-dom", Path("probe.html").resolve().as_uri()).stdout
    return json.loads(re.search(r"<title>(.*?)</title>", dom)[1])


def workbook(*arguments):
    overlap("report", *arguments, "--xlsx", "r.xlsx")
    with zipfile.ZipFile("r.xlsx") as book:
        return {name: book.read(name).decode() for name in book.namelist()}


@pytest.mark.parametrize(
    "fixture", sorted((FIXTURES / "release-0.1/results").iterdir()), ids=lambda p: p.name
)
def test_every_schema_1_fixture_opens(fixture):
    files = ["--html", "r.html", "--csv", "r.csv", "--markdown", "r.md"]
    cases = results("report", fixture, *files)["cases"]
    assert len(cases) == len(json.loads(fixture.read_text())["cases"]) > 0
    assert len(Path("r.csv").read_text().splitlines()) == len(cases) + 1
    assert Path("r.md").read_text().startswith("## ")
    for svg in re.findall(r"<svg.*?</svg>", Path("r.html").read_text(), re.DOTALL):
        assert not re.search(r"\b(nan|inf)\b", svg)
        assert ElementTree.fromstring(svg).tag == "{http://www.w3.org/2000/svg}svg"
    assert "xl/worksheets/sheet1.xml" in workbook(fixture)


def test_real_logs_match_their_expected_figures():
    folder = shared("data/nccl-tests-logs")
    for log in json.loads((folder / "expected.json").read_text())["logs"]:
        first = log["runs"][0]
        hint = [] if first["collective_named_in_file"] else ["--collective", first["collective"]]
        document = results("report", folder / log["file"], *hint)
        for i, (run, launch) in enumerate(zip(log["runs"], document["launches"], strict=True)):
            rows = [c for c in document["cases"] if c["launch"] == i and not c["in_place"]]
            assert launch["sweep"]["collective"] == FLAT.get(run["collective"], run["collective"])
            assert (launch["environment"]["ranks"], len(rows)) == (run["ranks"], run["rows"])
            assert launch["complete"] == (run["status"] == "complete")
            if largest := run["largest"]:
                assert rows[-1]["bytes"] == largest["bytes"]
                assert rows[-1]["time_s"] * 1e6 == pytest.approx(largest["out_of_place_time_us"])
                assert rows[-1]["busbw_GBps"] == largest["out_of_place_busbw"]
        assert "must-not-be-copied" not in json.dumps(document)
    for name in ("unchecked_all_reduce_k80x2.log", "srun_debug_scatter_a100x16.log"):
        assert "--collective" in overlap("report", folder / name, status=2).stderr


def test_a_log_saved_by_powershell_and_a_saved_report_give_the_same_cases():
    log = FIXTURES / "logs" / "all_gather.log"
    Path("x.log").write_text(log.read_text(), encoding="utf-16", newline="\r\n")
    Path("r.json").write_text(overlap("report", "x.log", "--json").stdout)
    assert results("report", "r.json")["cases"] == results("report", log)["cases"]
    assert len(results("report", ".")["launches"]) == 1


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text.replace('"schema": 1', '"schema": 2'), "Use a newer overlap"),
        (lambda text: text[:-30], "not valid JSON"),
        (lambda text: "", "is empty"),
        (lambda text: text.replace('"bytes": 1048576', '"bytes": "1M"'), "case 1 has no number"),
        (lambda text: text.replace('"time_s"', '"t"'), "case 1 lacks time_s"),
    ],
)
def test_newer_or_damaged_results_get_a_clear_error_even_in_a_folder(damage, words):
    path = Path(five("runs"), "3", "results.json")
    path.write_text(damage(path.read_text()))
    error = overlap("report", "runs", status=2).stderr
    assert words in error and str(path) in error


def test_labels_stay_text_everywhere():
    save("x.json", "bandwidth", sweep(collective=HOSTILE), hosts=[HOSTILE])
    done = overlap("report", "x.json", "--html", "r.html", "--csv", "r.csv", "--markdown", "r.md")
    assert "\x1b" not in done.stdout
    assert "<script" not in Path("r.html").read_text() + Path("r.md").read_text()
    assert next(csv.DictReader(Path("r.csv").read_text().splitlines()))["collective"][:5] == "'=cmd"
    parts = workbook("x.json")
    assert "=cmd|" in parts["xl/sharedStrings.xml"]
    assert "<f>" not in parts["xl/worksheets/sheet1.xml"]
    assert "<v>1048576</v>" in parts["xl/worksheets/sheet1.xml"]


def test_pairwise_runs_name_the_slow_host_and_not_its_partners():
    for day, pair in enumerate(itertools.combinations(["n1", "n2", "n3", "n4", "n5"], 2), 1):
        cases = sweep([6 if "n4" in pair else 10] * 3)
        save(f"runs/{day}.json", "bandwidth", cases, pair, started=f"2026-03-{day:02}T02:00:00Z")
    text = overlap("report", "runs", "--html", "r.html").stdout
    assert "1 of 5 hosts is slow: n4 (-40%)." in text
    assert re.search(r"2026-03-01 02:00 +10.0 GB/s +2026-03-10 02:00 +6.00 GB/s", text)
    assert "the range, by date" in Path("r.html").read_text()


def nightly(day, hosts, busbw, name="", **more):
    started = f"2026-03-{day:02}T02:00:00Z"
    path = f"runs/{day}-{'-'.join(hosts)}{name}.json"
    save(path, "bandwidth", sweep([busbw] * 3, **more), hosts, started=started)


def test_a_host_is_judged_by_its_latest_night_and_the_trend_by_each_nights_median():
    for day, host in itertools.product((1, 2, 3), "abcde"):
        nightly(day, [host], 5 if (host, day > 1) in {("c", True), ("e", False)} else 10)
    nightly(3, ["x", "y"], 1)  # across hosts, so not to be held against the others
    text = overlap("report", "runs").stdout
    assert "1 of 5 hosts is slow: c (-50%)." in text
    assert re.search(r"2026-03-01 02:00 +10.0 GB/s +2026-03-03 02:00 +10.0 GB/s", text)


def test_a_host_that_always_fails_is_named_and_its_wrong_data_shown():
    for pair in itertools.combinations("abcd", 2):
        nightly(1, pair, 10, wrong=7 * ("c" in pair))
    text = overlap("report", "runs").stdout
    assert "No launch succeeded on c." in text
    assert re.search(r"16 MiB.* 7$", text, re.MULTILINE)


def test_among_several_logs_collective_is_only_for_those_that_need_it():
    folder = shared("data/nccl-tests-logs")
    logs = (folder / "srun_debug_scatter_a100x16.log", FIXTURES / "logs" / "all_gather.log")
    Path("old.log").write_text(re.sub(r".*Collective test.*", "", logs[1].read_text()))
    cases = results("report", logs[0], "old.log", "--collective", "scatter")["cases"]
    assert {case["collective"] for case in cases} == {"scatter", "all_gather_into_tensor"}


def test_a_runs_page_has_every_part_and_fits_at_1000_ranks_in_light_and_dark():
    document = results("run", "--ranks", 2, "-c", "all_reduce", *TINY)
    rank = document["cases"][0]["ranks"][0]
    ranks = [{**rank, "rank": i, "host": f"{HOSTILE}{i // 8}"} for i in range(1000)]
    document["cases"][0]["ranks"] = ranks
    Path("big.json").write_text(json.dumps(document))
    overlap("report", "big.json", "--html", "r.html")
    page = Path("r.html").read_text()
    for part in ("Alone against together", "traced iteration", "rank 999"):
        assert part in page
    assert not re.search(r"(src|href)=|url\(", page)
    light, dark = in_browser("r.html"), in_browser("r.html", dark=True)
    assert (light.pop("paper"), dark.pop("paper")) == ("rgb(255, 255, 255)", "rgb(20, 24, 30)")
    none = dict.fromkeys(["outside", "scripts", "bare", "faint"], 0)
    assert light == dark == {"charts": 4, "wide": False, **none}


def test_a_heat_maps_text_can_be_read_on_every_shade():
    for folder in ("old", "new"):
        Path(folder).mkdir()
        for pair in itertools.combinations("abcdefgh", 2):
            odd = {"ab": 34, "cd": 26, "ef": 10, "gh": 60, "ah": None} if folder == "new" else {}
            Path(folder, "".join(pair) + ".log").write_text(table(odd.get("".join(pair), 40), pair))
    Path("new/bg.log").write_text(table(40, "bg").replace(" 0\n# Out", " 5\n# Out"))
    overlap("compare", "old", "new", "--html", "r.html", status=1)
    shades = set(re.findall(r'<rect class="c(1[2-8])"', Path("r.html").read_text()))
    assert shades >= {"12", "13", "14", "15", "16", "17"}
    assert in_browser("r.html")["faint"] == in_browser("r.html", dark=True)["faint"] == 0
