"""With no network: the hub's address is a port on loopback that refuses connections."""

import os
import socket
import subprocess
import sys

import pytest

from streetdiff.models.hub import checkpoint

MODEL = "facebook/dinov2-small"
FIND = """
import sys
from streetdiff import InputError
from streetdiff.models.hub import checkpoint
try:
    print(checkpoint(sys.argv[1]).revision)
except InputError as error:
    print(error)
"""


@pytest.fixture
def find_offline():
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{refusing.getsockname()[1]}", "NO_PROXY": "*"}

        def find(name, **variables):
            command, environment = [sys.executable, "-c", FIND, name], os.environ | hub | variables
            return subprocess.check_output(command, env=environment, text=True, timeout=60).strip()

        yield find


def test_a_cached_model_needs_no_network(find_offline):
    revision = checkpoint(MODEL).revision
    assert find_offline(MODEL) == revision


def test_a_missing_model_says_what_to_download(find_offline, tmp_path):
    assert f"hf download {MODEL}" in find_offline(MODEL, HF_HUB_CACHE=str(tmp_path))


def test_a_folders_revision_follows_its_weights_and_not_its_name(tmp_path):
    def revision(name, weights):
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.safetensors").write_bytes(weights)
        return checkpoint(str(tmp_path / name)).revision

    assert revision("modèle a", b"1") == revision("b", b"1") != revision("c", b"2")
