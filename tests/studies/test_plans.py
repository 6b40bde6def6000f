import re
from contextlib import nullcontext

import pytest
import torch

from tests.data.helpers import clinic
from tests.studies.helpers import planned, write_plan
from visionmlp import UserError, create_model
from visionmlp.artifacts.study_file import StudyInfo, load_plan, packaged_plans
from visionmlp.studies.adjusting import adjust
from visionmlp.studies.data_statistics import DataStatistics, gather_statistics, noting_other_data
from visionmlp.studies.estimate import network_of


@pytest.fixture(scope="module")
def parameters_of():
    counts = {}

    def count(network):
        if repr(network) not in counts:
            with torch.device("meta"):
                model = create_model(network.name, **network.arguments)
            counts[repr(network)] = sum(weight.numel() for weight in model.parameters())
        return counts[repr(network)]

    return count


@pytest.mark.parametrize("name", packaged_plans())
def test_a_packaged_plan_builds_all_its_arms_and_no_two_are_alike(name, parameters_of):
    study, statistics, runs = planned(name, **({"data": ["digits"]} if name == "choose" else {}))
    last = {run.arm: run for run in runs}
    assert last.keys() == study.plan.arms.keys()
    trained = [member for run in last.values() for member in run.members or [run]]
    assert all(parameters_of(network_of(run, statistics)) > 50_000 for run in trained)
    assert len({repr(run.identity()) for run in runs}) == len(runs)


@pytest.mark.parametrize(
    ("name", "arm", "millions"),
    [
        ("caterpillar-table2", "resmlp_big_24", 116),
        ("caterpillar-table2", "hiremlp_l", 96),
        ("medmlp-table-c", "medmlp_b3", 26),
    ],
)
def test_an_arm_has_the_size_that_the_paper_prints(name, arm, millions, parameters_of):
    _, statistics, (run,) = planned(name, arms=[arm])
    assert round(parameters_of(network_of(run, statistics)) / 1e6) == millions


COLUMNS = {
    "MIN": "mini-imagenet",
    "C10": "cifar10",
    "C100": "cifar100",
    "Fashion": "fashion",
    "R45": "resisc45",
    "Chest": "chest-xray",
    "Top-1": "imagenet",
    "Top-1 Acc. (%)": "imagenet",
    "ImageNet (%)": "imagenet",
    "Real (%)": "imagenet real_accuracy",
}
# The papers' names for models and for the values of arguments, where they differ by more than case and punctuation.
PRINTED_AS = {
    "deit_tiny_patch16_224": ["DeiT-Ti"],
    "deit_small_patch16_224": ["DeiT-S"],
    "deit_base_patch16_224": ["DeiT-B"],
    "swin_tiny_patch4_window7_224": ["Swin-T"],
    "swin_small_patch4_window7_224": ["Swin-S"],
    "swin_base_patch4_window7_224": ["Swin-B"],
    "nest_tiny": ["NesT-T"],
    "gmlp_ti16_224": ["gMLP-Ti", "gMLP-tiny16"],
    "mixer_b16_224": ["Mixer-B/16"],
    "resmlp_12_224": ["ResMLP-S12"],
    "resmlp_24_224": ["ResMLP-S24"],
    "resmlp_big_24_224": ["ResMLP-B24"],
    "regnety_040": ["RegNetY-4G"],
    "regnety_080": ["RegNetY-8G"],
    "regnety_160": ["RegNetY-16G"],
    "hiremlp_t": ["HireMLP-Tiny", "Hire-MLP-Ti"],
    "hiremlp_s": ["HireMLP-Small"],
    "stripmlp_lt": ["Strip-MLP-T*"],
    "caterpillar_t72": ["Caterpillar-T†"],
    "vip_s7": ["ViP-Small/7"],
    "vip_m7": ["ViP-Medium/7"],
    "vip_l7": ["ViP-Large/7"],
    "resnet18": ["Res-18 64"],
    "resnet18_spc64": ["Res-18(SPC) 64"],
    "resnet18_spc96": ["Res-18(SPC) 96"],
    "resnet18_spc128": ["Res-18(SPC) 128"],
    "9": ["9*"],
    "zeros": ["Zero"],
    "replicate": ["Replicated"],
    "two_residual": ["2 Residual"],
    "local_global": ["L-G"],
    "global_local": ["G-L"],
}


