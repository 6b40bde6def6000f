"""Each sentence of the methods paragraph, in a record of which it is true and in one of which it would be false."""

import html
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from torch import nn

import visionmlp
from tests.inference.helpers import CLASSES, make_model, make_sheet
from tests.training.helpers import TINY_MEDMLP
from visionmlp.evaluation.report.page import render_report
from visionmlp.tasks import Calibration

STORED = Path(__file__).parents[1] / "stored"
NOT_USED = "None of the scored images is on record as used"
YOUDEN = "set for the greatest sensitivity plus specificity"


def methods(model, data, **options):
    scores = visionmlp.evaluate(model, data, **{"resamples": 0} | options).scores
    return html.unescape(re.search(r"<h2>Methods</h2>\s*<p>(.*?)</p>", render_report(scores, None), re.DOTALL)[1])


def check(text, says=(), never=()):
    assert [words for words in says if words not in text] + [words for words in never if words in text] == [], text


def train(data, out, **settings):
    return visionmlp.train(data, out, **{"epochs": 1} | TINY_MEDMLP | settings)


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    splits = ["train"] * 16 + ["val"] * 24 + ["test"] * 8
    return make_sheet(tmp_path_factory.mktemp("methods") / "own", CLASSES * 24, split=splits)


@pytest.fixture(scope="module")
def run(sheet):
    return train(sheet, sheet.parents[1] / "run", epochs=2, sensitivity=0.8)


def test_a_plain_run(run, sheet):
    says = [
        *("a medmlp_nano network", "trained from scratch on 16 images, with 24 others for validation"),
        *("8 further images were set aside", "Training ran for 2 epochs.", "augmented by shifts."),
        *(f"best validation accuracy (epoch {run.epoch})", "was fitted on 24 validation images", NOT_USED),
        *("set for a sensitivity of 80.0% on the validation images", "own (internal; 8 images)"),
    ]
    never = ["ensemble", "mirror", "ONNX", "equally", "frozen", "moving average", "Intercepts", "bootstrap", YOUDEN]
    never += ["frame", "white at", "percentile", "The head had", "Each block", "An image is positive", "made from"]
    check(methods(run, sheet), says, never)


def test_images_that_made_the_model(run, sheet, tmp_path):
    check(methods(run, sheet, split="val"), ["had been used in making the model, so it is no test"], [NOT_USED])
    check(methods(run, sheet, split="all"), ["8 unseen images", "leaves out 40 further images", NOT_USED])
    other = make_sheet(tmp_path / "other", CLASSES * 2, seed=1)
    shared = shutil.copytree(run.run / "model", tmp_path / "shared")
    check(methods(shared, other), ["may have been among"], [NOT_USED, "no test"])
    check(methods(shared, sheet, split="all"), ["was made from own, so it is no test"], [NOT_USED])


def test_the_intervals(run, sheet, tmp_path):
    check(methods(run, sheet, resamples=20), ["20 bootstrap resamples of images, since no patient ids"])
    check(methods(run, sheet, resamples=5), never=["bootstrap"])  # They are too few to give any.
    named = make_sheet(tmp_path / "named", CLASSES * 4, seed=1, patient=list("aabbccdd"))
    check(methods(run, named, resamples=20), ["resamples of patients"], ["resamples of images"])


def test_a_run_that_stopped_and_was_resumed(sheet, tmp_path):
    def stop(metrics):
        if metrics["epoch"] == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):  # No epoch is better than the first, since nothing is learnt.
        train(sheet, tmp_path / "run", epochs=3, lr=1e-30, callback=stop)
    check(methods(tmp_path / "run", sheet), ["Training stopped after epoch 2 of 3."], ["ran for"])
    assert "stopped after epoch 2 of 3" in (tmp_path / "run/model/README.md").read_text()
    assert "training stopped after epoch 2 of 3" in visionmlp.evaluate(tmp_path / "run", sheet, resamples=0).summary()
    visionmlp.train(out=tmp_path / "run", resume=True)
    check(methods(tmp_path / "run", sheet), ["Training ran for 3 epochs."], ["stopped"])


def test_a_stopped_run_of_an_earlier_release(tmp_path):
    run = shutil.copytree(STORED / "run-v1/run", tmp_path / "run")
    sheet = make_sheet(tmp_path / "set", visionmlp.load(run).classes)
    check(methods(run, sheet), ["Training stopped after epoch 1 of"], ["ran for"])
    check(methods(shutil.copytree(run / "model", tmp_path / "shared"), sheet), ["was set to run for"], ["ran for"])


def test_a_time_budget_and_the_last_epoch(sheet, tmp_path):
    settings = {"epochs": None, "time": 0.001, "keep_last": True, "translate": 0, "test_flips": True}
    says = ["ran for 0.001 seconds, which ended at epoch 1.", "kept from the last epoch", "its mirror image"]
    check(methods(train(sheet, tmp_path / "run", **settings), sheet), says, ["best validation", "augmented"])


