import torch
from torch.utils._python_dispatch import TorchDispatchMode

import visionmlp
from tests.training.helpers import TINY


def test_muon_multiplies_in_float32_on_a_cpu(data, tmp_path):
    seen = set()

    class Products(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function is torch.ops.aten.addmm.out:
                seen.add(args[0].dtype)
            return function(*args, **(kwargs or {}))

    with Products():
        visionmlp.train(data, tmp_path / "run", **TINY, optimizer="muon", epochs=1)
    assert seen == {torch.float32}
