import pytest
from harness import messages, overlap, results, saved_results, shaped_link, standins, trace_events

LAYERS, WIDTH, KV_WIDTH, VOCAB, TOKENS = 4, 32, 16, 51, 32
MODEL = ("--model", "llama-3-8b", "--layers", LAYERS, "--d-model", WIDTH, "--heads", 4)
MODEL += ("--kv-heads", 2, "--ffn", 48, "--vocab", VOCAB, "--seq-len", TOKENS, "--batch-size", 1)
BRIEF = ("--steps", 2, "--rounds", 1, "--active", 1)
MIXTURE = ("--experts", 4, "--top-k", 2)


def test_a_mixed_layout_trains_as_one_rank_does_and_analyze_names_its_groups():
    flags = ("step", *MODEL, *MIXTURE, *BRIEF, "--backend", "cpu", "--dtype", "fp32")
    (alone,) = results(*flags, "--batch-size", 4)["cases"]
    layout = ("--pp", 2, "--virtual-stages", 2, "--ep", 2, "--comm-overlap", "all")
    document = results(*flags, "--ranks", 4, "--accumulate", 2, *layout)
    (case,) = document["cases"]
    assert case["losses"] == pytest.approx(alone["losses"], rel=1e-5)
    assert case["mesh"] == {"dp": 2, "tp": 1, "pp": 2, "cp": 1, "ep": 2}
    assert case["parameters"] == alone["parameters"]
    assert 4 * case["matmul_flops"] == alone["matmul_flops"]
    assert case["tokens_per_s"] == pytest.approx(4 * TOKENS / case["step_s"])
    assert [module["name"] for module in case["modules"]] == [m["name"] for m in alone["modules"]]
    assert case["compute_s"] + case["bubble_s"] + case["exposed_s"] == pytest.approx(case["step_s"])
    assert [group["name"] for group in case["groups"]] == ["dp", "pp", "ep"]
    for traced in results("analyze", document["directory"])["cases"]:
        assert {group["name"] for group in traced["groups"]} == {"dp", "pp", "ep"}
    described = [
        e["args"] for e in trace_events(document, rank=3) if "Group size" in e.get("args", {})
    ]
    assert {args["Process Group Ranks"] for args in described} == {"[1, 3]", "[2, 3]"}


def test_the_answer_has_the_groups_the_bubble_and_the_routing():
    layout = ("--ranks", 4, "--tp", 2, "--pp", 2, "--accumulate", 2, "--parallel", "fsdp")
    text = overlap("step", *MODEL, *MIXTURE, *BRIEF, *layout, "--backend", "cpu").stdout
    text = " ".join(text.split())
    for words in ("BY GROUP", "BUBBLE", "Equal stages would give 50%", "dp 1, tp 2, pp 2", "fixed"):
        assert words in text


def test_a_slow_link_is_exposed_and_is_no_bubble():
    flags = (*MODEL, "--d-model", 256, "--seq-len", 64, "--pp", 2, "--accumulate", 2, "--rounds", 5)
    overlap(
        "step",
        *flags,
        "--steps",
        1,
        "--backend",
        "cpu",
        prefix=(*shaped_link(4), "mpirun", "-n", 2),
    )
    (case,) = saved_results()["cases"]
    on_the_wire = 4 * 64 * 256 * 2 * 8 / 4e6
    assert case["groups"][0]["exposed_s"] > 0.7 * on_the_wire
    assert case["bubble_s"] < 0.3 * on_the_wire


def test_each_group_has_the_time_of_its_own_bytes_on_a_slow_link():
    flags = (*MODEL, "--layers", 1, "--seq-len", 512, "--tp", 2, "--comm-overlap", "none")
    brief = ("--steps", 1, "--warmup", 1, "--rounds", 3, "--active", 0, "--backend", "cpu")
    overlap("step", *flags, *brief, prefix=(*shaped_link(16), "mpirun", "-n", 4))
    groups = {group["name"]: group for group in saved_results()["cases"][0]["groups"]}
    tp, dp = groups["tp"], groups["dp"]
    assert tp["sent_bytes"] > 10 * dp["sent_bytes"]
    on_the_wire = 4 * tp["sent_bytes"] * 8 / 16e6
    for key in ("comm_s", "exposed_s"):
        assert tp[key] > 0.7 * on_the_wire
        assert dp[key] < 0.5 * tp[key]


