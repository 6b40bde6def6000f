import pytest

import visionmlp
from tests.inference.helpers import CLASSES, make_sheet
from tests.training.helpers import TINY

QUICK = {**TINY, "epochs": 1, "batch_size": 8, "img_size": 8}


@pytest.fixture(scope="package")
def sheet(tmp_path_factory):
    """20 patients with two images each, at two sites."""
    patients, sites = [f"p{row // 2}" for row in range(40)], ["north"] * 20 + ["south"] * 20
    labels = [CLASSES[row // 2 % 2] for row in range(40)]
    return make_sheet(tmp_path_factory.mktemp("data") / "clinic", labels, patient=patients, site=sites)


@pytest.fixture(scope="package")
def trained(sheet, tmp_path_factory):
    return visionmlp.train(sheet, tmp_path_factory.mktemp("runs") / "from-sheet", **QUICK)


def weights_of(run):
    return (run.run / "model/model.safetensors").read_bytes()
