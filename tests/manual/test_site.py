"""The manual as it is built, in a browser."""

import runpy
import subprocess
import sys

import pytest

from tests.manual.helpers import ROOT

ADDRESS = "http://localhost/"
broken_links = runpy.run_path(str(ROOT / "docs/check_links.py"))["broken_links"]
CUT_TABLES = """[...document.querySelectorAll(".rst-content table")].filter(
  table => [table, table.parentNode].some(one => one.scrollWidth > one.clientWidth + 1)
).map(table => table.rows[0].innerText)"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    build = pytest.importorskip("mkdocs.commands.build", reason="needs mkdocs, from the `dev` extra").build
    from mkdocs.config import load_config

    folder = tmp_path_factory.mktemp("site")
    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(folder)))
    return folder


@pytest.fixture(scope="module")
def page(site, browser):
    """Its requests are answered from the folder."""

    def answer(route):
        path = site / route.request.url.removeprefix(ADDRESS).partition("?")[0]
        route.fulfill(path=path / "index.html" if path.is_dir() else path)

    with browser.new_page(viewport={"width": 1366, "height": 900}) as page:
        page.set_default_timeout(120_000)
        page.route("**/*", answer)
        yield page


def test_every_link_leads_somewhere(site):
    assert broken_links(site) == []


def test_the_link_check_fails_on_a_missing_file_or_anchor(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/index.html").write_text('<a id="b" href="../a/#b"></a><a href="#c"></a><img src="../d.png">')
    done = subprocess.run([sys.executable, ROOT / "docs/check_links.py", tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stderr.splitlines()) == (1, ["a/index.html: #c", "a/index.html: ../d.png"])


@pytest.mark.parametrize(
    ("query", "found"),
    [("--label-column", "--label-column"), ("spreadsheet", "Label sheets"), ("a:b ( ~ zzz", "No results found")],
)
def test_search_finds_flags_and_a_readers_words(query, found, page):
    page.goto(f"{ADDRESS}search.html?q={query}")
    results = page.locator("#mkdocs-search-results", has_not_text="Searching...")
    assert found in results.inner_text()[:1000]


def test_no_table_is_cut_off_on_a_desktop_or_shows_a_backslash_before_a_bar(site, page):
    with_tables = [path for path in sorted(site.rglob("index.html")) if "<table>" in path.read_text("utf-8")]
    assert len(with_tables) > 10
    for path in with_tables:
        page.goto(ADDRESS + path.relative_to(site).as_posix())
        assert page.evaluate(CUT_TABLES) == [], path
        assert "\\|" not in "".join(page.locator("table").all_text_contents())
