"""Parameters of the comparison models, as the Caterpillar authors released them, with three input channels."""

import pytest

from tests.models.helpers import parameters

TASKS = ((224, 1000), (32, 10), (28, 10), (84, 100))
PARAMETERS = {
    "vip_s7": (25_114_984, 24_707_914, 25_746_374, 25_800_560),
    "vip_m7": (55_272_488, 54_730_058),
    "vip_l7": (87_784_936, 87_242_506),
    "dynamixer_s": (26_265_960, 25_187_914, 26_155_146, 26_209_332),
    "cyclemlp_b1": (15_155_400, 14_647_530, 14_647_530, 14_693_700),
    "cyclemlp_b2": (26_802_504, 26_294_634, 26_294_634, 26_340_804),
    "hiremlp_t": (18_041_672, 17_533_802, 16_223_082, 16_269_252),
    "hiremlp_s": (33_113_848, 32_605_978, 31_295_258, 31_341_428),
    "hiremlp_b": (58_226_856, 57_718_986),
    "hiremlp_l": (95_723_944, 94_962_634),
    "wavemlp_t": (17_193_160, 16_685_290, 16_685_290, 16_731_460),
    "wavemlp_s": (30_708_040, 30_200_170, 30_200_170, 30_246_340),
    "stripmlp_lt": (18_243_920, 16_311_170, 15_661_410, 15_721_020),
    "stripmlp_t": (24_903_920, 22_544_930, 21_864_450, 21_924_060),
    "stripmlp_s": (42_568_600, 40_418_842),
    "stripmlp_b": (57_216_480, 54_708_594),
    "cct_7_3x1": (7_160_297, 3_760_139, 3_744_779, 4_169_317),
    "cct_14_7x2": (22_367_273, 21_912_395),
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameters(name):
    stem = {"stem_type": "stride4"} if name.startswith(("cycle", "hire", "wave")) else {}
    for (side, classes), expected in zip(TASKS, PARAMETERS[name], strict=False):
        assert parameters(name, img_size=side, num_classes=classes, **stem) == expected


# From the code of each family's own authors, with 1,000 classes.
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cyclemlp_b3", 38_385_720),
        ("cyclemlp_b4", 51_796_552),
        ("cyclemlp_b5", 75_747_280),
        ("wavemlp_t_dw", 15_286_472),
        ("wavemlp_m", 44_056_632),
        ("cct_7_7x2", 4_804_521),
        ("resnet18_spc_published", 3_161_576),
    ],
)
def test_parameters_of_the_other_published_variants(name, expected):
    assert parameters(name) == expected


@pytest.mark.parametrize("name", ["cyclemlp_b1", "hiremlp_t", "wavemlp_t"])
def test_the_default_stem_is_the_models_own_at_224_px_and_a_small_patch_at_32(name):
    assert parameters(name) == PARAMETERS[name][0]
    assert parameters(name, img_size=32, num_classes=10) == PARAMETERS[name][1] - 9_216
