"""Pages of small pictures, for looking over a data set."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from visionmlp.core.files import replacing
from visionmlp.core.fonts import font_for
from visionmlp.core.terminal import printable
from visionmlp.data.image_set import ImageSet
from visionmlp.data.scanning import evenly_spaced
from visionmlp.images import Preprocessing
from visionmlp.images.rendering import as_pillow, standardised_as_bytes

_MOST_ROWS = 40
_COLUMNS = 10
TILE = 128
_GAP = 4
_CAPTION = 22
_NAME = 14


def write_contact_sheet(path: Path, images: ImageSet, strata: Sequence[str]) -> None:
    """The pictures as the model will get them: a row for each class at each site."""
    members = defaultdict(list)
    for index, (sample, stratum) in enumerate(zip(images.samples, strata, strict=True)):
        members[stratum, sample.site or ""].append(index)
    # Classes and numbers have an order of their own.
    places = dict(zip(strata, images.labels.tolist() if images.labels.ndim == 1 else strata, strict=True))
    keys = sorted(members, key=lambda key: (places[key[0]], key[1]))
    groups = [members[keys[row]] for row in evenly_spaced(len(keys), _MOST_ROWS)]

    height, width = images.preprocessing.size
    scale = TILE / max(height, width)
    tile = (max(1, round(width * scale)), max(1, round(height * scale)))
    # Enlarged pixels stay visible as squares, to show how little a small model sees.
    resampling = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.LANCZOS
    row_height = _CAPTION + tile[1] + _NAME + _GAP
    page = Image.new("RGB", (_COLUMNS * (TILE + _GAP) + _GAP, len(groups) * row_height), "gainsboro")
    shown, captions, names = [], [], []
    for group in groups:
        shown.append([group[at] for at in evenly_spaced(len(group), _COLUMNS)])
        stratum, site = strata[group[0]], images.samples[group[0]].site
        title = stratum
        if site:
            title += f" at {site}"
        captions.append(_one_line(f"{title} ({len(group):,})"))
        names += [_one_line(images.samples[index].id) for index in shown[-1]]
    font, small = ImageFont.truetype(font_for(captions), 14), ImageFont.truetype(font_for(names), 10)
    draw = ImageDraw.Draw(page)
    for row, (caption, batch) in enumerate(zip(captions, images.batches(shown), strict=True)):
        draw.text((_GAP, row * row_height + 3), caption, "black", font)
        for column, (index, pixels) in enumerate(zip(shown[row], _as_seen(batch, images.preprocessing), strict=True)):
            left, top = _GAP + column * (TILE + _GAP), row * row_height + _CAPTION
            page.paste(as_pillow(pixels).resize(tile, resampling), (left, top))
            draw.text((left, top + tile[1] + 1), _end_of(images.samples[index].id, small), "black", small)
    with replacing(path) as partial:
        page.save(partial, "PNG")


def write_captioned_sheet(path: Path, pictures: Sequence[np.ndarray], captions: Sequence[Sequence[str]]) -> None:
    """Pictures in 8 bits, each above the lines of its caption."""
    width, height = TILE + _GAP, TILE + len(captions[0]) * _NAME + 2 * _GAP
    rows = math.ceil(len(pictures) / _COLUMNS)
    page = Image.new("RGB", (_COLUMNS * width + _GAP, rows * height + _GAP), "gainsboro")
    font = ImageFont.truetype(font_for(list(map(_one_line, chain.from_iterable(captions)))), 10)
    draw = ImageDraw.Draw(page)
    for place, (picture, lines) in enumerate(zip(pictures, captions, strict=True)):
        left, top = _GAP + place % _COLUMNS * width, _GAP + place // _COLUMNS * height
        size = [max(1, TILE * side // max(picture.shape[:2])) for side in picture.shape[:2]]
        page.paste(as_pillow(picture).resize((size[1], size[0])), (left, top))
        for number, line in enumerate(lines):
            draw.text((left, top + TILE + 1 + number * _NAME), _end_of(line, font), "black", font)
    with replacing(path, private=True) as partial:
        page.save(partial, "PNG")


def _as_seen(batch: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """One mean and deviation for all images change nothing that the eye could tell. Each image's own do."""
    if preprocessing.standardize == "dataset":
        return preprocessing.for_eye(batch)
    return standardised_as_bytes(preprocessing.shown_bands_of(preprocessing.normalize(batch).transpose(0, 2, 3, 1)))


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def _end_of(name: str, font: ImageFont.FreeTypeFont) -> str:
    """As much of a name's end as fits under a tile, since that is what tells files apart."""
    text = _one_line(name)[-TILE:]
    while font.getlength(text) > TILE:
        text = "…" + text[2:]
    return text
