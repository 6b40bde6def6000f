import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

import visionmlp
from tests.inference.helpers import make_checking_model, make_model, noise, read_rows, stripes
from tests.serving.helpers import png, running_here
from visionmlp.tasks.calibration import Calibration, PatientRule

HOSTILE = '=cmd|"<img src=x onerror=alert(1)>",' + "W" * 150 + "\u202egnp.png"
PHONE, LAPTOP = 390, 1366


@pytest.fixture(scope="module")
def port(model):
    with running_here(model) as port:
        yield port


@pytest.fixture
def open_page(browser):
    """On a phone its own policy against scripts is off, so that escaping alone is tested.

    The page must ask no other server, cause no error, and fit the screen.
    """
    pages, events = [], []

    def open_at(port, width=LAPTOP):
        page = browser.new_page(bypass_csp=width == PHONE, viewport={"width": width, "height": 900})
        pages.append(page)
        own = (f"http://127.0.0.1:{port}/", "data:", "blob:")
        page.set_default_timeout(120_000)
        page.on("request", lambda request: request.url.startswith(own) or events.append(request.url))
        page.on("dialog", lambda dialog: dialog.type == "alert" and (events.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: events.append(error.message))
        page.on("console", lambda message: message.text.startswith("Failed to load") or events.append(message.text))
        page.goto(own[0])
        return page

    yield open_at
    for page in pages:
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.close()
    assert events == []


def pictures(folder, count, first_seed=0):
    folder.mkdir()
    for number in range(count):
        (folder / f"{number}.png").write_bytes(png(noise(first_seed + number)))
    return folder


def drop(page, paths):
    """As the desktop does it, so that a folder arrives as a folder."""
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 300, "y": 300, "data": data})


def saved(page, status):
    page.get_by_role("status").get_by_text(status).wait_for()
    with page.expect_download() as download:
        page.get_by_text("Save as CSV").click()
    return read_rows(download.value.path().read_text("utf-8-sig"))


@pytest.mark.parametrize("width", [LAPTOP, PHONE])
def test_a_mixed_drop_gives_a_row_for_each_file_that_can_be_sorted_and_saved(width, open_page, port, model, tmp_path):
    page = open_page(port, width)
    examples = pytest.importorskip("pydicom.examples")
    (tmp_path / "ward/left").mkdir(parents=True)
    contents = {HOSTILE: png(noise(0)), "ward/left/eye.png": png(noise(1)), "ward/stripes.png": png(stripes())}
    for name, content in (contents | {"ward/cut.png": png(noise(3))[:99], "ward/.DS_Store": b"x"}).items():
        (tmp_path / name).write_bytes(content)
    examples.ct.save_as(tmp_path / "ward/IM0001")
    assert "not a medical device" in page.inner_text("header")
    assert "the class with the largest probability" in page.inner_text("header")
    drop(page, [tmp_path / HOSTILE, tmp_path / "ward"])
    rows = {row["id"].removeprefix("'"): row for row in saved(page, "Done: 5")}
    assert set(rows) == {*contents, "ward/cut.png", "ward/IM0001"}
    assert rows[HOSTILE]["id"].startswith("'=")
    assert (rows["ward/cut.png"]["prediction"], "cut short" in rows.pop("ward/cut.png")["error"]) == ("", True)
    for name, row in rows.items():
        (expected,) = visionmlp.predict(model, tmp_path / name)
        assert float(row["p_normal"]) == pytest.approx(expected.probabilities["normal"], abs=1e-5)
        assert (row["prediction"], row["unfamiliar"]) == (expected.prediction, str(int(expected.unfamiliar)))
    assert "Unfamiliar" in page.locator("tr", has_text="stripes.png").locator(".prediction").inner_text()
    assert page.locator("[onerror], td b b, td p b, th b").count() == 0
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
    for is_descending in (False, True):
        page.get_by_role("button", name="Probability").click()
        expected = sorted(map(likeliest, rows.values()), reverse=is_descending)
        assert [likeliest(row) for row in saved(page, "Done: 5")] == [*expected, 0]
    page.get_by_label("Only the rows with a warning").check()
    assert page.locator("tbody tr:visible").count() == 1 + sum(row["unfamiliar"] == "1" for row in rows.values())


def likeliest(row):
    return max(float(value or 0) for name, value in row.items() if name.startswith("p_"))


