"""The answers for a scene's tiles as a map: a TIFF that lies where the scene does, or a picture with a legend."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image as Pillow

from visionmlp.core.errors import UserError
from visionmlp.core.files import refuse_overwriting, replacing
from visionmlp.core.fonts import plotting_texts
from visionmlp.core.naming import option
from visionmlp.core.terminal import log
from visionmlp.images.rendering import as_pillow
from visionmlp.images.scenes import Scene

_SUFFIXES = (".png", ".tif", ".tiff")
_PICTURE_SIDE = 1600
_TIFF_TILE = 512
_GDAL_METADATA, _GDAL_NODATA = 42112, 42113
_MOST_NAMES_SHOWN = 20


def check_map_file(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise UserError(f"{option('map', path)} must end in .png, to look at, or in .tif, for a GIS.")
    refuse_overwriting(path, setting="map")


class Map:
    """Gathers the answers, and a small picture of each tile."""

    def __init__(self, scene: Scene, side: int, classes: Sequence[str]) -> None:
        self.scene, self.side = scene, side
        self.grid = np.full((math.ceil(scene.height / side), math.ceil(scene.width / side)), np.nan, np.float32)
        # A class has the same number in every scene. Sets of several labels are numbered as they come.
        self.numbers = {name: number for number, name in enumerate(classes)}
        self.scale = min(_PICTURE_SIDE / max(scene.height, scene.width), 1)
        size = (math.ceil(scene.width * self.scale), math.ceil(scene.height * self.scale))
        self.picture = Pillow.new("RGB", size, "white")

    def add(self, x: int, y: int, answer: str | float, pixels: np.ndarray) -> None:
        if isinstance(answer, str):
            answer = self.numbers.setdefault(answer, len(self.numbers))
        else:
            self.numbers = {}
        # The last tile of a row or column overlaps the one before it, and answers for the rest.
        self.grid[math.ceil(y / self.side), math.ceil(x / self.side)] = answer
        side = math.ceil(self.side * self.scale) + 1
        self.picture.paste(as_pillow(pixels).resize((side, side)), (int(x * self.scale), int(y * self.scale)))

    def write(self, path: Path) -> None:
        refuse_overwriting(path, setting="map")
        with replacing(path, private=True) as staged:
            if path.suffix.lower() == ".png":
                self._draw(staged)
            else:
                self._write_tiff(staged)

    def _colours(self) -> np.ndarray:
        from matplotlib import colormaps

        count = len(self.numbers)
        if count > _MOST_NAMES_SHOWN:
            return colormaps["turbo"](np.linspace(0, 1, count))[:, :3]
        return colormaps["tab10" if count <= 10 else "tab20"](np.arange(count))[:, :3]

    def _write_tiff(self, path: Path) -> None:
        """It has the scene's own pixels, so that a georeference of any kind holds as it is."""
        import tifffile

        values, no_data, palette = self.grid, math.nan, None
        if 0 < len(self.numbers) < 256:
            no_data = 255
            values, palette = np.nan_to_num(values, nan=no_data).astype(np.uint8), np.zeros((3, 256), np.uint16)
            palette[:, : len(self.numbers)] = self._colours().T * 65535
        items = ""
        for name, number in self.numbers.items():
            # GDAL undoes the escapes twice.
            items += f'<Item name="CLASS_{number}">{escape(escape(name))}</Item>'
        metadata = f"<GDALMetadata>{items}</GDALMetadata>".encode()
        tifffile.imwrite(
            path,
            self._tiff_tiles(values),
            shape=(self.scene.height, self.scene.width),
            dtype=values.dtype,
            tile=(_TIFF_TILE, _TIFF_TILE),
            compression="deflate",
            colormap=palette,
            metadata=None,
            extratags=[
                *self.scene.georeference,
                (_GDAL_NODATA, 2, 0, str(no_data), True),
                (_GDAL_METADATA, 2, 0, metadata, True),
            ],
        )
        if 0 < len(self.numbers) <= _MOST_NAMES_SHOWN:
            log.info(
                "In the map, " + ", ".join(f"{n} is {name or 'no label'}" for name, n in self.numbers.items()) + "."
            )

    def _tiff_tiles(self, values: np.ndarray) -> Iterator[np.ndarray]:
        rows, columns = np.arange(self.scene.height) // self.side, np.arange(self.scene.width) // self.side
        for top in range(0, len(rows), _TIFF_TILE):
            for left in range(0, len(columns), _TIFF_TILE):
                yield values[:, columns[left : left + _TIFF_TILE]][rows[top : top + _TIFF_TILE]]

    def _draw(self, path: Path) -> None:
        from matplotlib.colors import ListedColormap
        from matplotlib.figure import Figure
        from matplotlib.patches import Patch

        width, height, names = self.scene.width, self.scene.height, list(self.numbers)
        with plotting_texts(names):
            figure = Figure(figsize=(14, 1.5 + 6.5 * min(height / width, 1.5)), layout="constrained")
            left, right = figure.subplots(1, 2, sharex=True, sharey=True)
            left.imshow(self.picture, extent=(0, width, height, 0))
            extent = (0, self.grid.shape[1] * self.side, self.grid.shape[0] * self.side, 0)
            answers = right.imshow(self.grid, extent=extent, interpolation="nearest")
            left.set(xlim=(0, width), ylim=(height, 0), xlabel="x", ylabel="y", title="The image")
            right.set(xlabel="x", title="The predictions. White has no data")
            if names:
                colours = self._colours()
                answers.set(cmap=ListedColormap(colours), clim=(-0.5, len(names) - 0.5))
                found, counts = np.unique(self.grid[np.isfinite(self.grid)].astype(int), return_counts=True)
                commonest = sorted(found[np.argsort(-counts)][:_MOST_NAMES_SHOWN])
                patches = [Patch(color=colours[number]) for number in commonest]
                labels = [names[number] or "no label" for number in commonest]
                figure.legend(patches, labels, loc="outside lower center", ncols=5, frameon=False)
            else:
                figure.colorbar(answers, shrink=0.6)
            figure.savefig(path, format="png", dpi=140)
