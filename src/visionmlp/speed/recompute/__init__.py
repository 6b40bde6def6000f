"""A backward pass that keeps the results of matrix products, and computes norms, GELU and shifts again.

Each half or third of a block is a norm followed by a branch that treats every image alone. `function` runs such a
pair, `norms` and `branches` hold the derivatives, and `conditions` says when the ordinary modules must run instead.
"""

from visionmlp.speed.recompute.branches import BothAxes, GeluThenSparseMLP, GeluThenSPC, TwoLayers
from visionmlp.speed.recompute.conditions import can_recompute
from visionmlp.speed.recompute.function import norm_then_branch
from visionmlp.speed.recompute.norms import BatchNorm, LayerNorm

__all__ = [
    "BatchNorm",
    "BothAxes",
    "GeluThenSPC",
    "GeluThenSparseMLP",
    "LayerNorm",
    "TwoLayers",
    "can_recompute",
    "norm_then_branch",
]
