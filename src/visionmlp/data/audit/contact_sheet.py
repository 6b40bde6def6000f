"""A page of pictures as the model will get them: a row for each class at each site."""

from collections import defaultdict
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from visionmlp.core.files import replacing
from visionmlp.data.image_set import ImageSet
from visionmlp.data.scanning import evenly_spaced
from visionmlp.images.rendering import as_pillow

_MOST_ROWS = 40
_COLUMNS = 10
_TILE = 128
_GAP = 4
_CAPTION = 22


def write_contact_sheet(path: Path, images: ImageSet) -> None:
    import matplotlib

    members = defaultdict(list)
    for index, (sample, label) in enumerate(zip(images.samples, images.labels.tolist(), strict=True)):
        members[label, sample.site or ""].append(index)
    keys = sorted(members)
    groups = [members[keys[row]] for row in evenly_spaced(len(keys), _MOST_ROWS)]

    height, width = images.preprocessing.size
    scale = _TILE / max(height, width)
    tile = (max(1, round(width * scale)), max(1, round(height * scale)))
    # Enlarged pixels stay visible as squares, to show how little a small model sees.
    resampling = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.LANCZOS
    row_height = _CAPTION + tile[1] + _GAP
    page = Image.new("RGB", (_COLUMNS * (_TILE + _GAP) + _GAP, len(groups) * row_height), "gainsboro")
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), 14)
    batches = images.batches([group[at] for at in evenly_spaced(len(group), _COLUMNS)] for group in groups)
    for row, (group, batch) in enumerate(zip(groups, batches, strict=True)):
        first = images.samples[group[0]]
        caption = f"{first.label}{f' at {first.site}' if first.site else ''} ({len(group):,})"
        ImageDraw.Draw(page).text((_GAP, row * row_height + 3), caption, "black", font)
        for column, pixels in enumerate(batch):
            corner = (_GAP + column * (_TILE + _GAP), row * row_height + _CAPTION)
            page.paste(as_pillow(pixels).resize(tile, resampling), corner)
    with replacing(path) as partial:
        page.save(partial, "PNG")
