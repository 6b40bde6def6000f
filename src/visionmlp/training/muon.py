"""timm's Muon orthogonalises in bfloat16, which most CPUs emulate at a fiftieth of their float32 speed."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class Float32ForBfloat16(TorchFunctionMode):
    """Turns casts to bfloat16 into casts to float32. Muon has no argument for that."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if kwargs.get("dtype") is torch.bfloat16:
            kwargs = kwargs | {"dtype": torch.float32}
        return function(*args, **kwargs)
