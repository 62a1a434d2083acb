"""Holds `capture` and `apply` against real PyTorch. test_capture.py reports each check.

usage: capture_checks.py OUTCOMES.json [CHECK...]
"""

import copy
import json
import pickle
import random
import sys
import traceback
import warnings
from pathlib import Path

import overlap_harness as overlap
import torch
from small_models import LanguageModel, Tangle, UNet, mlp
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint_sequential
from torch.utils.flop_counter import FlopCounterMode

CPU = str(Path(__file__).parents[2] / "fixtures" / "workloads" / "cpu.json")


def estimate(workload, hardware=CPU, **flags):
    return overlap.estimate(model=workload, hardware=hardware, **flags).cases[0]


def planned(workload, share):
    """For a budget that is this share of the way from the least to all that the step needs."""
    case = overlap.checkpoint(model=workload, hardware=CPU, budget="1B").cases[0]
    budget = round(case["least_bytes"] + share * (case["plain_bytes"] - case["least_bytes"]))
    return overlap.checkpoint(model=workload, hardware=CPU, budget=f"{budget}B")


def op_names(workload, device):
    return {kernel["op"].split(".")[1] for kernel in workload.document["steps"][device]["kernels"]}


def refused(kind, work):
    try:
        work()
    except kind as error:
        return str(error)
    raise AssertionError("it was not refused")


def real_peak(model, x, optimizer=None, autocast=None):
    """From the allocator's own events, in a second step."""

    def step():
        with torch.autocast("cpu", autocast, enabled=autocast is not None):
            output = model(x)
            loss = output["loss"] if isinstance(output, dict) else output.sum()
            del output
        loss.backward()
        if optimizer:
            optimizer.step()
        model.zero_grad()

    step()
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    held = most = 0
    for event in sorted(profile.profiler.kineto_results.events(), key=lambda each: each.start_ns()):
        held += event.nbytes() if event.name() == "[memory]" else 0
        most = max(most, held)
    state = [t for own in optimizer.state.values() for t in own.values()] if optimizer else []
    return most + sum(t.nbytes for t in (x, *model.parameters(), *model.buffers(), *state))


def trained(model, x, steps=2):
    """Gradients, buffers and the next random number, after some steps."""
    torch.manual_seed(1)
    for _ in range(steps):
        output = model(x)
        (output["loss"] if isinstance(output, dict) else output.square().mean()).backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    return {"gradients": gradients, "state": model.state_dict(), "next": torch.rand(1)}


def assert_same(a, b):
    torch.testing.assert_close(a, b, rtol=0, atol=0)


def check_parameters_and_flops_are_pytorchs():
    model, x = UNet(), torch.randn(2, 3, 16, 16)
    case = estimate(overlap.capture(model, (x,)))
    with FlopCounterMode(display=False) as counter:
        model(x).sum().backward()
    assert case["matmul_flops"] == counter.get_total_flops()
    assert case["parameters"] == sum(p.numel() for p in model.parameters())
    root, *inner = case["modules"]
    assert root["name"] == "UNet" and "UNet.down.2.1.conv" in [each["name"] for each in inner]
    assert all(0 < each["forward_s"] <= root["forward_s"] for each in inner)


def check_tied_and_frozen_parameters_count_once():
    model = LanguageModel()
    model.layers[1].requires_grad_(False)
    trainable = [p for p in model.parameters() if p.requires_grad]
    tokens = torch.randint(50, (2, 16))
    case = estimate(
        overlap.capture(model, {"tokens": tokens}, optimizer=torch.optim.Adam(trainable))
    )
    count = sum(p.numel() for p in trainable)
    assert case["parameters"] == count + sum(p.numel() for p in model.layers[1].parameters())
    assert case["workload"]["trainable_parameters"] == count
    assert case["memory"]["parameter_bytes"] == 4 * case["parameters"]
    assert case["memory"]["gradient_bytes"] == 4 * count
    assert case["memory"]["optimizer_state_bytes"] == 8 * count + 4 * len(trainable)
    assert (case["batch_size"], case["seq_len"], case["optimizer"]) == (2, 16, "adam")


def check_peak_memory_is_the_allocators():
    for model, x, autocast in [
        (LanguageModel(), torch.randint(50, (8, 128)), None),
        (mlp(128, dropout=0.1), torch.randn(256, 128), torch.bfloat16),
        (mlp(32, 2), torch.randn(4096, 32), None),  # a kernel copies the sum's broadcast gradient
        (mlp(512), torch.randn(4, 512), None),  # its peak is in the optimizer
        (UNet(16), torch.randn(4, 3, 64, 64), None),
        (Tangle(0), torch.randn(2048, 32), None),
    ]:
        optimizer = torch.optim.AdamW(model.parameters())
        case = estimate(overlap.capture(model, (x,), None, optimizer, autocast=autocast))
        ratio = case["peak_bytes"] / real_peak(model, x, optimizer, autocast)
        assert abs(ratio - 1) < 0.05, (type(model), ratio)


