import multiprocessing
import os
import signal

import pytest

import visionmlp
from tests.inference.helpers import CLASSES, make_sheet
from tests.training.helpers import TINY

SETTINGS = {**TINY, "epochs": 50, "batch_size": 8, "workers": 2, "cache_gb": 0}


def test_a_worker_that_dies_gives_advice_and_takes_the_other_with_it(tmp_path, data, after_step):
    after_step(2, lambda _: os.kill(multiprocessing.active_children()[0].pid, signal.SIGKILL))
    with pytest.raises(visionmlp.UserError, match="fewer `workers`") as _still_held:
        visionmlp.train(data, tmp_path / "run", **SETTINGS)
    assert not multiprocessing.active_children()


def test_an_image_that_a_worker_cannot_read_is_named_without_a_traceback(tmp_path, after_step):
    sheet = make_sheet(tmp_path / "clinic", CLASSES * 20)
    after_step(2, lambda _: [image.write_bytes(b"") for image in sheet.parent.glob("*.png")])
    with pytest.raises(visionmlp.UserError, match=r"^\S+png cannot be read: the file is empty\.$") as _still_held:
        visionmlp.train(sheet, tmp_path / "run", **SETTINGS | {"batch_size": 2})
    assert not multiprocessing.active_children()
