import csv
import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import visionmlp
from tests.training.helpers import TINY, TINY_MEDMLP, as_flags, assert_same_run, state_of, write_npz
from visionmlp.artifacts.recipe_file import load_recipe, packaged_recipes
from visionmlp.models import spec_of
from visionmlp.training.outputs import TensorBoardLog
from visionmlp.training.state import TrainState


def history_of(run):
    with (run / "history.csv").open() as table:
        return list(csv.DictReader(table))


def test_the_default_data_and_model_learn(tmp_path, cli, history_plots):
    run = tmp_path / "run"
    outcome = cli("train", "--out", run, "--epochs", 4)
    assert outcome.status == 0
    assert float(outcome.out.split("test: accuracy ")[1].split(",")[0]) > 0.9
    assert "Chose the recipe fast, since pictures of 8 px" in outcome.err
    assert len(history_of(run)) == 4
    assert Image.open(run / "history.png").width > 500
    recipe = load_recipe(run / "recipe.yaml")
    assert (recipe.model, recipe.img_size, recipe.channels, recipe.epochs) == ("caterpillar_nano_v2", (8, 8), 1, 4)
    assert list(visionmlp.load(run).classes) == list("0123456789")


def test_the_saved_recipe_repeats_the_run(tmp_path, data):
    first = visionmlp.train(data, tmp_path / "first", **TINY, epochs=2, batch_size=8, mixup=0.5, seed=3)
    again = visionmlp.train(data, tmp_path / "again", recipe=first.run / "recipe.yaml")
    other = visionmlp.train(data, tmp_path / "other", recipe=first.run / "recipe.yaml", seed=4)
    weights = [(result.run / "model/model.safetensors").read_bytes() for result in (first, again, other)]
    assert weights[0] == weights[1] != weights[2]


def test_the_test_split_selects_nothing(tmp_path, data):
    arrays = dict(np.load(data))
    np.savez(tmp_path / "changed.npz", **arrays | {"test_images": 255 - arrays["test_images"]})
    runs = [
        visionmlp.train(tmp_path / f"{name}.npz", tmp_path / name, **TINY, epochs=3) for name in ("data", "changed")
    ]
    weights = [(one.run / "model/model.safetensors").read_bytes() for one in runs]
    assert weights[0] == weights[1]
    configs = [json.loads((one.run / "model/config.json").read_text()) for one in runs]
    for config, run in zip(configs, runs, strict=True):
        # Only the test scores, and the digests by which the model knows its data, may tell of the test images.
        training = config["visionmlp"]["details"]["training"]
        assert training.pop("test") == run.test
        del training["sets"]
    assert configs[0] == configs[1]
    assert runs[0].test != runs[1].test


def test_the_best_epoch_is_kept_and_not_the_last(tmp_path, data, after_step):
    after_step(20, lambda state: state.model.get_classifier().weight.data.neg_())
    result = visionmlp.train(data, tmp_path / "run", **TINY, epochs=4, batch_size=8, select_by="loss")
    losses = [float(row["val_loss"]) for row in history_of(result.run)]
    assert result.epoch == 1 + np.argmin(losses) < 4
    assert result.test["loss"] < losses[-1]


def test_the_last_epoch_is_kept_when_asked(tmp_path, data, after_step):
    after_step(20, lambda state: state.model.get_classifier().weight.data.neg_())
    result = visionmlp.train(data, tmp_path / "run", **TINY, epochs=4, batch_size=8, keep_last=True)
    assert result.epoch == 4
    assert result.validation["loss"] > min(float(row["val_loss"]) for row in history_of(result.run))


def test_the_model_folder_names_no_file(tmp_path, data):
    first = visionmlp.train(data, tmp_path / "first", **TINY, epochs=1)
    second = visionmlp.train(data, tmp_path / "second", init=first, epochs=1)
    assert tmp_path.name not in (second.run / "model/config.json").read_text()


def test_the_callers_random_numbers_are_left_alone(tmp_path, data):
    def draws(between):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        between()
        return random.random(), np.random.random(), torch.rand(1).item()

    trained = draws(lambda: visionmlp.train(data, tmp_path / "run", **TINY, epochs=1, rand_augment="rand-m9"))
    assert trained == draws(lambda: None)


