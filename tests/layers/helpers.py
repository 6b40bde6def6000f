"""The layers as their formulas read: slow, in (B, C, H, W), and sharing no code with the package."""

import torch
from torch.nn import functional as F

# up, down, right, left, then the diagonals: shift_d(U)[i, j] = U[i + rows·s, j + columns·s]
SIDES = [(1, 0), (-1, 0), (0, -1), (0, 1)]
DIAGONALS = [(1, 1), (1, -1), (-1, 1), (-1, -1)]


def randomised(module):
    """In double precision, with no weight or statistic left at a value that would hide a mistake."""
    module = module.double()
    generator = torch.Generator().manual_seed(0)
    for name, tensor in module.state_dict().items():
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 1.5, generator=generator)
        elif tensor.is_floating_point():
            tensor.normal_(0, 0.3, generator=generator)
    return module


def noise(*shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


def assert_same_function(module, fast, plain, x):
    """Outputs agree, and so do the gradients of the input and of every parameter."""
    results = []
    for function in (fast, plain):
        y = function(x.requires_grad_())
        results.append((y, *torch.autograd.grad(y, [x, *module.parameters()], noise(*y.shape))))
    torch.testing.assert_close(*results)


def on_channels_last(plain):
    return lambda x: plain(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def per_position(x, weight, bias=None):
    return F.conv2d(x, weight[:, :, None, None], bias)


def plain_spc(x, layer, directions=4, shift=1, padding="zeros", merge="reduce_concat_fuse"):
    steps = SIDES + (DIAGONALS if directions >= 8 else []) + ([(0, 0)] if directions % 2 else [])
    height, width = x.shape[2:]
    padded = F.pad(x, [shift] * 4, "constant" if padding == "zeros" else padding)
    maps = [padded.narrow(2, shift + i * shift, height).narrow(3, shift + j * shift, width) for i, j in steps]
    if merge.startswith("reduce"):
        maps = list(map(per_position, maps, layer.reduce.weight.chunk(directions), layer.reduce.bias.chunk(directions)))
    merged = torch.cat(maps, dim=1) if "concat" in merge else sum(maps)
    return per_position(merged, layer.fuse.weight, layer.fuse.bias) if merge.endswith("fuse") else merged


def plain_sparse_mlp(x, layer):
    rows = layer.along_width(x)
    columns = layer.along_height(x.transpose(2, 3)).transpose(2, 3)
    return per_position(torch.cat([x, rows, columns], dim=1), layer.fuse.weight)


def plain_shares(position, length, groups, bases):
    place = min(max((position + 0.5) * groups / length - 0.5, 0), groups - 1)
    if bases == 1:
        nearest = min(range(groups), key=lambda group: (round(abs(place - group), 9), group))
        return [float(group == nearest) for group in range(groups)]
    radius = bases / 2 * max(1, groups / length)
    shares = [max(0, 1 - abs(place - group) / radius) for group in range(groups)]
    return [share / sum(shares) for share in shares]


def plain_adafc(x, layer, length):
    def generated(values):
        by_group = values.chunk(layer.groups)
        shares = (plain_shares(position, length, layer.groups, layer.bases) for position in range(length))
        return torch.cat([sum(map(torch.mul, by_group, row)) for row in shares])

    if layer.decode:
        return x @ generated(layer.basis).T + generated(layer.bias)
    return x @ generated(layer.basis) * layer.groups / length + layer.bias
