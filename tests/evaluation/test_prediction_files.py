import shutil

import numpy as np
import openpyxl
import pytest
from sklearn.metrics import roc_auc_score

import visionmlp
from tests.inference.helpers import CLASSES, make_model, make_sheet

LABELS = CLASSES * 10
READING = ["normal"] * 4 + list(LABELS[4:])  # It misses 2 of the 10 with glaucoma.
LINES = [f"{row}.png,{name}" for row, name in enumerate(READING)]


@pytest.fixture
def sheet(tmp_path):
    return make_sheet(tmp_path / "set", LABELS)


def scored(sheet, text, encoding="utf-8", **settings):
    (file := sheet.parent.with_name("reader.csv")).write_text(text, encoding)
    return visionmlp.evaluate(data=sheet, predictions=file, resamples=0, **settings).scores.sets[0]


@pytest.mark.parametrize("given", [".", "new.csv"])
def test_our_own_output_scores_as_the_model_does(given, sheet, tmp_path, cli):
    model = make_model(tmp_path / "net")
    sheet.with_name("new.csv").write_text("\n".join(["image,reading,ID", *(f"{line},7" for line in LINES)]))
    (tmp_path / "ours.csv").write_text(cli("predict", model, sheet.parent / given).out)
    result = visionmlp.evaluate(model, sheet, predictions=tmp_path / "ours.csv", resamples=50)
    for name, score in result.scores.comparisons[0].metrics.items():
        assert score.value == pytest.approx(0, abs=1e-6), name


@pytest.mark.parametrize("has_model", [True, False])
def test_a_reading_is_scored_by_its_decisions_alone(has_model, sheet, tmp_path, cli):
    (tmp_path / "reader.csv").write_text("\n".join(["image,prediction", *LINES[:18], "18.png,"]))
    models = [make_model(tmp_path / "net", always="glaucoma")] * has_model
    outcome = cli(
        "evaluate", *models, "--data", sheet, "--predictions", tmp_path / "reader.csv", "--out", tmp_path / "out"
    )
    assert "AUROC              undefined (the file holds no scores)" in outcome.out
    assert "Sensitivity        77.8%" in outcome.out
    assert "2 images of the source could not be scored" in outcome.out
    assert ("(18 images, paired)" in outcome.out and "Specificity        +100.0 points (" in outcome.out) == has_model
    assert "These predictions found 7 of the 9" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("\r\n".join(["File Name;Reading", *(line.replace(",", ";").upper() for line in LINES[::-1])]), "utf-8-sig"),
        ("\n".join(["id\tlabel", *(line.replace(".png,", "\t") for line in LINES)]), "utf-16"),
        (
            "\n".join(
                ["Reader: Dr. Müller", "path,prediction", *(f"C:\\scans\\{line}" for line in LINES), ",", LINES[0]]
            ),
            "cp1252",
        ),
    ],
)
def test_a_file_as_people_save_it_reads_alike(text, encoding, sheet):
    one = scored(sheet, text, encoding)
    assert (one.count, one.metrics["sensitivity"].value, one.metrics["specificity"].value) == (20, 0.8, 1)


def test_a_workbook_with_the_sites_own_words(sheet, tmp_path):
    book = openpyxl.Workbook()
    for row in [
        ("image", "prediction"),
        *((f"{row}.png", int(name == "glaucoma")) for row, name in enumerate(READING)),
    ]:
        book.active.append(row)
    book.save(tmp_path / "reader.xlsx")
    result = visionmlp.evaluate(
        data=sheet, predictions=tmp_path / "reader.xlsx", label_map={1: "glaucoma", 0: "normal"}
    )
    assert result.scores.sets[0].metrics["sensitivity"].value == 0.8


