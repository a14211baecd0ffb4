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


def finish(root, **options):
    """Run `review`, and press Finish at once."""

    def press_finish(url):
        httpx.post(f"{url}finish", json={})

    with mock.patch("webbrowser.open", press_finish):
        return streetdiff.review(root, **options)