@pytest.mark.parametrize(
    ("flags", "group", "elements"),
    [
        # A layer has four all-reduces, and the embedding and the head one each.
        (("--tp", 2), "tp", (4 * LAYERS + 2) * TOKENS * WIDTH + 4 * TOKENS),
        (("--pp", 2), "pp", TOKENS * WIDTH),
        (("--cp", 2), "cp", 3 * LAYERS * TOKENS * KV_WIDTH),
        (("--ep", 2, *MIXTURE), "ep", 4 * LAYERS * 2 * TOKENS * WIDTH / 2),
    ],
)
def test_a_rank_sends_the_textbooks_bytes(flags, group, elements):
    where = ("--hardware", "h100", "--trainer", "ideal", "--world-size", 2)
    (case,) = results("estimate", *MODEL, *where, *flags)["cases"]
    assert {g["name"]: g["sent_bytes"] for g in case["groups"]}[group] == 2 * elements


@pytest.mark.parametrize(
    "flags", [("--cp", 2), ("--tp", 2, "--model", "deepseek-v3", "--kv-heads", 4, *MIXTURE)]
)
def test_parts_of_a_sequence_and_latent_heads_are_fused(flags):
    step = ("step", *MODEL, "--layers", 1, "--ranks", 2, "--steps", 1, "--rounds", 1, "--active", 0)
    (case,) = results(*step, *flags, "--backend", "cuda", env=standins())["cases"]
    assert case["attention_method"] == "cuDNN"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--tp", 2), "needs a multiple of 2 ranks, and this job has 1"),
        (("--ranks", 3, "--tp", 3), "does not divide the 4 heads. The nearest layout"),
        (("--ranks", 2, "--cp", 2, "--seq-len", 30), "4 equal parts of each sequence"),
        (("--ranks", 2, "--ep", 2, *MIXTURE, "--parallel", "none"), "leaves 2 copies"),
        (("--ranks", 2, "--pp", 2, "--budget", "1G"), "With --pp, use --recompute"),
    ],
)
def test_a_layout_that_cannot_work_is_refused_before_anything_starts(flags, words, tmp_path):
    (message,) = messages(overlap("step", *MODEL, *flags, "--backend", "cpu", status=2))
    assert words in message
    assert not (tmp_path / "overlap-runs").exists()


def test_recomputation_trades_flops_for_memory():
    flags = ("estimate", "--model", "llama-3-8b", "--hardware", "h100", "--batch-size", 1)
    none, selective, full = (
        results(*flags, "--recompute", how)["cases"][0] for how in ("none", "selective", "full")
    )
    assert none["peak_bytes"] > selective["peak_bytes"] > full["peak_bytes"]
    assert none["matmul_flops"] == selective["matmul_flops"] == full["matmul_flops"]
    assert selective["recomputed_flops"] == 32 * 4 * 1024 * 1024 * 4096
    assert full["recomputed_flops"] == none["matmul_flops"] / 3 - 2 * 1024 * 4096 * 128256


def test_hsdp_says_over_how_many_ranks_it_shards():
    flags = ("estimate", *MODEL, "--hardware", "h100", "--world-size", 8, "--parallel", "hsdp")
    (case,) = results(*flags, "--gpus-per-node", 4, "--tp", 2)["cases"]
    assert "sharded over 2 ranks" in case["layout"]
    assert "It runs as ddp" in " ".join(results(*flags, "--gpus-per-node", 2, "--tp", 2)["notices"])


def test_overlap_adds_no_work_for_experts():
    flags = ("estimate", *MODEL, "--hardware", "h100", "--world-size", 2, "--tp", 2)
    flags += ("--sequence-parallel", "--experts", 16, "--comm-overlap")
    assert len({results(*flags, how)["cases"][0]["matmul_flops"] for how in ("dp", "all")}) == 1


def test_ranks_whose_programs_differ_follow_one_checkpoint_plan():
    flags = ("step", *MODEL, *BRIEF, "--ranks", 2, "--backend", "cpu", "--cp", 2, "--dtype", "fp32")
    (plain,) = results(*flags)["cases"]
    budget = plain["peak_bytes"] - plain["memory"]["activation_bytes"] // 4
    (planned,) = results(*flags, "--budget", f"{budget}B", "--mode", "benchmark")["cases"]
    assert planned["plan"] and planned["peak_bytes"] <= budget
    assert planned["losses"] == plain["losses"]


@pytest.mark.parametrize("flags", [("--pp", 2, "--world-size", 2), ("--recompute", "full")])
def test_checkpoint_refuses_a_pipeline_and_other_recomputation(flags):
    done = overlap("checkpoint", "--hardware", "h100", "--plan-only", *flags, status=2)
    assert "--recompute" in messages(done)[-1]
