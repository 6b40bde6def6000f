"""From any image to a model's input. The same steps serve training, evaluation and prediction."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Literal, Self, get_args, get_origin, get_type_hints

import numpy as np
from PIL import Image as Pillow

from visionmlp.core import limits
from visionmlp.core.errors import UserError
from visionmlp.core.intensity import AS_IS, OWN_RANGE, intensity_rule, window_ends
from visionmlp.core.naming import option
from visionmlp.core.terminal import log
from visionmlp.images.decoding import decode
from visionmlp.images.image import ORDINARY, Image, UnreadableImage, has_doubtful_opacity, with_bands
from visionmlp.images.rendering import (
    OVERSHOOT,
    as_floats,
    as_three,
    full_range,
    own_range,
    render,
    render_between,
    standardised_as_bytes,
)
from visionmlp.images.resizing import in_channels, inside_borders, through_pillow

Resize = Literal["squash", "pad", "crop", "trim"]
Standardize = Literal["dataset", "image", "histogram"]

# One grey level: a channel that varies less is flat, and is not amplified further.
SMALLEST_STD = 1 / 255
SCALES_OF_8_BITS = ((0, 1), (0, 255))
_AFTER_PIXELS = ("mean", "std", "standardize", "show_bands")
_TUPLES = ("size", "mean", "std", "bands", "show_bands", "scale")


@dataclass(frozen=True)
class Preprocessing:
    """`pixels` decodes and resizes an image, and `normalize` turns a batch of those into the network's input."""

    size: tuple[int, int]  # height, width
    channels: int
    mean: tuple[float, ...]  # a value a channel, on a scale of 0..1, or with `floats` on that of the pixels
    std: tuple[float, ...]
    resize: Resize = "squash"
    crop_fraction: float = 0.875  # of the shorter side; for "crop" only
    interpolation: Literal["bicubic", "bilinear", "lanczos", "nearest"] = "bicubic"
    high_depth: str = OWN_RANGE  # the intensity rule
    standardize: Standardize = "dataset"
    floats: bool = False  # The pixels are float32, and not rounded to 8 bits.
    source_bands: int = 0  # how many a picture must have; 0 stands for grey or RGB
    bands: tuple[int, ...] = ()  # those that the model takes, from 1 up; by default all
    show_bands: tuple[int, ...] = ()  # those of them that are shown as red, green and blue
    # Of a file with several pictures, counted from 1. With 0 the file must say. A model that was stored without this
    # has None, and reads as it was trained to: the first page, and any band that is tagged as opacity as that.
    frame: int | None = 0
    # Black and white for deep values that bring no window, from the training images, in place of each picture's own.
    scale: tuple[float, ...] = ()
    refuses_negatives: bool = False  # It has learnt from ordinary pictures, so negative floats were normalised already.

    def __post_init__(self) -> None:
        for name in _TUPLES:
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if len(self.size) != 2 or not all(type(side) is int and side > 0 for side in self.size):
            raise UserError(f"The size must be a height and a width in pixels, not {self.size}.")
        object.__setattr__(self, "high_depth", intensity_rule(self.high_depth))
        if self.scale:
            window_ends(self.scale)
        if self.frame is not None and (type(self.frame) is not int or self.frame < 0):
            raise UserError(f"The frame must be a whole number, counted from 1, and not {self.frame!r}.")
        check_input_size(self.size)
        self._check_bands()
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

    def _check_bands(self) -> None:
        if type(self.source_bands) is not int or not 0 <= self.source_bands <= limits.MAX_BANDS:
            raise UserError(f"A picture may have up to {limits.MAX_BANDS} bands, and not {self.source_bands!r}.")
        available = range(1, self.source_bands + 1)
        for number in self.bands:
            if number not in available:
                raise UserError(f"There is no band {number!r} among {self.source_bands}. They are counted from 1.")
        taken = self.bands or available
        if not taken and self.channels not in ORDINARY:
            raise UserError(f"Grey and RGB images have 1 or 3 channels, not {self.channels!r}.")
        is_convertible = len(taken) in ORDINARY and self.channels in ORDINARY
        if taken and self.channels != len(taken) and not is_convertible:
            raise UserError(f"{len(taken)} bands cannot be {self.channels!r} channels. {option('bands')} chooses some.")
        if self.channels not in ORDINARY and not self.floats:
            raise UserError(f"{self.channels} channels cannot be held as 8-bit grey or RGB.")
        is_shown_well = len(self.show_bands) in ORDINARY and set(self.show_bands) <= set(taken)
        if self.show_bands and not (is_shown_well and len(taken) == self.channels):
            raise UserError(f"{option('show_bands')} takes one or three of the bands that the model gets.")

    @property
    def dtype(self) -> type[np.generic]:
        """Of what `pixels` gives."""
        return np.float32 if self.floats else np.uint8

    @property
    def bytes_a_pixel(self) -> int:
        return self.channels * np.dtype(self.dtype).itemsize

    @property
    def needed_side(self) -> int:
        """A picture with both sides this long needs no enlarging."""
        if self.resize == "crop":
            return math.ceil(max(self.size) / self.crop_fraction)
        return max(self.size)

    @property
    def pixel_settings(self) -> str:
        """All that `pixels` and `uncropped` depend on, as text."""
        return str({name: value for name, value in asdict(self).items() if name not in _AFTER_PIXELS})

    def pixels(self, image: Any) -> np.ndarray:
        """A path, Pillow image, array or tensor as (H, W, C) in the model's size and channels."""
        return self.pixels_and_shape(image)[0]

    def pixels_and_shape(self, image: Any) -> tuple[np.ndarray, tuple[int, int, int]]:
        """Also gives the height, width and bands that the image came in."""
        decoded = decode(image, self.needed_side, self.frame)
        if decoded.pages > 1 and self.frame is None:
            log.warning(
                f"{decoded.name} has {decoded.pages} pages or frames. Only the first is used, as when this model was "
                f"trained, unless you give {option('frame')}."
            )
        return self.resized(self.levels(decoded)), decoded.full_shape

    def taken_from(self, image: Image) -> Image:
        """The bands that the model takes of an image that was decoded for its `frame`. It refuses what is in doubt."""
        if image.frames > 1 and self.frame == 0 and not image.shown_frame:
            cause = f"it has {image.frames} pages or frames; choose one, counted from 1, with {option('frame')}"
            raise UnreadableImage(cause, image.name)
        taken = with_bands(image, self.source_bands, self.bands)
        if self.refuses_negatives and _has_negative_floats(taken) and self._rule_for(taken) == OWN_RANGE:
            raise UnreadableImage(
                "it has negative values, which this model has never seen. If it was normalised, give it as it was "
                "before, from 0 to 1 or 0 to 255, since the model does that itself",
                image.name,
            )
        if self.frame is None or not has_doubtful_opacity(taken):
            return taken
        if self.bands:
            return replace(taken, opacity=None)
        count = image.values.shape[2]
        raise UnreadableImage(
            "its opacity is partial nearly everywhere, so it may be a band such as infrared; train with "
            f"{option('channels', count + 1)} to take that band, or with "
            f"{option('bands', ','.join(map(str, range(1, count + 1))))} to leave it out",
            image.name,
        )

    def _rule_for(self, image: Image) -> str:
        if not (self.scale and self.high_depth == OWN_RANGE and lacks_own_scale(image)):
            return self.high_depth
        if image.stated_range == self.scale and image.window:  # An array that was found to be on this scale.
            return OWN_RANGE
        if self.scale in SCALES_OF_8_BITS and not self.floats:
            # This only says how 8 bits are written as floats, and nothing of 16-bit files or far larger values.
            low, high = own_range(image)
            white = self.scale[1]
            if image.values.dtype.kind != "f" or low < -OVERSHOOT * high or high > (1 + OVERSHOOT) * white:
                return OWN_RANGE
        return intensity_rule(self.scale)

    def levels(self, image: Image, rendered: np.ndarray | None = None) -> np.ndarray:
        """(H, W, bands), not yet in the model's size. A caller that has rendered the image may pass that."""
        own = self.taken_from(image)
        if own is not image:
            image, rendered = own, None
        rule = self._rule_for(image)
        if self.floats:
            pixels = as_floats(image, rule)
        elif rule == OWN_RANGE or image.values.dtype in (np.uint8, np.bool_):
            pixels = render(image) if rendered is None else rendered
        elif rule == AS_IS:
            pixels = render_between(image, *full_range(image))
        else:
            pixels = render_between(image, *window_ends(rule))
        if self.resize == "trim":
            return pixels[inside_borders(render(image) if self.floats else pixels)]
        if image.pixel_aspect == 1 or self.resize == "squash":
            return pixels
        # The other ways of resizing keep the picture's shape, for which its pixels must be square.
        height = round(pixels.shape[0] * max(image.pixel_aspect, 1))
        width = round(pixels.shape[1] / min(image.pixel_aspect, 1))
        return through_pillow(pixels, partial(self._scaled, width=width, height=height))

    def resized(self, pixels: np.ndarray) -> np.ndarray:
        """An image's levels in the model's size and channels."""
        if pixels.shape == (*self.size, self.channels) and self.resize != "crop":
            return pixels
        return in_channels(through_pillow(pixels, self._in_size), self.channels)

    def _in_size(self, image: Pillow.Image) -> Pillow.Image:
        height, width = self.size
        if self.resize in ("squash", "trim"):
            return self._scaled(image, width, height)
        if self.resize == "pad":
            scale = min(height / image.height, width / image.width)
            image = self._scaled(image, round(image.width * scale), round(image.height * scale))
        else:
            image = self._covering(image, int(width / self.crop_fraction), int(height / self.crop_fraction))
        left, top = round((image.width - width) / 2), round((image.height - height) / 2)
        # Pillow fills what lies outside the image with black.
        return image.crop((left, top, left + width, top + height))

    def uncropped(self, pixels: np.ndarray, side: int) -> np.ndarray:
        """An image's levels in the model's channels and their own aspect, with a shorter side of at most `side`."""
        if min(pixels.shape[:2]) > side:
            pixels = through_pillow(pixels, partial(self._covering, width=side, height=side))
        return in_channels(pixels, self.channels)

    def for_eye(self, pixels: np.ndarray) -> np.ndarray:
        """Levels or pixels, one picture or a batch, as 8-bit grey or RGB. Floats are stretched by the mean and std."""
        if not self.floats:
            return self.shown_bands_of(pixels)
        mean, std = np.array([self.mean, self.std], np.float32)
        return standardised_as_bytes(self.shown_bands_of((in_channels(pixels, self.channels) - mean) / std))

    def shown_bands_of(self, values: np.ndarray) -> np.ndarray:
        if not self.show_bands:
            return as_three(values)
        taken = self.bands or range(1, self.channels + 1)
        return values[..., [taken.index(number) for number in self.show_bands]]

    def normalize(self, batch: np.ndarray) -> np.ndarray:
        """Pixels (B, H, W, C) as the network's float32 (B, C, H, W)."""
        if self.standardize == "histogram":
            return _equalized(batch.transpose(0, 3, 1, 2))
        values = batch.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        if not self.floats:
            values /= 255
        mean, std = np.array([self.mean, self.std], np.float32)[..., None, None]
        if self.standardize == "image":
            least_std = SMALLEST_STD * std if self.floats else SMALLEST_STD
            mean = values.mean(axis=(2, 3), keepdims=True)
            std = np.maximum(values.std(axis=(2, 3), keepdims=True), least_std)
        values -= mean
        values /= std
        return values

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {name: list(getattr(self, name)) for name in _TUPLES}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        try:
            fields: dict[str, Any] = {"frame": None, **values}
            return cls(**fields)
        except (TypeError, UserError) as error:
            raise UserError(f"The stored preprocessing is not valid: {str(error).rstrip('.')}.") from error

    def _scaled(self, image: Pillow.Image, width: int, height: int) -> Pillow.Image:
        return image.resize((max(width, 1), max(height, 1)), Pillow.Resampling[self.interpolation.upper()])

    def _covering(self, image: Pillow.Image, width: int, height: int) -> Pillow.Image:
        """The image in its own aspect, just covering a box. It rounds as torchvision, and so the papers, do."""
        if image.width * height >= image.height * width:
            return self._scaled(image, height * image.width // image.height, height)
        return self._scaled(image, width, width * image.height // image.width)


def lacks_own_scale(image: Image) -> bool:
    """Deep values of which no file says how to show them. An array's window is only a guess from its values."""
    if image.has_arbitrary_units or image.values.dtype in (np.uint8, np.bool_):
        return False
    return image.stands_for_8_bits or not image.window


def _has_negative_floats(image: Image) -> bool:
    """Beyond an overshoot, and with no file to say what they mean."""
    if image.values.dtype.kind != "f" or image.window or image.stated_range:
        return False
    return own_range(image)[0] < 0


def check_input_size(size: tuple[int, int]) -> None:
    height, width = size
    if max(size) > limits.MAX_INPUT_SIDE or height * width > limits.MAX_INPUT_PIXELS:
        side = math.isqrt(limits.MAX_INPUT_PIXELS)
        raise UserError(
            f"An input of {height}×{width} px is above the limit: the area of {side}×{side}, "
            f"with no side over {limits.MAX_INPUT_SIDE}."
        )


def _equalized(batch: np.ndarray) -> np.ndarray:
    """Each value of (B, C, H, W) becomes its rank in its channel, so no exposure or tone curve leaves a trace."""
    values = np.empty(batch.shape, np.float32)
    for channel in np.ndindex(batch.shape[:2]):
        if batch.dtype == np.uint8:
            levels = batch[channel].astype(np.intp)  # Counting and looking up would each convert them.
        else:
            levels = np.unique(batch[channel], return_inverse=True)[1].reshape(batch.shape[2:])
        fractions = np.bincount(levels.ravel(), minlength=256) / levels.size
        # Equal values share their middle rank. Uniform ranks have a mean of 1/2 and a variance of 1/12.
        ranks = (fractions.cumsum() - fractions / 2 - 0.5) * math.sqrt(12)
        values[channel] = ranks.astype(np.float32).take(levels)
    return values
