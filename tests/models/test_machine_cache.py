"""The cache that holds compiled networks."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from streetdiff.models.machine_cache import cache_folder, cached


@pytest.fixture
def made(tmp_path, monkeypatch):
    """Caches a value, and counts how often it has been made."""
    monkeypatch.setenv("STREETDIFF_CACHE", str(tmp_path / "cache"))
    times = []

    def make():
        times.append(threading.get_ident())
        time.sleep(0.05)
        return b"compiled"

    def made(key="key"):
        assert cached("network", key, make) == b"compiled"
        return len(times)

    return made


def test_two_at_once_make_it_once_and_another_key_makes_another(made):
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(made, ["key"] * 2)) == [1, 1]
    assert (made(), made("newer")) == (1, 2)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_file_is_made_again(made, damage):
    made()
    (file,) = cache_folder().glob("*.bin")
    file.write_bytes(damage(file.read_bytes()))
    assert (made(), made()) == (2, 2)


def test_a_file_long_unused_is_removed(made):
    made("old")
    (file,) = cache_folder().glob("*.bin")
    os.utime(file, (0, 0))
    made("new")
    assert not file.exists()


def test_a_cache_that_cannot_be_written_costs_only_time(made, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file in the way")
    assert (made(), made()) == (1, 2)
    assert "STREETDIFF_CACHE" in caplog.text
