"""`--recipe auto`: the recipe, model and input size that suit some images, by the rules of docs/choosing.md.

A choice takes the place of the packaged recipe, so all that the user names still lies over it. `check` calls this
too, and so it imports torch only to look at the machine.
"""

import math
import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from visionmlp.artifacts.card_file import read_card
from visionmlp.artifacts.locating import CONFIG, find_model_folder, is_model
from visionmlp.artifacts.recipe_file import AUTO, FINETUNE, PackagedRecipe, RecipeChain, load_recipe, override
from visionmlp.config.recipe import Recipe
from visionmlp.core.distributed import pick_device
from visionmlp.core.errors import counted
from visionmlp.core.shipped import SHIPPED, tags_of
from visionmlp.data.scanning import ShapeHWC

_TINY_BELOW, _SMALL_BELOW, _LARGE_FROM = 24, 48, 448  # px
_MOST_IMAGES_ON_CPU, _MOST_IMAGES_ON_GPU = 10_000, 100_000
_MOST_BANDS = 4
# DINOv2's sides are multiples of its patch. Smaller pictures are enlarged, since a finer map holds better elsewhere.
_PATCH, _SMALLEST_SIDE = 14, 168
_FREEZE_BELOW = 0.25  # This leaves the top seven blocks to learn.
_SMALLEST_MLP_SIDE = 96
# The maximum keeps a sign that fills one position of the map, and a mild zoom keeps it in the picture.
_FOR_SMALL_SIGNS = {"img_size": 384, "model_args": {"global_pool": "avgmax"}, "steps": 300, "zoom": 0.15}
_FOR_SMALL_SIGNS |= {"translate": 0.03, "detail": 0, "noise": 0}
_FOR_LARGE_SETS = {"steps": None, "validations": None, "batch_size": 64}
# BatchNorm lets these families bear ten times the rate of a transformer, and they need it.
_WITH_BATCH_NORM = re.compile(r"caterpillar|medmlp|smlpnet|resne[xs]?t|densenet|efficientnet|mobilenet|regnet")
_FOR_BATCH_NORM = {"lr": 1e-3, "layer_decay": 0.9, "frozen_fraction": 0}


@dataclass(frozen=True)
class Machine:
    is_gpu: bool = False
    is_fast: bool = True  # It is a GPU, or has bf16.
    may_ask_hub: bool = False

    @classmethod
    def of(cls, device_name: str) -> "Machine":
        from visionmlp.speed.compat import has_fast_bf16

        device = pick_device(device_name)
        return cls(device.type == "cuda", device.type != "cpu" or has_fast_bf16(device), may_ask_hub=True)

    def largest_side(self, is_large: bool) -> int:
        """Of DINOv2's input. Large pictures may hold small signs, and are worth the wait for more pixels."""
        if is_large and self.is_gpu:
            return 518
        return 308 if is_large and self.is_fast else 224

    def lacks(self, backbone: str) -> bool:
        if not self.may_ask_hub:
            return False
        from visionmlp.models.baselines.dinov2 import can_be_had

        return not can_be_had(backbone)