def plain(name):
    """A row's name without its marks, citations, case and punctuation. A star or a dagger names another model."""
    name = name.replace("\\times", "x").replace("×", "x")
    name = re.sub(r"\\[a-z]+|\[[\d, ]+\]|\((Ours|default)\)", "", name)
    return re.sub(r"[^a-z\d*†]", "", name.lower())


def paper_table(shared, table):
    """{row: {data set: figure}}. MedMLP's tables have letters, and Caterpillar's have numbers."""
    paper = "medmlp-supplement.txt" if table.isalpha() else "caterpillar.txt"
    blocks = (shared / "papers" / paper).read_text("utf-8").split("\n\n")
    (caption,) = [index for index, block in enumerate(blocks) if block.startswith(f"Table {table}. ")]
    block = blocks[caption - 1 if table == "A" else caption + 1]
    header, *lines = [line.split("\t") for line in re.sub(r"</?u>", "", block).splitlines()]
    rows, first = {}, ""
    for line in lines:
        cells = dict(zip(header, line, strict=True))
        first = line[0] or first  # An empty cell continues the one above.
        name = plain(cells.get("Strategy", first) + cells.get("N_C", ""))
        if (table, name, cells.get("Params")) == ("2", "hiremlpb", "96M"):  # The paper's misprint.
            name = "hiremlpl"
        assert name not in rows
        rows[name] = {COLUMNS[key]: cell.split()[0] for key, cell in cells.items() if key in COLUMNS and cell != "–"}
    return rows


def figures_of(arm):
    figures = {}
    for data, cell in arm.paper.items():
        for metric, figure in ({"top1_accuracy": cell} if isinstance(cell, str) else cell).items():
            figures[data if metric == "top1_accuracy" else f"{data} {metric}"] = figure
    return figures


def row_of(rows, value):
    (name,) = {plain(name) for name in [str(value), *PRINTED_AS.get(str(value), [])]} & rows.keys()
    return rows[name]


# The table of each plan, and the argument in which its rows differ. With None, they differ in the model.
TABLES = {
    "caterpillar-table1": ("1", None),
    "caterpillar-table2": ("2", None),
    "caterpillar-table3": ("3", "directions"),
    "caterpillar-table4": ("4", "shift"),
    "caterpillar-table5": ("5", "padding"),
    "caterpillar-table6": ("6", "merge"),
    "caterpillar-table7": ("7", "combine"),
    "caterpillar-table8": ("8", None),
    "caterpillar-table9": ("9", None),
    "medmlp-table-a": ("A", None),
    "medmlp-table-c": ("C", None),
}


@pytest.mark.parametrize("name", TABLES)
def test_an_arm_has_the_figures_of_the_row_that_it_trains(name, shared):
    table, argument = TABLES[name]
    rows, arms = paper_table(shared, table), load_plan(name).arms
    for run in planned(name)[2]:
        trained = run.recipe.model_args[argument] if argument else run.recipe.model
        assert figures_of(arms[run.arm]) == row_of(rows, trained), run.arm
    # Table A gives "ViP (scaled)" only by its size, so it has no arm.
    assert len(arms) == len(rows.keys() - {"vipscaled"})


def test_the_arm_that_starts_from_imagenet_has_the_figures_of_transfer(shared):
    rows, arms = paper_table(shared, "10"), load_plan("caterpillar-table10").arms
    found = {"transfer" if arm.init_from else "direct": figures_of(arm) for arm in arms.values() if not arm.data}
    assert found == rows


@pytest.mark.parametrize(("name", "table"), [("caterpillar-table10", "2"), ("medmlp-pretraining", "C")])
def test_pretraining_has_its_models_figure_on_imagenet(name, table, shared):
    (model,) = {run.recipe.model for run in planned(name)[2] if run.arm == "pretraining"}
    assert figures_of(load_plan(name).arms["pretraining"]) == row_of(paper_table(shared, table), model)