def test_many_files_show_their_progress_and_stay_sorted_under_their_headings(open_page, port, model, tmp_path):
    page = open_page(port)
    drop(page, [pictures(tmp_path / "first", 1, 900)])
    page.get_by_role("button", name="Probability").click()
    page.evaluate(
        """const bar = document.querySelector("progress"); window.steps = new Map();
        const percent = gauge => parseFloat(gauge.style.getPropertyValue("--probability"));
        const shown = () => [...document.querySelectorAll(".gauge")].map(percent);
        new MutationObserver(() => bar.hidden || steps.set(bar.value, shown())).observe(bar, {attributes: true})"""
    )
    page.set_input_files("#folder", pictures(tmp_path / "many", 120))
    rows = {row["id"]: float(row["p_normal"]) for row in saved(page, "Done: 121")}
    steps = page.evaluate("[...steps.values()]")
    assert len(steps) >= 12 and all(step == sorted(step) for step in steps) and min(steps[-1]) >= 50
    expected = [one.probabilities["normal"] for one in visionmlp.predict(model, list(map(noise, range(120))))]
    assert [rows[f"many/{number}.png"] for number in range(120)] == pytest.approx(expected, abs=1e-4)
    page.locator("tbody tr").last.scroll_into_view_if_needed()
    assert page.locator("thead").bounding_box()["y"] == pytest.approx(0, abs=1)


def test_the_owners_words_head_the_page_and_a_row_explains_its_answer(open_page, tmp_path):
    words = {"title": "<u>Optic discs", "instructions": "Crop to the <u>disc."}
    rule = Calibration(positive_class="glaucoma", threshold=0.278, intercepts=(1.162, 0))
    model = make_model(tmp_path / "net", always="normal", calibration=rule, patient_rule=PatientRule(), **words)
    with running_here(model) as port:
        page = open_page(port, PHONE)
        drop(page, [pictures(tmp_path / "eyes", 1)])
        shown = page.locator("tbody tr").inner_text()
    assert [page.title(), page.inner_text("h1"), page.inner_text(".instructions")] == [words["title"], *words.values()]
    assert "glaucoma 30.2%, above the threshold of 27.8%" in shown
    assert "normal" not in shown
    assert "no row is a decision on a patient" in page.inner_text("header")


def test_files_of_one_name_are_told_apart_and_the_same_file_gets_one_row(open_page, port, tmp_path):
    paths = [tmp_path / patient / "left.tif" for patient in "abc"]
    for seed, path in enumerate(paths):
        path.parent.mkdir()
        tifffile.imwrite(path, noise(seed))
        os.utime(path, (0, 0))  # Only their content differs.
    page = open_page(port)
    page.set_input_files("#files", paths[:1])
    page.get_by_text("Done: 1").wait_for()
    page.set_input_files("#files", paths)
    rows = saved(page, "Done: 3")
    assert [(row["id"], row["batch"]) for row in rows] == [("left.tif", batch) for batch in "123"]
    assert page.locator("td.batch").all_inner_texts() == list("123")
    assert len(set(page.evaluate("[...document.images].map(image => image.src)"))) == 3
    assert "not added again: 1 file" in page.get_by_role("alert").inner_text()


@pytest.mark.parametrize("width", [PHONE, LAPTOP])
def test_warnings_are_on_the_screen_with_14_labels(width, open_page, tmp_path):
    labels = [f"Pneumoperitoneum_of_grade_{number}" for number in range(14)]
    rule = Calibration(task="multilabel", thresholds=(0.3,) * 14)
    (tmp_path / "a.png").write_bytes(png(stripes()))
    (tmp_path / "b.txt").write_text("A note")
    with running_here(make_checking_model(tmp_path / "net", labels, calibration=rule)) as port:
        page = open_page(port, width)
        drop(page, [tmp_path / "a.png", tmp_path / "b.txt"])
        found = saved(page, "Done: 2")[0]["prediction"].split("|")
    for words in ("Unfamiliar: do not rely on it", "not a picture"):
        box = page.get_by_text(words).bounding_box()
        assert box["width"] > 200 and box["x"] + box["width"] <= width
    assert sorted(page.locator("td.probability bdi").all_inner_texts()) == sorted(found)
    page.get_by_text("All probabilities").click()
    page.locator("td details p").nth(13).wait_for()


def test_after_a_restart_the_same_model_goes_on_and_another_is_not_mixed_in(open_page, tmp_path):
    first, other = (make_model(tmp_path / f"net{seed}", seed=seed) for seed in (0, 1))  # Their cards are the same.
    with running_here(first) as port:
        page = open_page(port)
    drop(page, [pictures(tmp_path / "a", 2)])
    page.get_by_text("The server cannot be reached").wait_for()
    with running_here(first, port):
        page.get_by_role("button", name="Retry").click()
        page.get_by_text("Done: 2").wait_for()
    with running_here(other, port):
        drop(page, [pictures(tmp_path / "b", 1)])
        page.get_by_text("The model has changed").wait_for()
    assert [row["error"] for row in saved(page, "1 not sent")] == ["", "", "Not sent."]


@pytest.mark.parametrize("is_dropped_again", [False, True])
def test_what_a_broken_connection_left_unsent_is_named_and_sent_once(is_dropped_again, open_page, port, tmp_path):
    page, folder = open_page(port), pictures(tmp_path / "a", 25)
    page.route("**/predict", lambda route: route.abort())
    page.route("**/predict", lambda route: route.continue_(), times=1)
    drop(page, [folder])
    page.get_by_text("Stopped: 10 of 25 files. 15 not sent.").wait_for()
    assert set(page.locator("#unsent li").all_text_contents()) == {f"Batch 1: a/{row}.png" for row in range(10, 25)}
    page.unroute("**/predict")
    if is_dropped_again:
        drop(page, [folder])
    else:
        page.get_by_role("button", name="Retry").click()
    rows = saved(page, "Done: 25")
    assert (len(rows), len({row["id"] for row in rows if row["prediction"]})) == (25, 25)


