"""What a network holds at each stage, and where its evidence for a class lies."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.core.errors import UserError
from visionmlp.models.ensemble import Ensemble
from visionmlp.models.pyramid import Pyramid

_MOST_STAGES = 5


class Maps(NamedTuple):
    heat: np.ndarray  # (h, w), from 0 to 1
    stages: dict[str, np.ndarray]  # by title; each (h, w)


def compute_maps(model: Any, image: np.ndarray, target: int, flips: bool = False, has_rivals: bool = True) -> Maps:
    """For one normalised (1, C, H, W) image.

    The heat map is Grad-CAM with each position's own gradient (HiResCAM): Σ_c A_c · ∂s/∂A_c, cut off below 0.
    The score s is the class's logit less the mean logit, since what raises every logit decides nothing; without
    `has_rivals`, as for one of several labels or a number, it is the output itself. A is the
    deepest map that has more than one position and a gradient: a class-token model ignores its last patch tokens.
    """
    if isinstance(model, Ensemble):
        return _mean_over_members(model, image, target, flips, has_rivals)
    x = torch.from_numpy(image).to(next(model.parameters()))
    x = (torch.cat([x, x.flip(-1)]) if flips else x).requires_grad_()
    outputs: dict[str, Any] = {}
    with ExitStack() as hooks, torch.enable_grad():
        for name, module in _stages(model):
            hooks.enter_context(module.register_forward_hook(lambda _, __, out, name=name: outputs.update({name: out})))
        if hasattr(model, "forward_head"):
            features = model.forward_features(x)
            logits = model.forward_head(features)
        else:
            features, logits = None, model(x)
        layers = [out for out in (*outputs.values(), features) if _as_map(out, model, x) is not None]
        score = (logits[:, target] - has_rivals * logits.mean(dim=1)).sum()
        gradients = torch.autograd.grad(score, layers, allow_unused=True) if layers else ()
    if not layers:
        raise UserError("it has no feature map that can be laid over the image")
    evidence = np.zeros((len(x), 1, 1))
    for layer, gradient in zip(reversed(layers), reversed(gradients), strict=True):
        product = None if gradient is None else _as_map(layer * gradient, model, x)
        if product is not None and product[0, 0].size > 1 and product.any():
            evidence = product.sum(axis=1)
            break
    heat = np.maximum(evidence[0] + evidence[1, :, ::-1] if flips else evidence[0], 0)
    maps = {}
    for name, output in outputs.items():
        if (found := _as_map(output, model, x)) is not None:
            maps[name] = _contrast(found[0])
    return Maps(heat / (heat.max() or 1), maps if isinstance(model, Pyramid) else _spaced(maps))


def _mean_over_members(model: Ensemble, image: np.ndarray, target: int, flips: bool, has_rivals: bool) -> Maps:
    """The members' stages have nothing in common, so there is only a heat map."""
    total = torch.zeros(image.shape[2:])
    for member, order in zip(model.members, model.orders, strict=True):
        heat = torch.from_numpy(compute_maps(member, image, order[target], flips, has_rivals).heat).float()
        total += functional.interpolate(heat[None, None], total.shape, mode="bilinear")[0, 0]
    return Maps((total / (total.max() or 1)).numpy(), {})


def _contrast(features: np.ndarray) -> np.ndarray:
    """(C, h, w) to each position's distance from the mean position. In a plain mean, signed channels would cancel."""
    return np.linalg.norm(features - features.mean(axis=(1, 2), keepdims=True), axis=0)


def _stages(model: Any) -> Iterator[tuple[str, nn.Module]]:
    if isinstance(model, Pyramid):
        yield from ((f"Stage {index}", stage) for index, stage in enumerate(model.stages, 1))
        return
    if not hasattr(model, "forward_head"):  # A user's own module does not name its stages, so take its children.
        yield from model.named_children()
        return
    modules = dict(model.named_modules())
    for level in getattr(model, "feature_info", None) or ():
        if level["module"] and level["module"] in modules:
            yield level["module"], modules[level["module"]]


def _spaced(maps: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A model of one resolution lists every block as a level: keep a few, evenly spaced."""
    names = list(maps)
    if len(names) > _MOST_STAGES:
        names = [names[round(position)] for position in np.linspace(0, len(names) - 1, _MOST_STAGES - 1)]
    return {name: maps[name] for name in names}


def _as_map(output: Any, model: Any, x: Tensor) -> np.ndarray | None:
    """A layer's output as (B, C, h, w), whether it has channels first, channels last or tokens."""
    if not isinstance(output, Tensor) or len(output) != len(x):
        return None
    values = output.detach().float().cpu().numpy()
    if values.ndim == 4:
        return values.transpose(0, 3, 1, 2) if _has_channels_last(values.shape, model, x) else values
    if values.ndim != 3:
        return None
    for prefix in dict.fromkeys((getattr(model, "num_prefix_tokens", 0), 0, 1)):
        tokens = values[:, prefix:]
        height = round(math.sqrt(tokens.shape[1] * x.shape[2] / x.shape[3]))
        if height and tokens.shape[1] % height == 0 and _has_aspect(height, tokens.shape[1] // height, x):
            return tokens.transpose(0, 2, 1).reshape(len(x), tokens.shape[2], height, -1)
    return None


def _has_channels_last(shape: tuple[int, ...], model: Any, x: Tensor) -> bool:
    first, last = _has_aspect(shape[2], shape[3], x), _has_aspect(shape[1], shape[2], x)
    return last if first != last else getattr(model, "output_fmt", None) == "NHWC"


def _has_aspect(height: int, width: int, x: Tensor) -> bool:
    """Whether a grid has the image's aspect, up to the rounding of each side."""
    return abs(height * x.shape[3] - width * x.shape[2]) < x.shape[2] + x.shape[3]