def with_choice(
    chain: RecipeChain,
    settings: Mapping[str, Any],
    images: int,
    shapes: Sequence[ShapeHWC],
    machine: Machine | None = None,
) -> RecipeChain:
    """An open `chain` with its choice made, for a source of so many `images`. `settings` will be laid over it."""
    assert chain.base is not None
    named = override(replace(chain, base=None).resolve(), settings)
    machine = machine or Machine.of(named.device)
    shapes = shapes or [(1, 1, 1)]  # The audit will say why none can be read.
    side = math.isqrt(statistics.median_low(height * width for height, width, _ in shapes))
    bands = named.channels or len(named.bands) or statistics.mode(shape[2] for shape in shapes)

    given = set(settings).union(*(own for _, own in chain.files))
    wants_weights = named.pretrained or ("pretrained" not in given and _names_weights(named.model or ""))

    changes: dict[str, Any] = {}
    if chain.base.name != AUTO:
        name, reason = chain.base.name, "it was named"
    elif named.init or wants_weights:
        name, reason = FINETUNE, "the model has weights to start from"
    elif named.model or named.model_args or "pretrained" in given:
        name, reason = "fast", "the model was named without pretrained weights"
    else:
        name, reason, changes = _choose(named, images, side, bands, machine)
    if name == FINETUNE:
        has_weights = bool(named.init or named.pretrained or "pretrained" not in given)
        # With other bands the first layer has something to learn, and another decay would move the frozen blocks' end.
        may_freeze = has_weights and bands in (1, 3) and "layer_decay" not in given and named.fine_tune != "head"
        changes = _for_backbone(named, side, may_freeze, machine)
    chosen = PackagedRecipe.of_today(name).settings | changes
    # These two of the chosen recipe would leave what the user has named without any effect.
    if "select_by" in given:
        chosen["keep_last"] = False
    if named.min_steps:
        chosen["steps"] = None
    return replace(chain, base=PackagedRecipe(name=chain.base.name, settings=chosen, choice=f"{name}, since {reason}"))


def _names_weights(model: str) -> bool:
    """By a tag or a repository. The name of a user's own module has a colon."""
    return ":" not in model and ("." in model or "/" in model)


def _choose(named: Recipe, images: int, side: int, bands: int, machine: Machine) -> tuple[str, str, dict[str, Any]]:
    """The recipe, the reason for it, and what to change in it."""
    if named.img_size:
        side = math.isqrt(math.prod(named.img_size))
    # A side that the user has named cannot be enlarged to suit pretrained weights.
    if side < (_SMALL_BELOW if named.img_size else _TINY_BELOW):
        return "fast", f"pictures of {side} px are too small for a pretrained backbone", {}
    if side < _SMALL_BELOW and images > _MOST_IMAGES_ON_CPU:
        return "fast", f"{images:,} images of {side} px are enough to learn from scratch", {}
    if side < _SMALL_BELOW:
        return "robust", f"pictures of {side} px need no larger backbone", {"img_size": _SMALLEST_MLP_SIDE}
    if images > (_MOST_IMAGES_ON_GPU if machine.is_gpu else _MOST_IMAGES_ON_CPU):
        size = {"img_size": min(max(side, _SMALLEST_MLP_SIDE), _mlp_side())}
        return "robust", f"{images:,} images would take a transformer too long", _FOR_LARGE_SETS | size
    for_mlp = _FOR_SMALL_SIGNS if side >= _LARGE_FROM else {}
    if bands > _MOST_BANDS:
        return "robust", f"an MLP adapts faster to {bands} bands", for_mlp
    backbone = str(load_recipe(FINETUNE).model)
    if machine.lacks(backbone):
        return "robust", f"{backbone} cannot be downloaded", for_mlp
    return FINETUNE, f"{counted(images, 'image')} of {side} px are best learnt from pretrained weights", {}


def _mlp_side() -> int:
    """What `robust` has. Our pretrained MLPs hold better there than at the size of their weights."""
    return max(load_recipe("robust").img_size or ())


def _for_backbone(named: Recipe, side: int, may_freeze: bool, machine: Machine) -> dict[str, Any]:
    """What to change in `finetune`, which is written for DINOv2."""
    architecture = named.model or str(load_recipe(FINETUNE).model)
    if named.init and is_model(named.init):
        architecture = read_card(find_model_folder(named.init) / CONFIG).architecture
    if "dinov2" in architecture:
        largest = machine.largest_side(side >= _LARGE_FROM)
        size = min(max(round(side / _PATCH) * _PATCH, _SMALLEST_SIDE), largest)
        return {"img_size": size, "freeze_below": _FREEZE_BELOW if may_freeze else 0}
    changes: dict[str, Any] = {"img_size": None}  # It keeps the size of its weights.
    if named.init in SHIPPED or (not named.init and tags_of(architecture)):
        changes["img_size"] = _mlp_side()
    elif named.init:
        changes["resize"] = None
    if _WITH_BATCH_NORM.search(architecture):
        changes |= _FOR_BATCH_NORM
    return changes
