import pytest
import torch

from tests.data.helpers import clinic
from tests.studies.helpers import planned, write_plan
from visionmlp import create_model
from visionmlp.artifacts.plan_file import load_plan, packaged_plans
from visionmlp.studies.data_facts import Facts, noting_other_data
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
    study, facts, runs = planned(name)
    last = {run.arm: run for run in runs}
    assert last.keys() == study.plan.arms.keys()
    assert all(parameters_of(network_of(run, facts)) > 50_000 for run in last.values())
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
    _, facts, (run,) = planned(name, arms=[arm])
    assert round(parameters_of(network_of(run, facts)) / 1e6) == millions


@pytest.mark.parametrize("name", packaged_plans())
def test_a_packaged_figure_is_in_the_paper(name, shared):
    paper = (shared / "papers" / ("medmlp-supplement.txt" if "medmlp" in name else "caterpillar.txt")).read_text(
        "utf-8"
    )
    for arm in load_plan(name).arms.values():
        figures = [one for cell in arm.paper.values() for one in ([cell] if isinstance(cell, str) else cell.values())]
        assert not figures or any(all(one in line for one in figures) for line in paper.splitlines())


def test_every_arm_runs_once_before_any_gets_its_next_seed():
    assert [run.recipe.seed for run in planned("ablations-nano")[2]] == [0] * 9 + [1] * 9 + [2] * 9


def test_flags_scale_a_plan_down_and_the_study_says_so():
    assert planned("caterpillar-table3")[0].caveat == ""
    study, _, runs = planned("caterpillar-table3", model="caterpillar_nano", epochs="2", datasets=["fashion"])
    changed = "Scaled down or changed from the plan: --model caterpillar_nano --epochs 2."
    assert study.caveat == f"{changed} Runs chosen with --datasets fashion."
    assert {(run.data, run.recipe.model, run.recipe.epochs) for run in runs} == {("fashion", "caterpillar_nano", 2)}
    assert [run.recipe.model_args for run in runs] == [{"directions": count} for count in (4, 5, 8, 9)]


def test_a_supplied_data_set_is_no_change_unless_it_is_plainly_another(data):
    study, facts, runs = planned("caterpillar-table8", data=[f"imagenet={data}"], device="cpu")
    assert (study.caveat, runs[0].tests[0].source) == ("", str(data))
    assert "imagenet has about 40 training images in 2 classes" in noting_other_data(study, facts).caveat
    assert noting_other_data(study, {"imagenet": Facts(1_281_167, 1000, [])}).caveat == ""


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
        ("format_version: 2\ndata: digits\narms: {a: }", "Upgrade"),
    ],
)
def test_a_faulty_plan_is_refused_before_anything_is_written(text, words, tmp_path, cli):
    (tmp_path / "plan.yaml").write_text(text)
    status, _, message = cli("study", tmp_path / "plan.yaml", "--out", tmp_path / "study")
    assert (status, words in message, (tmp_path / "study").exists()) == (2, True, False), message