def check_capture_changes_nothing():
    model, critic, x = (
        Tangle(3),
        nn.Sequential(nn.BatchNorm1d(32), nn.Linear(32, 1)),
        torch.randn(8, 32),
    )
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    critic(model(x)).sum().backward()
    optimizer.step()
    schedule.step()

    def everything():
        both = nn.ModuleList([model, critic])
        gradients = [p.grad for p in both.parameters()]
        tensors = [
            both.state_dict(),
            gradients,
            optimizer.state_dict()["state"],
            torch.get_rng_state(),
            x,
        ]
        names = [sorted(vars(module)) for module in both.modules()]
        rest = [
            names,
            [*map(id, both.parameters())],
            random.getstate(),
            optimizer.state_dict()["param_groups"],
        ]
        return copy.deepcopy((tensors, rest))

    def loss(y):
        return (
            critic(y).sum() * random.random() * torch.rand(()) + model.first.weight.square().sum()
        )

    before = everything()
    overlap.capture(model, (x,), loss, optimizer)
    refused(overlap.CaptureError, lambda: overlap.capture(model, (x,), lambda y: loss(y).item()))
    after = everything()
    assert_same(before[0], after[0])
    assert before[1] == after[1]


def check_a_model_on_the_meta_device_gives_the_same_file():
    def captured(device):
        with torch.device(device):
            model = UNet()
            optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
            case = estimate(
                overlap.capture(model, torch.randn(2, 3, 16, 16), None, optimizer), "h100"
            )
        return {key: case[key] for key in ("step_s", "peak_bytes", "modules", "workload")}

    assert captured("meta") == captured("cpu")


def check_a_saved_workload_has_no_weights_and_gives_the_same_answer():
    model = mlp(512, 1)
    nn.init.constant_(model[0][0].weight, 0.123456)
    workload = overlap.capture(model, (torch.randn(64, 512),))
    first = estimate(workload, "h100", parallel="fsdp", world_size=64)
    workload.save("mlp.json")
    text = Path("mlp.json").read_text()
    assert len(text) < 20_000 and "12345" not in text
    assert estimate("mlp.json", "h100", parallel="fsdp", world_size=64)["step_s"] == first["step_s"]
    flags = overlap.plan(model=workload, hardware="h100", world_size=8).cases[0]["flags"]
    assert flags[:2] == ["--model", "mlp.json"]


def check_a_gpus_step_has_a_gpus_ops():
    model, tokens = LanguageModel(dropout=0.1), torch.randint(50, (2, 1024))
    padding = torch.arange(1024).expand(2, -1) < 1000
    for autocast, mask, kernel in [
        (torch.bfloat16, None, "_scaled_dot_product_flash_attention"),
        (torch.bfloat16, torch.ones_like(padding), "_scaled_dot_product_flash_attention"),
        (None, padding, "_scaled_dot_product_efficient_attention"),
    ]:
        workload = overlap.capture(
            model, (tokens, mask), None, torch.optim.AdamW, autocast=autocast
        )
        gpu, cpu = op_names(workload, "gpu"), op_names(workload, "cpu")
        assert {kernel, "_foreach_addcdiv_"} <= gpu and "bmm" not in gpu
        assert {"bmm", "addcdiv_"} <= cpu
        one_layers_scores = 2 * 2 * 1024 * 1024 * 4
        assert estimate(workload, "h100")["memory"]["activation_bytes"] < 2 * one_layers_scores
    assert "native_dropout" in op_names(overlap.capture(mlp(dropout=0.1), torch.ones(1, 64)), "gpu")
    with torch.autocast("cpu", torch.bfloat16):
        normed = overlap.capture(nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8)), torch.ones(4, 8))
    for device, dtype in [("gpu", "float32"), ("cpu", "bfloat16")]:
        kernels = normed.document["steps"][device]["kernels"]
        assert [k["dtype"] for k in kernels if k["op"] == "aten.native_layer_norm.default"] == [
            dtype
        ]
    assert functional.layer_norm(torch.ones(2).bfloat16(), [2]).dtype == torch.bfloat16


def check_a_causal_mask_of_floats_is_recognised():
    model = nn.Transformer(16, 2, 1, 1, 32, 0.0, batch_first=True)
    x, mask = torch.randn(2, 100, 16), nn.Transformer.generate_square_subsequent_mask(100)
    workload = overlap.capture(
        model, {"src": x, "tgt": x, "tgt_mask": mask}, lambda y: (y - x).sum()
    )
    step = workload.document["steps"]["gpu"]
    attentions = [kernel["attention"] for kernel in step["kernels"] if "attention" in kernel]
    assert {each["causal"] for each in attentions} == {False, True}
    lasting = [each["bytes"] for each in step["tensors"] if each["role"] in ("input", "data")]
    assert sum(lasting) == x.nbytes + mask.nbytes


