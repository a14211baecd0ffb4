from contextlib import ExitStack

import pytest
from support.chat_server import ChatServer

from streetdiff.engine.store import Store
from streetdiff.vlm import hosted
from streetdiff.vlm.providers import KEY_VARIABLE, PROVIDERS


@pytest.fixture(autouse=True)
def _brief_backoff_and_no_keys(monkeypatch):
    monkeypatch.setattr(hosted, "FIRST_WAIT_S", 0.001)
    for provider in PROVIDERS.values():
        monkeypatch.delenv(provider.key_variable or KEY_VARIABLE, raising=False)
    monkeypatch.delenv("AZURE_OPENAI_ENDPOINT", raising=False)


@pytest.fixture
def store():
    with Store() as opened:
        yield opened


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *script, **options: stack.enter_context(ChatServer(*script, **options))
