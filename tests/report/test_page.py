import csv
import re
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest

import visionmlp
from tests.inference.helpers import CLASSES, make_model, make_run, make_sheet, noise
from visionmlp.core.files import write_csv
from visionmlp.tasks.calibration import Calibration, PatientRule

HOSTILE = (
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(2)>',
    "</style></title></svg><u>{{ 7*7 }}",
    "=1+1 &amp; $x^$ ' %s",
    "\u202eمريض 正常",
    "W" * 300,
)
A4_TEXT_WIDTH = 688  # px, inside the page's margins
# The words, of up to 20 letters, that stand on two lines.
BROKEN_WORDS = r"""() => {
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range(), broken = [];
  while (texts.nextNode()) {
    if (!texts.currentNode.parentNode.closest("table")) continue;
    for (const word of texts.currentNode.data.matchAll(/\b[A-Za-z]{2,20}\b/g)) {
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map(box => box.top)).size > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""
HIDDEN_CELLS = """[...document.querySelectorAll("td, th")].filter(
  cell => cell.getBoundingClientRect().right > innerWidth || cell.scrollWidth > cell.clientWidth + 1
).map(cell => cell.textContent)"""
# Columns are broken by the same rules as pages, and a script can see in which one each thing has landed.
TORN_APART = """([width, height]) => {
  document.body.style.cssText = `width: ${width}px; height: ${height}px; columns: 1; column-gap: 0; column-fill: auto`;
  const page = element => Math.floor((element.getClientRects()[0].left + 1) / width);
  const pairs = [];
  for (const one of document.querySelectorAll("h2, h3, h4")) pairs.push([one, one.nextElementSibling]);
  for (const one of document.querySelectorAll("caption")) pairs.push([one, one.parentNode.querySelector("tbody td")]);
  for (const one of document.querySelectorAll("tr.kind")) pairs.push([one, one.nextElementSibling]);
  for (const one of document.querySelectorAll("figure")) pairs.push([one.firstElementChild, one.lastElementChild]);
  const torn = pairs.filter(([one, other]) => page(one) !== page(other)).map(([one]) => one.textContent);
  return [page(document.querySelector("footer")), torn];
}"""
SAVED_FIGURE = """() => [...document.querySelectorAll("text")].map(text => {
  const [box, whole] = [text, document.documentElement].map(one => one.getBoundingClientRect());
  return box.left >= whole.left && box.right <= whole.right && box.top >= whole.top ? text.textContent : "CUT OFF";
}).join(" ")"""


def assert_readable(page):
    """On a desk, a phone and paper, nothing sticks out, no picture is broken and no text is tiny."""
    for media, width in (("screen", 1100), ("screen", 390), ("print", A4_TEXT_WIDTH)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, (media, width)
        assert page.evaluate(HIDDEN_CELLS) + page.evaluate(BROKEN_WORDS) == [], (media, width)
    page.emulate_media(media="screen")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    sizes = "[...document.body.querySelectorAll('*')].map(element => parseFloat(getComputedStyle(element).fontSize))"
    assert min(page.evaluate(sizes)) >= 9.5
    page.emulate_media(media="print")


def printed_pages(page):
    return len(re.findall(rb"/Type /Page\b", page.pdf(format="A4")))


def test_two_classes_read_in_order_and_show_the_stored_figures(tmp_path, open_report):
    own = make_sheet(tmp_path / "own", CLASSES * 10)
    sites, patients = ["north"] * 20 + ["south"] * 4, [f"p{row // 4}" for row in range(24)]
    other = make_sheet(tmp_path / "other", [*CLASSES * 10, *["normal"] * 4], seed=1, site=sites, patient=patients)
    results = visionmlp.evaluate(make_run(tmp_path / "run", own), [own, other], tmp_path / "out").scores.to_dict()
    page = open_report(tmp_path / "out")
    assert page.locator("h2").all_inner_texts() == [
        "Summary",
        "The data",
        "Results by set and site",
        "Each set in detail",
        "What was excluded",
        "Methods",
        "How to read this report",
    ]
    assert "Positive class: glaucoma" in page.inner_text("header")
    assert "not a medical device" in page.inner_text("header")
    external = results["sets"][1]
    auroc = external["metrics"]["auroc"]
    shown = page.locator("#results table").first.locator("tbody.external")
    assert shown.locator(".set td").first.inner_text().split() == [
        f"{auroc['value']:.3f}", f"{auroc['low']:.3f}", "to", f"{auroc['high']:.3f}"
    ]  # fmt: skip
    assert shown.locator(".site", has_text="south").locator("td").first.inner_text() == "undefined"
    counts = {(cell["label"], cell["prediction"]): cell["images"] for cell in external["confusion"]}
    cells = [str(counts.get((label, prediction), 0)) for label in CLASSES for prediction in CLASSES]
    assert page.locator("article.external .cell").all_inner_texts() == cells
    assert page.locator("article.external svg.plot").count() == 4
    assert page.locator("article.external .mistakes img").count() <= 6  # one for each patient
    assert_readable(page)
    assert printed_pages(page) <= 6


@pytest.mark.parametrize("classes", [HOSTILE[:2], HOSTILE[4:], HOSTILE], ids=["markup", "long", "all"])
def test_hostile_names_stay_text(classes, tmp_path, open_report):
    details = {"training": {"recipe": {HOSTILE[0]: HOSTILE[1]}}}
    models = [make_model(tmp_path / f"<u>net{seed}", classes, seed=seed, **details) for seed in (0, 1)]
    sheet = make_sheet(tmp_path / "<u>set", classes * 6, site=[*HOSTILE] * len(classes))
    visionmlp.evaluate(models, sheet, tmp_path / "out", resamples=30)
    page = open_report(tmp_path / "out")
    assert page.locator("script, u, [onerror]").count() == 0
    assert page.title() == "Validation report: <u>net0, <u>net1"
    assert set(HOSTILE) <= set(page.locator("bdi").all_text_contents())
    assert "<u>net1 minus <u>net0" in page.inner_text("#comparison")
    assert_readable(page)


def test_a_thousand_classes_stay_a_few_pages(tmp_path, open_report):
    images = np.stack([noise(seed) for seed in range(1000)])
    np.savez(tmp_path / "many.npz", test_images=images, test_labels=np.arange(1000))
    model = make_model(tmp_path / "net", tuple(map(str, range(1000))))
    visionmlp.evaluate(model, tmp_path / "many.npz", tmp_path / "out", resamples=30)
    assert (tmp_path / "out/report.html").stat().st_size < 300_000
    page = open_report(tmp_path / "out")
    assert "1,000 classes" in page.inner_text("header")
    assert "Top-5 accuracy" in page.inner_text("#summary")
    assert (page.locator("tr.class").count(), page.locator("img.map").count()) == (20, 1)
    assert_readable(page)
    assert printed_pages(page) <= 6


def saved_figure(browser, path):
    with browser.new_page() as page:
        page.goto(path.as_uri())
        text = page.evaluate(SAVED_FIGURE)
    assert "CUT OFF" not in text
    return text


SITES = [f"University Hospital of the Northern Region, {town}" for town in ("Lyon", "Haifa")]


@pytest.fixture(scope="module")
def clinics(tmp_path_factory):
    """A model with a threshold at home and at two other sites, with a reader's answers and many subgroups."""
    folder = tmp_path_factory.mktemp("clinics")
    own = make_sheet(folder / "own", CLASSES * 20, site=["home"] * 40)
    wards = [f"ward {row // 2}" for row in range(60)]
    other = make_sheet(folder / "other", CLASSES * 30, seed=1, site=sorted(SITES * 30), ward=wards)
    run = make_run(folder / "run", own, calibration=Calibration(positive_class="glaucoma", threshold=0.278))
    answers = [[f"other/{row}.png", CLASSES[row % 3 % 2]] for row in range(60)]
    write_csv(folder / "reader.csv", [["image", "prediction"], *answers])
    options = {"by": ["site", "ward"], "predictions": folder / "reader.csv", "resamples": 30}
    return folder / "out", visionmlp.evaluate(run, [own, other], folder / "out", **options).scores


