"""The comparison models as their formulas read, index by index, on (B, H, W, C)."""

from itertools import product

import torch
from torch.nn import functional as F


def transposed(mixer):
    """The same mixer with rows and columns exchanged."""
    return lambda u, *others: mixer(u.transpose(1, 2), *others).transpose(1, 2)


def at(x, i, j):
    """Position (i, j), with zeros outside the map."""
    inside = 0 <= i < x.shape[1] and 0 <= j < x.shape[2]
    return x[:, i, j] if inside else torch.zeros_like(x[:, 0, 0])


def each_position(x, value):
    rows = [torch.stack([value(i, j) for j in range(x.shape[2])], dim=1) for i in range(x.shape[1])]
    return torch.stack(rows, dim=1)


def on_map(layer, x):
    return layer(x.movedim(-1, 1)).movedim(1, -1)


def batch_norm(x, norm):
    """In training: over everything but the channels."""
    values = x.flatten(0, -2)
    return (x - values.mean(0)) / (values.var(0, correction=0) + 1e-5).sqrt() * norm.weight + norm.bias


def layer_norm(x, norm):
    return F.layer_norm(x, x.shape[-1:], norm.weight, norm.bias, 1e-5)


def group_norm(x, norm):
    return F.layer_norm(x, x.shape[1:], eps=1e-5) * norm.weight + norm.bias


def gate(maps, layer):
    z = layer.scores.fc2(F.gelu(layer.scores.fc1(sum(maps).mean((1, 2)))))
    shares = torch.stack([z[:, branch::3] for branch in range(3)]).softmax(dim=0)
    return sum(share[:, None, None] * branch for share, branch in zip(shares, maps, strict=True))


def permutator(u, layer):
    size = u.shape[3] // u.shape[1]
    segments = []
    for segment in u.split(size, dim=-1):
        mixed = layer.linear(torch.cat(segment.unbind(dim=1), dim=-1))
        segments.append(torch.stack(mixed.split(size, dim=-1), dim=1))
    return torch.cat(segments, dim=-1)


def line_mixer(u, layer):
    length, q, heads = u.shape[1], layer.summarise(u), []
    for h, channels in enumerate(u.chunk(layer.heads, dim=-1)):
        g = layer.generate(torch.stack([q[:, i, :, 2 * h + e] for i in range(length) for e in (0, 1)], dim=-1))
        shares = [g[..., t::length].softmax(dim=-1) for t in range(length)]
        heads.append(torch.stack([sum(p[..., i, None] * channels[:, i] for i in range(length)) for p in shares], dim=1))
    return layer.project(torch.cat(heads, dim=-1))


def cycle_fc(u, layer):
    def gathered(i, j):
        return torch.stack([at(u, i + (c + 1) % 3 - 1, j)[:, c] for c in range(u.shape[3])], dim=-1)

    return layer.linear(each_position(u, gathered))


