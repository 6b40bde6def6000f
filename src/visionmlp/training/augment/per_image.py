"""timm's random crop and RandAugment, which work on one picture at a time."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
from PIL import Image
from timm.data.auto_augment import rand_augment_transform
from timm.data.transforms import RandomResizedCropAndInterpolation

from visionmlp.config.recipe import AugmentSettings
from visionmlp.images.resizing import through_pillow
from visionmlp.training.augment.draws import Draws


def augment_each(
    pictures: Sequence[np.ndarray],
    settings: AugmentSettings,
    draws: Draws,
    size: tuple[int, int],
    mean: Sequence[float],
) -> np.ndarray:
    """(H, W, C) pictures to one batch at `size`. Without a random crop they must have that size already."""
    transforms: list[Callable[[Image.Image], Image.Image]] = []
    if settings.crop_scale:
        transforms.append(RandomResizedCropAndInterpolation(size, (settings.crop_scale, 1.0), interpolation="random"))
    if settings.rand_augment:
        fill = tuple(round(255 * level) for level in mean)
        transforms.append(rand_augment_transform(settings.rand_augment, {"img_mean": fill}))
    if not transforms:
        return np.stack(pictures)

    def augmented(picture: Image.Image, seed: int) -> Image.Image:
        random.seed(seed)
        np.random.seed(seed)
        for transform in transforms:
            picture = transform(picture)
        return picture

    batch = np.empty((len(pictures), *size, len(mean)), pictures[0].dtype)
    with _global_generators_restored():
        for row, pixels in enumerate(pictures):
            # Floats go band by band, and one seed gives every band the same crop.
            seed = int(draws.for_image("picture", row).integers(2**32))
            batch[row] = through_pillow(pixels, partial(augmented, seed=seed))
    return batch


@contextmanager
def _global_generators_restored() -> Iterator[None]:
    """timm draws from the global generators, which belong to the caller's program."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