def test_the_first_screen_says_how_it_does_there_and_lists_the_contents(clinics, open_report):
    page, (home, there, _) = open_report(clinics[0]), clinics[1].sets
    specificities = [f"{one.metrics['specificity'].value:.1%}" for one in (there, home)]
    assert "specificity is {} against {}".format(*specificities) in page.inner_text(".lead")
    assert "AUROC ranges by site from" in page.inner_text(".card")
    assert page.locator("nav a").all_inner_texts() == page.locator("h2").all_inner_texts()[1:]
    assert page.locator("nav").bounding_box()["y"] < 800
    assert_readable(page)


def test_each_figure_and_table_links_to_a_file_that_says_the_same(clinics, open_report, browser):
    out, page = clinics[0], open_report(clinics[0])
    assert page.locator(":is(caption, .plots figcaption, .forest figcaption):not(:has(a))").count() == 0
    for link in page.evaluate("[...document.links].map(link => link.getAttribute('href'))"):
        assert page.locator(f'[id="{link[1:]}"]').count() if link[0] == "#" else (out / unquote(link)).is_file(), link
    table = page.locator("#results table").first
    text = (out / table.locator("a").get_attribute("href")).read_text("utf-8")
    assert text.startswith("\ufeffSet or site,Size,AUROC,")
    in_file = [re.sub("[()]", "", " ".join(row)).split() for row in csv.reader(text.splitlines()[1:]) if row[1]]
    assert in_file == [row.split() for row in table.locator("tbody tr:not(.kind)").all_inner_texts()]
    model, reader = (saved_figure(browser, path) for path in sorted(out.glob("report-figures/*-results.svg")))
    assert all(site in model for site in SITES)
    assert "Balanced accuracy" in reader and "undefined" not in reader