def region_mixer(u, layer, region, shift):
    height, net = u.shape[1], layer.bottleneck
    starts = range(0, height, region)
    entries = list(product(range(u.shape[3]), range(region)))
    v = torch.stack([torch.stack([u[:, (a + t - shift) % height, :, c] for c, t in entries], -1) for a in starts])
    mixed = net.fc2(F.relu(batch_norm(net.fc1(v), net.norm[0])))
    rows = {(row - shift) % height: mixed[row // region][..., row % region :: region] for row in range(height)}
    return torch.stack([rows[i] for i in range(height)], dim=1)


def wave_mixer(u, layer):
    phase, amplitude = F.relu(batch_norm(layer.phase.linear(u), layer.phase.norm[0])), layer.amplitude(u)
    waves = torch.cat([amplitude * phase.cos(), amplitude * phase.sin()], dim=-1)
    kernel, taps = layer.superpose[0].weight.flatten(2), list(product((0, 1), range(7)))
    return each_position(u, lambda i, j: sum(kernel[:, e, k] * at(waves, i + k - 3, j)[:, e::2] for e, k in taps))


def three_branch_block(x, block, norm):
    def normed(x, layer):
        return norm(x, layer[0] if isinstance(layer, torch.nn.Sequential) else layer)

    u = normed(x, block.norm)
    y = x + block.project(gate([block.along_height(u), block.along_width(u), block.along_channels(u)], block.gate))
    return y + block.mlp.fc2(F.gelu(block.mlp.fc1(normed(y, block.mlp.norm))))


def depthwise(x, conv):
    rows, columns = conv.kernel_size
    padded = F.pad(x, (0, 0, (columns - 1) // 2, columns // 2, (rows - 1) // 2, rows // 2))
    return on_map(lambda x: F.conv2d(x, conv.weight, groups=x.shape[1]), padded)


def row_strip(x, layer, groups):
    width, group = x.shape[2], torch.arange(x.shape[3]) % groups
    omega, beta = layer.conv.weight.view(groups, width, width, 3)[group], layer.conv.bias.view(groups, width)[group]
    taps = list(product(range(width), range(3)))
    return each_position(x, lambda i, j: beta[:, j] + sum(omega[:, j, k, t] * at(x, i + t - 1, k) for k, t in taps))


def strip_mixer(x, layer, strip_channels):
    def with_positions(x, positions):
        return x + each_position(x, lambda i, j: positions.table[None, j - i + x.shape[1]])

    first, near, far = layer.prepare, layer.local_mix, layer.global_mix
    x = first.linear(depthwise(F.gelu(batch_norm(x, first.norm1.bn)), first.depthwise.conv))
    u, v = F.gelu(batch_norm(x, first.norm2.bn)).chunk(2, dim=-1)
    groups = u.shape[3] // strip_channels
    a = row_strip(with_positions(u, far.rows.positions), far.rows.strip, groups)
    b = F.gelu(batch_norm(far.between.fuse(torch.cat([a, u], dim=-1)), far.between.norm.bn))
    columns = transposed(row_strip)(with_positions(b, far.columns.positions), far.columns.strip, groups)
    local = gate([depthwise(v, near.tall[-1]), depthwise(v, near.wide[-1]), v], near.gate)
    return layer.fuse(torch.cat([far.fuse(torch.cat([u, columns], dim=-1)), local], dim=-1))


def strip_block(x, block):
    y, mlp = x + block.mix(x), block.mlp
    hidden = F.gelu(mlp.fc1(layer_norm(depthwise(y, mlp.depthwise[0]), mlp.norm)))
    norms = hidden.square().sum((1, 2), keepdim=True).sqrt()
    response = hidden * norms / (norms.mean(-1, keepdim=True) + 1e-6)
    return y + mlp.fc2(hidden + mlp.response_norm.weight * response + mlp.response_norm.bias)


def stripmlp(image, model, last_stride):
    def conv(x, layer, stride, groups=1):
        return on_map(lambda x: F.conv2d(x, layer.weight, None, stride, groups=groups), x)

    def skip(x, layer, stride):
        return conv(x, layer, stride, groups=x.shape[3])

    def stage(x, index):
        return strip_block(x, model.stages[index].blocks[0])

    _, second, third, fourth = (stage.entry for stage in model.stages)
    m2 = conv(stage(conv(image.movedim(1, -1), model.stem.conv, 1), 0), second.merge, 2)
    m3, s = conv(stage(m2, 1), third.merge, 2), skip(m2, third.skips[0], 2)
    m4 = conv(stage(m3 + s, 2), fourth.merge, last_stride)
    x = stage(m4 + skip(m3, fourth.skips[0], last_stride) + skip(s, fourth.skips[1], last_stride), 3)
    return model.head.fc(batch_norm(x, model.norm).mean((1, 2)))


def cct(x, model, heads, stride, padding):
    for conv in list(model.stem)[::3]:
        x = F.max_pool2d(F.relu(F.conv2d(x, conv.weight, None, stride, padding)), 3, 2, 1)
    x = (x + model.stages[0].entry.table).flatten(2).mT
    for layer in model.stages[0].blocks:
        parts = (part.chunk(heads, dim=-1) for part in layer.attention.qkv(layer.norm1(x)).chunk(3, dim=-1))
        attended = [(q @ k.mT / q.shape[-1] ** 0.5).softmax(dim=-1) @ v for q, k, v in zip(*parts, strict=True)]
        y = layer.norm2(x + layer.attention.proj(torch.cat(attended, dim=-1)))
        x = y + layer.mlp.fc2(F.gelu(layer.mlp.fc1(y)))
    x = layer_norm(x, model.norm)
    return model.head.fc((model.head.global_pool.score(x).softmax(dim=1) * x).sum(dim=1))
