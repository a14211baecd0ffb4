import matplotlib as mpl
import numpy as np
import pandas as pd
from bs4 import BeautifulSoup
from support.pages import page_of

from streetdiff.imagery.pictures import InMemory
from streetdiff.publishing import style
from streetdiff.publishing.page import Figure, Photo, block_text, render, write_page
from streetdiff.runs.blurring import Blur, Blurrer
from streetdiff.runs.folder import writer_of

SHARP = Blurrer(Blur(enabled=False))
MARKUP = '"><script>alert(1)</script> $a^$ 東京'


EVERY_PART = """
{% call show.section(name) %}
  {% call show.note() %}{{ name }}{% endcall %}
  <ul><li>{{ name }}</li></ul>
  {% call show.figure(bars) %}{{ name }}{% endcall %}
  {% call show.table(rows) %}{{ name }}{% endcall %}
  {% call show.gallery() %}
    {% call show.card(name, [photo, photo], badge=name) %}{{ name }}{% endcall %}
  {% endcall %}
{% endcall %}
{{ show.failures([(name, name)]) }}
"""


def test_a_finding_is_also_a_line_of_plain_text():
    page = page_of("", "{{ pairs | count('pair') }}\n  of {{ name }}, {{ share | percent }}.")
    finding = block_text(page, "finding", pairs=4648, name=MARKUP, share=0.126)
    assert finding == f"4,648 pairs of {MARKUP}, 13%."


def test_users_text_stays_text_and_nothing_is_fetched(tmp_path):
    with style.drawing() as figure:
        figure.subplots().barh([MARKUP], [1])
    write_page(
        writer_of(tmp_path),
        page_of(EVERY_PART, finding="{{ name }}"),
        name=MARKUP,
        bars=Figure.of("bars", figure),
        rows=pd.DataFrame({MARKUP: [MARKUP]}),
        photo=Photo.of(InMemory(np.zeros((30, 40, 3), np.uint8)), MARKUP, blur=SHARP),
    )
    html = BeautifulSoup((tmp_path / "report.html").read_bytes(), "html.parser")
    assert not html.select("script, link")
    assert html.td.text == html.li.text == html.select_one(".finding").text == MARKUP
    assert [image["src"][:11] for image in html.select("img")] == ["data:image/"] * 3
    svg = (tmp_path / "figures/bars.svg").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in svg
    assert "$a^$ 東京" in svg


def test_a_grainy_photograph_is_shrunk_until_fifty_fit_in_half_a_page():
    grain = np.random.default_rng(0).integers(0, 256, (900, 900, 3), np.uint8)
    photo = Photo.of(InMemory(grain), blur=SHARP, longest_side=900)
    assert 100_000 < len(photo.jpeg) <= 10e6 * 3 / 4 / 50


def test_drawing_leaves_the_callers_matplotlib_alone():
    before = mpl.rcParams["font.size"]
    with style.drawing():
        assert mpl.rcParams["font.size"] != before
    assert mpl.rcParams["font.size"] == before


def test_tables_show_numbers_as_a_reader_writes_them():
    rows = pd.DataFrame({"n": [4648, 1], "mean": [-0.126, 0], "se": np.nan, "p_holm": 1e-9})
    page = render(page_of("{{ show.table(rows, limit=1) }}"), rows=rows)
    html = BeautifulSoup(page, "html.parser")
    assert [cell.text for cell in html.select("td")] == ["4,648", "−0.13", "–", "<0.001"]
    assert "The first 1 of 2 rows." in html.text