def test_the_same_images_have_one_interval_and_a_mistake_shows_the_threshold(clinics, open_report):
    there = clinics[1].sets[1]
    assert [site.metrics for site in there.sites] == [group.metrics for group in there.subgroups[:2]]
    captions = open_report(clinics[0]).locator("article").first.locator(".mistakes figcaption").all_inner_texts()
    assert len(captions) == 12
    for caption in captions:
        side = "above" if "Predicted glaucoma" in caption else "below"
        assert f"%, {side} the threshold of 27.8" in caption


def test_in_print_nothing_is_torn_from_its_heading_or_axis(clinics, open_report):
    page = open_report(clinics[0])
    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_TEXT_WIDTH, "height": 900})
    for height in range(880, 1010, 25):  # from Letter to A4
        pages, torn = page.evaluate(TORN_APART, [A4_TEXT_WIDTH, height])
        assert pages > 5 and torn == []


def test_long_grades_stay_whole_and_a_negative_kappa_has_its_place(tmp_path, open_report, browser):
    grades = [f"{number} nonproliferative diabetic retinopathy" for number in range(7)]
    sheet = make_sheet(tmp_path / "set", grades * 4, site=list("ab") * 14)
    write_csv(tmp_path / "dr.csv", [["image", "prediction"], *([f"{n}.png", grades[6 - n % 7]] for n in range(28))])
    visionmlp.evaluate(None, sheet, tmp_path / "out", predictions=tmp_path / "dr.csv", class_order=grades, resamples=0)
    page = open_report(tmp_path / "out")
    assert page.locator(".forest .axis text").all_text_contents() == ["−1", "−0.5", "0", "0.5", "1"]
    assert page.locator(".forest circle").first.get_attribute("cx") == "0.0%"
    assert_readable(page)
    confusion = saved_figure(browser, tmp_path / "out/report-figures/1-dr-on-set-confusion.svg")
    assert all(grade in confusion for grade in grades)


def test_the_axes_of_a_regression_have_the_columns_name(tmp_path):
    model = Path(__file__).parents[1] / "stored/tasks-v3/number.onnx"
    visionmlp.evaluate(model, make_sheet(tmp_path / "set", [1.5, 2.5, 4.0]), tmp_path / "out", resamples=0)
    name = visionmlp.load(model).classes[0]
    assert f">{name}: labelled<" in (tmp_path / "out/report.html").read_text()


def test_a_rule_for_patients_has_its_row_and_is_explained(tmp_path):
    model = make_model(tmp_path / "net", patient_rule=PatientRule(pooling="max"))
    sheet = make_sheet(tmp_path / "set", CLASSES * 2, patient=list("abcd"))
    visionmlp.evaluate(model, sheet, tmp_path / "out", resamples=0)
    page = (tmp_path / "out/report.html").read_text()
    assert "per patient</bdi><small>4 patients" in page
    assert "going by the worst" in page.partition("<dt>Per patient")[2] and "are their mean" not in page


def test_no_pictures_leaves_out_images_file_names_and_patients(tmp_path, cli):
    sheet = make_sheet(tmp_path / "clinic", CLASSES * 5, patient=[f"Smith{row}" for row in range(10)])
    (sheet.parent / "3.png").write_bytes(b"")
    model = make_model(tmp_path / "net", always="normal")
    cli("evaluate", model, "--data", sheet, "--out", tmp_path / "out", "--no-pictures", "--skip-unreadable")
    page = (tmp_path / "out/report.html").read_text()
    assert "left out of this report" in page
    for private in ("<img", ".png", "Smith", str(tmp_path)):
        assert private not in page
