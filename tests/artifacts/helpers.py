import torch

from tests.layers.helpers import noise, randomised
from visionmlp import create_model
from visionmlp.artifacts.model_card import ModelCard
from visionmlp.artifacts.model_folder import ModelFolder
from visionmlp.images import Preprocessing

TINY = {
    "caterpillar_nano": {"widths": (4, 8), "depths": 1, "strides": (2, 2), "mlp_ratio": 2, "shift": 2},
    "medmlp_nano": {"widths": (4, 6), "depths": 1, "strides": (2, 2), "mlp_ratio": 2, "segments": 2, "stem_width": 4},
    "resnet18_spc64": {"widths": (4, 8), "depths": 1, "strides": (2, 2)},
    "test_resnet.r160_in1k": {},
    "test_vit": {"depth": "3"},
}
SIZE = (32, 48)


def tiny_folder(name="caterpillar_nano", classes=("naïve", "=1+1", "007")):
    model = create_model(name, img_size=SIZE, in_chans=1, num_classes=len(classes), **TINY[name])
    preprocessing = Preprocessing(SIZE, 1, (0.25,), (0.5,), resize="pad")
    card = ModelCard(
        architecture=name.partition(".")[0], classes=classes, preprocessing=preprocessing, training={"epochs": 2}
    )
    return ModelFolder(randomised(model).float().eval(), card)


def ramps():
    """Two images that depend on no random number generator."""
    return torch.arange(2 * SIZE[0] * SIZE[1]).remainder(17).div(8).sub(1).view(2, 1, *SIZE)


def published_state(size, strides, width=8, depths=(1, 2, 1, 1), classes=5, seed=0):
    """Random weights under the names and shapes of the Caterpillar authors' checkpoints."""
    shapes, entry = {"patch_embed.proj.weight": (width, 3, strides[0], strides[0])}, 1

    def layer(name, *shape, bias=True):
        shapes.update({f"{name}.weight": shape} | ({f"{name}.bias": shape[:1]} if bias else {}))

    def batch_norm(name, channels):
        shapes.update({f"{name}.{part}": (channels,) for part in ("weight", "bias", "running_mean", "running_var")})

    for stage, (stride, depth) in enumerate(zip(strides, depths, strict=True)):
        size, c = (size[0] // stride, size[1] // stride), width * 2**stage
        if stage:
            layer(f"blocks.{entry}", c, c // 2, stride, stride, bias=False)
            entry += 1
        for block in (f"blocks.{number}.0" for number in range(entry, entry + depth)):
            batch_norm(f"{block}.localMix.BN", c)
            for side in "tblr":
                layer(f"{block}.localMix.proj_{side}", c // 4, c, 1, 1)
            layer(f"{block}.localMix.fuse", c, c, 1, 1)
            batch_norm(f"{block}.globalMix.BN", c)
            layer(f"{block}.globalMix.proj_h", size[1], size[1], 1, 1)
            layer(f"{block}.globalMix.proj_w", size[0], size[0], 1, 1)
            layer(f"{block}.globalMix.fuse", c, 3 * c, 1, 1, bias=False)
            layer(f"{block}.channelMix.LN", c)
            layer(f"{block}.channelMix.FeedForward.fc1", 3 * c, c)
            layer(f"{block}.channelMix.FeedForward.fc2", c, 3 * c)
        entry += depth
    batch_norm("norm", c)
    layer("head", classes, c)
    generator = torch.Generator().manual_seed(seed)
    state = {key: torch.randn(shape, generator=generator) * 0.2 for key, shape in shapes.items()}
    return {key: value.abs() + 0.5 if key.endswith("running_var") else value for key, value in state.items()}


def published_logits(state, x, circular=False):
    """The network, run straight from the published tensors."""
    F = torch.nn.functional

    def conv(name, x):
        weight = state[f"{name}.weight"]
        return F.conv2d(x, weight, state.get(f"{name}.bias"), stride=weight.shape[-1])

    def linear(name, x):
        return F.linear(x, state[f"{name}.weight"], state[f"{name}.bias"])

    def batch_norm(name, x):
        return F.batch_norm(x, *(state[f"{name}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")))

    x = conv("patch_embed.proj", x)
    for entry in range(1, 1 + max(int(key.split(".")[1]) for key in state if key.startswith("blocks"))):
        if f"blocks.{entry}.weight" in state:
            x = conv(f"blocks.{entry}", x)
            continue
        near, far, mlp = (f"blocks.{entry}.0.{part}Mix" for part in ("local", "global", "channel"))
        u = F.pad(F.gelu(batch_norm(f"{near}.BN", x)), (1, 1, 1, 1))
        moved = {"t": u[..., 2:, 1:-1], "b": u[..., :-2, 1:-1], "r": u[..., 1:-1, :-2], "l": u[..., 1:-1, 2:]}
        if circular:  # Up and down are exchanged, as in the authors' ablation.
            rolls = {"t": (1, 2), "b": (-1, 2), "r": (1, 3), "l": (-1, 3)}
            moved = {side: u[..., 1:-1, 1:-1].roll(*roll) for side, roll in rolls.items()}
        u = conv(f"{near}.fuse", torch.cat([conv(f"{near}.proj_{side}", moved[side]) for side in moved], dim=1))
        u = F.gelu(batch_norm(f"{far}.BN", u))
        mixes = (
            conv(f"{far}.proj_{name}", u.transpose(1, axis)).transpose(1, axis) for name, axis in (("h", 3), ("w", 2))
        )
        x = (x + conv(f"{far}.fuse", torch.cat([u, *mixes], dim=1))).movedim(1, -1)
        u = F.layer_norm(x, x.shape[-1:], state[f"{mlp}.LN.weight"], state[f"{mlp}.LN.bias"])
        x = (x + linear(f"{mlp}.FeedForward.fc2", F.gelu(linear(f"{mlp}.FeedForward.fc1", u)))).movedim(-1, 1)
    return linear("head", batch_norm("norm", x).mean((2, 3)))


def colour_images(size):
    return noise(2, 3, *size).float()
