"""The pretrained weights in the package. Each is a model folder in 16 bits, named as timm names weights: MODEL.TAG."""

from pathlib import Path

SHIPPED = {file.parent.name: file.parent for file in sorted(Path(__file__).parents[1].glob("weights/*/config.json"))}


def tags_of(name: str) -> list[str]:
    """The shipped weights that a model's name, with or without its tag, can stand for."""
    return [tagged for tagged in SHIPPED if name in (tagged, tagged.partition(".")[0])]
