import ast
import inspect
import json
import pickle
import re
from pathlib import Path

import pandas as pd
import pytest
import torch

import visionmlp
from tests.api.conftest import QUICK
from tests.artifacts.helpers import published_state
from tests.inference.helpers import read_rows
from tests.studies.helpers import write_plan
from visionmlp import UserError
from visionmlp.artifacts.model_card import shareable_settings
from visionmlp.cli import COMMANDS
from visionmlp.config.recipe import MachineSettings, Recipe

FUNCTIONS = {name: {"import": "import_checkpoint", "models": "describe_models"}.get(name, name) for name in COMMANDS}


@pytest.mark.parametrize("command", FUNCTIONS)
def test_each_flag_is_a_documented_keyword_of_the_commands_function(command, capsys):
    with pytest.raises(SystemExit):
        visionmlp.cli.main([command, "--help"])
    flags = set(re.findall(r"^  --([a-z][a-z0-9-]*)", capsys.readouterr().out, re.MULTILINE))
    function = getattr(visionmlp, FUNCTIONS[command])
    parameters = inspect.signature(function).parameters
    assert {flag.replace("-", "_") for flag in flags} - set(parameters) == ({"resume"} if command == "study" else set())
    for name, parameter in parameters.items():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert parameter.annotation is not parameter.empty
        assert f"\n    {name}: " in function.__doc__, name


def test_the_default_in_a_signature_is_that_of_the_flag():
    from visionmlp.config import commands, data

    groups = {
        visionmlp.evaluate: (commands.EvaluateOptions, data.DataOptions),
        visionmlp.calibrate: (commands.CalibrateOptions, data.DataOptions),
        visionmlp.serve: (commands.ServeOptions,),
        visionmlp.check: (data.DataOptions, data.SplitOptions, Recipe),
        visionmlp.export: (commands.ExportOptions, data.DataOptions),
        visionmlp.bench: (commands.BenchOptions,),
        visionmlp.describe_models: (commands.ListingOptions,),
    }
    for function, own in groups.items():
        defaults = {name: value for group in own for name, value in group.parse({})}
        for name, parameter in inspect.signature(function).parameters.items():
            if name in defaults and repr(parameter.default) != "UNSET":
                assert parameter.default == defaults[name] or (parameter.default, defaults[name]) == (None, ()), name


def test_an_error_names_the_keyword_in_python_and_the_flag_in_a_command(sheet, trained, cli):
    for keywords, in_python, in_command in (
        ({"epochs": 0}, "`epochs` cannot be", "--epochs cannot be"),
        ({}, "with resume=True", "with --resume"),
    ):
        out = trained.run if not keywords else trained.run.with_name("new")
        with pytest.raises(UserError, match=in_python):
            visionmlp.train(sheet, out, **keywords)
        assert in_command in cli("train", "--data", sheet, "--out", out, *(["--epochs", 0] if keywords else [])).err


@pytest.mark.parametrize("function", [visionmlp.check, visionmlp.pretrain])
def test_a_setting_of_train_that_a_function_lacks_is_refused_by_name(function):
    assert "mixup" not in function.__doc__
    with pytest.raises(UserError, match="Unknown setting 'mixup'"):
        function("digits", mixup=1)


def test_a_flag_in_a_users_own_text_is_left_as_it_is(tmp_path):
    with pytest.raises(UserError, match="a --label-map b"):
        visionmlp.check(tmp_path / "a --label-map b")


def test_no_message_outside_the_command_spells_a_flag():
    """`core.naming.option` is the way to name one."""
    package, found = Path(visionmlp.__file__).parent, set()
    for file in package.rglob("*.py"):
        if file.parent.name in ("cli", "config"):
            continue
        tree = ast.parse(file.read_text())
        docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                if node.value.startswith("```sh"):  # A model's README shows whole commands to every reader.
                    continue
                found.update(re.findall(r"(?<![\w-])--[a-z][\w-]+", node.value))
    # torchrun's, Docker's, and two that split.csv stores.
    of_other_programs = {"--nproc-per-node", "--shm-size", "--dereference"}
    assert found - of_other_programs == {"--holdout-site", "--train-share"}


def test_a_callback_gets_each_epochs_numbers(sheet, tmp_path):
    epochs = []
    result = visionmlp.train(sheet, tmp_path / "run", **QUICK | {"epochs": 3}, callback=epochs.append)
    history = read_rows((result.run / "history.csv").read_text())
    assert epochs == [{name: float(value) for name, value in row.items()} for row in history]
    assert [metrics["epoch"] for metrics in epochs] == [1, 2, 3]


