"""May a fast form stand in for a module? Only if it gives what that module's own `forward` gives.

A form reads a module's weights and does not call it, so it would ignore a change to the module. Each form is therefore
tried against a twin of the module that has random weights. The twin is built from a description, which holds no
values. So the real weights may be anywhere and of any type, and equal blocks share one trial.

No trial is needed where the user's own code is in the module, as a hook, a patch or a class: that always runs.
"""

import math
import operator
import pickle
import random
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from timm.layers import SelectAdaptivePool2d
from torch import Tensor, nn
from torch.nn import functional

from visionmlp.core.terminal import log
from visionmlp.layers import SparseMLP, adafc, resampling, sparse_mlp, spc
from visionmlp.models import parts, pyramid
from visionmlp.models.families import caterpillar, medmlp
from visionmlp.speed import compat

Form = Callable[[Any, Tensor], Tensor | None]  # It gives None for a module or a map that it is not made for.
MapShape = tuple[int, ...]  # of one image's input

_LIBRARIES = ("visionmlp.", "torch.", "timm.")
_NO_SETTINGS = {*vars(nn.Module()), *compat.COMPILED_CALL, "prepared", "_visionmlp_seen"} - {"training"}
_SETTING_TYPES = (int, float, str, type(None), np.generic)
# The relative error of float32 in a block is about 1e-6. GELU's tanh form, the smallest likely edit, makes 1e-4.
_TOLERANCE = 2e-5
_LONGEST_SIDE = 64
_FEWEST_POSITIONS = 32  # BatchNorm's gradient over fewer is mostly rounding.
_MOST_POSITIONS_IN_FLOAT32 = 65536  # Over more, PyTorch's own BatchNorm strays too far to judge by.
_GRADIENTS_TRIED = 4096
_SHAPES_TRIED = 8  # Later shapes are not tried, so that images of ever new sizes stay fast.


# All that a module is, but for the values of its tensors: its class, its `forward` before and after `accelerate`, its
# settings, its tensors and its children. It is a plain tuple, so that `torch.compile` can hand it on as a constant.
Description = tuple[type[nn.Module], tuple[Any, ...], tuple[Any, ...], tuple[Any, ...], tuple[Any, ...]]


def matches(form: Form, module: nn.Module, shape: MapShape, dtype: torch.dtype = torch.float64) -> bool | None:
    """Whether `form` gives the outputs, gradients and statistics of `module` in its present mode.

    None if the form does not apply: it is not made for this module, or a hook must see the plain layers at work.
    """
    description = _describe(module)
    if description is not None:
        return _verdict(form, description, shape, dtype, torch.is_grad_enabled())
    if any(map(compat.has_hooks, module.modules())):
        return None
    return False


def runs_user_code(module: nn.Module) -> bool:
    """Whether a hook, a patch or a class of the user's sees what goes through `module` itself."""
    if compat.has_hooks(module) or "forward" in vars(module):
        return True
    return _is_users(_plain_class(module), type(module).forward)


def report_change(module: nn.Module) -> None:
    """Say once that a module runs as written. Report the inner ones first: the modules around them are then quiet."""
    names = {_plain_class(part).__name__ for part in module.modules()}
    if names & _trials.reported:
        return
    suspects = [part for part in module.modules() if _is_users(_plain_class(part), type(part).forward)]
    if not suspects:
        suspects = list(module.children()) if isinstance(module, nn.Sequential) else [module]
    names = {_plain_class(part).__name__ for part in suspects}
    _trials.reported |= names
    log.info(f"{' or '.join(sorted(names))} is new or changed, so it runs as written, without a faster form.")


def code_version() -> int:
    """A number that grows whenever a function, method or constant that our layers use is replaced."""
    return _trials.refresh()


class _Trials:
    """What has been found out about the code as it is now."""

    def __init__(self, *sources: ModuleType) -> None:
        self.verdicts: dict[tuple[Any, ...], dict[MapShape, bool | None]] = {}
        self.stateful: set[tuple[Any, ...]] = set()
        self.reported: set[str] = set()
        self.lock = threading.Lock()
        self._sources, self._version = sources, 0
        self._watch()

    def refresh(self) -> int:
        """This runs before every use of a form, so it compares the objects by identity, with no loop in Python."""
        now, seen = self._contents(), self._seen
        if len(now) != len(seen) or not all(map(operator.is_, now, seen)):
            self._watch()
            if _code_in(self._seen) != _code_in(seen):
                self.verdicts, self.stateful, self.reported = {}, set(), set()
                self._version += 1
        return self._version

    def _watch(self) -> None:
        namespaces: list[Any] = []
        for source in self._sources:
            namespaces.append(vars(source).values())
            for value in vars(source).values():
                if isinstance(value, type) and issubclass(value, nn.Module) and value.__module__ == source.__name__:
                    namespaces.append(vars(value).values())
        self._namespaces = namespaces
        # A notebook's autoreload keeps a function, and gives it new code.
        self._functions = [value for value in chain(*namespaces) if _is_from(value, "visionmlp.")]
        self._seen = self._contents()

    def _contents(self) -> list[Any]:
        return [*chain(*self._namespaces), *map(operator.attrgetter("__code__"), self._functions)]


