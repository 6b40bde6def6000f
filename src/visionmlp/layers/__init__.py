"""The token mixers of Caterpillar and MedMLP. Feature maps are channels last: (B, H, W, C)."""

from visionmlp.layers.adafc import AdaFC
from visionmlp.layers.sparse_mlp import SparseMLP
from visionmlp.layers.spc import SPC

__all__ = ["SPC", "AdaFC", "SparseMLP"]
