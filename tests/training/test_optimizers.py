import copy
from functools import partial

import pytest
import torch
from timm.optim import create_optimizer_v2, muon, param_groups_layer_decay
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import visionmlp
from visionmlp.speed import compat
from visionmlp.training.optimizers import create_optimizer

CPU = torch.device("cpu")


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.count, self.product_types = 0, set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += 1
        if function is torch.ops.aten.baddbmm.out:
            self.product_types.add(args[0].dtype)
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("is_fast", "side", "dtype"), [(False, 96, torch.float32), (True, 96, torch.bfloat16), (True, 48, torch.float32)]
)
def test_muon_multiplies_in_bfloat16_only_where_that_is_fast(monkeypatch, is_fast, side, dtype):
    monkeypatch.setattr(compat, "has_fast_bf16", lambda _: is_fast)
    layer = torch.nn.Linear(side, 200)
    optimizer = create_optimizer(layer, "muon", 0.01, 0.05, torch.device("cpu"))
    layer(torch.ones(2, side)).sum().backward()
    with Operations() as operations:
        optimizer.step()
    assert operations.product_types == {dtype}


@pytest.mark.parametrize("name", ["muon", "nmuon"])
def test_muon_takes_no_operation_for_each_weight(name):
    counts = []
    for arguments in ({}, {"depths": 1}):
        with torch.device("meta"):
            model = visionmlp.create_model("caterpillar_mi", img_size=32, num_classes=10, **arguments)
        optimizer = create_optimizer(model, name, 0.01, 0.05, torch.device("meta"))
        for weight in model.parameters():
            weight.grad = torch.empty_like(weight)
        optimizer.step()
        with Operations() as operations:
            optimizer.step()
        counts.append(operations.count)
    assert counts[0] == counts[1] < 1000


@pytest.mark.parametrize("name", ["muon", "nmuon", "adamuon", "nadamuon"])
def test_muon_is_timms_and_goes_on_from_timms_state(name, monkeypatch):
    def train(model, optimizer, steps):
        for step in steps:
            generator = torch.Generator().manual_seed(step)
            for number, group in enumerate(optimizer.param_groups):
                group["lr"] = 0.01 / (1 + number + step)
            for number, weight in enumerate(model.parameters()):
                if step or number % 2:  # Half of the weights begin a step later.
                    weight.grad = torch.randn(weight.shape, generator=generator)
            optimizer.step()
            optimizer.zero_grad()
        state = optimizer.state_dict()
        return [model.state_dict(), state["state"]], state["param_groups"]

    def groups(model):
        return param_groups_layer_decay(model, 0.05, layer_decay=0.5)

    monkeypatch.setattr(compat, "has_fast_bf16", lambda _: False)
    in_float32 = partial(muon.zeropower_via_newtonschulz, dtype=torch.float32)
    monkeypatch.setattr(muon, "zeropower_via_newtonschulz", in_float32)
    torch.manual_seed(0)
    timms = visionmlp.create_model("caterpillar_nano", img_size=8, widths=(8, 16), depths=2, num_classes=3)
    # Neither is contiguous, and the second is too narrow for Muon.
    timms.extra = torch.nn.Sequential(torch.nn.Conv2d(4, 8, 2), torch.nn.Conv2d(4, 2, 2))
    timms.extra.to(memory_format=torch.channels_last)
    ours, timms_optimizer = copy.deepcopy(timms), create_optimizer_v2(groups(timms), name, 0.01)
    found, found_groups = train(ours, create_optimizer(groups(ours), name, 0.01, 0.0, CPU), range(3))
    expected, expected_groups = train(timms, timms_optimizer, range(3))
    assert_close(found, expected)
    assert found_groups == expected_groups

    resumed = create_optimizer(groups(ours), name, 0.01, 0.0, CPU)
    resumed.load_state_dict(tree_map_only(torch.Tensor, stored, timms_optimizer.state_dict()))
    assert_close(train(ours, resumed, [3])[0], train(timms, timms_optimizer, [3])[0])


def stored(tensor):
    return tensor.clone(memory_format=torch.contiguous_format)
