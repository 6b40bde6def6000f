"""Changing a network, in place, to the layout of another: the same layers for other map sizes or strides."""

from torch import nn


def reshaped_weights(before: nn.Module, after: nn.Module) -> dict[str, tuple[int, ...]]:
    """The parameters of `after` that have another shape in `before`, with their shapes in `after`."""
    old = dict(before.named_parameters())
    shapes = {}
    for name, weight in after.named_parameters():
        if name not in old or old[name].shape != weight.shape:
            shapes[name] = tuple(weight.shape)
    return shapes


def copy_layout(model: nn.Module, before: nn.Module, after: nn.Module) -> None:
    """Give `model` each setting, such as a stride or a length, in which `after` differs from `before`.

    Those two are as we build them, so the user's hooks, modes and swapped layers in `model` stay. The weights are
    left to the caller.
    """
    for name, value in vars(after).items():
        if not name.startswith("_") and value != getattr(before, name):
            setattr(model, name, value)
    own, old, new = (dict(module.named_children()) for module in (model, before, after))
    for name in old.keys() - new.keys():
        delattr(model, name)
    for name, child in new.items():
        if type(child) is not type(old.get(name)):  # such as a pool that a stride of 1 makes an identity
            setattr(model, name, child)
        elif name in own:
            copy_layout(own[name], old[name], child)
