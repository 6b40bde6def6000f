"""A stage's blocks as one chain of calls to the compiled core.

With a single image, the Python between the calls would otherwise take a quarter of the time.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from visionmlp.speed.accelerating import Accelerated
from visionmlp.speed.kernels.function import core_for
from visionmlp.speed.layouts import CATERPILLAR_BLOCKS, MEDMLP_BLOCK, is_hooked, is_unchanged

# A step needs at most the last two maps, so it may write over the one before them.
_MAPS = 3


class Step(NamedTuple):
    part: Accelerated
    residual: int | None  # the map that it adds to: -1 is its input, and -2 the input of the step before


class Chain(nn.Sequential):
    def __init__(self, *blocks: Any, steps: Sequence[Step] = ()) -> None:
        """A slice of a chain has no steps, and calls its blocks."""
        super().__init__(*blocks)
        self.steps = steps

    def forward(self, input: Tensor) -> Tensor:
        library = core_for(input)
        if library is None or not self.steps:
            return super().forward(input)
        shape = input.shape[1:]
        branches: list[Any] = [step.part.packed_branch(library, shape) for step in self.steps]
        if any(branch is None or branch.out_shape != shape for branch in branches):
            return super().forward(input)
        buffers = [library.empty(*input.shape) for _ in range(_MAPS)]
        maps = [input.contiguous()]
        for index, (step, branch) in enumerate(zip(self.steps, branches, strict=True)):
            out = buffers[index % _MAPS]
            branch.write(out, maps[-1], None if step.residual is None else maps[step.residual])
            maps.append(out)
        return maps[-1]


def chained(blocks: nn.Sequential) -> nn.Sequential:
    """`blocks` themselves, if one of them has changed or is not for the core."""
    if type(blocks) is not nn.Sequential or is_hooked(blocks):
        return blocks
    steps_by_block = [_steps_of(block) for block in blocks]
    steps = [step for own in steps_by_block for step in own]
    is_for_core = all(steps_by_block) and all(isinstance(step.part, Accelerated) for step in steps)
    return Chain(*blocks, steps=steps) if is_for_core else blocks


def _steps_of(block: Any) -> list[Step]:
    if "mix_tokens" in vars(block):
        return []
    if is_unchanged(block, *CATERPILLAR_BLOCKS) and block.combine == "local_global":
        return [Step(block.local_mix, None), Step(block.global_mix, -2), Step(block.mlp, -1)]
    if is_unchanged(block, MEDMLP_BLOCK):
        return [Step(block, -1), Step(block.mlp, -1)]
    return []