def test_a_small_ablation_has_the_figure_of_the_same_change_at_full_size(shared):
    arms = load_plan("ablations-nano").arms
    for run in planned("ablations-nano")[2]:
        arguments = run.recipe.model_args
        # The paper shows only the feature maps of the first, and the second is ours.
        if arguments.get("local") == "identity" or arguments.get("merge") == "depthwise":
            assert arms[run.arm].paper == {}
            continue
        if arguments.get("local") == "dwconv":
            row = row_of(paper_table(shared, "1"), "smlpnet_t")
        elif "merge" in arguments:
            row = row_of(paper_table(shared, "6"), arguments["merge"])
        else:
            row = row_of(paper_table(shared, "4"), arguments.get("shift", 1))
        assert figures_of(arms[run.arm]) == {"fashion": row["fashion"]}, run.arm


def test_a_claim_has_the_figures_of_the_same_arm_in_the_full_table():
    full = {name: arm for table in (1, 4, 9) for name, arm in load_plan(f"caterpillar-table{table}").arms.items()}
    full |= {"spc": full["shift-1"], "dwconv": full["smlpnet_t"]}
    arms = load_plan("claims-spc").arms | load_plan("claims-resnet").arms
    assert arms.pop("identity").paper == {}
    for name, arm in arms.items():
        assert arm.paper == {"cifar100": full[name].paper["cifar100"]}, name


@pytest.mark.parametrize("name", ["claims-spc", "claims-resnet", "claims-medmlp"])
def test_the_arms_of_a_claim_differ_in_their_model_alone(name):
    trainings = {}
    for run in planned(name)[2]:
        settings = run.recipe.model_dump_json(exclude={"model", "model_args", "seed"})
        trainings.setdefault(run.data, set()).add((settings, run.splitting))
    assert {len(different) for different in trainings.values()} == {1}


def test_the_means_over_sites_are_those_of_the_supplements_sentence(shared):
    paper = (shared / "papers/medmlp-supplement.txt").read_text("utf-8")
    resnet, medmlp = re.search(r"With MedMLP, .* from ([\d.]+)% to ([\d.]+)%, compared to ResNet50", paper).groups()
    arms = load_plan("medmlp-sites").arms
    found = {run.recipe.model: figures_of(arms[run.arm]) for run in planned("medmlp-sites")[2]}
    assert found == {"resnet50": {"mean": resnet}, "medmlp_b0": {"mean": medmlp}}


def test_no_other_packaged_plan_claims_a_figure():
    claiming = {name for name in packaged_plans() if any(arm.paper for arm in load_plan(name).arms.values())}
    others = {"ablations-nano", "claims-spc", "claims-resnet", "caterpillar-table10", "medmlp-pretraining"}
    assert claiming == {*TABLES, *others, "medmlp-sites"}


def test_every_arm_runs_once_before_any_gets_its_next_seed():
    assert [run.recipe.seed for run in planned("ablations-nano")[2]] == [0] * 10 + [1] * 10 + [2] * 10


def test_flags_scale_a_plan_down_and_the_study_says_so():
    assert planned("caterpillar-table3")[0].caveat == ""
    study, _, runs = planned("caterpillar-table3", model="caterpillar_nano", epochs="2", datasets=["fashion"])
    changed = "Scaled down or changed from the plan: --model caterpillar_nano --epochs 2."
    assert study.caveat == f"{changed} Runs chosen with --datasets fashion."
    assert {(run.data, run.recipe.model, run.recipe.epochs) for run in runs} == {("fashion", "caterpillar_nano", 2)}
    assert [run.recipe.model_args for run in runs] == [{"directions": count} for count in (4, 5, 8, 9)]


def test_a_supplied_data_set_is_no_change_unless_it_is_plainly_another(data):
    study, statistics, runs = planned("medmlp-pretraining", data=[f"internal={data}"], arms=["direct"], device="cpu")
    assert (study.caveat.endswith("--arms direct."), runs[0].tests[0].source) == (True, str(data))
    assert "internal has about 40 training images in 2 classes" in noting_other_data(study, statistics).caveat
    assert noting_other_data(study, {"internal": DataStatistics(3500, 2, [])}).caveat == study.caveat


def test_a_plan_says_which_data_it_expects_and_refuses_other(tmp_path, data, cli):
    command = "study", "caterpillar-table4", "--datasets", "mini-imagenet", "--out", tmp_path / "study"
    for more in ([], ["--data", f"mini-imagenet={data}"]):
        status, _, message = cli(*command, *more)
        assert (status, "not the few-shot split" in message, (tmp_path / "study").exists()) == (2, True, False)
    assert "all: 60 images in 2 classes, not 60000 in 100" in message


