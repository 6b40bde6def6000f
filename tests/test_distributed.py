import pytest
import torch

from visionmlp import UserError
from visionmlp.core.processes import pick_device, start_processes


def test_a_card_whose_driver_is_too_old_is_not_picked(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert pick_device().type != "cuda"
    with pytest.raises(UserError, match="no device cuda"):
        pick_device("cuda")


def test_a_stray_world_size_is_named_and_not_waited_for(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    with pytest.raises(UserError, match="Start it with torchrun"):
        start_processes("cpu")
