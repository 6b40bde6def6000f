"""Releases that are known not to work. `.ci/lower-bounds` runs the oldest that are allowed."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement


@pytest.mark.parametrize(
    ("name", "version", "platform"),
    [
        ("onnxscript", "0.7.1", "linux"),  # cannot export a Caterpillar
        ("pydicom", "3.0.0", "linux"),  # downloads files when it is imported
        ("pillow", "11.2.1", "linux"),  # its wheels lack AVIF
        ("tensorboard", "2.17.0", "linux"),  # fails with NumPy 2
        ("torch", "2.13.0", "darwin"),  # BatchNorm's backward pass on MPS
    ],
)
def test_a_release_that_does_not_work_is_ruled_out(name, version, platform):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
    allowed = []
    for lines in (project["dependencies"], *project["optional-dependencies"].values()):
        for needed in map(Requirement, lines):
            if needed.name == name and (not needed.marker or needed.marker.evaluate({"sys_platform": platform})):
                allowed.append(version in needed.specifier)
    assert allowed == [False]