@pytest.mark.parametrize(("images", "batch_size"), [(35, 32), (33, 32), (9, 16), (3, 2)])
def test_any_number_of_images_trains_with_mixup_and_batch_norm(tmp_path, monkeypatch, images, batch_size):
    seen, accumulate = [], TrainState.accumulate

    def noting(state, micro_batch, *tensors):
        seen.extend(micro_batch.indices[micro_batch.own])
        return accumulate(state, micro_batch, *tensors)

    monkeypatch.setattr(TrainState, "accumulate", noting)
    data = write_npz(tmp_path / "data.npz", train=images, side=1)
    result = visionmlp.train(data, tmp_path / "run", **TINY, epochs=1, batch_size=batch_size, mixup=0.8, cutmix=1)
    assert sorted(seen) == list(range(images))
    assert np.isfinite(result.validation["loss"])


@pytest.mark.parametrize("recipe", packaged_recipes())
def test_every_packaged_recipe_runs_on_a_cpu(tmp_path, recipe):
    data = write_npz(tmp_path / "data.npz", train=12, val=4, test=4, side=16, channels=3)
    model = TINY_MEDMLP if "medmlp" in (load_recipe(recipe).model or "") else TINY
    if recipe in ("transfer", "probe", "finetune"):
        model = {"init": visionmlp.train(data, tmp_path / "start", **TINY, epochs=1)}
    result = visionmlp.train(data, tmp_path / "run", recipe=recipe, **model, epochs=2)
    assert np.isfinite(result.test["loss"])


@pytest.mark.parametrize("change", [{"micro_batch_size": 3}, {"grad_checkpointing": True}, {"workers": 2}])
def test_settings_for_the_machine_leave_the_result_alone(tmp_path, data, change):
    settings = {**TINY_MEDMLP, "epochs": 2, "batch_size": 15, "optimizer": "sgd", "mixup": 0.8, "crop_scale": 0.5}
    plain = visionmlp.train(data, tmp_path / "plain", **settings)
    changed = visionmlp.train(data, tmp_path / "changed", **settings, **change)
    torch.testing.assert_close(state_of(plain.run)["learner"]["weights"], state_of(changed.run)["learner"]["weights"])


def test_a_batch_too_large_for_memory_is_taken_in_pieces(tmp_path, data, cli, monkeypatch):
    monkeypatch.setattr("visionmlp.training.state._HOST_BYTES", 300_000)
    outcome = cli("train", "--data", data, "--out", tmp_path / "run", *as_flags(TINY), "--epochs", 1)
    assert 2 < int(outcome.err.split(" at a time")[0].split()[-1]) < 40


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_learns(tmp_path, data, precision):
    result = visionmlp.train(data, tmp_path / "run", **TINY, epochs=5, batch_size=8, precision=precision, clip_grad=1)
    assert result.test["accuracy"] > 0.8
    assert bool(state_of(result.run)["learner"]["scaler"]) == (precision == "fp16")


def test_a_slow_average_is_warmed_up_on_a_short_run(tmp_path, data, cli):
    flags = as_flags({**TINY, "epochs": 8, "batch_size": 8, "ema_decay": 0.99996})
    outcome = cli("train", "--data", data, "--out", tmp_path / "run", *flags)
    last = history_of(tmp_path / "run")[-1]
    assert float(last["ema_accuracy"]) > 0.8
    assert last["ema_loss"] != last["val_loss"]
    kept = json.loads((tmp_path / "run/run.json").read_text())["result"]["weights"]
    assert {"ema": "Kept the EMA weights", "plain": "Kept the weights"}[kept] in outcome.out


def test_a_time_budget_fits_the_schedule(tmp_path, data, monkeypatch):
    class Clock:
        ticks = iter(range(1000))
        monotonic = ticks.__next__

    monkeypatch.setattr("visionmlp.training.loop.time", Clock)
    result = visionmlp.train(data, tmp_path / "run", **TINY, recipe="caterpillar", time="23s", batch_size=8)
    history = history_of(result.run)
    assert [row["epoch"] for row in history] == ["1", "2", "3", "4", "4.6"]
    assert float(history[0]["lr"]) > 9e-4
    assert float(history[-1]["lr"]) < 2e-5


def test_several_sizes_one_a_step(tmp_path, data, monkeypatch):
    sizes, accumulate = {}, TrainState.accumulate

    def noting(state, micro_batch, images, *rest):
        sizes.setdefault(micro_batch.draws.step, set()).add(tuple(images.shape[-2:]))
        return accumulate(state, micro_batch, images, *rest)

    monkeypatch.setattr(TrainState, "accumulate", noting)
    settings = {"epochs": 3, "batch_size": 8, "micro_batch_size": 4, "img_size": "8x16", "train_sizes": "6,8,11"}
    visionmlp.train(data, tmp_path / "run", **TINY_MEDMLP, **settings)
    assert all(len(in_step) == 1 for in_step in sizes.values())
    assert set.union(*sizes.values()) == {(6, 12), (8, 16), (11, 22)}


