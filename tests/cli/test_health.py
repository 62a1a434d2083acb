"""Verdicts on hosts and links, from logs of made-up clusters and of a real one."""

import itertools
import json
import random
import re
import shutil
import tarfile
from pathlib import Path

import pytest
from harness import ROOT, overlap, results, shared
from launches import FIXTURES, save, sweep, table

HOSTS = [f"n{i}" for i in range(64)]


def neighbours(hosts):
    return list(zip(hosts[::2], hosts[1::2], strict=False))


def all_pairs(count):
    return list(itertools.combinations(HOSTS[:count], 2))


def shuffled(seed, hosts=HOSTS):
    return neighbours(random.Random(seed).sample(hosts, len(hosts)))


def night(folder, pairs, speeds=None, noise=0.01, head=""):
    """`speeds` has a share of 40 GB/s, or None for a failure, by host or by pair."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    draw = random.Random(folder)
    for i, pair in enumerate(pairs):
        shares = [(speeds or {}).get(key, 1) for key in (*pair, pair)]
        own = [share for share in shares if share != 1] or [1]
        rate = None if None in own else 40 * min(own) * draw.gauss(1, noise)
        Path(folder, f"{i}.log").write_text(head + table(rate, pair))
    return folder


def faults(*arguments, status=1):
    """The verdicts that are not ok, by host or by pair."""
    extra = ["--check"] * (arguments[0] == "report")
    health = results(*arguments, *extra, status=status)["health"]
    assert health["hosts"]
    named = [(e.get("host") or tuple(e["hosts"]), e) for e in health["hosts"] + health["links"]]
    return {name: entry["verdict"] for name, entry in named if entry["verdict"] != "ok"}


def with_its_link(pair, verdict):
    return dict.fromkeys((*pair, pair), verdict)


def test_a_slow_host_cannot_be_told_from_its_only_partner():
    night("old", neighbours(HOSTS))
    night("new", neighbours(HOSTS), {"n7": 0.5})
    assert faults("compare", "old", "new") == with_its_link(("n6", "n7"), "slow")
    text = overlap("compare", "old", "new", status=1).stdout
    assert text.startswith("Regression: 2 of 64 hosts are slow") and "--pairs" in text
    assert faults("compare", "old", night("good", neighbours(HOSTS)), status=0) == {}
    # A fault that the baseline had too is named, and is no regression.
    assert faults("compare", "new", night("again", neighbours(HOSTS), {"n7": 0.5}), status=0)


def test_a_known_fault_that_got_much_worse_is_a_regression():
    night("old", all_pairs(8), {("n0", "n1"): 0.85})
    assert faults("compare", "old", night("new", all_pairs(8), {("n0", "n1"): 0.4})) == {
        ("n0", "n1"): "slow"
    }


def test_a_known_slow_host_does_not_take_its_new_partner_with_it():
    night("old", shuffled(1), {"n7": 0.5})
    assert faults("compare", "old", night("new", shuffled(2), {"n7": 0.5}), status=0) == {
        "n7": "slow"
    }


def test_missing_is_only_what_has_none_in_its_place():
    night("old", neighbours(HOSTS))
    assert faults("compare", "old", night("a", neighbours(HOSTS[2:]))) == with_its_link(
        ("n0", "n1"), "missing"
    )
    assert faults("compare", "old", night("b", neighbours(HOSTS[1:]))) == {
        "n0": "missing",
        "n63": "missing",
    }
    assert faults("compare", "old", night("c", neighbours(["x", *HOSTS[1:]])), status=0) == {}
    assert faults("compare", "old", night("d", shuffled(3)), status=0) == {}
    night("all", all_pairs(6))
    assert faults("compare", "all", night("e", all_pairs(5))) == {"n5": "missing"}
    assert faults("compare", "all", night("f", all_pairs(6)[1:])) == {("n0", "n1"): "missing"}


@pytest.mark.parametrize("count", [3, 4, 5, 17])
@pytest.mark.parametrize(("speed", "verdict"), [(0.8, "slow"), (None, "failed")])
@pytest.mark.parametrize("culprit", ["n1", ("n0", "n2")])
def test_all_pairs_tell_a_host_from_a_link(count, speed, verdict, culprit):
    assert faults("report", night("a", all_pairs(count), {culprit: speed})) == {culprit: verdict}


@pytest.mark.parametrize("seed", range(8))
def test_planted_faults_are_found_and_nothing_else(seed):
    draw = random.Random(seed)
    pairs = all_pairs(17)
    hosts = draw.sample(HOSTS[:17], draw.randint(0, 3))
    links = draw.sample([pair for pair in pairs if not {*pair} & {*hosts}], draw.randint(1, 8))
    night("a", pairs, {key: draw.uniform(0.3, 0.8) for key in hosts + links}, noise=0.02)
    assert faults("report", "a") == dict.fromkeys(
        hosts + [tuple(sorted(link)) for link in links], "slow"
    )


def test_hosts_that_differ_are_not_noise():
    speeds = {pair: 1 + 0.5 * (i % 3) for i, pair in enumerate(neighbours(HOSTS[:12]))}
    night("old", speeds, speeds)
    night("new", speeds, {pair: 0.8 * speed for pair, speed in speeds.items()})
    document = results("compare", "old", "new", status=1)
    assert [case["verdict"] for case in document["cases"]] == ["regression"] * 2
    assert {host["verdict"] for host in document["health"]["hosts"] if host.get("is_new")} == set()
    # It is still faster than most, and slower than it was.
    night("one", speeds, {**speeds, ("n4", "n5"): 1.55})
    document = results("compare", "old", "one", status=1)
    assert [link["hosts"] for link in document["health"]["links"] if link.get("is_new")] == [
        ["n4", "n5"]
    ]


@pytest.mark.parametrize("same_pairs", [True, False])
@pytest.mark.parametrize("count", [3, 8, 32])
def test_slowing_one_more_pair_never_passes_the_gate(count, same_pairs):
    pairs = neighbours(HOSTS[: 2 * count])
    night("old", pairs if same_pairs or count == 3 else shuffled(1, HOSTS[: 2 * count]))
    for slowed in range(1, count + 1, 1 + count // 16):
        for share in (0.5, 0.9):
            speeds = {**dict.fromkeys(pairs[:slowed], share), pairs[0]: min(share, 0.8)}
            overlap("compare", "old", night(f"{slowed}-{share}", pairs, speeds), status=1)


def test_a_known_slow_host_that_collapses_among_new_partners_is_a_regression():
    for day in (1, 2, 3):
        night(f"old/2026-03-0{day}", shuffled(day), {"n3": 0.85})
    assert faults("compare", "old", night("new", shuffled(4), {"n3": 0.1})) == {"n3": "slow"}


def test_a_pair_that_stalled_in_the_baseline_hides_no_loss_of_the_others():
    pairs = neighbours(HOSTS[:16])
    night("new", pairs, dict.fromkeys(pairs, 0.9))
    (case, _) = results("compare", night("old", pairs, {"n0": 0.1}), "new", status=1)["cases"]
    assert (case["verdict"], case["change"]) == ("regression", pytest.approx(-0.1, abs=0.02))


def test_one_pair_with_another_setting_leaves_no_host_missing():
    pairs = neighbours(HOSTS[:16])
    night("new/a", pairs[1:])
    night("new/b", pairs[:1], head="export NCCL_IB_TIMEOUT=22\n")
    assert faults("compare", night("old", pairs), "new", status=0) == {}


def test_the_latest_night_is_held_against_the_earlier_ones():
    pairs = neighbours(HOSTS[:16])
    for day, folder in itertools.product((1, 2, 3), "ab"):
        night(f"{folder}/2026-03-0{day}", pairs)
    night("a/2026-03-04", pairs, dict.fromkeys(pairs, 0.5))
    assert "slower than before 2026-03-04" in overlap("report", "a", "--check", status=1).stdout
    night("b/2026-03-04", pairs[:3])
    missing = {name for pair in pairs[3:] for name in with_its_link(pair, "missing")}
    assert set(faults("report", "b")) == set(faults("compare", "b/2026-03-01", "b")) == missing


def test_faults_that_have_gone_do_not_fail_the_check():
    night("a/2026-01-01", all_pairs(4), {"n0": 0.5})
    night("a/2026-03-01", all_pairs(4), head="export NCCL_ALGO=Tree\n")
    for day in (1, 2, 3):
        night(f"b/2026-03-0{day}", shuffled(day), {"n3": 0.5 if day == 1 else 1})
    assert faults("report", "a", status=0) == faults("report", "b", status=0) == {}
    assert "did badly together on 2026-03-01" in overlap("report", "b").stdout


def test_since_when_and_recovery():
    for day in range(1, 8):
        speeds = {"n1": 0.6 if day >= 5 else 1, "n2": 0.6 if day in (2, 3) else 1}
        night(f"h/2026-03-0{day}", shuffled(day, HOSTS[:32]), speeds)
    assert faults("report", "h") == {"n1": "slow"}
    text = overlap("report", "h").stdout
    assert "2026-03-05 (n1)" in text and "n2 did badly from 2026-03-02, and has recovered" in text
    night("h/2026-03-08", shuffled(8, HOSTS[2:32]))
    assert faults("report", "h") == {"n0": "missing", "n1": "missing"}


def test_a_second_look_at_only_the_suspects_does_not_clear_them():
    night("h/2026-03-01", all_pairs(10), {"n0": 0.5})
    night("h/2026-03-02", all_pairs(10)[:9], {"n0": 0.5})
    assert faults("report", "h") == {"n0": "slow"}


def test_a_cluster_that_is_slow_throughout_needs_a_floor():
    night("a", all_pairs(4))
    assert (
        faults("report", "a", status=0) == faults("report", "a", "--min-busbw", 35, status=0) == {}
    )
    assert len(faults("report", "a", "--min-busbw", 45)) == 4 + 6
    night("b", all_pairs(4), {"n0": 0.5})
    assert faults("compare", "b", "b", "--min-busbw", 35) == {"n0": "slow"}
    done = overlap("report", "b", "--min-busbw", 35, status=1)
    assert re.search(r"n0 \((19|20)\.\d GB/s\)", done.stdout)


def test_an_all_clear_needs_evidence():
    bare = FIXTURES / "cluster/bare_all_reduce_a.log"
    for log in (night("a", all_pairs(2)), bare):
        assert "--min-busbw" in overlap("report", log, "--check", status=1).stdout
        overlap("report", log, "--check", "--min-busbw", 30)
        overlap("report", log, "--check", "--min-busbw", 500, status=1)
    Path(night("b", all_pairs(4)), "9.log").write_text("srun: error: task 3 was killed\n")
    assert "No all-clear" in overlap("report", "b", "--check", status=1).stdout


def test_a_setting_is_named_and_no_host_blamed_for_it():
    folder = FIXTURES / "cluster/hosts_blamed_a"
    assert faults("report", folder) == {}
    (lone,) = results("report", folder)["health"]["unjudged_launches"]
    assert (Path(lone["file"]).name, lone["reason"]) == ("job-3.out", "no_peer")
    assert "NCCL_CROSS_NIC=1 reaches 9.04 GB/s" in overlap("report", folder).stdout


def test_a_real_healthy_cluster_is_clear_until_a_log_is_slowed():
    with tarfile.open(shared("data/jobs/healthy_pairs.tar.gz")) as archive:
        for member in archive:
            if member.isfile():
                Path(Path(member.name).name).write_bytes(archive.extractfile(member).read())
    health = results("report", ".", "--check")["health"]
    assert len(health["links"]) == 45 * len(health["sweeps"]) == 45 * 8
    assert {entry["verdict"] for entry in health["hosts"] + health["links"]} == {"ok"}
    shutil.copytree(".", "../before")
    log = Path("nccl_N2_G4_cnode3-005_cnode3-011.log")

    def halve(row):
        return f"{row[1]}{float(row[2]) * 2} {float(row[3]) / 2:.2f} {float(row[4]) / 2:.2f}"

    log.write_text(re.sub(r"( -1 +)(\S+) +(\S+) +(\S+)", halve, log.read_text()))
    assert faults("compare", "../before", ".") == {("cnode3-005", "cnode3-011"): "slow"}


@pytest.mark.parametrize(("alone", "expected"), [(60, {}), (40, {("n0", "n1"): "slow"})])
def test_a_pair_is_judged_alone_against_what_being_alone_gives_the_others(alone, expected):
    """Beside others every pair has 40 GB/s but one, and alone a sound pair has 60."""
    tags = [(pair, 20 if pair == ("n0", "n1") else 40, 1, False) for pair in all_pairs(4)]
    tags += [(("n2", "n3"), 60, None, True), (("n0", "n1"), alone, None, False)]
    cases = [
        {**sweep([rate])[0], "hosts": pair, "round": turn, "control": control, "group_size": 2}
        for pair, rate, turn, control in tags
    ]
    save("a.json", "bandwidth", cases, HOSTS[:4], {"ranks": 4}, sweep={"pair_rounds": 3})
    assert faults("report", "a.json", status=len(expected)) == expected
    assert "congestion" in overlap("report", "a.json").stdout


def save_cycles(tags):
    """Five cycles of each (pair, round, how many of them have 10 GB/s and not 40)."""
    cases = [
        sweep([10 if cycle <= slow else 40], hosts=pair, round=turn, cycle=cycle, group_size=2)[0]
        for pair, turn, slow in tags
        for cycle in range(1, 6)
    ]
    save("a.json", "bandwidth", cases, HOSTS[:4], {"ranks": 4}, sweep={"pair_rounds": 3})


def words_of(*arguments, status=1):
    return " ".join(overlap("report", *arguments, "--check", status=status).stdout.split())


def test_the_example_cluster_shows_its_healthy_pairs_bandwidth():
    """Their logs have 47.61, 47.65 and 48.00 GB/s, and in place 47.55, 47.95 and 48.33."""
    text = words_of(ROOT / "examples/pair_logs")
    assert "1 GiB no 22.5 ms 47.6 47.6" in text
    assert "all_reduce reaches 48.0 GB/s busbw, at 1 GiB in place." in text


@pytest.mark.parametrize(
    ("sets", "slow"),
    [
        (all_pairs(4), ["n2"]),
        (all_pairs(6), ["n1", "n4"]),
        (neighbours(HOSTS[:4]), [("n2", "n3")]),
        (all_pairs(6), list(itertools.product(HOSTS[:3], HOSTS[3:6]))),
        (list(itertools.combinations(HOSTS[:5], 3)), ["n0"]),
    ],
    ids=["a host", "two hosts", "a lone pair", "a switch", "sets of three"],
)
def test_the_bandwidth_shown_is_a_healthy_one_where_half_the_launches_are_slow(sets, slow):
    text = words_of(night("a", sets, dict.fromkeys(slow, 0.5), noise=0))
    assert "all_reduce reaches 40.0 GB/s" in text and "leaving out faulty hosts" in text


def test_the_bandwidth_shown_leaves_out_a_fault_that_has_gone():
    for day, speeds in enumerate([{"n1": 0.5, "n4": 0.5}] * 6 + [{}], 1):
        night(f"a/2026-03-0{day}", all_pairs(6), speeds, noise=0)
    assert "all_reduce reaches 40.0 GB/s" in words_of("a", status=0)


def test_a_cluster_with_no_healthy_launch_still_shows_its_bandwidth():
    text = words_of(night("a", all_pairs(4), noise=0), "--min-busbw", 100)
    assert "all_reduce reaches 40.0 GB/s" in text and "leaving out" not in text


def test_a_host_that_could_not_be_compared_is_told_why():
    assert (
        "n0, n1 could not be compared with other hosts, because they ran a test that no other "
        "set of hosts ran with the same settings. Run"
    ) in words_of(night("lone", all_pairs(2)))
    assert (
        "n9 could not be compared with other hosts, because it ran only with slow or failed hosts. "
        "Measure again with a healthy partner."
    ) in words_of(night("partner", [*all_pairs(5), ("n0", "n9")], {"n0": 0.5}))
    for i, pair in enumerate([*all_pairs(4), ("n0", "n9")]):
        save(f"short/{i}.json", "bandwidth", sweep([10] * (2 if "n9" in pair else 3)), pair)
    assert (
        "n9 could not be compared with other hosts, because it did not reach the largest size"
    ) in words_of("short")


def test_the_usual_busbw_is_the_median_pairs_and_not_the_median_cycles():
    save_cycles([(pair, 1, 5 if pair == ("n0", "n1") else 2) for pair in all_pairs(4)])
    assert "all_reduce reaches 40.0 GB/s" in overlap("report", "a.json").stdout


@pytest.mark.parametrize(
    ("slow", "slow_alone", "expected"),
    [(2, None, {}), (3, None, {("n0", "n1"): "slow"}), (3, 3, {("n0", "n1"): "slow"}), (3, 0, {})],
)
def test_a_pair_counts_with_its_median_cycle_and_slow_cycles_name_it(slow, slow_alone, expected):
    tags = [(pair, 1, slow * (pair == ("n0", "n1"))) for pair in all_pairs(4)]
    if slow_alone is not None:
        tags.append((("n0", "n1"), None, slow_alone))
    save_cycles(tags)
    assert faults("report", "a.json", status=len(expected)) == expected
    (flaky,) = results("report", "a.json")["health"]["flaky"]
    assert (flaky["hosts"], flaky["slow_cycles"], flaky["cycles"]) == (["n0", "n1"], slow, 5)
    assert f"{slow} slow cycles of 5 on n0 to n1" in overlap("report", "a.json").stdout


def test_the_heat_map_of_256_hosts_is_small_and_names_the_slow_ones():
    hosts = [f"node{i}" for i in range(256)]
    cases = [
        {
            **sweep([20 if "node77" in pair or pair == ("node9", "node200") else 40])[0],
            "hosts": pair,
            "round": 1,
            "group_size": 2,
        }
        for pair in itertools.combinations(hosts, 2)
    ]
    save("a.json", "bandwidth", cases, hosts, {"ranks": 256}, sweep={"pair_rounds": 255})
    overlap("report", "a.json", "--html", "r.html")
    page = Path("r.html").read_text()
    assert len(page) < 2**20
    assert set(re.findall(r'class="strong"[^>]*>(\w+)<', page)) == {"node9", "node77", "node200"}


def test_a_long_history_is_folded_and_its_json_is_still_whole():
    for day in range(1, 5):
        cases = [{**sweep()[0], "bytes": size} for size in range(1, 50_001)]
        save(f"h/{day}.json", "bandwidth", cases, started=f"2026-03-0{day}T02:00:00Z")
    done = overlap("report", "h", "--json")
    assert "use only the largest size" in done.stderr
    assert [{**case, "launch": 0} for case in json.loads(done.stdout)["cases"]] == [
        {**case, "launch": 0} for case in cases
    ] * 4
