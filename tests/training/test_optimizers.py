import copy
from functools import partial

import pytest
import torch
from timm.optim import create_optimizer_v2, muon
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import visionmlp
from tests.training.helpers import TINY
from visionmlp.training.optimizers import create_optimizer


def test_muon_multiplies_in_float32_on_a_cpu(data, tmp_path):
    seen = set()

    class Products(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function is torch.ops.aten.baddbmm.out:
                seen.add(args[0].dtype)
            return function(*args, **(kwargs or {}))

    with Products():
        visionmlp.train(data, tmp_path / "run", **TINY, optimizer="muon", epochs=1)
    assert seen == {torch.float32}


@pytest.mark.parametrize("name", ["muon", "nmuon", "adamuon", "nadamuon"])
def test_muon_on_a_cpu_is_timms_in_float32(name, monkeypatch):
    def trained(model, optimizer):
        generator = torch.Generator().manual_seed(0)
        for _ in range(3):
            for weight in model.parameters():
                weight.grad = torch.randn(weight.shape, generator=generator)
            optimizer.step()
            optimizer.zero_grad()
        state = optimizer.state_dict()
        return [model.state_dict(), state["state"]], state["param_groups"]

    ours = visionmlp.create_model("caterpillar_nano", img_size=8, widths=(8, 16), depths=1, num_classes=3)
    timms = copy.deepcopy(ours)
    found, found_groups = trained(ours, create_optimizer(ours, name, 0.01, 0.05, torch.device("cpu")))
    in_float32 = partial(muon.zeropower_via_newtonschulz, dtype=torch.float32)
    monkeypatch.setattr(muon, "zeropower_via_newtonschulz", in_float32)
    expected, expected_groups = trained(timms, create_optimizer_v2(timms, name, 0.01, 0.05))
    assert_close(found, expected)
    assert found_groups == expected_groups
