import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from streetdiff.imagery.pictures import InMemory
from streetdiff.report import style
from streetdiff.report.page import (
    Bullets,
    Card,
    Figure,
    Gallery,
    Note,
    Page,
    Paragraph,
    Photo,
    Section,
    Table,
    render,
    write_page,
)
from streetdiff.runs.blurring import Blur, blurring
from streetdiff.runs.folder import writer_of

MARKUP = '"><script>alert(1)</script> $a^$ 東京'


@pytest.fixture
def page():
    with style.drawing() as figure:
        figure.subplots().barh([MARKUP], [1])
    photo = Photo.of(InMemory(np.zeros((30, 40, 3), np.uint8)), MARKUP)
    parts = [
        Paragraph(MARKUP),
        Bullets([MARKUP]),
        Figure.of("bars", figure, MARKUP),
        Table(pd.DataFrame({MARKUP: [MARKUP]}), MARKUP),
        Gallery([Card(MARKUP, [photo, photo], badge=MARKUP, caption=MARKUP)]),
    ]
    return Page(MARKUP, MARKUP, [Section(MARKUP, parts)], lead=[Note(MARKUP)])


def test_users_text_stays_text_and_nothing_is_fetched(page, tmp_path):
    write_page(writer_of(tmp_path), page)
    html = BeautifulSoup((tmp_path / "report.html").read_bytes(), "html.parser")
    assert not html.select("script, link")
    assert html.td.text == html.li.text == MARKUP
    assert [image["src"][:11] for image in html.select("img")] == ["data:image/"] * 3
    svg = (tmp_path / "figures/bars.svg").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in svg
    assert "$a^$ 東京" in svg


def test_a_grainy_photograph_is_shrunk_until_fifty_fit_in_half_a_page():
    grain = np.random.default_rng(0).integers(0, 256, (900, 900, 3), np.uint8)
    with blurring(Blur(enabled=False)):
        assert 100_000 < len(Photo.of(InMemory(grain), longest_side=900).jpeg) <= 10e6 * 3 / 4 / 50


def test_drawing_leaves_the_callers_matplotlib_alone():
    before = mpl.rcParams["font.size"]
    with style.drawing():
        assert mpl.rcParams["font.size"] != before
    assert mpl.rcParams["font.size"] == before


def test_tables_show_numbers_as_a_reader_writes_them():
    rows = pd.DataFrame({"n": [4648, 1], "mean": [-0.126, 0], "se": np.nan, "p_holm": 1e-9})
    html = BeautifulSoup(render(Page("", "", [], [Table(rows, limit=1)])), "html.parser")
    assert [cell.text for cell in html.select("td")] == ["4,648", "−0.13", "–", "<0.001"]
    assert "The first 1 of 2 rows." in html.text