def check_an_optimizer_may_read_a_norm():
    model = mlp(depth=1)
    workload = overlap.capture(
        model, torch.ones(4, 64), None, torch.optim.Adafactor(model.parameters())
    )
    # Rows and columns for the weight, all of the bias, and a step count for each.
    assert estimate(workload)["memory"]["optimizer_state_bytes"] == 4 * (3 * 64 + 2)


def check_a_layer_that_the_step_skipped_is_named():
    model = mlp()
    model[2].forward = lambda x: x if torch.rand(()) < 2 else None
    result = overlap.estimate(model=overlap.capture(model, torch.ones(4, 64)), hardware="h100")
    assert any("such as 2.0.weight" in warning for warning in result.document["warnings"])


def check_an_lstm_counts_its_products():
    workload = overlap.capture(nn.LSTM(16, 32, 2, batch_first=True), torch.ones(4, 10, 16))
    weights = 4 * 32 * (16 + 3 * 32)
    for hardware in (CPU, "h100"):
        assert estimate(workload, hardware)["matmul_flops"] == 3 * 2 * 40 * weights


def check_what_depends_on_data_names_its_module():
    class Odd(nn.Module):
        def __init__(self, work):
            super().__init__()
            self.work = work

        def forward(self, x):
            return self.work(x)

    def counted(x):
        counts = torch.zeros(64, dtype=torch.int64)
        return x[
            : counts.scatter_add_(0, x.argmax(1), torch.ones(4, dtype=torch.int64)).tolist()[0]
        ]

    for work in [
        lambda x: x[x > 0],
        lambda x: x[: int(x.sum())],
        lambda x: x * x.nonzero().shape[0],
        lambda x: x if x.mean() > 0 else -x,
        lambda x: x.unique(),
        counted,
    ]:
        model = nn.Sequential(mlp(), nn.Sequential(Odd(work)))
        text = refused(overlap.CaptureError, lambda: overlap.capture(model, torch.ones(4, 64)))  # noqa: B023
        assert "'1.0' (Odd), at capture_checks.py:" in text and "on data" in text, text
    # A constant mask and a drawn number are no data.
    kept = Odd(lambda x: x[:, torch.arange(64) % 2 == 0] * (2 if torch.rand(()) < 0.5 else 3))
    overlap.capture(nn.Sequential(mlp(), kept, nn.Linear(32, 1)), torch.ones(4, 64))


def check_an_op_with_no_formula_is_named_until_it_is_timed():
    workload = overlap.capture(mlp(), torch.ones(512, 64), lambda y: y.sort()[0][:, 0].sum())
    case = estimate(workload, "h100")
    (op,) = case["workload"]["unpriced_ops"]
    assert op["name"] == "aten.sort" and op["share"] == op["time_s"] / case["step_s"] > 0
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        timed = estimate(workload, "local", mode="benchmark", backend="cpu")
    assert timed["workload"]["unpriced_ops"] == [] and timed["mode"] == "benchmark"
    assert "PyTorch" in timed["device"] and timed["step_s"] > timed["matmul_flops"] / 1e13


def check_local_is_fitted_to_this_pytorch():
    model, x = mlp(256, 8), torch.randn(1024, 256)
    workload = overlap.capture(model, (x,))
    plain = estimate(workload)["peak_bytes"]
    result = overlap.checkpoint(model=workload.calibrate("cpu"), budget=f"{plain * 3 // 4}B")
    assert real_peak(result.apply(model), x) <= plain * 3 // 4
    fitted, timed = (
        estimate(workload, "local", mode=mode, backend="cpu")
        for mode in ("cost-model", "benchmark")
    )
    assert "PyTorch" in fitted["device"] and fitted["workload"]["device"] == "cpu"
    assert 0.1 < fitted["step_s"] / timed["step_s"] < 10  # its accuracy is a benchmark's matter


def check_a_models_own_checkpoints_are_counted_and_not_planned_again():
    class Own(nn.Sequential):
        def forward(self, x):
            return checkpoint_sequential([*self], 2, x, use_reentrant=self.reentrant)

    x = torch.randn(1024, 64, requires_grad=True)
    plain = estimate(overlap.capture(mlp(depth=8), x))
    for reentrant in (False, True):
        model = Own(*mlp(depth=8))
        model.reentrant = reentrant
        workload = overlap.capture(model, x)
        case = estimate(workload)
        assert case["matmul_flops"] == plain["matmul_flops"] == 6 * case["recomputed_flops"]
        assert case["peak_bytes"] < 0.75 * plain["peak_bytes"]
        text = refused(overlap.OverlapError, lambda: planned(workload, 0.5))  # noqa: B023
        assert "already recomputes" in text


