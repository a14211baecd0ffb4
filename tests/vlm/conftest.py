from contextlib import ExitStack

import pytest
from support.chat_server import ChatServer

from streetdiff.engine.store import Store
from streetdiff.vlm import hosted


@pytest.fixture(autouse=True)
def _brief_backoff_and_no_keys(monkeypatch):
    monkeypatch.setattr(hosted, "FIRST_WAIT_S", 0.001)
    for provider in ("OPENAI_API", "GEMINI_API", "OPENROUTER_API", "STREETDIFF_VLM"):
        monkeypatch.delenv(f"{provider}_KEY", raising=False)


@pytest.fixture
def store():
    with Store() as opened:
        yield opened


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *script, **options: stack.enter_context(ChatServer(*script, **options))
