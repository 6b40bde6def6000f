"""`explain`: where a network's evidence for a class lies, and what it holds at each stage."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.artifacts.locating import is_export
from visionmlp.config.commands import ExplainOptions
from visionmlp.core.errors import UserError
from visionmlp.core.files import FileGroup, write_bytes, write_csv
from visionmlp.core.terminal import log, progress
from visionmlp.data import Sample, find_images
from visionmlp.data.stamps import is_stored
from visionmlp.evaluation.report.explanation import Explanation, draw_explanations, draw_stages
from visionmlp.inference import Classifier
from visionmlp.inference.loading import Model, as_classifier
from visionmlp.models.pyramid import Pyramid
from visionmlp.models.wrappers import Ensemble
from visionmlp.tasks import Task
from visionmlp.tasks.classification.class_names import find_class
from visionmlp.tasks.classification.curves import points_kept

_INDEX = "explanations.csv"
_STAGES = "stages"
_HEADER = ("id", "model", "prediction", "class", "probability", "file")
_SHOWN_SIDE = 512
_MOST_STAGES = 5


class Explained(NamedTuple):
    """A row of explanations.csv."""

    id: str
    model: str
    prediction: str | float
    target_class: str  # whose evidence the heat map shows
    probability: float | None  # of that class; None for a number
    file: str  # the picture's name in the folder


def run_explanation(models: Mapping[str, Model], images: Any, out: Path, options: ExplainOptions) -> list[Explained]:
    for model in models.values():
        if not isinstance(model, Classifier) and is_export(model):
            raise UserError(
                f"{model} is an export, which has no gradients for a heat map. Give its run or model folder."
            )
    classifiers = {name: as_classifier(model, options.device, options.img_size) for name, model in models.items()}
    preprocessing = next(iter(classifiers.values())).preprocessing
    samples = list(find_images(images, preprocessing.source_bands))
    files = [_file_name(position, len(samples), sample) for position, sample in enumerate(samples, 1)]
    results = FileGroup(out, (*files, _STAGES, _INDEX), "explanation")
    results.refuse_overwriting()
    # Each image is read once first, so that a bad one stops the command before the slow part.
    for sample in samples:
        preprocessing.pixels(sample.image)
    index = []
    with results.writing() as folder, progress("Explaining", len(samples)) as report:
        for done, (sample, file) in enumerate(zip(samples, files, strict=True), 1):
            rows: list[Explanation] = []
            for name, classifier in classifiers.items():
                rows += _explain(name, classifier, sample, options.target_class)
                row = rows[-1]
                probability = None if row.probability is None else round(row.probability, 6)
                index.append(Explained(sample.id, name, row.prediction, row.target, probability, file))
            write_bytes(folder / file, draw_explanations(sample.id, rows))
            write_bytes(folder / _STAGES / file, draw_stages(sample.id, rows))
            report(done)
        write_csv(folder / _INDEX, [_HEADER, *index])
    log.info(f"Wrote a picture for each image to {out}. {_INDEX} lists them, and {_STAGES}/ has the feature maps.")
    return index


def _file_name(position: int, count: int, sample: Sample) -> str:
    """Numbered, since images of two folders may share a name."""
    name = Path(sample.id).stem if is_stored(sample.image) else Path(sample.id).name
    safe = re.sub(r"[^\w-]+", "_", name).strip("_")[-50:]
    return f"{position:0{len(str(count))}}-{safe}.png"


def _explain(name: str, classifier: Classifier, sample: Sample, requested: str | None) -> Iterator[Explanation]:
    """A row for each part, since the members of an ensemble may be shown different crops of the image."""
    (answer,) = classifier.predict_each([sample])
    assert answer.prediction is not None  # Only a tile can lack one.
    if requested is None:
        target = classifier.task.explained_class(answer.prediction, answer.probabilities)
    else:
        target = find_class(classifier.classes, requested, "target_class")
    for number, part in enumerate(classifier.parts, 1):
        preprocessing = part.preprocessing
        image = preprocessing.normalize(preprocessing.pixels(sample.image)[None])
        try:
            maps = compute_maps(part.model, image, classifier.task, part.classes.index(target), part.card.test_flips)
        except UserError as error:
            raise UserError(f"Cannot explain {name}: {error}.") from error
        height, width = preprocessing.size
        scale = max(1, _SHOWN_SIDE // max(height, width))
        shown = preprocessing.for_eye(replace(preprocessing, size=(height * scale, width * scale)).pixels(sample.image))
        title = name if len(classifier.parts) == 1 else f"{name}, part {number}"
        yield Explanation(
            title, answer.prediction, target, answer.probabilities.get(target), shown, *maps, answer.unfamiliar
        )


class Maps(NamedTuple):
    heat: np.ndarray  # (h, w), from 0 to 1
    stages: dict[str, np.ndarray]  # by title; each (h, w)


def compute_maps(model: Any, image: np.ndarray, task: Task, target: int, flips: bool = False) -> Maps:
    """For one normalised (1, C, H, W) image.

    The heat map is Grad-CAM with each position's own gradient (HiResCAM): Σ_c A_c · ∂s/∂A_c, cut off below 0.
    The score s is the task's evidence for the output `target`. A is the deepest map that has more than one position
    and a gradient: a class-token model ignores its last patch tokens.
    """
    if isinstance(model, Ensemble):  # The members' stages have nothing in common, so there is only a heat map.
        total = torch.zeros(image.shape[2:])
        for member, order in zip(model.members, model.orders, strict=True):
            own = torch.from_numpy(compute_maps(member, image, task, order[target], flips).heat).float()
            total += functional.interpolate(own[None, None], total.shape, mode="bilinear")[0, 0]
        return Maps((total / (total.max() or 1)).numpy(), {})
    x = torch.from_numpy(image).to(next(model.parameters()))
    if flips:
        x = torch.cat([x, x.flip(-1)])
    x.requires_grad_()
    outputs: dict[str, Any] = {}

    def keep(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        outputs[name] = output

    with ExitStack() as hooks, torch.enable_grad():
        for name, module in _stages(model):
            hooks.enter_context(module.register_forward_hook(partial(keep, name)))
        if hasattr(model, "forward_head"):
            features = model.forward_features(x)
            logits = model.forward_head(features)
        else:
            features, logits = None, model(x)
        layers = [out for out in (*outputs.values(), features) if _as_map(out, model, x) is not None]
        if not layers:
            raise UserError("it has no feature map that can be laid over the image")
        gradients = torch.autograd.grad(task.evidence(logits, target).sum(), layers, allow_unused=True)
    evidence = np.zeros((len(x), 1, 1))
    for layer, gradient in zip(reversed(layers), reversed(gradients), strict=True):
        if gradient is None:
            continue
        product = _as_map(layer * gradient, model, x)
        if product is not None and product[0, 0].size > 1 and product.any():
            evidence = product.sum(axis=1)
            break
    if flips:
        evidence = evidence[:1] + evidence[1:, :, ::-1]
    heat = np.maximum(evidence[0], 0)
    maps = {}
    for name, output in outputs.items():
        found = _as_map(output, model, x)
        if found is not None:
            # Each position's distance from the mean position. In a plain mean, signed channels would cancel.
            maps[name] = np.linalg.norm(found[0] - found[0].mean(axis=(1, 2), keepdims=True), axis=0)
    if len(maps) > _MOST_STAGES and not isinstance(model, Pyramid):
        # A model of one resolution lists every block as a level: keep a few, evenly spaced.
        maps = dict(list(maps.items())[at] for at in points_kept(len(maps), _MOST_STAGES - 1))
    return Maps(heat / (heat.max() or 1), maps)


def _stages(model: Any) -> Iterator[tuple[str, nn.Module]]:
    if isinstance(model, Pyramid):
        for index, stage in enumerate(model.stages, 1):
            yield f"Stage {index}", stage
        return
    if not hasattr(model, "forward_head"):  # A user's own module does not name its stages, so take its children.
        yield from model.named_children()
        return
    modules = dict(model.named_modules())
    for level in getattr(model, "feature_info", None) or ():
        if level["module"] and level["module"] in modules:
            yield level["module"], modules[level["module"]]


def _as_map(output: Any, model: Any, x: Tensor) -> np.ndarray | None:
    """A layer's output as (B, C, h, w), whether it has channels first, channels last or tokens."""
    if not isinstance(output, Tensor) or len(output) != len(x):
        return None
    values = output.detach().float().cpu().numpy()
    if values.ndim == 4:
        first, last = _has_aspect(values.shape[2], values.shape[3], x), _has_aspect(values.shape[1], values.shape[2], x)
        has_channels_last = last
        if first == last:
            has_channels_last = getattr(model, "output_fmt", None) == "NHWC"
        if not has_channels_last:
            return values
        return values.transpose(0, 3, 1, 2)
    if values.ndim != 3:
        return None
    for prefix in dict.fromkeys((getattr(model, "num_prefix_tokens", 0), 0, 1)):
        tokens = values[:, prefix:]
        height = round(math.sqrt(tokens.shape[1] * x.shape[2] / x.shape[3]))
        if height and tokens.shape[1] % height == 0 and _has_aspect(height, tokens.shape[1] // height, x):
            return tokens.transpose(0, 2, 1).reshape(len(x), tokens.shape[2], height, -1)
    return None


def _has_aspect(height: int, width: int, x: Tensor) -> bool:
    """Whether a grid has the image's aspect, up to the rounding of each side."""
    return abs(height * x.shape[3] - width * x.shape[2]) < x.shape[2] + x.shape[3]
