import errno
import shutil
from unittest import mock

import pytest

from streetdiff.engine.files import whole_file
from streetdiff.engine.paths import model_name, short_names, shown, without_folders
from streetdiff.engine.store import Store
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError


@pytest.fixture
def root(tmp_path):
    (tmp_path / "run" / "tables").mkdir(parents=True)
    return tmp_path / "run"


def writer(root, **options):
    return Writer(root, root.parent / "listing", **options)


def test_it_replaces_its_own_file_but_not_an_edited_one_nor_a_lookalike(root):
    own, copy = root / "a.csv", root / "b.csv"
    writer(root).write(own, "1")
    writer(root).write(own, "2")
    shutil.copy(own, copy)
    own.write_text("mine")
    for path, content in ((own, "mine"), (copy, "2")):
        with pytest.raises(InputError, match="--overwrite"):
            writer(root).write(path, "3")
        writer(root, overwrite=True).remove(path)
        assert path.read_text() == content
        writer(root, overwrite=True).write(path, "3")
        assert writer(root).owns(path)


def test_pruning_takes_only_its_own_files_that_this_run_has_no_use_for(root):
    old, kept, again, mine = (root / "tables" / name for name in ("old", "kept", "again", "mine"))
    for path in (old, kept, again, root / "tables-too"):
        writer(root).write(path, "x")
    mine.write_text("x")
    (files := writer(root)).write(again, "x")
    files.prune(root / "tables", keep=[kept])
    assert sorted((root / "tables").iterdir()) == [again, kept, mine]
    assert (root / "tables-too").exists()


def test_a_kill_between_the_listing_and_the_file_needs_no_flag(root):
    path = root / "a.csv"
    writer(root).write(path, "1")
    killed = mock.patch("pathlib.Path.replace", side_effect=KeyboardInterrupt)
    with killed, pytest.raises(KeyboardInterrupt):
        writer(root).write(path, "2")
    with (root.parent / "listing").open("a") as listing:
        listing.write('\n["a.csv", "0f')
    assert path.read_text() == "1"
    writer(root).write(path, "3")
    assert (path.read_text(), writer(root).owns(path)) == ("3", True)


def test_files_older_than_the_listing_are_kept_when_they_give_way(root, tmp_path):
    edited, mine = root / "methods.md", root / "tables" / "mine.csv"
    for path in (edited, mine):
        path.write_text("by hand")
    files = Writer(root, tmp_path / "listing", aside=tmp_path / "aside")
    files.inherit([edited, mine])
    files.write(edited, "new")
    files.prune(root)
    assert edited.read_text() == "new"
    assert mine.read_text() == (tmp_path / "aside" / "methods.md").read_text() == "by hand"


def test_a_full_database_says_so_and_where(tmp_path):
    with Store(tmp_path / "replies.sqlite") as store:
        store._db.execute("PRAGMA max_page_count = 4")
        with pytest.raises(OSError, match=r"No space left.*replies\.sqlite"):
            store.put("key", "x" * 100_000)


@pytest.mark.parametrize("error", [RuntimeError("GDAL failed"), OSError(errno.ENOSPC, "Full")])
def test_a_library_on_a_full_disk_says_so_and_where(tmp_path, error):
    with (
        mock.patch("shutil.disk_usage", return_value=mock.Mock(free=0)),
        pytest.raises(OSError, match=r"No space left.*changes\.gpkg"),
        whole_file(tmp_path / "changes.gpkg"),
    ):
        raise error


@pytest.mark.parametrize(
    ("message", "public"),
    [
        ("/home/ann/A client (2)/a.jpg: there is no such file.", "a.jpg: there is no such file."),
        ("C:\\Users\\ann\\a.JPG: the file is empty.", "a.JPG: the file is empty."),
        ("../rue de l'été/a.png (fog 1)", "a.png (fog 1)"),
        ("x/a.png: unread (Denied: '/home/ann/a.png').", "a.png: unread (Denied: 'a.png')."),
        ("openai/gpt-4.1 said 7/10. Try again.", "openai/gpt-4.1 said 7/10. Try again."),
    ],
)
def test_a_message_loses_its_folders_and_nothing_else(message, public):
    assert without_folders(message) == public


def test_paths_that_are_sent_on_name_no_outside_folder(tmp_path):
    run = tmp_path / "ann" / "run"
    assert shown(tmp_path / "client" / "a.jpg", run) == "a.jpg"
    assert shown(run / "p" / "a.jpg", run, run / "export") == "../p/a.jpg"
    assert shown(run / "p" / "a.jpg", run, run.parent) == "run/p/a.jpg"
    assert shown(run / "p" / "a.jpg", run, tmp_path / "maps") == "p/a.jpg"
    names = short_names(["/ann/fog/1.jpg", "/ann/sun/1.jpg", "/ann/sun/2.jpg"])
    assert list(names.values()) == ["fog/1.jpg", "sun/1.jpg", "2.jpg"]
    assert model_name("local:/home/ann/smol") == "local:smol"
    assert model_name("facebook/dinov2-small") == "facebook/dinov2-small"
