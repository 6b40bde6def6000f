"""Learning a teacher's features: the teacher, the views that it labels, and the student's objective."""

import math
from abc import ABC, abstractmethod
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timm.models import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.artifacts.locating import is_model
from visionmlp.artifacts.model_card import ModelCard
from visionmlp.artifacts.model_folder import read_model_folder
from visionmlp.core.distributed import Distributed
from visionmlp.core.errors import UserError
from visionmlp.core.naming import option
from visionmlp.data import ImageSet
from visionmlp.data.image_set import in_batches
from visionmlp.images import Preprocessing
from visionmlp.models import create_model, pretrained_input
from visionmlp.models.baselines.dinov2 import TIMM_NAMES
from visionmlp.speed.compat import has_fast_bf16
from visionmlp.tasks import Calibration
from visionmlp.training.augment import brightness_scale, change_look, coarsen, generator, to_device
from visionmlp.training.loader import Loader, Stream, normalised
from visionmlp.training.objective import Objective, Scores
from visionmlp.training.schedule import MicroBatch

_PIXELS_A_PATCH = 16  # of the student's input, for one of the teacher's patches
_VIEWS_A_BLOCK = 6144
_VALUES_A_BLOCK = _VIEWS_A_BLOCK * 3 * 128**2  # A block is held in memory, so one of larger views has fewer.
_IMAGES_AT_ONCE = 64
_COARSE_CHANCE = 0.4  # at a `detail` of 1


def pooled_and_map(network: Any, images: Tensor) -> tuple[Tensor, Tensor]:
    """Of any timm model: what its head would classify, (B, D), and its last map, (B, C, H, W)."""
    features = network.forward_features(images)
    pooled = network.forward_head(features, pre_logits=True)
    if features.ndim == 3:  # A transformer gives a row of tokens, which starts with its class token.
        patches = features[:, getattr(network, "num_prefix_tokens", 0) :]
        height = round((patches.shape[1] * images.shape[2] / images.shape[3]) ** 0.5)
        return pooled, patches.transpose(1, 2).unflatten(2, (height, -1))
    if getattr(network, "output_fmt", None) == "NHWC":
        return pooled, features.permute(0, 3, 1, 2)
    return pooled, features


class Teacher:
    """A frozen network. It labels an image with one row: its pooled features, and then its map."""

    def __init__(self, name: str, student_size: tuple[int, int], device: torch.device) -> None:
        network, self.input = _open_teacher(name, student_size)
        self.network, self.device = network.eval().requires_grad_(False).to(device), device
        with torch.no_grad():
            pooled, last_map = pooled_and_map(network, torch.zeros(1, self.input.channels, *self.input.size).to(device))
        self.in_bf16 = has_fast_bf16(device)
        # Under autocast alone, a quarter of a transformer's time goes to converting between the two types.
        if self.in_bf16 and isinstance(network, VisionTransformer):
            network.bfloat16()
        self.width, self.map_shape = pooled.shape[1], tuple(last_map.shape[1:])
        self.mean, self.std = torch.zeros((), device=device), torch.ones((), device=device)

    def standardise_on(self, images: ImageSet) -> None:
        """From now on each feature has a mean of 0 and a deviation of 1, so that none outweighs the others."""
        pooled, maps = torch.from_numpy(self.label_all(images)).tensor_split([self.width], dim=1)
        maps = maps.unflatten(1, (self.map_shape[0], -1))
        by_channel = [maps.mean(dim=(0, 2)), maps.std(dim=(0, 2))]
        mean, std = torch.stack(by_channel).repeat_interleave(maps.shape[2], dim=1)
        self.mean = torch.cat([pooled.mean(dim=0), mean]).to(self.device)
        self.std = torch.cat([pooled.std(dim=0), std]).clamp(min=1e-3).to(self.device)

    def label_all(self, images: ImageSet) -> np.ndarray:
        rows = []
        for pixels in images.batches(in_batches(range(len(images)), _IMAGES_AT_ONCE)):
            batch = normalised(pixels, images.preprocessing, self.device)
            rows.append(self.label(batch, images.preprocessing).cpu().numpy())
        return np.concatenate(rows)

    @torch.no_grad()
    def label(self, images: Tensor, preprocessing: Preprocessing) -> Tensor:
        """`images` are the student's input, which `preprocessing` has normalised."""
        mean, std = brightness_scale(preprocessing, self.device)
        values = images * std + mean
        # A teacher knows photographs, so of many bands it gets the three that pictures show.
        shown = preprocessing.shown_bands_of(np.eye(preprocessing.channels, dtype=np.float32))
        values = torch.einsum("bchw,cs->bshw", values, to_device(shown, self.device))
        if self.input.channels == 1:
            values = values.mean(dim=1, keepdim=True)
        values = functional.interpolate(values, self.input.size, mode="bilinear", antialias=True)
        mean, std = brightness_scale(self.input, self.device)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.in_bf16):
            pooled, last_map = pooled_and_map(self.network, (values - mean) / std)
        return (torch.cat([pooled.float(), last_map.float().flatten(1)], dim=1) - self.mean) / self.std


