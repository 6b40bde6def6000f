import matplotlib
import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen

from visionmlp.core import fonts
from visionmlp.evaluation.report.explanation import Explanation, draw_explanations


def write_font(path, letters):
    """Each letter is a triangle."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((400, 800))
    pen.lineTo((800, 0))
    pen.closePath()
    glyphs = {".notdef": TTGlyphPen(None).glyph(), "triangle": pen.glyph()}
    builder = FontBuilder(1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap(dict.fromkeys(map(ord, letters), "triangle"))
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (900, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": path.stem, "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return path


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The machine's fonts, as a list that a test fills."""
    paths = []
    monkeypatch.setattr(fonts, "_installed_fonts", lambda: paths)
    return paths


def explanation_of(name):
    row = Explanation("model", name, name, 0.5, np.zeros((4, 4, 1), np.uint8), np.zeros((4, 4)), {})
    return draw_explanations("a.png", [row])


def test_a_class_is_written_in_an_installed_font_or_named_in_one_warning(installed, tmp_path, capsys):
    boxes = explanation_of("上海")
    explanation_of("上海")
    assert capsys.readouterr().err.count("No installed font has all the letters of '上海'") == 1
    installed.append(write_font(tmp_path / "Han.ttf", "上海"))
    assert explanation_of("上海") != boxes
    assert capsys.readouterr().err == ""


def test_a_plot_takes_a_font_for_each_script(installed, tmp_path, capsys):
    (tmp_path / "damaged.ttf").write_text("no font")
    installed += [tmp_path / "damaged.ttf", write_font(tmp_path / "Hangul.ttf", "서울")]
    installed += [write_font(tmp_path / "Kana.ttf", "さくら")]
    with fonts.plotting_texts(["서울 1", "さくら"]):
        assert matplotlib.rcParams["font.family"] == ["DejaVu Sans", "Kana", "Hangul"]
    assert capsys.readouterr().err == ""


def test_pillow_gets_the_font_with_most_of_the_letters(installed, tmp_path, capsys):
    installed += [write_font(tmp_path / "Some.ttf", "北京"), write_font(tmp_path / "All.ttf", "北京 at")]
    assert fonts.font_for(["naïve", "Москва"]).name == "DejaVuSans.ttf"
    assert fonts.font_for(["at 北京"]).name == "All.ttf"
    assert capsys.readouterr().err == ""
    assert fonts.font_for(["at 北京", "院"]).name == "All.ttf"
    assert "letters of '院'," in capsys.readouterr().err
