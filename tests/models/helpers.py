"""Small models, and whole networks as their formulas read."""

import torch
from torch.nn import functional as F

from tests.layers.helpers import per_position, plain_adafc, plain_sparse_mlp, plain_spc
from visionmlp import create_model
from visionmlp.models.registry import VARIANTS

# One name for each family of comparison models.
COMPARED = ["vip_s7", "dynamixer_s", "cyclemlp_b1", "hiremlp_t", "wavemlp_s", "stripmlp_lt", "cct_7_3x1"]


def parameters(name, **arguments):
    with torch.device("meta"):
        return sum(weight.numel() for weight in create_model(name, **arguments).parameters())


def shrunk(name):
    """Arguments that keep a variant's stages and strides but make it tiny."""
    stages = len(VARIANTS[name].architecture({}).depths)
    step = 8 if name.startswith("stripmlp") else 4
    arguments = {"widths": [8 + step * stage for stage in range(stages)], "depths": 1}
    return {**arguments, "segments": 2, "stem_width": 6} if name.startswith("medmlp") else arguments


def patches(x, conv, stride):
    padded = F.pad(x, (0, -x.shape[3] % stride, 0, -x.shape[2] % stride))
    return F.conv2d(padded, conv.weight, conv.bias, stride)


def layer_norm(x, norm):
    return F.layer_norm(x.movedim(1, -1), x.shape[1:2], norm.weight, norm.bias, 1e-5).movedim(-1, 1)


def channel_mlp(x, mlp):
    hidden = F.gelu(per_position(layer_norm(x, mlp.norm), mlp.fc1.weight, mlp.fc1.bias))
    return x + per_position(hidden, mlp.fc2.weight, mlp.fc2.bias)


def plain_caterpillar_block(x, block, combine="local_global", local="spc", **spc):
    def near(x):
        x, mix = F.gelu(block.local_mix.norm.bn(x)), block.local_mix.mix
        if local == "dwconv":
            return F.conv2d(x, mix.conv.weight, padding=1, groups=x.shape[1])
        return plain_spc(x, mix, **spc) if local == "spc" else x

    def far(x):
        return plain_sparse_mlp(F.gelu(block.global_mix.norm.bn(x)), block.global_mix.mix)

    def weighted():
        scores = block.gate.scores.fc2(F.gelu(block.gate.scores.fc1((near(x) + far(x)).mean((2, 3)))))
        share = torch.sigmoid(scores[:, 0::2] - scores[:, 1::2])[:, :, None, None]
        return share * near(x) + (1 - share) * far(x)

    mixed = {
        "local_global": lambda: far(near(x)),
        "global_local": lambda: near(far(x)),
        "two_residual": lambda: near(x) + far(x + near(x)),
        "sum": lambda: near(x) + far(x),
        "weighted_sum": weighted,
        "concat_reduce": lambda: per_position(torch.cat([near(x), far(x)], dim=1), block.reduce.weight),
    }[combine]()
    return channel_mlp(x + mixed, block.mlp)


def plain_caterpillar(x, model, strides, **ablations):
    for index, (stage, stride) in enumerate(zip(model.stages, strides, strict=True)):
        x = patches(x, stage.entry if index else model.stem.conv, stride)
        for block in stage.blocks:
            x = plain_caterpillar_block(x, block, **ablations)
    return model.head.fc(model.norm(x).mean((2, 3)))


def plain_width_branch(x, branch, segment):
    width, runs = x.shape[3], []
    for run in x.split(segment, dim=1):
        lines = torch.cat([run[..., position].transpose(1, 2) for position in range(width)], dim=-1)  # (B, H, W·h)
        mixed = plain_adafc(branch.norm(plain_adafc(lines, branch.encode, width)), branch.decode, width)
        runs.append(torch.stack([values.transpose(1, 2) for values in mixed.split(segment, dim=-1)], dim=-1))
    return torch.cat(runs, dim=1)


def plain_medmlp(x, model, strides, segments):
    x = layer_norm(patches(x, model.stem.conv, strides[0]), model.stem.norm)
    for stage, stride, segment in zip(model.stages, (1, *strides[1:]), segments, strict=True):
        x = patches(x, stage.entry, stride)
        for block in stage.blocks:
            normed = layer_norm(x, block.norm)
            columns = plain_width_branch(normed.mT, block.along_height, segment).mT
            x = channel_mlp(x + columns + plain_width_branch(normed, block.along_width, segment), block.mlp)
    return model.head.fc(layer_norm(x, model.norm).mean((2, 3)))


def plain_resnet_spc(x, model, strides):
    conv = model.stem.conv
    if strides[0] == 4:
        x = F.max_pool2d(F.relu(model.stem.bn(F.conv2d(x, conv.weight, conv.bias, 2, 3))), 3, 2, 1)
    else:
        x = F.relu(model.stem.bn(F.conv2d(x, conv.weight, conv.bias, strides[0], 1)))
    for stage, entry_stride in zip(model.stages, (1, *strides[1:]), strict=True):
        for index, block in enumerate(stage.blocks):
            stride, branch = 1 if index else entry_stride, block.branch
            y = plain_spc(F.gelu(branch.spc1.norm.bn(x)), branch.spc1.spc)
            y = F.relu(branch.bn1(F.max_pool2d(y, 3, 2, 1) if stride == 2 else y))
            y = F.relu(branch.bn2(plain_spc(F.gelu(branch.spc2.norm.bn(y)), branch.spc2.spc)))
            x = y + (
                x if x.shape == y.shape else block.shortcut.bn(F.conv2d(x, block.shortcut.conv.weight, None, stride))
            )
    return model.head.fc(x.mean((2, 3)))