def test_a_silent_server_can_be_stopped_and_has_a_time_limit(open_page, port, tmp_path):
    page, held = open_page(port), []
    page.clock.install()
    page.route("**/predict", lambda route: held.append(route))
    drop(page, [pictures(tmp_path / "wrong", 12)])
    assert {row["error"] for row in saved(page, "Working: 0 of 12")} == {"Not sent."}
    page.get_by_role("button", name="Stop").click()
    page.get_by_text("12 not sent").wait_for()
    with page.expect_request("**/predict"):
        page.get_by_role("button", name="Retry").click()
    page.clock.fast_forward(61_000)
    page.get_by_text("took too long").wait_for()
    for route in held:
        route.abort()
    page.unroute("**/predict")
    page.get_by_role("button", name="Leave them out").click()
    drop(page, [pictures(tmp_path / "right", 1)])
    assert [row["id"] for row in saved(page, "Done: 1")] == ["right/0.png"]


def test_a_file_that_was_moved_spoils_no_other(open_page, port, tmp_path):
    page, folder = open_page(port), pictures(tmp_path / "a", 3)
    page.route("**/predict", lambda route: route.abort())
    drop(page, [folder])
    page.get_by_text("3 not sent").wait_for()
    page.unroute("**/predict")
    shutil.move(folder / "1.png", tmp_path)
    page.get_by_role("button", name="Retry").click()
    assert ["moved" in row["error"] for row in saved(page, "Done: 3")] == [False, True, False]


def test_an_empty_folder_gets_a_message_and_clear_asks_even_after_save(open_page, port, tmp_path):
    page = open_page(port)
    drop(page, [pictures(tmp_path / "empty", 0)])
    page.get_by_text("There are no files").wait_for()
    drop(page, [pictures(tmp_path / "a", 1)])
    saved(page, "Done: 1")
    for answer, left in (("dismiss", 1), ("accept", 0)):
        page.once("dialog", lambda dialog, answer=answer: getattr(dialog, answer)())
        page.get_by_role("button", name="Clear").click()
        assert page.locator("tbody tr").count() == left


def test_unreadable_files_are_explained_without_a_programmers_words(open_page, port, tmp_path):
    pytest.importorskip("pydicom.examples").ct.save_as(tmp_path / "cut.dcm")
    tifffile.imwrite(
        tmp_path / "bands.tif", np.ones((5, 8, 8), "u1"), photometric="minisblack", planarconfig="separate"
    )
    (tmp_path / "cut.dcm").write_bytes((tmp_path / "cut.dcm").read_bytes()[:20_000])
    (tmp_path / "note.txt").write_text("A note")
    (tmp_path / "photo.heic").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    page = open_page(port)
    drop(page, tmp_path.iterdir())
    assert [row["error"] for row in saved(page, "Done: 4")] == [
        "This file cannot be used: it has 5 bands, and the model takes pictures of 1 or 3. Give another, or ask "
        "whoever runs this page.",
        "This file is damaged or cut short. Copy or export it again.",
        "This file is not a picture that can be opened. Give a JPEG, PNG, TIFF or DICOM file.",
        "This photo is in the iPhone's format, HEIC, which cannot be opened here. Export it as JPEG.",
    ]


@pytest.mark.parametrize("name", ["labels-run", "number.onnx"])
def test_several_labels_of_a_picture_with_bands_and_a_number(open_page, tmp_path, name):
    stored = Path(__file__).parents[1] / "stored" / "tasks-v3"
    values = np.load(stored / ("colour.npz" if name == "number.onnx" else "labels.npz"))["images"][0]
    kind = "rgb" if values.shape[2] == 3 else "minisblack"
    tifffile.imwrite(tmp_path / "a.tif", values, photometric=kind, planarconfig="contig")
    (expected,) = visionmlp.predict(stored / name, tmp_path / "a.tif")
    with running_here(stored / name) as port:
        page = open_page(port)
        drop(page, [tmp_path / "a.tif"])
        (row,) = saved(page, "Done: 1")
    shown = page.inner_text("td.prediction b")
    assert page.evaluate("document.images[0].naturalWidth") == values.shape[1]
    if name == "number.onnx":
        assert [float(row["prediction"]), float(shown)] == pytest.approx([expected.prediction] * 2, rel=1e-3)
    else:
        assert (row["prediction"], shown) == (expected.prediction, expected.prediction or "(no label)")
        assert float(row["p_1"]) == pytest.approx(expected.probabilities["1"], abs=1e-5)
