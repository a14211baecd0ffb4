"""A study that is killed, interrupted or out of disk resumes to the result of one that was not."""

import json
import resource
import signal
import threading
import time

import pytest
from support.chat_server import ChatServer
from support.panels import observer, results_in, start, write_panel

import streetdiff
from streetdiff.runs.folder import FORMAT_VERSION, output_folder

pytestmark = pytest.mark.usefixtures("detector")
IN_FLIGHT = 2


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


def test_a_study_survives_one_fault_after_another(tmp_path, out):
    panel = write_panel(tmp_path / "panel", 8)
    with ChatServer(observer) as server:
        streetdiff.study(panel, out=tmp_path / "whole", vlm=server.settings())
        needed = len(server.calls)

    answering, hold_from = threading.Event(), [5]

    def script(call):
        if call.number >= hold_from[0]:
            answering.wait(60)
        return observer(call)

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    with ChatServer(script) as server:
        command = ("study", panel, "--out", out, "--concurrency", IN_FLIGHT, *server.options)

        full = start(*command, preexec_fn=small_disk)
        message = full.communicate()[1]
        assert (full.returncode, "Traceback" in message) == (1, False)
        assert "run the same command again" in message

        scoring = start(*command)
        wait_for(lambda: len(server.calls) >= 5 + IN_FLIGHT, scoring)
        with pytest.raises(streetdiff.InputError, match="in use by another"):
            streetdiff.study(panel, out=out, vlm=server.settings())
        scoring.kill()
        scoring.communicate()

        hold_from[0] = 12
        interrupted = start(
            *command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        )
        wait_for(lambda: len(server.calls) >= 12 + IN_FLIGHT, interrupted)
        interrupted.send_signal(signal.SIGINT)
        time.sleep(0.2)
        answering.set()
        message = interrupted.communicate()[1]
        assert (interrupted.returncode, "Traceback" in message) == (130, False)
        assert "Finished work is kept" in message

        for sign in ("pairs/*/mask.png", "tables/drift.csv"):
            writing = start(*command)
            wait_for(lambda sign=sign: any(out.glob(sign)), writing)
            writing.kill()
            writing.communicate()
        assert not (out / "summary.json").exists()

        assert streetdiff.study(panel, out=out, vlm=server.settings()).complete
    assert results_in(out) == results_in(tmp_path / "whole")
    assert len(server.calls) <= needed + 2 * IN_FLIGHT


def test_a_newer_format_is_refused(cli, panel, out):
    with output_folder(out, "study"):
        manifest = json.loads((out / "manifest.json").read_text())
    newer = json.dumps(manifest | {"format_version": FORMAT_VERSION + 1})
    for place in (out, out / "store"):
        (place / "manifest.json").write_text(newer)
    ran = cli("study", panel, "--out", out, "--vlm", "none")
    assert (ran.status, (out / "manifest.json").read_text()) == (2, newer)
    assert "upgrade" in ran.err
