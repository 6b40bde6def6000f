"""The arguments that every pyramid has, and what a family must supply to become one."""

import math
import operator
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_serializer
from timm.layers import ClassifierHead
from torch import nn

from visionmlp.config.mixers import mixer_name
from visionmlp.config.options import CommaSeparated, ImageSize, Options
from visionmlp.core.errors import UserError
from visionmlp.models.parts import PatchConv, named
from visionmlp.models.size_limits import check_numbers

IMAGENET_STEM_STRIDE = 4
_MAP_SIDE = 28
# The fields that hold one value a stage, in the families that have them. A single value stands for all stages.
_PER_STAGE = ("depths", "mlp_ratio", "segments", "groups", "heads")

Unbracketed = BeforeValidator(lambda value: value.strip("[]() ") if isinstance(value, str) else value)
StageInts = Annotated[tuple[PositiveInt, ...], Field(min_length=1), CommaSeparated, Unbracketed]
StageFloats = Annotated[tuple[PositiveFloat, ...], Field(min_length=1), CommaSeparated, Unbracketed]
Rate = Annotated[float, Field(ge=0, lt=1)]


class Architecture(Options):
    """A family's arguments, and the modules that they describe. `Pyramid` puts those together.

    The fields are stored in model folders, so a field keeps its name and meaning for good.
    """

    fixed_size: ClassVar[bool]
    # Whether trained weights can be carried to another image size and other strides.
    weights_follow_size: ClassVar[bool] = True
    # Whether `dynamic_img_size` works, and `features_only` keeps the usual strides for small images.
    any_size_backbone: ClassVar[bool] = False
    # Whether the default stem and entries have a bias.
    patch_bias: ClassVar[bool] = True

    img_size: ImageSize = (224, 224)
    in_chans: PositiveInt = 3
    num_classes: NonNegativeInt = 1000
    width: PositiveInt | None = Field(None, exclude=True)  # short for widths that double at each stage
    widths: StageInts = ()
    depths: StageInts
    strides: StageInts = ()  # the stem's, then that of each later stage
    output_stride: PositiveInt | None = Field(None, exclude=True)  # short for strides of 1 once it is reached
    dynamic_img_size: bool = False
    global_pool: Literal["avg", "max", "avgmax", ""] = "avg"
    drop_rate: Rate = 0.0
    drop_path_rate: Rate = 0.0

    @model_serializer(mode="wrap")
    def _stored_fields(self, usual: Any) -> dict[str, Any]:
        """What is not in use is left out. A backbone that is opened from a folder can then still take any size."""
        fields = usual(self)
        for name in ("dynamic_img_size", "global_mixer", "mixer"):
            if not fields.get(name):
                fields.pop(name, None)
        return fields

    def stem(self) -> nn.Module:
        """From the image to the first map, both (B, C, H, W). Its first layer is named `conv`."""
        return named(conv=PatchConv(self.in_chans, self.widths[0], self.strides[0], bias=self.patch_bias))

    def entry(self, stage: int) -> nn.Module:
        """What leads into a stage, on (B, C, H, W)."""
        if stage == 0:
            return nn.Identity()
        return PatchConv(self.widths[stage - 1], self.widths[stage], self.strides[stage], bias=self.patch_bias)

    @abstractmethod
    def block(self, stage: int, index: int, drop_path: float) -> nn.Module:
        """One block of a stage, on (B, H, W, C)."""

    def final_norm(self) -> nn.Module:
        """What comes before the pooling, on (B, C, H, W)."""
        return nn.BatchNorm2d(self.widths[-1])

    def head(self) -> ClassifierHead:
        return ClassifierHead(self.widths[-1], self.num_classes, self.global_pool, self.drop_rate)

    def drop_path_of(self, block: int) -> float:
        """The rate of stochastic depth for a block, counted from 0 through all stages."""
        return self.drop_path_rate / sum(self.depths) * block

    def levels(self) -> list[int]:
        """The stages whose outputs are offered as feature maps."""
        return list(range(len(self.depths)))

    def halves(self, stage: int) -> bool:
        """Whether a stage after the first halves a map that is large enough."""
        return True

    def map_size(self, stage: int) -> tuple[int, int]:
        height, width = self.img_size
        for stride in self.strides[: stage + 1]:
            height, width = -(-height // stride), -(-width // stride)
        return height, width

    def resolved(self, map_side: int) -> Self:
        """A copy with every value spelt out, so that no later change of a default or rule alters the model."""
        if bool(self.width) == bool(self.widths):
            raise UserError("give either width or widths.")
        if self.dynamic_img_size and self.fixed_size and not self.any_size_backbone:
            raise UserError("its weights fit one image size, so it cannot have dynamic_img_size.")
        widths = self.widths
        if self.width:
            widths = tuple(self.width * 2**stage for stage in range(len(self.depths)))
        values = {}
        for name in (*_PER_STAGE, "strides"):
            value = getattr(self, name, ())
            if len(value) == 1 and name in _PER_STAGE:
                values[name] = value * len(widths)
            elif value and len(value) != len(widths):
                raise UserError(f"{name} is {list(value)}, but the widths {list(widths)} need one value a stage.")
        staged = self.model_copy(update={**values, "width": None, "widths": widths, "output_stride": None})
        staged = staged.model_copy(update={"strides": self.strides or staged.default_strides(map_side)})
        if self.output_stride:
            return staged.with_output_stride(self.output_stride)
        return staged

    def with_output_stride(self, output_stride: int) -> Self:
        """A copy whose stages stop shrinking the map once it is `output_stride` times smaller than the image."""
        if output_stride >= math.prod(self.strides):
            return self
        reductions = list(accumulate(self.strides, operator.mul))
        if output_stride not in reductions:
            choices = ", ".join(map(str, sorted(set(reductions))))
            raise UserError(f"output_stride cannot be {output_stride}: choose one of {choices}.")
        kept = reductions.index(output_stride) + 1
        return self.model_copy(update={"strides": self.strides[:kept] + (1,) * (len(self.strides) - kept)})

    def at_size(self, img_size: int | tuple[int, int]) -> Self:
        """This resolved architecture for other images. Its strides stay."""
        asked = self.parse({**dict(self), "img_size": img_size}, "bad argument")
        check_numbers(dict(asked))
        return asked.resolved(_MAP_SIDE)

    def default_strides(self, map_side: int) -> tuple[int, ...]:
        return pyramid_strides(min(self.img_size), map(self.halves, range(1, len(self.widths))), map_side)

    def check_widths_divide(self, name: str, divisors: tuple[int, ...]) -> None:
        for width, divisor in zip(self.widths, divisors, strict=True):
            if width % divisor:
                raise UserError(f"a width of {width} is not a multiple of its stage's value in {name}, {divisor}.")


def pyramid_strides(
    side: int, halves: Iterable[bool] = (True,) * 3, map_side: int = _MAP_SIDE, smallest_halved_side: int = 8
) -> tuple[int, ...]:
    """The stem shrinks `side` to about `map_side`. A later stage that `halves` does so if its input is long enough."""
    strides = [min(max(side // map_side, 1), IMAGENET_STEM_STRIDE)]
    for may_halve in halves:
        side = -(-side // strides[-1])
        strides.append(2 if side >= smallest_halved_side and may_halve else 1)
    return tuple(strides)


@dataclass(frozen=True)
class Variant:
    """One row of a family's table: a named model."""

    family: type[Architecture]
    defaults: Mapping[str, Any]
    img_size: int = 224
    largest_side: int = 224  # when the size is taken from the data
    map_side: int = _MAP_SIDE

    def architecture(self, arguments: Mapping[str, Any]) -> Architecture:
        arguments = {name: mixer_name(value) for name, value in arguments.items()}
        defaults = {"img_size": self.img_size, **self.defaults}
        if "width" in arguments or "widths" in arguments:
            defaults.pop("width", None)
            defaults.pop("widths", None)
        asked = self.family.parse({**defaults, **arguments}, "bad argument")
        if arguments and asked.width and len(asked.depths) == 1:
            # One width and one depth do not say how many stages there are, so the variant keeps its own number.
            asked = asked.model_copy(update={"depths": asked.depths * len(self.architecture({}).depths)})
        check_numbers(dict(asked))
        resolved = asked.resolved(self.map_side)
        check_numbers(dict(resolved))  # One depth may have stood for many stages.
        return resolved

    def pool_size(self) -> tuple[int, int]:
        """The last map's size with the default arguments. They go unchecked, since this runs on import."""
        depths = self.defaults["depths"]
        stages = 1 if isinstance(depths, int) else len(depths)
        fields = {**self.defaults, "img_size": (self.img_size, self.img_size), "widths": (1,) * stages}
        unchecked = self.family.model_construct(**fields)
        reduction = math.prod(unchecked.strides or unchecked.default_strides(self.map_side))
        side = -(-self.img_size // reduction)
        return side, side


def nano(family: type[Architecture], **defaults: Any) -> Variant:
    """A variant for small images on a CPU."""
    return Variant(family, defaults, img_size=28, largest_side=64, map_side=14)


def lite(family: type[Architecture], **defaults: Any) -> Variant:
    """A variant to be pretrained, of under 6 MB in 16 bits. Its strides are fixed, so its weights suit every size."""
    layout = {"widths": (48, 112, 256), "depths": (1, 2, 4), "strides": (4, 2, 2)}
    return Variant(family, layout | defaults, img_size=96, largest_side=128)
