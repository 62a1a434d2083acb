"""Trains under DDP and FSDP2, with and without a checkpoint plan. Run it with torchrun."""

import copy

import overlap_harness as overlap
import torch
from capture_checks import assert_same, planned, trained
from small_models import LanguageModel, UNet, mlp
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard


def sharded(model):
    mesh = distributed.device_mesh.init_device_mesh("cpu", (distributed.get_world_size(),))
    for module in [*getattr(model, "layers", model.children()), model]:
        fully_shard(module, mesh=mesh)
    return model


def outcome(model, x):
    """What training leaves, and how often the model's inner modules ran."""
    runs = []
    for module in model.modules():
        if isinstance(module, (nn.Linear, nn.Conv2d)):
            module.register_forward_pre_hook(lambda *_: runs.append(1))
    found = trained(model, x)
    for tensors in (found["gradients"], found["state"]):
        tensors.update({k: v.to_local() for k, v in tensors.items() if hasattr(v, "to_local")})
    return found, len(runs)


distributed.init_process_group("gloo")
torch.manual_seed(0)
unet, language, sequence = UNet(), LanguageModel(dropout=0.1), mlp(depth=8, dropout=0.1)
torch.manual_seed(distributed.get_rank())
for model, x, wrap in [
    (unet, torch.randn(2, 3, 16, 16), nn.parallel.DistributedDataParallel),
    (language, torch.randint(50, (4, 32)), sharded),
    (sequence, torch.randn(512, 64), sharded),
]:
    if wrap is sharded and torch.__version__ < "2.7":  # whose FSDP2 cannot run on a CPU
        continue
    workload = overlap.capture(model, x)
    # With the default hardware too, every rank gets an answer, and the same one.
    plans = [None, None]
    distributed.all_gather_object(
        plans, overlap.checkpoint(model=workload, sample_points=3).cases[0]["plan"]
    )
    assert plans[0] == plans[1] != []
    expected, plain_runs = outcome(wrap(copy.deepcopy(model)), x)
    plans = [planned(workload, 0), planned(workload, 0.3)]
    if model is sequence:  # one stretch that starts and ends inside two of FSDP's modules
        names = [f"{layer}.{part}" for layer in range(8) for part in range(3)]
        case = plans[1].document["cases"][0]
        case["workload"]["blocks"] = [{"module": name, "copies_inputs": False} for name in names]
        case["plan"] = [{"depth": 0, "first_block": 1, "last_block": 16}]
    for plan in plans:
        for applied in (
            wrap(plan.apply(copy.deepcopy(model))),
            plan.apply(wrap(copy.deepcopy(model))),
        ):
            found, runs = outcome(applied, x)
            assert_same(found, expected)
            assert runs > plain_runs
distributed.barrier()
distributed.destroy_process_group()