def test_few_uneven_validation_images(tmp_path):
    labels = ["glaucoma"] * 3 + ["normal"] * 13 + list(CLASSES)
    sheet = make_sheet(tmp_path / "own", labels, split=["train"] * 12 + ["val"] * 4 + ["test"] * 2)
    text = methods(train(sheet, tmp_path / "run", balance=True, select_by="auroc", colour=0.5), sheet)
    says = [
        *("Every class was drawn equally often", "changes of colour", "best validation loss", "No temperature was"),
        *("which are the log frequencies of the classes", "The threshold was not fitted"),
    ]
    check(text, says, ["validation AUROC", "fitted on", YOUDEN])


def test_a_label_whose_threshold_was_not_fitted(tmp_path):
    columns = {"common": np.arange(44) % 2, "rare": np.arange(44) // 42 + (np.arange(44) < 2)}
    sheet = make_sheet(tmp_path / "own", ["x"] * 44, split=["train"] * 16 + ["val"] * 24 + ["test"] * 4, **columns)
    run = train(sheet, tmp_path / "run", label_column=list(columns), sensitivity=0.8)
    check(methods(run, sheet), ["on the validation images for 'common', and not fitted for 'rare'."], ["Each label"])


def test_folds(sheet, tmp_path):
    run = train(sheet, tmp_path / "run", folds=2)
    says = ["ensemble of 2 networks", "in 2 folds of 40 images", "1 epoch in each fold", "40 out-of-fold predictions"]
    check(methods(run, sheet), [*says, "Each fold kept"], ["others for validation", "(epoch", "members keep"])
    page = (run.run / "out-of-fold/report.html").read_text()
    check(page, ["these predictions were also used for any calibration"], [NOT_USED])


@pytest.mark.parametrize(
    ("fine_tune", "says", "never"),
    [
        (
            "probe",
            "linear model was fitted on its features, with every class weighted",
            ["epoch", "augmented", "drawn"],
        ),
        ("head", "Only its head learnt", ["linear model"]),
    ],
)
def test_a_frozen_network(fine_tune, says, never, run, sheet, tmp_path):
    child = visionmlp.train(sheet, tmp_path / "run", init=run, fine_tune=fine_tune, epochs=1, balance=True)
    check(methods(child, sheet), ["trained from another model", says], ["scratch", *never])


def test_a_module_of_the_users(sheet, tmp_path):
    module = nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, 2))
    run = visionmlp.train(sheet, tmp_path / "run", model=module, img_size=16, epochs=1, optimizer="sgd", batch_size=64)
    says = ["a Sequential network with 1,538 parameters", "user's own module", "was SGD", "batches of up to 64"]
    check(methods(run, sheet), says, ["scratch", "custom:"])


def test_an_ensemble_and_a_calibrated_model(run, sheet, tmp_path):
    joined = visionmlp.ensemble([run, make_model(tmp_path / "peer")], tmp_path / "both")
    says = ["nothing was fitted to the ensemble", "threshold is the mean of theirs"]
    check(methods(joined, sheet), says, ["was trained", "set for", "temperature", NOT_USED])
    local = make_sheet(tmp_path / "local", CLASSES * 10, seed=1)
    calibrated = visionmlp.calibrate(run, local, tmp_path / "new", specificity=0.7)
    says = ["then fitted on 20 local images", "a specificity of 70.0% on the local images", "so it is no test"]
    check(methods(calibrated, local), says, ["sensitivity", "temperature", NOT_USED])


def test_an_export_that_predicts_a_number(tmp_path):
    text = methods(STORED / "tasks-v3/number.onnx", make_sheet(tmp_path / "set", [1.5, 2.5, 4.0]))
    check(text, ["ONNX export, in float32", "scaled by the mean", "predicts a number"], ["temperature", "threshold"])


def test_a_file_of_predictions(sheet, tmp_path):
    (tmp_path / "reader.csv").write_text("image,prediction\n46.png,normal\n47.png,normal\n")
    text = methods(None, sheet, predictions=[tmp_path / "reader.csv"])
    check(text, ["nothing is known of how they were made"], ["network", "trained", "fitted", NOT_USED])


IMAGES = {"images": {"train": 9, "val": 3, "test": 0}}
KEPT = IMAGES | {"epoch": 4, "recipe": {"select_by": "auroc"}, "validation": {"auroc": 0.5}}


