"""From the plan's pieces to augmented tensors on the device."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from visionmlp.config.recipe import Recipe
from visionmlp.data import Part, Preprocessing
from visionmlp.training.augment.device import to_device
from visionmlp.training.augment.geometry import flip, translate, warp
from visionmlp.training.augment.mixing import add_noise, erase, mix
from visionmlp.training.augment.per_image import augment_pictures
from visionmlp.training.batches.on_device import normalised, whole_part
from visionmlp.training.batches.plan import Piece

_MOST_WORKERS = 8


def needs_whole_pictures(recipe: Recipe) -> bool:
    return bool(recipe.crop_scale or recipe.train_sizes)


def size_with_shorter_side(size: tuple[int, int], side: int) -> tuple[int, int]:
    return round(size[0] * side / min(size)), round(size[1] * side / min(size))


def largest_size(recipe: Recipe, preprocessing: Preprocessing) -> tuple[int, int]:
    return size_with_shorter_side(preprocessing.size, max(recipe.train_sizes, default=min(preprocessing.size)))


@dataclass(frozen=True)
class Feed:
    part: Part
    preprocessing: Preprocessing
    recipe: Recipe
    class_count: int

    def load(self, piece: Piece) -> np.ndarray:
        """The work that is done picture by picture, and so in the workers. Gives uint8 (B, H, W, C)."""
        recipe, preprocessing = self.recipe, self.preprocessing
        pictures = [self.part.image(index) for index in piece.indices.tolist()]
        if recipe.train_sizes:
            side = int(piece.draws.for_batch("size").choice(recipe.train_sizes))
            preprocessing = replace(preprocessing, size=size_with_shorter_side(preprocessing.size, side))
            if not recipe.crop_scale:
                pictures = [preprocessing.fit(picture) for picture in pictures]
        return augment_pictures(pictures, recipe, piece.draws, preprocessing.size, preprocessing.mean)

    def finish(self, piece: Piece, images: Tensor) -> tuple[Tensor, Tensor]:
        """The work that is done on the whole piece. Gives the network's input and a distribution over the classes."""
        recipe, draws = self.recipe, piece.draws
        labels = to_device(self.part.labels[piece.indices], images.device)
        targets = functional.one_hot(labels, self.class_count).float()
        targets = targets * (1 - recipe.label_smoothing) + recipe.label_smoothing / self.class_count
        if recipe.noise:
            images = add_noise(images, recipe.noise, draws)
        if recipe.flip:
            images = flip(images, recipe.flip, draws)
        if recipe.rotate or recipe.zoom:
            images = warp(images, recipe.rotate, recipe.zoom, draws)
        if recipe.translate:
            images = translate(images, recipe.translate, draws)
        if recipe.erasing:
            images = erase(images, recipe.erasing, draws)
        if recipe.mixup or recipe.cutmix:
            images, targets = mix(images, targets, recipe.mixup, recipe.cutmix, draws)
        return images[piece.own], targets[piece.own]

    def stream(self, pieces: Iterator[Piece], device: torch.device) -> Generator[tuple[Piece, Tensor, Tensor]]:
        if self._is_light and (kept := whole_part(self.part, self.preprocessing, device)) is not None:
            for piece in pieces:
                yield piece, *self.finish(piece, kept[to_device(piece.indices, device)])
            return
        with closing(self._loaded(pieces, self._worker_count(device))) as loaded:
            for piece, pixels in loaded:
                yield piece, *self.finish(piece, normalised(pixels, self.preprocessing, device))

    @property
    def _is_light(self) -> bool:
        """Whether `load` has nothing to do but gather the pictures."""
        return not (needs_whole_pictures(self.recipe) or self.recipe.rand_augment)

    def _loaded(self, pieces: Iterator[Piece], workers: int) -> Generator[tuple[Piece, np.ndarray]]:
        if not workers:
            yield from ((piece, self.load(piece)) for piece in pieces)
            return
        pool = ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(self,))
        try:
            submitted = ((piece, pool.submit(_load_in_worker, piece)) for piece in pieces)
            waiting = deque(islice(submitted, 2 * workers))
            while waiting:
                piece, pixels = waiting.popleft()
                waiting.extend(islice(submitted, 1))
                yield piece, pixels.result()
        except BrokenExecutor:
            # The pool ends the other workers with SIGTERM, which they ignore.
            for worker in list(pool._processes.values()):
                worker.kill()
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def _worker_count(self, device: torch.device) -> int:
        if self.recipe.workers is not None:
            return self.recipe.workers
        # On a CPU, workers would take their cores from the network. Unless forked, each would copy all the images.
        would_help = not self._is_light and device.type != "cpu" and multiprocessing.get_start_method() == "fork"
        if self.part.in_memory and not would_help:
            return 0
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(_MOST_WORKERS, max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", "1")) - 1))


_worker_feed: Feed


def _start_worker(feed: Feed) -> None:
    global _worker_feed
    _worker_feed = feed
    # Ctrl-C and schedulers signal every process, but the run needs its workers to finish the step before it saves.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _load_in_worker(piece: Piece) -> np.ndarray:
    return _worker_feed.load(piece)
