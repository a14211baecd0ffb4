"""Working the review page as a person does."""

from unittest import mock

import httpx

import streetdiff
from streetdiff.runs.pairs import Decisions, PairResults


def settle(page):
    page.wait_for_selector("body[aria-busy=false]", state="attached", timeout=120_000)


def visit(page, url):
    page.goto(url)
    settle(page)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    settle(page)


def click_photograph(page, side, across, down):
    """At shares of its width and height. Shift makes it add, whatever is outlined there."""
    box = page.locator(f"[data-side={side}] image").bounding_box()
    page.keyboard.down("Shift")
    page.mouse.click(box["x"] + across * box["width"], box["y"] + down * box["height"])
    page.keyboard.up("Shift")
    settle(page)


def decide(root, pair, *decisions):
    """Without the page."""
    (found,) = PairResults(root).compared([pair])
    for decision in decisions:
        Decisions(root).add(found, decision)


def answer_sample(url, truth, most=None):
    """Answer the pairs in order as `truth(id)` says, and press Finish."""
    rows = httpx.get(f"{url}queue").json()["pairs"]
    try:
        for number, row in enumerate(rows[:most]):
            if row["status"] == "unreviewed":
                said = {"said": truth(row["id"])}
                httpx.post(f"{url}pairs/{number}/decide", json=said).raise_for_status()
    finally:
        httpx.post(f"{url}finish", json={})


def finish(root, **options):
    """Run `review`, and press Finish at once."""

    def press_finish(url):
        httpx.post(f"{url}finish", json={})

    with mock.patch("webbrowser.open", press_finish):
        return streetdiff.review(root, **options)