@pytest.mark.parametrize(("scale", "form"), [(1, "{:.3f}"), (100, "{:.1f}%"), (50, "{:.2f}")])
def test_scores_rank_on_any_scale_and_are_probabilities_between_0_and_1(scale, form, sheet, tmp_path):
    scores = np.random.default_rng(0).random(20).round(3)
    lines = [f"{row}.png;{form.format(scale * score).replace('.', ',')}" for row, score in enumerate(scores)]
    metrics = scored(sheet, "\n".join(["image;score", *lines]), out=tmp_path / "out").metrics
    truth = np.array(LABELS) == "glaucoma"
    assert metrics["auroc"].value == pytest.approx(roc_auc_score(truth, scores))
    assert metrics["brier"].value == (None if scale == 50 else pytest.approx(np.mean((scores - truth) ** 2)))
    assert (metrics["accuracy"].value is None) == (scale == 50)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("image,prediction\n0.png,unsure", "row 2: the prediction 'unsure' is not one of"),
        ("image,prediction\n0.png,normal\n0.png,glaucoma", "another prediction in an earlier row"),
        ("image,p_glaucoma,p_normal\n0.png,0.9,0.9", "add up to 1"),
        ("image,score\n0.png,high", "not a number"),
        ("image,p_cat\n0.png,0.1", "needs 'p_glaucoma', 'p_normal'"),
        ("image,label,dr_smith\n0.png,normal,glaucoma", "needs a column `prediction`"),
        ("image,prediction,probability\n0.png,normal,0.9\n1.png,glaucoma,0.8", "seem to be the confidence"),
        ("image,remark\n0.png,fine", "needs a column `prediction`"),
        ("image,prediction\nother.png,normal", "should hold names such as '0.png'"),
        ("who,prediction\n0.png,normal", "needs one column named `image`"),
    ],
)
def test_a_faulty_file_gets_its_cause(text, words, sheet):
    with pytest.raises(visionmlp.UserError, match=words):
        scored(sheet, text)


def test_a_name_that_fits_two_images_is_refused(tmp_path):
    for seed, name in enumerate(CLASSES):
        make_sheet(tmp_path / "set" / name, [name] * 2, seed=seed).unlink()
    (tmp_path / "reader.csv").write_text("image,prediction\nnormal/0.png,normal\n1.png,normal")
    with pytest.raises(visionmlp.UserError, match=r"1 problem:\n  row 3: '1\.png' fits several images"):
        visionmlp.evaluate(data=tmp_path / "set", predictions=tmp_path / "reader.csv")


def test_a_row_of_another_folder_is_not_taken_for_an_image_of_this_one(sheet):
    lines = [
        f"{folder}/{row}.png,{name}"
        for row in range(20)
        for folder, name in (("train", "normal"), ("set", LABELS[row]))
    ]
    assert scored(sheet, "\n".join(["image,prediction", *lines])).metrics["accuracy"].value == 1


def test_another_sets_predictions_are_not_matched_by_their_file_names(sheet, tmp_path):
    def naming(folder, lines):
        return "\n".join(["image,prediction", *(f"{folder}/{line}" for line in lines)])

    other = make_sheet(tmp_path / "other", LABELS, seed=9).parent
    for text in (naming(other, LINES), naming("absent", LINES[:15]), naming("absent", [*LINES, "20.png,normal"])):
        with pytest.raises(visionmlp.UserError, match="remove the folders from its names"):
            scored(sheet, text)
    assert scored(sheet, naming(shutil.copytree(sheet.parent, tmp_path / "copy"), LINES[:15])).count == 15


def test_missing_cells_exclude_their_image_and_an_empty_column_is_passed_over(sheet):
    one = scored(sheet, "image,prediction,score\n0.png,,0.9\n1.png,,NA\n3.png,,0.2")
    assert (one.count, len(one.excluded), one.metrics["auroc"].value) == (2, 18, 1)


@pytest.mark.parametrize(("grades", "label_map"), [("01234", {3: 2, 4: 2}), ("12345", {1: 0, 2: 1, 3: 2, 4: 3, 5: 4})])
def test_a_readers_words_are_mapped_as_the_labels_are(grades, label_map, tmp_path):
    sheet, model = make_sheet(tmp_path / "set", grades * 2), make_model(tmp_path / "net", "01234")
    result = visionmlp.evaluate(model, sheet, predictions=sheet, label_map=label_map, resamples=0)
    assert result.scores.sets[1].metrics["accuracy"].value == 1


@pytest.mark.parametrize("operating_point", [0.9, None])
def test_a_threshold_on_grades_holds_in_its_output_and_under_a_merging_map(operating_point, tmp_path, cli):
    sheet = make_sheet(tmp_path / "set", "01234" * 10)
    model = visionmlp.calibrate(
        make_model(tmp_path / "net", "01234"),
        sheet,
        tmp_path / "new",
        sensitivity=operating_point,
        positive_class=[2, 3, 4],
    )
    (file := tmp_path / "ours.csv").write_text(cli("predict", model.path, sheet.parent).out)
    merged = {"label_map": {3: 2, 4: 2}, "positive_class": 2}
    rates = set()
    for models, settings in ((model, {}), (model, merged), (None, merged)):
        for one in visionmlp.evaluate(models, sheet, predictions=file, resamples=0, **settings).scores.sets:
            rates.add((one.metrics["sensitivity"].value, one.metrics["specificity"].value))
    assert len(rates) == 1
