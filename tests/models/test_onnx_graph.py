import pytest
import torch
from torch import nn


def test_a_failure_of_the_older_exporter_is_reported_and_the_newer_takes_over(monkeypatch, capsys):
    pytest.importorskip("onnxscript")
    from visionmlp.exporting.graph import to_onnx

    def only_the_newer(*arguments, dynamo, export=torch.onnx.export, **settings):
        if not dynamo:
            raise NotImplementedError("It was removed.")
        return export(*arguments, dynamo=dynamo, **settings)

    monkeypatch.setattr(torch.onnx, "export", only_the_newer)
    assert to_onnx(nn.Conv2d(3, 2, 1), (3, 4, 4), free_size=True).graph.node
    assert "It was removed" in capsys.readouterr().err