def _open_teacher(name: str, student_size: tuple[int, int]) -> tuple[nn.Module, Preprocessing]:
    is_path = Path(name).name != name and name not in TIMM_NAMES
    if is_model(name) or is_path:
        folder = read_model_folder(name)
        taken = folder.card.preprocessing
        if taken.floats or taken.source_bands or taken.standardize != "dataset":
            raise UserError(f"{option('teacher', name)} must take ordinary grey or colour pictures. Choose another.")
        return folder.model, taken
    patch = 14 if "dinov2" in name or "patch14" in name else 16
    height, width = (patch * max(round(side / _PIXELS_A_PATCH), 2) for side in student_size)
    taken = replace(Preprocessing(**pretrained_input(name)), size=(height, width))
    return create_model(name, pretrained=True, img_size=taken.size, num_classes=0), taken


@dataclass(frozen=True)
class LabelledViews(Loader, ABC):
    """Augmented views with a teacher's targets, each of which is learnt `reuse` times.

    The steps come in blocks. A block first takes new batches, and then goes through them again in other orders. Its
    views are a function of the seed and its number, so a resumed run labels them again and goes on where it was.
    """

    reuse: int

    @abstractmethod
    def labelled(self, first_step: int, micro_batch_size: int, distributed: Distributed) -> Stream:
        """As `Loader.batches`, with the teacher's targets."""

    def mirrored(self, targets: Tensor) -> Tensor:
        """The targets for the mirror images of those views."""
        return targets

    def batches(self, first_step: int, micro_batch_size: int, distributed: Distributed) -> Stream:
        steps = self.train.preprocessing
        views = min(_VIEWS_A_BLOCK, _VALUES_A_BLOCK // (steps.channels * math.prod(steps.size)), len(self.train))
        length = max(1, views // self.recipe.batch_size)  # in new batches
        first_block = first_step // (length * self.reuse)
        with closing(self.labelled(first_block * length, micro_batch_size, distributed)) as new_views:
            for block in count(first_block):
                order = list(range(length))
                for turn in range(1, self.reuse):
                    order += generator(self.recipe.seed, "reuse", block, turn).permutation(length).tolist()
                labelled: list[list[tuple[MicroBatch, Tensor, Tensor]]] = []
                for step, index in enumerate(order, block * len(order)):
                    if index == len(labelled):
                        labelled.append(_next_batch(new_views))
                    if step < first_step:
                        continue
                    for micro_batch, images, targets in labelled[index]:
                        # A mirrored view is new to the student, and costs the teacher nothing.
                        if self.recipe.flip and step // length % self.reuse % 2:
                            images, targets = images.flip(-1), self.mirrored(targets)
                        yield replace(micro_batch, draws=replace(micro_batch.draws, step=step)), images, targets


def _next_batch(views: Stream) -> list[tuple[MicroBatch, Tensor, Tensor]]:
    batch = [next(views)]
    while not batch[-1][0].is_last:
        batch.append(next(views))
    return batch


@dataclass(frozen=True)
class FeatureViews(LabelledViews):
    """The teacher sees each view plain, and the student sees it in other colours and detail at every use.

    So the student learns to give the same features under another camera, and a reused view is partly new to it.
    """

    teacher: Teacher

    def labelled(self, first_step: int, micro_batch_size: int, distributed: Distributed) -> Stream:
        plain = Loader(self.train, self.recipe.model_copy(update={"colour": 0, "detail": 0, "lighting": 0}), None)
        with closing(plain.batches(first_step, micro_batch_size, distributed)) as views:
            for micro_batch, images, _ in views:
                yield micro_batch, images, self.teacher.label(images, self.train.preprocessing)

    def batches(self, first_step: int, micro_batch_size: int, distributed: Distributed) -> Stream:
        with closing(super().batches(first_step, micro_batch_size, distributed)) as views:
            for micro_batch, images, targets in views:
                draws = replace(micro_batch.draws, positions=micro_batch.draws.positions[micro_batch.own])
                images = coarsen(images, _COARSE_CHANCE * self.recipe.detail, draws)
                yield micro_batch, change_look(images, self.recipe, self.train.preprocessing, draws), targets

    def mirrored(self, targets: Tensor) -> Tensor:
        maps = targets[:, self.teacher.width :].unflatten(1, self.teacher.map_shape)
        return torch.cat([targets[:, : self.teacher.width], maps.flip(-1).flatten(1)], dim=1)


class Distillation(Objective):
    """The squared error on the teacher's features, through two heads that the finished model does not keep."""

    def __init__(self, network: nn.Module, card: ModelCard, teacher: Teacher) -> None:
        super().__init__(network, card, select_by="loss")
        self.width, self.map_shape = teacher.width, teacher.map_shape
        blank = torch.zeros(1, card.preprocessing.channels, *card.preprocessing.size)
        with torch.no_grad():
            pooled, last_map = pooled_and_map(network.eval(), blank)
        hidden = 2 * teacher.width
        self.heads["pooled"] = nn.Sequential(
            nn.Linear(pooled.shape[1], hidden), nn.GELU(), nn.Linear(hidden, teacher.width)
        )
        self.heads["map"] = nn.Linear(last_map.shape[1], teacher.map_shape[0])

    def predict(self, images: Tensor) -> Tensor:
        """In the form of the teacher's rows."""
        pooled, last_map = pooled_and_map(self.network, images)
        if last_map.shape[2:] != self.map_shape[1:]:
            last_map = functional.interpolate(last_map, self.map_shape[1:], mode="bilinear", antialias=True)
        by_patch = self.heads["map"](last_map.flatten(2).transpose(1, 2))
        return torch.cat([self.heads["pooled"](pooled), by_patch.transpose(1, 2).flatten(1)], dim=1).float()

    def forward(self, images: Tensor, targets: Tensor) -> Tensor:
        return self._errors(self.predict(images), targets).sum()

    def _errors(self, predicted: Tensor, targets: Tensor) -> Tensor:
        """For each image. The pooled features count as much as the whole map."""
        squares = (predicted - targets).square()
        return squares[:, : self.width].mean(dim=1) + squares[:, self.width :].mean(dim=1)

    @torch.no_grad()
    def outputs(self, pixels: np.ndarray) -> np.ndarray:
        was_training = self.network.training
        self.network.eval()
        images = normalised(pixels, self.card.preprocessing, next(self.parameters()).device)
        rows = self.predict(images).cpu().numpy()
        self.network.train(was_training)
        return rows

    def validate(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[Scores, Calibration]:
        """An agreement is a mean cosine: 1 for the teacher's very features, and 0 for knowing nothing of the image."""
        predicted, targets = torch.from_numpy(outputs), torch.from_numpy(labels)
        pooled = functional.cosine_similarity(predicted[:, : self.width], targets[:, : self.width])
        maps = [rows[:, self.width :].unflatten(1, self.map_shape) for rows in (predicted, targets)]
        scores: Scores = {
            "agreement": pooled.mean().item(),
            "patch_agreement": functional.cosine_similarity(*maps).mean().item(),
            "loss": self._errors(predicted, targets).mean().item(),
        }
        return scores, self.card.calibration

    def rank(self, scores: Scores) -> tuple[float, ...]:
        return (-(scores["loss"] or 0.0),)
