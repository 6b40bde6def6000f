from pathlib import Path

import numpy as np
import pytest
import tifffile

import visionmlp
from tests.inference.helpers import noise, read_rows, stripes
from tests.serving.helpers import png, running

HOSTILE = '=cmd|"<img src=x onerror=alert(1)>",' + "W" * 150 + "\u202egnp.png"


@pytest.fixture(params=[1366, 768], ids=["laptop", "tablet"])
def page(request, browser, server):
    """With its own policy against scripts off, so that escaping alone is tested. It must ask no other server."""
    context = browser.new_context(bypass_csp=request.param == 768, viewport={"width": request.param, "height": 900})
    context.set_default_timeout(120_000)
    opened, events = context.new_page(), []
    opened.on(
        "request", lambda r: None if r.url.startswith((server.address, "data:", "blob:")) else events.append(r.url)
    )
    opened.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
    opened.on("pageerror", lambda error: events.append(error.message))
    opened.on("console", lambda message: events.append(message.text))
    opened.goto(server.address)
    yield opened
    assert opened.evaluate("document.documentElement.scrollWidth") <= request.param
    assert events == []
    context.close()


def drop(page, paths):
    """As the desktop does it, so that a folder arrives as a folder."""
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 300, "y": 300, "data": data})


def saved(page):
    page.get_by_text("Done:").wait_for()
    with page.expect_download() as download:
        page.get_by_text("Save as CSV").click()
    return read_rows(download.value.path().read_text("utf-8-sig"))


def test_a_mixed_drop_gives_a_row_for_each_file_that_can_be_sorted_and_saved(page, model, tmp_path):
    examples = pytest.importorskip("pydicom.examples")
    (tmp_path / "ward/left").mkdir(parents=True)
    contents = {HOSTILE: png(noise(0)), "ward/left/eye.png": png(noise(1)), "ward/stripes.png": png(stripes())}
    for name, content in (contents | {"ward/cut.png": png(noise(3))[:99], "ward/.DS_Store": b"x"}).items():
        (tmp_path / name).write_bytes(content)
    examples.ct.save_as(tmp_path / "ward/IM0001")
    assert "not a medical device" in page.inner_text("header")
    assert "the class with the largest probability" in page.inner_text("header")
    drop(page, [tmp_path / HOSTILE, tmp_path / "ward"])
    rows = {row["id"].removeprefix("'"): row for row in saved(page)}
    assert set(rows) == {*contents, "ward/cut.png", "ward/IM0001"}
    assert rows[HOSTILE]["id"].startswith("'=")
    assert (rows["ward/cut.png"]["prediction"], "cut short" in rows.pop("ward/cut.png")["error"]) == ("", True)
    for name, row in rows.items():
        (expected,) = visionmlp.predict(model, tmp_path / name)
        assert float(row["p_normal"]) == pytest.approx(expected.probabilities["normal"], abs=1e-5)
        assert (row["prediction"], row["unfamiliar"]) == (expected.prediction, str(int(expected.unfamiliar)))
    assert "Unfamiliar" in page.locator("tr", has_text="stripes.png").inner_text()
    assert page.locator("img, [onerror], td b, th b").count() == 0
    for is_descending in (False, True):
        page.get_by_role("button", name="Probability of normal").click()
        expected = sorted((row["p_normal"] for row in rows.values()), key=float, reverse=is_descending)
        assert [row["p_normal"] for row in saved(page)] == [*expected, ""]


def test_500_files_show_their_progress(page, model, tmp_path):
    for number in range(500):
        (tmp_path / f"{number}.png").write_bytes(png(noise(number)))
    page.evaluate(
        """const bar = document.querySelector("progress"); window.steps = new Set();
        new MutationObserver(() => bar.hidden || steps.add(bar.value)).observe(bar, {attributes: true})"""
    )
    page.set_input_files("#folder", tmp_path)
    rows = saved(page)
    assert page.evaluate("steps.size") >= 25
    assert page.locator("tbody tr").count() == 500
    expected = [one.probabilities["normal"] for one in visionmlp.predict(model, list(map(noise, range(500))))]
    assert [float(row["p_normal"]) for row in rows] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["labels-run", "number.onnx"])
def test_several_labels_of_a_picture_with_bands_and_a_number(browser, tmp_path, name):
    stored = Path(__file__).parents[1] / "stored" / "tasks-v3"
    values = np.load(stored / ("colour.npz" if name == "number.onnx" else "labels.npz"))["images"][0]
    kind = "rgb" if values.shape[2] == 3 else "minisblack"
    tifffile.imwrite(tmp_path / "a.tif", values, photometric=kind, planarconfig="contig")
    (expected,) = visionmlp.predict(stored / name, tmp_path / "a.tif")
    with running(stored / name, tmp_path) as server, browser.new_context() as context:
        page = context.new_page()
        page.goto(server.address)
        drop(page, [tmp_path / "a.tif"])
        (row,) = saved(page)
        shown = page.locator("tbody td").nth(1).inner_text()
    if name == "number.onnx":
        assert [float(row["prediction"]), float(shown)] == pytest.approx([expected.prediction] * 2, rel=1e-3)
    else:
        assert (row["prediction"], shown) == (expected.prediction, expected.prediction or "(no label)")
        assert float(row["p_1"]) == pytest.approx(expected.probabilities["1"], abs=1e-5)
