"""From any image to a model's input. The same steps serve training, evaluation and prediction."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self, get_args, get_origin, get_type_hints

import numpy as np
from PIL import Image as Pillow

from visionmlp.core import limits
from visionmlp.core.errors import UserError
from visionmlp.core.terminal import log
from visionmlp.images.decoding import decode
from visionmlp.images.image import Image
from visionmlp.images.rendering import as_array, as_pillow, render

Resize = Literal["squash", "pad", "crop"]
Standardize = Literal["dataset", "image", "histogram"]

# One grey level: a channel that varies less is flat, and is not amplified further.
SMALLEST_STD = 1 / 255
# By the name that a model stores: how an image's own values become the 8-bit levels that it is resized in.
INTENSITY_RULES: dict[str, Callable[[Image], np.ndarray]] = {"min-max": render}


@dataclass(frozen=True)
class Preprocessing:
    """`pixels` decodes and resizes an image, and `normalize` turns a batch of those into the network's input."""

    size: tuple[int, int]  # height, width
    channels: int
    mean: tuple[float, ...]  # a value a channel, on a scale of 0..1
    std: tuple[float, ...]
    resize: Resize = "squash"
    crop_fraction: float = 0.875  # of the shorter side; for "crop" only
    interpolation: Literal["bicubic", "bilinear", "lanczos", "nearest"] = "bicubic"
    high_depth: Literal["min-max"] = "min-max"  # one of INTENSITY_RULES
    standardize: Standardize = "dataset"

    def __post_init__(self) -> None:
        for name in ("size", "mean", "std"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if len(self.size) != 2 or not all(type(side) is int and side > 0 for side in self.size):
            raise UserError(f"The size must be a height and a width in pixels, not {self.size}.")
        if math.prod(self.size) > limits.MAX_PIXELS:
            raise UserError(f"The size {self.size} is above the limit of {limits.MAX_PIXELS:,} pixels.")
        if self.channels not in (1, 3):
            raise UserError(f"Images have 1 or 3 channels, not {self.channels!r}.")
        if not len(self.mean) == len(self.std) == self.channels:
            raise UserError(f"The mean and std must have {self.channels} values each, one a channel.")
        if not all(map(math.isfinite, self.mean + self.std)) or min(self.std) <= 0:
            raise UserError("The mean and std must be finite, and the std above 0.")
        if not 0 < self.crop_fraction <= 2:
            raise UserError(f"The crop fraction must be above 0 and at most 2, not {self.crop_fraction}.")
        for name, kind in get_type_hints(Preprocessing).items():
            if get_origin(kind) is Literal and getattr(self, name) not in get_args(kind):
                raise UserError(f"{name} must be {' or '.join(get_args(kind))}, not {getattr(self, name)!r}.")

    @property
    def needed_side(self) -> int:
        """A picture with both sides this long needs no enlarging."""
        return math.ceil(max(self.size) / (self.crop_fraction if self.resize == "crop" else 1))

    def pixels(self, image: Any) -> np.ndarray:
        """A path, Pillow image, array or tensor as uint8 (H, W, C) in the model's size and channels."""
        decoded = decode(image, self.needed_side)
        if decoded.frames > 1:
            log.warning(f"{decoded.name} has {decoded.frames} pages or frames. Only the first is used.")
        return self.resized(self.levels(decoded))

    def levels(self, image: Image, rendered: np.ndarray | None = None) -> np.ndarray:
        """uint8 (H, W, 1 or 3) in the image's own size. A caller that has rendered it already may pass that."""
        rule = INTENSITY_RULES[self.high_depth]
        return rendered if rule is render and rendered is not None else rule(image)

    def resized(self, pixels: np.ndarray) -> np.ndarray:
        """An image's levels in the model's size and channels."""
        if pixels.shape == (*self.size, self.channels) and self.resize != "crop":
            return pixels
        image = as_pillow(pixels)
        height, width = self.size
        if self.resize == "squash":
            return self._in_channels(self._scaled(image, width, height))
        if self.resize == "pad":
            scale = min(height / image.height, width / image.width)
            image = self._scaled(image, round(image.width * scale), round(image.height * scale))
        else:
            image = self._covering(image, int(width / self.crop_fraction), int(height / self.crop_fraction))
        left, top = round((image.width - width) / 2), round((image.height - height) / 2)
        # Pillow fills what lies outside the image with black.
        return self._in_channels(image.crop((left, top, left + width, top + height)))

    def uncropped(self, pixels: np.ndarray, side: int) -> np.ndarray:
        """An image's levels in the model's channels and their own aspect, with a shorter side of at most `side`."""
        if min(pixels.shape[:2]) <= side and pixels.shape[2] == self.channels:
            return pixels
        image = as_pillow(pixels)
        return self._in_channels(self._covering(image, side, side) if min(image.size) > side else image)

    # The first release's names.
    fit, whole = resized, uncropped

    def normalize(self, batch: np.ndarray) -> np.ndarray:
        """uint8 (B, H, W, C) as the network's float32 (B, C, H, W)."""
        if self.standardize == "histogram":
            return _equalized(batch.transpose(0, 3, 1, 2))
        values = batch.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        values /= 255
        if self.standardize == "image":
            mean = values.mean(axis=(2, 3), keepdims=True)
            std = np.maximum(values.std(axis=(2, 3), keepdims=True), SMALLEST_STD)
        else:
            mean, std = np.array([self.mean, self.std], np.float32)[..., None, None]
        values -= mean
        values /= std
        return values

    def to_dict(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls(**values)
        except (TypeError, UserError) as error:
            raise UserError(f"The stored preprocessing is not valid: {str(error).rstrip('.')}.") from error

    def _scaled(self, image: Pillow.Image, width: int, height: int) -> Pillow.Image:
        return image.resize((max(width, 1), max(height, 1)), Pillow.Resampling[self.interpolation.upper()])

    def _covering(self, image: Pillow.Image, width: int, height: int) -> Pillow.Image:
        """The image in its own aspect, just covering a box. It rounds as torchvision, and so the papers, do."""
        if image.width * height >= image.height * width:
            return self._scaled(image, height * image.width // image.height, height)
        return self._scaled(image, width, width * image.height // image.width)

    def _in_channels(self, image: Pillow.Image) -> np.ndarray:
        return as_array(image.convert("L" if self.channels == 1 else "RGB"))


def _equalized(batch: np.ndarray) -> np.ndarray:
    """Each value becomes its rank within its own picture's channel, so no exposure or tone curve leaves a trace."""
    values = np.empty(batch.shape, np.float32)
    for channel in np.ndindex(batch.shape[:2]):
        fractions = np.bincount(batch[channel].ravel(), minlength=256) / batch[channel].size
        # Equal values share their middle rank. Uniform ranks have a mean of 1/2 and a variance of 1/12.
        values[channel] = ((fractions.cumsum() - fractions / 2 - 0.5) * math.sqrt(12))[batch[channel]]
    return values