@pytest.mark.parametrize(
    ("card", "says", "never"),
    [
        ({"imported": {"weights": "ema"}}, ["no record of its training"], ["was trained", "was fitted on", "kept"]),
        ({"training": IMAGES | {"started_from": "pretrained weights"}}, ["from pretrained"], ["scratch", "set aside"]),
        (
            {"training": KEPT | {"weights": "ema"}},
            ["moving average of the weights was kept", "AUROC"],
            ["weights were"],
        ),
        (
            {"training": IMAGES | {"teacher": "another model", "recipe": {"balance": True}}},
            ["the features of another model", "Every source was drawn"],
            ["Every class"],
        ),
        ({"training": IMAGES, "calibration": Calibration(positive_class="normal", threshold=0.3)}, [YOUDEN], []),
        ({"training": IMAGES, "calibration": Calibration(positive_class="normal", threshold=0.5)}, ["left"], [YOUDEN]),
        ({"calibration": Calibration(temperature=2)}, ["Its temperature is fixed"], ["was fitted", "threshold"]),
        (
            {"training": IMAGES | {"folds": 2, "recipe": {"optimizer": "sgd", "time": 60.0}}},
            ["60 seconds over all folds"],
            ["in each fold", "which ended"],
        ),
        (
            {"training": IMAGES | {"recipe": {"optimizer": "sgd", "lr": 0.1, "head_lr": 0.3, "layer_decay": 0.5}}},
            ["rate of up to 0.1", "of its own, of up to 0.3", "at 0.5 times"],
            ["Muon"],
        ),
        (
            {"calibration": Calibration(2, intercepts=(0, -1), validation_images=30)},
            ["a multiple, fitted with it, of the log frequencies"],
            ["which are the log", "odds of the labels"],
        ),
    ],
    ids=[
        "imported",
        "pretrained",
        "average",
        "taught",
        "threshold",
        "no threshold",
        "temperature",
        "time",
        "rates",
        "fit",
    ],
)
def test_other_records(card, says, never, sheet, tmp_path):
    check(methods(make_model(tmp_path / "net", **card), sheet), says, never)


@pytest.mark.parametrize(
    ("thresholds", "says", "never"),
    [((0.5, 0.5), "No label's threshold was fitted", "Each label"), ((0.3, 0.6), "Each label's", "not fitted")],
)
def test_the_thresholds_of_several_labels(thresholds, says, never, tmp_path):
    model = make_model(
        tmp_path / "net", training=IMAGES, calibration=Calibration(task="multilabel", thresholds=thresholds)
    )
    check(methods(model, make_sheet(tmp_path / "set", [*CLASSES, "|".join(CLASSES)])), [says], [never])


def test_several_positive_classes(tmp_path):
    sheet = make_sheet(tmp_path / "set", list("012012"))
    rule = Calibration(positive_classes=("1", "2"), threshold=0.3)
    by_sum, by_class = "the summed probability of 1 or 2 is at least", "if its prediction is 1 or 2"
    check(methods(make_model(tmp_path / "net", "012", calibration=rule), sheet), [f"{by_sum} 0.3"], [by_class])
    check(
        methods(tmp_path / "net", sheet, positive_class=["0", "1"]),
        ["An image is positive"],
        ["0 or 1 is at least 0.3"],
    )


INPUTS = {
    "padded": {"resize": "pad"},
    "cropped at the centre": {"resize": "crop"},
    "trimmed": {"resize": "trim"},
    "their own mean": {"standardize": "image"},
    "histogram-equalised": {"standardize": "histogram"},
    "in the window 0 to 9": {"high_depth": "0:9"},
    "as they are": {"high_depth": "as-is"},
    "3 bands (it uses 3, 2, 1)": {"source_bands": 3, "bands": (3, 2, 1)},
}


def test_the_input_is_told_as_it_is_and_as_no_other(tmp_path):
    sheet, plain = make_sheet(tmp_path / "set", CLASSES), visionmlp.load(make_model(tmp_path / "net"))
    for words, steps in INPUTS.items():
        card = plain.card.model_copy(update={"preprocessing": replace(plain.preprocessing, **steps)})
        text = methods(replace(plain, card=card), sheet)
        check(text, [words, f"visionmlp {visionmlp.__version__}."], INPUTS.keys() - {words})
        assert ("by fixed values" in text) == ("standardize" not in steps)


def test_another_size(run, sheet):
    check(methods(run, sheet, img_size=24), ["resized to 24×24 px", "and run at 24×24"])
    check(methods(run, sheet), never=["run at"])


def test_a_stored_scale_and_frame(tmp_path):
    images = np.random.default_rng(0).integers(100, 4000, (20, 16, 16), np.uint16)
    data = (images, list(CLASSES * 10))
    says = ["grey images (frame 1 of a file with several)", "to white at"]
    check(methods(train(data, tmp_path / "run", frame=1), data), says, ["colour", "in the window"])


def test_too_few_cases_are_said_in_place_of_an_interval(tmp_path):
    result = visionmlp.evaluate(make_model(tmp_path / "net"), make_sheet(tmp_path / "set", CLASSES * 2), resamples=30)
    assert result.scores.to_dict()["sets"][0]["metrics"]["brier"]["too_few_cases"] is True
    assert "<small>too few cases</small>" in render_report(result.scores, None)