def test_init_moves_a_model_to_new_data_and_the_head_can_learn_alone(tmp_path, data, cli):
    start = visionmlp.train(data, tmp_path / "start", **TINY, epochs=1)
    new = write_npz(tmp_path / "new.npz", side=12, channels=3, classes=3)
    flags = ["--data", new, "--init", start.run, "--epochs", 2]
    moved = cli("train", *flags, "--out", tmp_path / "moved", "--img-size", 12, "--channels", 3)
    assert "resampled" in moved.err.lower()
    assert visionmlp.load(tmp_path / "moved").model(torch.zeros(1, 3, 12, 12)).shape == (1, 3)

    assert cli("train", *flags, "--out", tmp_path / "head", "--fine-tune", "head").status == 0
    before, after = (visionmlp.load(run).model.state_dict() for run in (start, tmp_path / "head"))
    assert {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])} == {"head"}


def test_ablations_from_a_recipe_and_from_flags_add_up(tmp_path, data, cli):
    (tmp_path / "mine.yaml").write_text("extends: fast\nepochs: 1\nmodel_args: {shift: 2, padding: circular}\n")
    flags = ["--recipe", tmp_path / "mine.yaml", "--model-args", "width=8", "padding=replicate"]
    assert cli("train", "--data", data, "--out", tmp_path / "run", *flags).status == 0
    arguments = spec_of(visionmlp.load(tmp_path / "run").model).arguments
    assert (arguments["shift"], arguments["padding"], arguments["widths"][0]) == (2, "replicate", 8)


def test_a_timm_model_trains(tmp_path, data):
    result = visionmlp.train(data, tmp_path / "run", model="test_resnet", recipe="resnet-a2", epochs=1)
    assert type(visionmlp.load(result).model).__name__ == "ResNet"


def test_tensorboard_gets_each_epoch_once(tmp_path, data):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    result = visionmlp.train(data, tmp_path / "run", **TINY, epochs=3, tensorboard=True)
    logged = events.EventAccumulator(str(result.run / "tensorboard")).Reload().Scalars("val_loss")
    assert [event.value for event in logged] == pytest.approx([float(r["val_loss"]) for r in history_of(result.run)])


def test_a_watching_tensorboard_shows_each_epoch_as_it_comes_and_once(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    history = [{"step": step, "loss": 1 / step} for step in (1, 2, 3)]
    watcher = events.EventAccumulator(str(tmp_path))
    log = TensorBoardLog(tmp_path)
    for count in (1, 2, 3):
        if count == 3:  # The run is resumed.
            log = TensorBoardLog(tmp_path)
        log.catch_up(history[:count])
        assert [row.step for row in watcher.Reload().Scalars("loss")] == [1, 2, 3][:count]


def test_a_history_that_is_open_in_excel_does_not_end_the_run(tmp_path, monkeypatch, capsys):
    replace = Path.replace

    def as_windows_does(path, target):
        if Path(target).name == "history.csv":
            raise PermissionError(13, "Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", as_windows_does)
    result = visionmlp.train(write_npz(tmp_path / "a.npz"), tmp_path / "run", epochs=3, **TINY)
    assert capsys.readouterr().err.count("The run goes on") == 1
    assert len((result.run / "history-final.csv").read_text().splitlines()) == 4


def test_arguments_without_a_model_are_for_the_default_model(tmp_path):
    run = visionmlp.train(write_npz(tmp_path / "data.npz"), tmp_path / "run", model_args={"shift": 1}, epochs=1)
    assert visionmlp.load(run).card.architecture == "caterpillar_nano_v2"


@pytest.mark.parametrize("ema_decay", [0, 0.5])
def test_batch_norms_statistics_fit_the_weights_of_a_short_run(tmp_path, data, ema_decay):
    result = visionmlp.train(data, tmp_path / "run", **TINY, epochs=2, ema_decay=ema_decay)
    classifier = visionmlp.load(result)
    images = torch.from_numpy(classifier.preprocessing.normalize(np.load(data)["train_images"][..., None]))
    with torch.no_grad():
        stored, measured = classifier.model.eval()(images), classifier.model.train()(images)
    assert (stored - measured).abs().max() < 0.1 * measured.abs().max()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_trains_where_the_caller_has_gradients_off(tmp_path, data, mode):
    with mode():
        inside = visionmlp.train(data, tmp_path / "inside", **TINY, epochs=1)
        assert not torch.is_grad_enabled()
    assert_same_run(inside.run, visionmlp.train(data, tmp_path / "outside", **TINY, epochs=1).run)
