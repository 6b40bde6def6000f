"""The networks that the Caterpillar paper compares with and timm lacks. See docs/comparison-models.md."""

from visionmlp.models.comparison import cct, cyclemlp, dynamixer, hiremlp, stripmlp, vip, wavemlp

VARIANTS = {
    name: variant
    for family in (vip, dynamixer, cyclemlp, hiremlp, wavemlp, stripmlp, cct)
    for name, variant in family.VARIANTS.items()
}
