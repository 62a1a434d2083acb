"""Jobs with a known fault. Each expected gain comes from simulating the job again without it."""

import pytest
from harness import overlap, results, shared
from launches import FIXTURES

CASES = FIXTURES / "diagnosis"


def analysis(name):
    document = results("analyze", CASES / name)
    (replay,) = document["replays"]
    path = sum(entry["time_ns"] for entry in document["critical_path"])
    assert path == pytest.approx(replay["usual_step_ns"], abs=2)
    assert all(found["gain_ns"] < replay["usual_step_ns"] for found in document["findings"])
    return document


def findings(name):
    return analysis(name)["findings"]


def causes(found):
    return [finding["cause"] for finding in found]


def remedies(found):
    return " ".join(f"{finding['advice']} {finding['change']}" for finding in found)


def test_a_slow_gpu_in_a_pipeline_is_held_against_its_twin():
    found = findings("slow_gpu_in_pipeline")
    assert (found[0]["cause"], found[0]["rank"], found[0]["reason"]) == ("straggler", 0, "compute")
    assert found[0]["gain_ns"] == pytest.approx(61_662_000, rel=0.1)
    assert not {"uneven_arrival", "stage_imbalance"} & set(causes(found))


def test_a_heavy_stage_is_named():
    found = findings("heavy_stage")
    assert (found[0]["cause"], found[0]["rank"]) == ("stage_imbalance", 1)
    assert found[0]["gain_ns"] >= 31_500_000
    assert found[0]["expected_gain_ns"] == pytest.approx(31.5e6, rel=0.02)
    assert "last stage" in found[0]["text"]
    assert "straggler" not in causes(found)


def test_copies_count():
    first = findings("host_copies")[0]
    assert first["cause"] == "copies"
    assert first["gain_ns"] == pytest.approx(35_993_000, rel=0.05)


def test_a_profiler_that_starts_late_is_no_straggler():
    document = analysis("profiler_start")
    assert not {"straggler", "uneven_arrival"} & set(causes(document["findings"]))
    assert document["replays"][0]["usual_step_ns"] == pytest.approx(8_055_333, rel=0.02)
    assert any("waited for the profiler to start" in text for text in document["notices"])


def test_one_long_step_is_a_pause_and_no_cost_of_each_step():
    document = analysis("one_long_step")
    (pause,) = [found for found in document["findings"] if found["cause"] == "pause"]
    assert (pause["step"], pause["where"]["name"]) == ("ProfilerStep#3", "save_checkpoint")
    assert "host_bound" not in causes(document["findings"])
    assert ".item()" not in remedies(document["findings"])
    assert document["replays"][0]["usual_step_ns"] == pytest.approx(69_206_333, rel=0.01)
    assert "PAUSE" in overlap("analyze", CASES / "one_long_step").stdout


@pytest.mark.parametrize(
    ("name", "reason", "gain_ns", "named"),
    [
        ("allocator", "allocator", 30_008_000, "cuda"),
        ("cpu_optimizer", "optimizer", 59_999_000, "Optimizer.step"),
        ("host_pauses", "garbage_collection", 69_712_000, "garbage collection"),
    ],
)
def test_the_hosts_time_has_the_traces_name_and_advice_that_fits(name, reason, gain_ns, named):
    found = findings(name)
    assert (found[0]["cause"], found[0]["reason"]) == ("host_bound", reason)
    assert found[0]["gain_ns"] == pytest.approx(gain_ns, rel=0.05)
    assert named in found[0]["text"]
    assert found[0]["change"]
    assert ".item()" not in remedies(found) and "CUDA graphs" not in remedies(found)


def test_inference_gets_no_advice_on_training():
    found = findings("graph_inference")
    for word in ("bucket", "gradients", "micro-batches", "optimizer", "CUDA graphs"):
        assert word not in remedies(found)
    (exposed,) = [finding for finding in found if finding["cause"] == "exposed_communication"]
    assert "tensor parallel" in exposed["advice"]
    assert exposed["gain_ns"] == pytest.approx(960_000, rel=0.01)


