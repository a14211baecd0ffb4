"""Pages made up for a test."""

from bs4 import BeautifulSoup

from streetdiff.publishing.page import environment


def page_of(sections, finding="Finding."):
    return environment().from_string(
        '{% extends "base.html" %}{% block title %}Title{% endblock %}'
        f"{{% block finding %}}{finding}{{% endblock %}}"
        f"{{% block sections %}}{sections}{{% endblock %}}"
    )


def words_of(folder):
    """What a reader sees on a folder's report, with single spaces."""
    html = BeautifulSoup((folder / "report.html").read_bytes(), "html.parser")
    return " ".join(html.body.get_text().split())
