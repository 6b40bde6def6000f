"""Each family of comparison models leaves the process: as a model folder, and as an ONNX graph."""

import pytest
import timm
import torch
from torch.testing import assert_close

from tests.layers.helpers import noise, randomised
from tests.models.helpers import COMPARED, shrunk
from visionmlp import create_model
from visionmlp.artifacts.model_card import ModelCard
from visionmlp.artifacts.model_folder import read_model_folder, write_model_folder
from visionmlp.images import Preprocessing
from visionmlp.models import spec_of

SIZE = (18, 27)


def tiny(name, **arguments):
    model = create_model(name, img_size=SIZE, in_chans=1, num_classes=2, **shrunk(name) | arguments)
    return randomised(model).float().eval()


@pytest.mark.parametrize(
    ("name", "arguments"), [*((name, {}) for name in COMPARED), ("hiremlp_t", {"stem_type": "stride4"})]
)
def test_a_folder_opens_as_it_was_written_with_us_and_with_timm(name, arguments, tmp_path):
    model, x = tiny(name, **arguments), noise(2, 1, *SIZE).float()
    write_model_folder(
        tmp_path,
        model,
        ModelCard(architecture="any", classes=("a", "b"), preprocessing=Preprocessing(SIZE, 1, (0.5,), (0.5,))),
    )
    for read in (read_model_folder(tmp_path).model, timm.create_model(f"local-dir:{tmp_path}", pretrained=True)):
        assert spec_of(read) == spec_of(model)
        assert torch.equal(read.eval()(x), model(x))


@pytest.mark.parametrize("name", COMPARED)
def test_an_onnx_graph_gives_the_same_logits_for_any_batch(name):
    onnxruntime = pytest.importorskip("onnxruntime")
    from visionmlp.exporting.graph import to_onnx

    # Hire-MLP's second block is the first to shift, and Strip-MLP's third stage the first with a skip.
    few_blocks = {"hiremlp_t": {"depths": 2}, "stripmlp_lt": {"widths": (4, 8, 16)}}
    model = tiny(name, **{"widths": (8,), **few_blocks.get(name, {})})
    session = onnxruntime.InferenceSession(to_onnx(model, (1, *SIZE)).SerializeToString())
    for batch in (1, 3):
        x = noise(batch, 1, *SIZE).float()
        (logits,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
        assert_close(torch.from_numpy(logits), model(x), atol=1e-4, rtol=1e-4)