def test_none_turns_off_what_the_recipe_has_on(sheet, tmp_path):
    result = visionmlp.train(sheet, tmp_path / "run", **QUICK, recipe="caterpillar", rand_augment=None)
    assert "rand_augment: null" in (result.run / "recipe.yaml").read_text()


def test_evaluate_writes_nothing_without_a_folder_and_gives_rows(sheet, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = visionmlp.evaluate(trained, sheet, resamples=30)
    assert not list(tmp_path.iterdir())
    visionmlp.evaluate(trained, sheet, "out", resamples=30)
    assert result.scores.to_dict() == json.loads(Path("out/metrics.json").read_text())
    assert pickle.loads(pickle.dumps(result)).scores == result.scores
    pd.testing.assert_frame_equal(pd.DataFrame(result.predictions()), pd.read_csv("out/predictions.csv"))
    rows = pd.DataFrame(result.rows())
    overall = rows[rows.site.isna()].set_index("metric")
    stored = result.scores.to_dict()["sets"][0]["metrics"]
    assert overall.loc["accuracy", ["value", "low", "high"]].to_dict() == stored["accuracy"]
    assert overall.loc["brier", "value"] == stored["brier"]["value"]
    assert set(rows.site.dropna()) == {"north", "south"}


def test_a_shared_model_records_every_setting_but_those_of_the_machine_and_paths():
    """A new setting fails this until someone has decided that it is safe to share."""
    shared = {*shareable_settings(Recipe()), "title", "instructions"}  # The last two are fields of the card.
    assert set(Recipe.model_fields) - shared == {"init", *MachineSettings.model_fields}


def test_check_returns_its_findings_and_writes_a_page_only_if_asked(sheet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = visionmlp.check(sheet, holdout_site="south")
    assert (result.errors, result.warnings, list(tmp_path.iterdir())) == ([], [], [])
    assert pd.DataFrame(result.rows()).query("split == 'test'").site.tolist() == ["south"] * 20
    refused = visionmlp.check(sheet, label_map={"normal": "glaucoma"}, contact_sheet="page.png")
    assert "only one class" in refused.errors[0].summary
    assert refused.contact_sheet.is_file()


def test_predict_can_leave_out_what_it_cannot_read(sheet, trained, tmp_path):
    (tmp_path / "empty.png").touch()
    files = [tmp_path / "empty.png", sheet.parent / "0.png"]
    found = visionmlp.predict(trained, files, skip_unreadable=True)
    assert ([one.id for one in found], [name for name, _ in found.unreadable]) == ([str(files[1])], [str(files[0])])


def test_import_bench_and_the_list_of_models(tmp_path, monkeypatch):
    torch.save(published_state((16, 16), (2, 2, 1, 1)), tmp_path / "a.pth")
    arguments = {"shift": 2, "padding": "zeros"}
    folder = visionmlp.import_checkpoint(tmp_path / "a.pth", tmp_path / "model", model_args=arguments)
    assert visionmlp.load(folder).model.architecture.shift == 2

    (nano,) = visionmlp.describe_models("medmlp_nano", img_size=8)
    monkeypatch.setattr("visionmlp.benchmark.timing.TURN_SECONDS", 1e-9)
    rows = pd.DataFrame(visionmlp.bench("medmlp_nano", img_size=8, rounds=1).rows())
    assert (rows.form.tolist(), set(rows.parameters)) == (["eager", "fused"], {nano.parameters})


def test_a_study_takes_a_dataframe_and_gives_the_rows_of_its_files(sheet, tmp_path, monkeypatch):
    monkeypatch.setattr("visionmlp.studies.running.write_plot", lambda *_: None)
    plan = write_plan(tmp_path / "plan.yaml", {"one": {}}, data={"eyes": {}})
    arguments = {"data": {"eyes": pd.read_csv(sheet)}, "images": sheet.parent, "seeds": [1, 2], "lr": 0.01}
    result = visionmlp.study(plan, tmp_path / "study", **arguments)
    assert result.failures == {}
    assert [row["mean"] for row in result.rows()] == pd.read_csv(tmp_path / "study/table.csv")["mean"].tolist()
    assert [row["seed"] for row in result.runs()] == [1, 2]
    assert visionmlp.study(plan, tmp_path / "study", **arguments).summary() == result.summary()


def test_a_model_has_seen_what_its_first_weights_have(sheet, trained, tmp_path):
    second = visionmlp.train(sheet, tmp_path / "run", init=trained, epochs=1, split_seed=1)
    first_split, second_split = (pd.read_csv(one.run / "split.csv").part for one in (trained, second))
    expected = ((first_split != "test") & (second_split == "test")).sum()
    assert visionmlp.evaluate(second, sheet, resamples=0).scores.sets[0].seen.pictures == expected > 0