def test_reductions_after_the_backward_pass_are_told_to_overlap_it():
    first = findings("serial_reductions")[0]
    assert (first["cause"], first["reason"]) == ("exposed_communication", "after_backward")
    assert "during the backward pass, asynchronously" in first["advice"]
    assert first["gain_ns"] == pytest.approx(9_003_000, rel=0.05)
    assert "optimizer" not in [phase["name"] for phase in first["phases"]]


def test_one_nsight_export_for_each_rank_makes_one_job():
    document = analysis("nsys_per_rank")
    first = document["findings"][0]
    assert document["replays"][0]["ranks"] == 2
    assert (first["cause"], first["rank"], first["reason"]) == ("straggler", 1, "compute")
    assert first["gain_ns"] == pytest.approx(10_000_000, rel=0.05)


def test_work_that_was_not_recorded_is_no_all_clear():
    document = analysis("unrecorded_work.json.gz")
    path = document["critical_path"]
    lost = sum(entry["time_ns"] for entry in path if entry["category"] == "not_recorded")
    assert lost == pytest.approx(380e6, rel=0.01)
    assert document["notices"]
    text = " ".join(overlap("analyze", CASES / "unrecorded_work.json.gz").stdout.split())
    assert "None that overlap looks for" not in text and "380 ms not recorded" in text


def test_a_kernel_that_starts_early_on_its_stream_hides_nothing():
    document = analysis("early_launch")
    assert document["overall"]["net_overlap"] == pytest.approx(0, abs=1e-6)
    assert document["findings"][0]["cause"] == "exposed_communication"
    assert document["findings"][0]["gain_ns"] == pytest.approx(320_000, rel=0.01)


def test_a_rank_whose_clock_is_far_off_is_named_beside_the_finding():
    assert findings("straggler")[0]["cause"] == "straggler"
    document = analysis("clock_100s")
    assert "rank 1 could be matched" in document["findings"][0]["caveat"]
    assert any("rank 1" in text and "clocks" in text for text in document["warnings"])


def test_a_comparison_names_the_stretch_that_changed():
    sides = [CASES / f"compare_reason_{side}.json.gz" for side in ("before", "after")]
    document = results("compare", *sides)
    first = document["findings"][0]
    assert (first["cause"], first["reason"]) == ("host_bound", "input")
    assert first["gain_ns"] == pytest.approx(-19_950_000, rel=0.02)
    assert document["critical_path"][0]["name"] == first["where"]["name"]


def test_nvtx_ranges_mark_steps():
    sides = [CASES / f"step_names_{side}.sqlite" for side in ("before", "after")]
    document = results("compare", *sides, status=1)
    assert document["cases"][0]["verdict"] == "regression"
    assert document["findings"][0]["gain_ns"] == pytest.approx(10_000_000, rel=0.05)


def test_a_stall_on_both_sides_hides_no_regression():
    document = results("compare", CASES / "stall_a", CASES / "stall_b", status=1)
    assert document["cases"][0]["change"] == pytest.approx(0.5, abs=0.05)
    assert len(document["pauses_left_out"]) == 2


def test_every_recording_of_a_side_is_judged():
    document = results("compare", CASES / "fast", CASES / "two_recordings", status=1)
    assert [case["verdict"] for case in document["cases"]] == ["regression", "same"]
    assert "iteration_20" in document["cases"][0]["label"]
    assert results("compare", CASES / "two_recordings", CASES / "fast")["verdict"] == "improvement"
    assert results("compare", *[CASES / "two_recordings"] * 2)["verdict"] == "same"


@pytest.mark.parametrize(
    ("name", "cause", "ranks", "gain_s"),
    [
        ("pipeline_slow_gpu", "straggler", "Rank 0 ", 22.9),
        ("pipeline_heavy_stage", "stage_imbalance", "(ranks 6, 7)", 0.40),
    ],
)
def test_real_pipelines_agree_with_their_owners(name, cause, ranks, gain_s):
    found = results("analyze", shared(f"data/jobs/{name}"))["findings"]
    assert found[0]["cause"] == cause
    assert ranks in found[0]["text"]
    assert found[0]["gain_ns"] == pytest.approx(gain_s * 1e9, rel=0.15)
    assert "straggler" not in causes(found[1:])
