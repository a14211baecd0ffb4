from contextlib import ExitStack

import pytest
from support.chat_server import ChatServer
from support.scenes import photograph, save


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *script, **options: stack.enter_context(ChatServer(*script, **options))


@pytest.fixture(scope="session")
def photographs(tmp_path_factory):
    """A folder of six small photographs, each brighter than the last."""
    folder = tmp_path_factory.mktemp("photographs")
    for number in range(6):
        pixels = photograph(60 * number, size=(64, 48)) * (0.5 + 0.08 * number)
        save(folder / f"{number}.png", pixels.astype("uint8"))
    return folder


@pytest.fixture(scope="session")
def three_questions(tmp_path_factory):
    """An instrument whose dimensions are not in alphabetical order."""
    path = tmp_path_factory.mktemp("instrument") / "three.toml"
    path.write_text("[dimensions.safe]\n[dimensions.boring]\n[dimensions.wealthy]\n")
    return path
