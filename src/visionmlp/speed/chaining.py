"""A fused stage, or all stages of a network, as one chain of calls to the compiled core.

Each kernel pushes Python and PyTorch out of the cache. With a single image, going back to them between the calls would
take a quarter of the time.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from visionmlp.models.families.caterpillar import CaterpillarBlock
from visionmlp.models.families.medmlp import MedMLPBlock
from visionmlp.models.parts import channels_first, channels_last
from visionmlp.models.pyramid import Pyramid, Stage
from visionmlp.speed.accelerating import CACHED_SHAPES, Accelerated, Prepared
from visionmlp.speed.compat import has_hooks
from visionmlp.speed.kernels.function import Step, core_for, run_chain
from visionmlp.speed.kernels.library import Library
from visionmlp.speed.matching import MapShape, runs_user_code

# A larger input takes so long that the time between stages does not count, and the trial of a plan would.
_MOST_VALUES = 2**19


def chain(network: nn.Module) -> None:
    """In place, on a network whose accelerated modules are frozen."""
    for module in list(network.modules()):
        if isinstance(module, Stage) and _can_chain(module.blocks):
            module.blocks = Chain(*module.blocks)
        elif type(module) is Pyramid:
            module.__class__ = ChainedPyramid
            vars(module)["plans"] = _Plans()


def _can_chain(blocks: nn.Module) -> bool:
    if type(blocks) is not nn.Sequential or runs_user_code(blocks):
        return False
    return all(isinstance(block, Accelerated) and isinstance(block, CaterpillarBlock | MedMLPBlock) for block in blocks)


class Chain(nn.Sequential):
    """A stage's blocks."""

    def forward(self, input: Tensor) -> Tensor:
        library = core_for(input)
        steps = None if library is None else self.steps(library, input.shape[1:])
        if library is None or not steps:
            return super().forward(input)
        return run_chain(library, steps, input)

    def steps(self, library: Library, shape: MapShape) -> list[Step] | None:
        steps = []
        blocks: list[Any] = list(self)
        for block in blocks:
            if not block.verdict(type(block).core_form, shape):
                return None
            parts: list[tuple[Any, int | None]] = [(block, -1), (block.mlp, -1)]
            if isinstance(block, CaterpillarBlock):
                parts[:1] = (block.local_mix, None), (block.global_mix, -2)
            for part, residual in parts:
                branch = part.packed_branch(library, shape) if isinstance(part, Accelerated) else None
                if branch is None or branch.out_shape != shape:
                    return None
                steps.append(Step(branch, residual))
        return steps


class _Plan(NamedTuple):
    steps: list[Step] | None
    outer: list[nn.Module]  # the modules around the blocks, which may get a hook at any time
    sources: list[tuple[Accelerated, Prepared | None]]  # A module that prepares again has new weights or new code.

    def is_current(self) -> bool:
        return all(module.prepared is prepared for module, prepared in self.sources)


class _Plans(dict[MapShape, _Plan]):
    """They hold addresses, so a copy starts empty."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Plans, ()


class ChainedPyramid(Pyramid):
    """All that lies between the stem and the last norm, where that gives the same bits as one stage after another."""

    plain_class = Pyramid
    plans: _Plans

    def forward_features(self, x: Tensor) -> Tensor:
        library = core_for(x)
        if library is None or x.numel() > _MOST_VALUES:
            return super().forward_features(x)
        shape = x.shape[1:]
        plan = self.plans.get(shape)
        if plan is None or not plan.is_current():
            plan = self._plan(library, shape)
            # A new dictionary each time, so that no other thread sees one change.
            self.plans = _Plans([*self.plans.items(), (shape, plan)][-CACHED_SHAPES:])
        if not plan.steps or any(map(has_hooks, plan.outer)):
            return super().forward_features(x)
        return self._run(library, plan.steps, x)

    def _run(self, library: Library, steps: list[Step], x: Tensor) -> Tensor:
        return self.norm(channels_first(run_chain(library, steps, channels_last(self.stem(x)))))

    def _plan(self, library: Library, shape: MapShape) -> _Plan:
        inner = [*self.stem.modules(), *self.stages.modules(), *self.norm.modules()]
        sources = [(module, module.prepared) for module in inner if isinstance(module, Accelerated)]
        stages: list[Any] = list(self.stages)
        if any(map(runs_user_code, [self, *inner])) or not all(type(stage.blocks) is Chain for stage in stages):
            return _Plan(None, [], sources)
        outer = [*self.stem.modules()]
        for stage in stages:
            outer += stage, stage.entry, stage.blocks
        # The code of a stage or of the pyramid may have been edited. The caller's image might hide that, as zeros do.
        image = torch.randn(1, *shape, dtype=torch.float32, device="cpu", generator=torch.Generator().manual_seed(0))
        expected = super().forward_features(image)
        steps = _steps_through(stages, library, channels_last(self.stem(image)).shape[1:])
        if steps and not torch.equal(self._run(library, steps, image), expected):
            steps = None
        return _Plan(steps, outer, sources)


def _steps_through(stages: list[Any], library: Library, shape: MapShape) -> list[Step] | None:
    steps = []
    for stage in stages:
        if type(stage.entry) is not nn.Identity:
            branch = stage.entry.packed_branch(library, shape) if isinstance(stage.entry, Accelerated) else None
            if branch is None:
                return None
            steps.append(Step(branch, None))
            shape = branch.out_shape
        in_blocks = stage.blocks.steps(library, shape)
        if not in_blocks:
            return None
        steps += in_blocks
    return steps
