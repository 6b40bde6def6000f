"""The published layouts: one file a family, each with its table of names."""

import re
from collections.abc import Collection
from pathlib import Path

from visionmlp.core.errors import UserError
from visionmlp.core.naming import command
from visionmlp.importing.layout import Layout
from visionmlp.importing.layouts import (
    caterpillar,
    cct,
    cyclemlp,
    dynamixer,
    hiremlp,
    resnet_spc,
    smlpnet,
    stripmlp,
    vip,
    wavemlp,
)

LAYOUTS: list[Layout] = [
    family.LAYOUT
    for family in (caterpillar, resnet_spc, smlpnet, vip, dynamixer, cyclemlp, hiremlp, wavemlp, stripmlp, cct)
]


def recognise(path: Path, keys: Collection[str]) -> Layout:
    for layout in LAYOUTS:
        if any(re.match(layout.mark, key) for key in keys):
            return layout
    titles = ", ".join(layout.title for layout in LAYOUTS)
    raise UserError(
        f"{path} is in none of the layouts that can be imported, which are their authors' for {titles}. "
        f"For timm's models use `{command('train', model='NAME', pretrained=True)}`; a model folder needs no import."
    )