@pytest.mark.parametrize(
    ("counts", "fits"), [({"train": 40, "test": 9}, True), ({"all": 60, "test": "some"}, True), ({"test": 11}, False)]
)
def test_exact_counts_are_checked(tmp_path, data, counts, fits):
    sets = {"own": {"expect": {"images": 40, "classes": 2, "counts": counts}}}
    with nullcontext() if fits else pytest.raises(UserError, match="test: 9 images in 2 classes, not 11"):
        assert planned(write_plan(tmp_path / "plan.yaml", {"one": None}, sets), data=[f"own={data}"])[0].caveat == ""


def test_a_study_that_began_with_other_data_goes_on_before_any_run_has_come_to_it(tmp_path, data):
    flags = {"data": [f"own={data}"]}
    runs = planned(write_plan(tmp_path / "plan.yaml", {"one": None}, {"own": {}}), **flags)[2]
    begun = StudyInfo(title="plan", default_model="caterpillar_nano", runs={run.name: run.identity() for run in runs})
    sets = {"own": {"expect": {"images": 40, "classes": 2, "counts": {"test": 11}}}}
    study = adjust(load_plan(str(write_plan(tmp_path / "plan.yaml", {"one": None}, sets))), flags)
    statistics = gather_statistics(study, may_assume=False, begun=begun)
    assert "Other data than the plan's own (test: 9 images" in noting_other_data(study, statistics).caveat


def test_own_data_replaces_the_plans_and_keeps_every_arm(tmp_path):
    study, _, runs = planned("caterpillar-table1", data=[str(clinic(tmp_path / "eyes.csv"))])
    assert study.caveat == "Run on other data than the plan's."
    assert [(run.arm, run.data) for run in runs] == [(arm, "eyes") for arm in load_plan("caterpillar-table1").arms]


def test_a_trained_model_stands_in_for_pretraining(tmp_path):
    _, _, runs = planned("caterpillar-table10", datasets=["fashion"], trained={"pretraining": str(tmp_path)})
    assert [(run.arm, run.recipe.init, run.recipe.epochs) for run in runs] == [
        ("transfer", str(tmp_path), 30),
        ("direct", None, 300),
    ]


def test_settings_go_from_plan_to_data_set_to_arm_to_flag(tmp_path, data):
    settings = {"lr": 1, "flip": 0.1, "mixup": 1, "cutmix": 1}
    sets = {"own": {"source": "data.npz", "flip": 0.2, "mixup": 2, "cutmix": 2}}
    plan = write_plan(tmp_path / "plan.yaml", {"arm": {"mixup": 3, "cutmix": 3}}, sets, settings=settings)
    recipe = planned(plan, cutmix="4")[2][0].recipe
    assert (recipe.lr, recipe.flip, recipe.mixup, recipe.cutmix) == (1, 0.2, 3, 4)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("data: digits", "needs `arms:`"),
        ("data: digits\narms: [a, b]", "needs `arms:`"),
        ("data: digits\narms: {a: {epoch: 1}}", "Did you mean epochs"),
        ("data: digits\narms: {a: {seed: 1}}", "belongs in `seeds`"),
        ("data: digits\narms: {a: {holdout_site: A}}", "belongs to a data set"),
        ("data: digits\narms: {a: {epochs: many}}", "The arm a on digits"),
        ("data: digits\narms: {a: {paper: {digit: 9}}}", "Did you mean digits"),
        ("data: digits\narms: {a: {init_from: b}, b: {init_from: a}}", "circle"),
        ("data: digits\narms: {a: , a: }", "given twice"),
        ("data: {own: }\narms: {a: }", "--data own=SRC"),
        ("data: {own: {source: digits, leave_one_site_out: true}}\narms: {a: }", "two sites"),
        ("format_version: 3\ndata: digits\narms: {a: }", "Upgrade"),
    ],
)
def test_a_faulty_plan_is_refused_before_anything_is_written(text, words, tmp_path, cli):
    (tmp_path / "plan.yaml").write_text(text)
    status, _, message = cli("study", tmp_path / "plan.yaml", "--out", tmp_path / "study")
    assert (status, words in message, (tmp_path / "study").exists()) == (2, True, False), message
