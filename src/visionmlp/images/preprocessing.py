"""From any image to a model's input. The same steps serve training, evaluation and prediction."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self, get_args, get_origin, get_type_hints

import numpy as np
from PIL import Image as Pillow

from visionmlp.core import limits
from visionmlp.core.errors import UserError
from visionmlp.core.intensity import AS_IS, OWN_RANGE, intensity_rule, window_ends
from visionmlp.core.terminal import log
from visionmlp.images.decoding import decode
from visionmlp.images.image import Image
from visionmlp.images.intensity import full_range
from visionmlp.images.rendering import as_array, as_pillow, render, render_between

Resize = Literal["squash", "pad", "crop"]
Standardize = Literal["dataset", "image", "histogram"]

# One grey level: a channel that varies less is flat, and is not amplified further.
SMALLEST_STD = 1 / 255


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
    high_depth: str = OWN_RANGE  # the intensity rule
    standardize: Standardize = "dataset"

    def __post_init__(self) -> None:
        for name in ("size", "mean", "std"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if len(self.size) != 2 or not all(type(side) is int and side > 0 for side in self.size):
            raise UserError(f"The size must be a height and a width in pixels, not {self.size}.")
        object.__setattr__(self, "high_depth", intensity_rule(self.high_depth))
        check_input_size(self.size)
        if self.channels not in (1, 3):
            raise UserError(f"Images have 1 or 3 channels, not {self.channels!r}.")
        if not len(self.mean) == len(self.std) == self.channels:
            raise UserError(f"The mean and std must have {self.channels} values each, one a channel.")
        if not all(map(math.isfinite, self.mean + self.std)) or min(self.std) <= 0:
            raise UserError("The mean and std must be finite, and the std above 0.")
        if not limits.MIN_CROP_FRACTION <= self.crop_fraction <= 2:
            raise UserError(
                f"The crop fraction {self.crop_fraction} is outside the limits of {limits.MIN_CROP_FRACTION} and 2."
            )
        if self.resize == "crop" and math.prod(self.size) / self.crop_fraction**2 > limits.MAX_PIXELS:
            raise UserError(
                f"A crop fraction of {self.crop_fraction} at the size {self.size} needs pictures above the limit of "
                f"{limits.MAX_PIXELS:,} pixels."
            )
        for name, kind in get_type_hints(Preprocessing).items():
            if get_origin(kind) is Literal and getattr(self, name) not in get_args(kind):
                raise UserError(f"{name} must be {' or '.join(get_args(kind))}, not {getattr(self, name)!r}.")

    @property
    def needed_side(self) -> int:
        """A picture with both sides this long needs no enlarging."""
        return math.ceil(max(self.size) / (self.crop_fraction if self.resize == "crop" else 1))

    @property
    def pixel_settings(self) -> str:
        """All that `pixels` and `uncropped` depend on, as text."""
        return str({name: value for name, value in asdict(self).items() if name not in ("mean", "std", "standardize")})

    def pixels(self, image: Any) -> np.ndarray:
        """A path, Pillow image, array or tensor as uint8 (H, W, C) in the model's size and channels."""
        decoded = decode(image, self.needed_side)
        if decoded.frames > 1:
            log.warning(f"{decoded.name} has {decoded.frames} pages or frames. Only the first is used.")
        return self.resized(self.levels(decoded))

    def levels(self, image: Image, rendered: np.ndarray | None = None) -> np.ndarray:
        """uint8 (H, W, 1 or 3), not yet in the model's size. A caller that has rendered the image may pass that."""
        if self.high_depth == OWN_RANGE or image.values.dtype in (np.uint8, np.bool_):
            pixels = render(image) if rendered is None else rendered
        elif self.high_depth == AS_IS:
            pixels = render_between(image, *full_range(image))
        else:
            pixels = render_between(image, *window_ends(self.high_depth))
        if image.pixel_aspect == 1 or self.resize == "squash":
            return pixels
        # The other ways of resizing keep the picture's shape, for which its pixels must be square.
        height = round(pixels.shape[0] * max(image.pixel_aspect, 1))
        width = round(pixels.shape[1] / min(image.pixel_aspect, 1))
        return as_array(self._scaled(as_pillow(pixels), width, height))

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


def check_input_size(size: tuple[int, int]) -> None:
    height, width = size
    if max(size) > limits.MAX_INPUT_SIDE or height * width > limits.MAX_INPUT_PIXELS:
        side = math.isqrt(limits.MAX_INPUT_PIXELS)
        raise UserError(
            f"An input of {height}×{width} px is above the limit: the area of {side}×{side}, "
            f"with no side over {limits.MAX_INPUT_SIDE}."
        )


def _equalized(batch: np.ndarray) -> np.ndarray:
    """Each value becomes its rank within its own picture's channel, so no exposure or tone curve leaves a trace."""
    values = np.empty(batch.shape, np.float32)
    for channel in np.ndindex(batch.shape[:2]):
        levels = batch[channel].astype(np.intp)  # Counting and looking up would each convert them.
        fractions = np.bincount(levels.ravel(), minlength=256) / levels.size
        # Equal values share their middle rank. Uniform ranks have a mean of 1/2 and a variance of 1/12.
        ranks = (fractions.cumsum() - fractions / 2 - 0.5) * math.sqrt(12)
        values[channel] = ranks.astype(np.float32).take(levels)
    return values