def _code_in(contents: list[Any]) -> list[int]:
    """Python itself adds lists and dictionaries to a namespace, as when an object is first copied."""
    return [id(value) for value in contents if not isinstance(value, list | dict)]


def _plain_class(module: nn.Module) -> type[nn.Module]:
    """A class of `accelerate` counts as the class whose place it took."""
    return getattr(type(module), "plain_class", type(module))


def _is_from(function: Any, packages: str | tuple[str, ...]) -> bool:
    if not isinstance(function, FunctionType):
        return False
    # A decorator copies `__module__` from the function that it wraps, so the globals are asked too.
    homes = function.__module__, function.__globals__.get("__name__")
    return all(str(home).startswith(packages) for home in homes)


def _is_users(kind: type[nn.Module], *forwards: Any) -> bool:
    if not kind.__module__.startswith(_LIBRARIES):
        return True
    methods = [value for value in vars(kind).values() if isinstance(value, FunctionType)]
    return not all(_is_from(function, _LIBRARIES) for function in (*forwards, *methods))


def _describe(module: nn.Module) -> Description | None:
    """None if a twin would lack something of the module: a hook, or an attribute that is no plain value."""
    if compat.has_hooks(module):
        return None
    settings = []
    for name, value in vars(module).items():
        if name not in _NO_SETTINGS:
            if not _is_plain(value):
                return None
            # Each block has its own rate of stochastic depth. In the twin it is low, so that no branch goes unseen.
            settings.append((name, 0.01 if name == "drop_prob" and value else value))
    tensors: list[tuple[str, bool, tuple[int, ...] | None, bool]] = []
    parameters, buffers, modules = compat.own_parts(module)
    for is_parameter, own in ((True, parameters), (False, buffers)):
        for name, tensor in own.items():
            if tensor is None:
                tensors.append((name, is_parameter, None, False))
            elif type(tensor) in (nn.Parameter, Tensor):
                tensors.append((name, is_parameter, tuple(tensor.shape), tensor.is_floating_point()))
            else:  # A subclass of Tensor, such as a quantised weight, has its own arithmetic.
                return None
    children = []
    for name, child in modules.items():
        description = None if child is None else _describe(child)
        if description is None:
            return None
        children.append((name, description))
    kind = _plain_class(module)
    return kind, (kind.forward, type(module).forward), tuple(settings), tuple(tensors), tuple(children)


def _is_plain(value: Any) -> bool:
    return isinstance(value, _SETTING_TYPES) or (isinstance(value, tuple) and all(map(_is_plain, value)))


def _classes_in(description: Description) -> tuple[Any, ...]:
    kind, _, _, _, children = description
    return kind, *(_classes_in(child) for _, child in children)


def _holds_user_code(description: Description) -> bool:
    kind, forwards, _, _, children = description
    return _is_users(kind, *forwards) or any(_holds_user_code(child) for _, child in children)


@compat.assume_constant_result
def _verdict(form: Form, description: Description, shape: MapShape, dtype: torch.dtype, learns: bool) -> bool | None:
    _trials.refresh()
    if _trials.stateful and _classes_in(description) in _trials.stateful:
        return False
    by_shape = _trials.verdicts.setdefault((form, description, learns), {})
    if shape in by_shape:
        return by_shape[shape]
    if len(by_shape) >= _SHAPES_TRIED and len(set(by_shape.values())) == 1:
        return next(iter(by_shape.values()))
    if _holds_user_code(description):
        by_shape[shape] = False
        return False
    # A new thread has none of the caller's modes, such as autocast, inference mode or a checkpoint's saving of tensors.
    with _trials.lock, ThreadPoolExecutor(1) as thread:
        by_shape[shape] = thread.submit(_try, form, description, shape, dtype, learns).result()
    return by_shape[shape]


def _try(form: Form, description: Description, shape: MapShape, dtype: torch.dtype, learns: bool) -> bool | None:
    # Rounding can tip a near tie in a max-pool, which moves a gradient. An edit shows with either seed.
    for seed in (0, 1):
        try:
            with torch.set_grad_enabled(learns):
                found = _outcome(form, description, shape, dtype, seed)
                if found is None:
                    return None
                expected = _outcome(nn.Module.__call__, description, shape, dtype, seed)
                if expected is not None and math.prod(found.tensors[1].shape[:3]) > _MOST_POSITIONS_IN_FLOAT32:
                    exact: Any = _outcome(nn.Module.__call__, description, shape, torch.float64, seed)
                    for rounded, values in zip(expected.tensors, exact.tensors, strict=True):
                        rounded.copy_(values)
        except Exception:  # A changed module may raise anything, and will do so again where the user sees it.
            return False
        if expected is None or found.draws != expected.draws:
            return False
        if all(map(_is_close, found.tensors, expected.tensors)):
            return True
    # Rounding alone may be too large to judge by, as where BatchNorm meets SPC's constant result on a map of 1 × 1.
    with suppress(Exception), torch.no_grad():
        precise: Any = _outcome(nn.Module.__call__, description, shape, torch.float64, seed)
        if expected is not None and not _is_close(expected.tensors[0].double(), precise.tensors[0]):
            return None
    return False


