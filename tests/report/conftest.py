import re

import pytest


@pytest.fixture
def tab(browser):
    """A tab from which no request leaves this machine. Those that try are in `tab.refused`."""
    opened, errors = browser.new_page(), []
    opened.refused = []
    opened.route(
        re.compile(r"^https?://(?!127\.0\.0\.1:)"),
        lambda route: (opened.refused.append(route.request.url), route.abort()),
    )
    opened.on("pageerror", errors.append)
    yield opened
    opened.close()
    assert not errors
