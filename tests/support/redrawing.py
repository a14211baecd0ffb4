"""The check that every kind of output folder must pass."""

import streetdiff


def drawn_files(root):
    """Everything outside store/, by its path."""
    files = (path for path in root.rglob("*") if path.is_file() and path.name != ".lock")
    return {
        path.relative_to(root).as_posix(): path.read_bytes()
        for path in files
        if "store" not in path.relative_to(root).parts
    }


def assert_report_restores(root, *, keep=()):
    """Delete every file, except those whose path starts with one of `keep`, and draw them again."""
    before = drawn_files(root)
    doomed = [name for name in before if not name.startswith(tuple(keep))]
    assert doomed
    for name in doomed:
        (root / name).unlink()
    streetdiff.report(root)
    after = drawn_files(root)
    assert sorted(after) == sorted(before)
    assert [name for name in before if after[name] != before[name]] == []