class _Outcome(NamedTuple):
    tensors: list[Tensor]
    draws: bytes  # the random states afterwards, which show even a dropout that happened to drop nothing


def _outcome(run: Form, description: Description, shape: MapShape, dtype: torch.dtype, seed: int) -> _Outcome | None:
    """All that comes of one call on a new twin. The caller's random states stay as they are."""
    generator = torch.Generator().manual_seed(seed)
    twin = _twin(description, dtype, generator)
    x = _random_input(twin, shape, generator).to(dtype).requires_grad_(torch.is_grad_enabled())
    before, states = _describe(twin), _random_states()
    try:
        y = run(twin, x)
    finally:
        draws = pickle.dumps(_random_states())
        if draws != pickle.dumps(states):
            torch.set_rng_state(torch.from_numpy(states[0]))
            random.setstate(states[1])
            np.random.set_state(states[2])
    if y is None:
        return None
    if run is nn.Module.__call__ and _describe(twin) != before:
        # This `forward` keeps a count or a result. Its module has a new description at every call.
        _trials.stateful.add(_classes_in(description))
        return None
    tensors = [y, x, *twin.buffers()]
    if torch.is_grad_enabled():
        # The gradient comes from a sample of the outputs, which makes a near tie among them rare.
        is_sampled = torch.rand(y.shape, generator=generator) < _GRADIENTS_TRIED / y.numel()
        upstream = (torch.randn(y.shape, generator=generator) * is_sampled).to(y.dtype)
        gradients = torch.autograd.grad(y, [x, *twin.parameters()], upstream, materialize_grads=True)
        # They are judged as one, since some are zero but for rounding, as that of a bias before BatchNorm.
        tensors.append(torch.cat([gradient.flatten() for gradient in gradients]))
    return _Outcome([tensor.detach() for tensor in tensors], draws)


def _random_states() -> tuple[Any, ...]:
    return torch.get_rng_state().numpy(), random.getstate(), np.random.get_state()


def _twin(description: Description, dtype: torch.dtype, generator: torch.Generator) -> nn.Module:
    """A plain module on the CPU. No value in it is 0 or 1, where it would hide a part of the formula."""
    kind, _, settings, tensors, children = description
    twin = object.__new__(kind)
    nn.Module.__init__(twin)
    vars(twin).update(settings)
    for name, is_parameter, shape, holds_floats in tensors:
        values: Any = None
        if holds_floats:
            # Vectors are positive, since one may be a variance. Matrices enlarge their input a little.
            bound = 3 / math.sqrt(max(math.prod(shape[1:]), 1))
            low, high = (-bound, bound) if len(shape) > 1 else (0.25, 1.5)
            values = torch.empty(shape, dtype=torch.float32).uniform_(low, high, generator=generator).to(dtype)
        elif shape is not None:
            values = torch.randint(2, shape, generator=generator)
        if not is_parameter:
            twin.register_buffer(name, values)
        else:
            twin.register_parameter(name, None if values is None else nn.Parameter(values))
    for name, child in children:
        twin.add_module(name, _twin(child, dtype, generator))
    return twin


def _random_input(twin: nn.Module, shape: MapShape, generator: torch.Generator) -> Tensor:
    """A few maps of the real size, so that an edit at a border or with a long reach shows. Very large ones are cut."""
    sizes = list(shape)
    axes = (1, 2) if isinstance(twin, nn.Conv2d | SelectAdaptivePool2d) else (0, 1)
    if not any(isinstance(part, SparseMLP) and not part.dynamic_size for part in twin.modules()):
        for axis in axes:
            if sizes[axis] > _LONGEST_SIDE:
                sizes[axis] = _LONGEST_SIDE - sizes[axis] % 2
    images = max(2, math.ceil(_FEWEST_POSITIONS / (sizes[axes[0]] * sizes[axes[1]])))
    noise = torch.randn(images, *sizes, dtype=torch.float32, generator=generator)
    return noise * noise.abs()  # A few values are large enough to meet a clamp.


def _is_close(found: Tensor, expected: Tensor) -> bool:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    if not expected.is_floating_point():
        return torch.equal(found, expected)
    return bool(torch.dist(found, expected) <= _TOLERANCE * expected.norm())


_trials = _Trials(adafc, resampling, sparse_mlp, spc, parts, pyramid, caterpillar, medmlp, functional)