def check_plans_keep_gradients_statistics_and_budgets():
    jobs = [(Tangle(seed), torch.randn(1024, 32)) for seed in range(6)]
    jobs += [
        (UNet(), torch.randn(4, 3, 32, 32)),
        (mlp(depth=12, dropout=0.1), torch.randn(512, 64)),
    ]
    jobs += [(LanguageModel(dropout=0.1, caches=True), torch.randint(50, (4, 64)))]
    depths = set()
    for index, (model, x) in enumerate(jobs):
        workload, expected = overlap.capture(model, x), trained(copy.deepcopy(model), x)
        for share in (0, 0.5):
            plan = planned(workload, share)
            case, applied = plan.cases[0], plan.apply(copy.deepcopy(model))
            assert case["plan"] and case["peak_bytes"] <= case["budget_bytes"]
            depths |= {segment["depth"] for segment in case["plan"]}
            assert_same(trained(applied, x), expected)
            ratio = real_peak(applied, x) / case["peak_bytes"]
            assert 0.85 < ratio <= 1, (index, share, ratio)
    assert max(depths) >= 2


def check_a_plan_uses_its_budget_and_recomputes_no_more_than_checkpoint_sequential():
    def flops(work):
        with FlopCounterMode(display=False) as counter:
            work().sum().backward()
        return counter.get_total_flops()

    class Block(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    class Rival(nn.Sequential):
        def forward(self, x):
            return checkpoint_sequential([*self], self.segments, x, use_reentrant=False)

    layers = [Block(nn.Linear(32, 128), nn.GELU(), nn.Linear(128, 32)) for _ in range(12)]
    model, rival, x = nn.Sequential(*layers), Rival(*copy.deepcopy(layers)), torch.randn(512, 32)
    workload = overlap.capture(model, x)
    for segments in (2, 3, 4, 6, 12):
        rival.segments = segments
        budget = real_peak(rival, x)
        overlap.checkpoint(model=workload, hardware=CPU, budget=f"{budget}B").apply(model)
        assert 0.8 * budget < real_peak(model, x) <= budget, segments
        assert flops(lambda: model(x)) <= flops(lambda: rival(x)), segments


def check_a_plan_outlasts_copies_and_gives_way_to_the_next():
    model, x = UNet(), torch.randn(4, 3, 32, 32)
    workload, plain = overlap.capture(model, x), copy.deepcopy(model)
    least = planned(workload, 0)
    least.apply(planned(workload, 0.5).apply(model))
    assert [*model.state_dict()] == [*plain.state_dict()] and repr(model) == repr(plain)
    expected = trained(copy.deepcopy(plain), x)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_same(trained(other, x), expected)
        assert real_peak(other, x) < 0.8 * real_peak(copy.deepcopy(plain), x)
    assert all(p.grad is None for p in model.parameters())
    assert_same(trained(model.eval(), x), trained(plain.eval(), x))
    with torch.inference_mode():
        assert_same(model(x), plain(x))
    for each in (model, plain):  # two forwards, and two backwards through one graph
        each.zero_grad()
        each.train()
        torch.manual_seed(0)
        loss = each(x).sum() + each(x[:2]).sum()
        loss.backward(retain_graph=True)
        loss.backward()
    assert_same(*([p.grad for p in each.parameters()] for each in (model, plain)))
    assert real_peak(planned(workload, 1).apply(model), x) == real_peak(plain, x)


def check_a_plan_that_cannot_be_applied_says_why():
    workload = overlap.capture(mlp(), torch.ones(512, 64))
    for other in (mlp(depth=5), mlp(width=32), UNet()):
        text = refused(ValueError, lambda: planned(workload, 0).apply(other))  # noqa: B023
        assert "for another model" in text
    too_small = overlap.checkpoint(model=workload, hardware=CPU, budget="1K")
    assert "would do is 1 MiB" in refused(overlap.OverlapError, lambda: too_small.apply(mlp()))
    sweep = overlap.checkpoint(model=workload, hardware=CPU, sample_points=3)
    assert "case=N" in refused(ValueError, lambda: sweep.apply(mlp()))
    sweep.apply(mlp(), case=0)


def main():
    torch.set_num_threads(1)
    outcomes = {}
    for name in sys.argv[2:] or [name for name in globals() if name.startswith("check_")]:
        torch.manual_seed(0)
        try:
            outcomes[name] = globals()[name]()
        except Exception:
            outcomes[name] = traceback.format_exc()
    Path(sys.argv[1]).write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main()
