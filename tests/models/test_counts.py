"""The sizes of the published models. A count is (parameters, G multiply-adds) with three input channels."""

import io
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from tests.models.helpers import parameters
from visionmlp import list_models
from visionmlp.cli import main
from visionmlp.models.cost import count_cost, quick_cost

CLASSES = {224: 1000, 32: 10, 28: 10, 84: 100}
AT_224 = {
    "caterpillar_mi": (6_179_296, 1.199),
    "caterpillar_tx": (16_471_904, 3.409),
    "caterpillar_t": (29_013_984, 6.011),
    "caterpillar_s": (58_679_416, 12.473),
    "caterpillar_b": (79_674_104, 16.934),
    "smlpnet_t": (24_123_584, 4.989),
    "smlpnet_s": (48_558_136, 10.312),
    "smlpnet_b": (65_880_408, 13.987),
    "medmlp_b0": (4_875_846, 0.626),
    "medmlp_b1": (8_439_504, 0.995),
    "medmlp_b2": (12_720_200, 2.143),
    "medmlp_b3": (25_742_712, 4.051),
}
AT_32 = {
    "caterpillar_mi": (5_841_778, 0.381),
    "caterpillar_tx": (15_971_822, 1.096),
    "caterpillar_t": (28_354_602, 1.940),
    "caterpillar_s": (57_887_674, 4.040),
    "caterpillar_b": (78_754_922, 5.491),
    "caterpillar_t72": (22_977_746, 1.573),
    "smlpnet_t": (23_464_202, 1.606),
}
PARAMETERS = {
    "caterpillar_mi": {28: 5_686_282, 84: 5_716_132},
    "caterpillar_tx": {28: 15_623_950, 84: 15_668_680},
    "caterpillar_t": {28: 27_737_930, 84: 27_797_540},
    "caterpillar_s": {28: 57_000_098, 84: 57_071_612},
    "caterpillar_b": {28: 77_547_858, 84: 77_631_276},
    "resnet18_spc64": {224: 3_073_320, 32: 2_557_770},
    "resnet18_spc96": {224: 6_504_904, 32: 5_732_074},
    "resnet18_spc128": {224: 11_200_104, 32: 10_169_994},
}
ABLATIONS = {
    "directions=5": 28_354_602,
    "directions=8": 28_354_602,
    "directions=9 width=81": 29_066_435,
    "shift=0": 28_354_602,
    "shift=2": 28_354_602,
    "padding=replicate": 28_354_602,
    "padding=circular": 28_354_602,
    "padding=reflect": 28_354_602,
    "merge=reduce_concat": 25_877_002,
    "merge=concat_fuse": 33_288_202,
    "merge=sum_fuse": 25_877_002,
    "merge=sum": 23_399_402,
    "combine=global_local": 28_354_602,
    "combine=two_residual": 28_354_602,
    "combine=sum": 28_354_602,
    "combine=weighted_sum": 30_223_602,
    "combine=concat_reduce": 33_295_402,
    "local=dwconv": 23_464_202,
    "local=identity": 23_399_402,
}


def table_rows(text):
    rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("| "))
    return {name: cells for name, *cells in rows}


@pytest.fixture(scope="module")
def printed():
    """The table of `visionmlp models`, which counts at 224 px."""
    with redirect_stdout(io.StringIO()) as out:
        assert main(["models"]) == 0
    return table_rows(out.getvalue())


@pytest.mark.parametrize("name", AT_224)
def test_parameters_and_multiply_adds_at_224_px(name, printed):
    *_, weights, multiply_adds = printed[name]
    assert (int(weights.replace(",", "")), float(multiply_adds)) == AT_224[name]


@pytest.mark.parametrize("name", AT_32)
def test_parameters_and_multiply_adds_at_32_px(name):
    cost = quick_cost(name, img_size=32, num_classes=10)
    assert (cost.parameters, round(cost.multiply_adds / 1e9, 3)) == AT_32[name]


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameters_at_other_sizes(name):
    counts = {side: parameters(name, img_size=side, num_classes=CLASSES[side]) for side in PARAMETERS[name]}
    assert counts == PARAMETERS[name]


@pytest.mark.parametrize("words", ABLATIONS)
def test_parameters_of_the_ablations(words):
    arguments = dict(word.split("=") for word in words.split())
    assert parameters("caterpillar_t", img_size=32, num_classes=10, **arguments) == ABLATIONS[words]


def test_medmlp_cost_grows_with_the_pixels():
    assert round(count_cost("medmlp_b0", run_at=(896, 896)).multiply_adds / 1e9, 2) == 10.07


@pytest.mark.parametrize("name", ["caterpillar_nano", "medmlp_nano"])
@pytest.mark.parametrize("side", [8, 28, 55, 64])
def test_nanos_are_small(name, side):
    assert parameters(name, img_size=side, num_classes=10) < 500_000


def test_the_docs_show_what_the_command_prints(printed):
    page = table_rows((Path(__file__).parents[2] / "docs/models.md").read_text(encoding="utf-8"))
    names = [name for name in list_models() if name in page]
    assert {"caterpillar_t", "smlpnet_t", "medmlp_b0", "resnet18_spc64"} <= set(names)
    assert [page[name] for name in names] == [printed[name] for name in names]


def test_the_command_counts_for_other_inputs(cli):
    status, table, _ = cli("models", "caterpillar_mi", "--img-size", 32, "--classes", 10)
    assert (status, len(table.splitlines())) == (0, 3)
    assert "5,841,778" in table
    assert cli("models", "butterfly").status == 2


@pytest.mark.parametrize(
    ("name", "side"), [("caterpillar_mi", 10**9), ("cct_7", 10**7), ("vip_s7", 10**30), ("cyclemlp_b1", 10**30)]
)
def test_the_command_refuses_a_size_that_cannot_be_counted(name, side, cli):
    status, _, message = cli("models", name, "--img-size", side)
    assert status == 2
    assert "smaller" in message


@pytest.mark.parametrize("name", ["resnet18_spc64", "cct_7_3x1"])
def test_counting_a_few_blocks_gives_the_cost_of_all(name):
    assert quick_cost(name, img_size=30) == count_cost(name, img_size=30)
