"""The networks that the Caterpillar paper compares with and timm lacks. See docs/comparison-models.md."""

from visionmlp.models.comparison import cct, cyclemlp, dynamixer, hiremlp, published_resnet_spc, stripmlp, vip, wavemlp

VARIANTS = {
    name: variant
    for family in (vip, dynamixer, cyclemlp, hiremlp, wavemlp, stripmlp, cct, published_resnet_spc)
    for name, variant in family.VARIANTS.items()
}
