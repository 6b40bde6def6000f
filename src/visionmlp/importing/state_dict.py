"""Starting from a plain state dict, as a training loop of the user's own has saved it."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from torch import Tensor, nn

from visionmlp.artifacts.weights import find_misfit
from visionmlp.core.errors import UserError, counted, first_line, listed
from visionmlp.core.naming import command, option
from visionmlp.core.terminal import log
from visionmlp.importing.checkpoint_file import read_checkpoint
from visionmlp.models.baselines.timm_models import fitted
from visionmlp.models.factory import timm_config
from visionmlp.models.resample import remix_channels, resample_spatial

_EXAMPLES = 3


@dataclass(frozen=True, repr=False)
class StateDict:
    """Tensors by name. Nothing says which network, input or classes they are for."""

    path: Path
    tensors: dict[str, Tensor]

    @classmethod
    def read(cls, path: Path) -> Self:
        states = read_checkpoint(path).states
        if len(states) > 1:
            log.info(f"{path} also holds a moving average of its weights, which is taken.")
        tensors = states.get("ema") or states.get("plain")
        if not tensors:
            raise UserError(f"{path} holds no tensors. Save the model's state_dict(), by itself or as `state_dict`.")
        return cls(path, tensors)

    def load_into(self, network: nn.Module, name: str) -> None:
        """Give the network every tensor that fits it, or can be made to. Its other weights stay as they are."""
        fresh = network.state_dict()
        prefix = _prefix(self.tensors, fresh)
        named = {}
        for key, own in fresh.items():
            if prefix + key in self.tensors and self.tensors[prefix + key].ndim == own.ndim:
                named[key] = self.tensors[prefix + key].to(own.dtype)
        try:
            reshaped = _reshaped(named, network)
        except (RuntimeError, ValueError, LookupError, AssertionError) as error:  # Any shape may come from a file.
            raise self._refusal(name, first_line(error)) from error
        taken = {key: reshaped[key] for key in named if key in reshaped and reshaped[key].shape == fresh[key].shape}

        used = {prefix + key for key in taken}
        unused = [key for key in self.tensors if key not in used]
        new = [key for key in fresh if key not in taken]
        if len(unused) > len(taken):
            examples = listed(unused, _EXAMPLES)
            raise self._refusal(name, f"{len(unused)} of its {len(self.tensors)} tensors have no place ({examples})")
        if len(new) > len(taken):
            raise self._refusal(name, f"it fills only {len(taken)} of that model's {len(fresh)} tensors")
        if problem := find_misfit(fresh | taken, network):
            raise UserError(f"{self.path} cannot serve {name}: {problem}. Give an earlier checkpoint.")
        network.load_state_dict(fresh | taken)

        log.info(f"Took {len(taken)} of the {counted(len(self.tensors), 'tensor')} in {self.path}.")
        if changed := [key for key in taken if taken[key].shape != named[key].shape]:
            log.info(f"Fitted to this input: {listed(changed, _EXAMPLES)}.")
        if unused:
            log.warning(f"Not used, since {name} has no tensor of that name and shape: {listed(unused)}.")
        if new:
            log.info(f"These start afresh: {listed(new)}.")

    def _refusal(self, name: str, cause: str) -> UserError:
        return UserError(
            f"{self.path} does not fit {name}: {cause}. Give the {option('model')} and {option('model_args')} that it "
            f"was trained with. A checkpoint of a model's own authors needs `{command('import')}` first."
        )


def _prefix(keys: Iterable[str], names: Collection[str]) -> str:
    """What a wrapper, such as a Lightning module or a U-Net, has put before most of the network's names."""
    votes: Counter[str] = Counter()
    for key in keys:
        starts = [0] + [place + 1 for place, letter in enumerate(key) if letter == "."]
        votes.update(key[:start] for start in starts if key[start:] in names)
    return max(votes, key=votes.__getitem__, default="")


def _reshaped(state: dict[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """For the network's image size and channels."""
    state = fitted(dict(state), network)
    state |= resample_spatial(state, network)
    layers = timm_config(network).get("first_conv") or ()
    for layer in [layers] if isinstance(layers, str) else layers:
        key = f"{layer}.weight"
        if key in state:
            state[key] = remix_channels(state[key], network.get_parameter(key).shape[1])
    return state
