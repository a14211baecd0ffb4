"""Against a stand-in for the hub on loopback, which serves files by name and has no listing."""

import hashlib
import json
import logging
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download
from safetensors.numpy import load_file, save

from streetdiff import InputError
from streetdiff.engine.stage import content_key
from streetdiff.models.hub import checkpoint

NAME = "someone/bert"
FIRST, SECOND = "a" * 40, "b" * 40
BERT = {
    "config.json": b'{"vocab_size": 3}',
    "model.safetensors": b"weights",
    "tokenizer_config.json": b"{}",
    "vocab.txt": b"a\nb\nc",
}
IMAGE_TOWER = {"box_head.weight": np.arange(6.0), "vision_model.weight": np.arange(900.0)}
TWO_TOWERS = {
    "config.json": b'{"model_type": "siglip", "text_config": {}}',
    "model.safetensors": save(IMAGE_TOWER | {"text_model.weight": np.ones(5000)}),
    "tokenizer_config.json": b"{}",
    "tokenizer.json": b"{}",
}
find = checkpoint.__wrapped__


class Files(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append((self.command, self.path))
        revision, _, file = self.path.removeprefix(f"/{NAME}/resolve/").partition("/")
        commit = list(hub.commits)[-1] if revision == "main" else revision
        content = hub.commits.get(commit, {}).get(file)
        if content and hub.has_ranges and (span := self.headers["Range"]):
            first, last = map(int, span.removeprefix("bytes=").split("-"))
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(content)}")
            content = content[first : last + 1]
        else:
            self.send_response(404 if content is None else 200)
        if content is not None or not hub.is_mirror:
            self.send_header("X-Repo-Commit", commit)
            if content is None:
                self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("ETag", hashlib.sha256(content or b"").hexdigest())
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        return content

    def do_GET(self):
        content = (self.do_HEAD() or b"")[: self.server.cut_at]
        time.sleep(self.server.delay_s)
        self.server.sent += len(content)
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        server.commits = {FIRST: BERT | {"pytorch_model.bin": b"pickle"}}
        server.requests, server.delay_s, server.is_mirror = [], 0, True
        server.has_ranges, server.cut_at, server.sent = True, None, 0
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.delenv("HF_HUB_CACHE", raising=False)
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        monkeypatch.setenv("HF_ENDPOINT", address)
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_model_comes_by_name_without_its_pickle_and_its_revision_is_the_commit(hub):
    model = find(NAME)
    assert (contents(model.folder), model.revision) == (BERT, FIRST)


def test_a_whole_copy_is_used_without_asking_the_hub_whoever_fetched_it(hub):
    for file in BERT:
        hf_hub_download(NAME, file)
    hub.commits[SECOND] = BERT
    hub.requests.clear()
    assert (find(NAME).revision, hub.requests) == (FIRST, [])


@pytest.mark.parametrize("lacking", [{"vocab.txt"}, {"tokenizer_config.json"}, {"config.json"}])
def test_a_partial_copy_is_completed_at_its_own_commit(hub, lacking):
    for file in BERT.keys() - lacking:
        hf_hub_download(NAME, file)
    hub.commits[SECOND] = dict.fromkeys(BERT, b"{}")
    model = find(NAME)
    assert (contents(model.folder), model.revision) == (BERT, FIRST)


@pytest.mark.parametrize("is_mirror", [True, False])
def test_a_file_that_the_hub_does_not_have_is_asked_for_once(hub, is_mirror):
    hub.is_mirror = is_mirror
    del hub.commits[FIRST]["tokenizer_config.json"]
    find(NAME)
    hub.requests.clear()
    assert (find(NAME).revision, hub.requests) == (FIRST, [])


def test_offline_the_error_names_what_is_missing(hub, monkeypatch):
    for file in ("config.json", "model.safetensors", "tokenizer_config.json"):
        hf_hub_download(NAME, file)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=rf"without tokenizer\.json.*hf download {NAME}"):
        find(NAME)
    with pytest.raises(InputError, match=r"not in the local cache.*hf download someone/else"):
        find("someone/else")


def test_every_shard_is_fetched(hub):
    shards = {"1.safetensors": b"one", "2.safetensors": b"two"}
    index = json.dumps({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}).encode()
    hub.commits[FIRST] = {"config.json": b"{}", "model.safetensors.index.json": index} | shards
    hf_hub_download(NAME, "1.safetensors")
    assert contents(find(NAME).folder) == hub.commits[FIRST]


def tensors(folder):
    return {name: one.tolist() for name, one in load_file(folder / "model.safetensors").items()}


@pytest.mark.parametrize("cut_at", [None, 2000], ids=["whole replies", "broken replies"])
def test_only_the_image_tower_is_fetched_and_only_once(hub, cut_at):
    hub.commits[FIRST], hub.cut_at = TWO_TOWERS, cut_at
    model = find(NAME)
    assert tensors(model.image_folder) == {name: one.tolist() for name, one in IMAGE_TOWER.items()}
    assert (model.revision, model.config["model_type"]) == (FIRST, "siglip")
    assert hub.sent < len(TWO_TOWERS["model.safetensors"]) / 5
    hub.requests.clear()
    assert (find(NAME), hub.requests) == (model, [])


def test_the_text_tower_comes_when_it_is_needed_and_from_the_same_commit(hub):
    hub.commits[FIRST] = TWO_TOWERS
    find(NAME)
    hub.commits[SECOND] = dict.fromkeys(TWO_TOWERS, b"{}")
    assert contents(find(NAME).folder) == TWO_TOWERS


def test_a_mirror_that_sends_only_whole_files_gives_both_towers(hub):
    hub.commits[FIRST], hub.has_ranges = TWO_TOWERS, False
    assert contents(find(NAME).image_folder) == TWO_TOWERS


def test_an_image_tower_that_stops_coming_is_an_error_and_leaves_no_weights(hub):
    hub.commits[FIRST] = TWO_TOWERS | {"model.safetensors": TWO_TOWERS["model.safetensors"][:-9]}
    with pytest.raises(InputError, match="could not be downloaded"):
        find(NAME)
    hub.commits[FIRST] = TWO_TOWERS
    assert tensors(find(NAME).image_folder).keys() == IMAGE_TOWER.keys()


def test_a_model_with_only_pickled_weights_is_refused(hub):
    del hub.commits[FIRST]["model.safetensors"]
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        find(NAME)


def test_two_processes_share_one_download_and_both_get_all_of_it(hub):
    hub.delay_s = 0.2
    script = (
        "import os; from streetdiff.models.hub import checkpoint; print(flush=True); input();"
        f"print(*sorted(os.listdir(checkpoint('{NAME}').folder)))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": os.environ}
    both = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(2)]
    for process in both:
        process.stdout.readline()
    for process in both:
        print(file=process.stdin, flush=True)
    assert [process.communicate(timeout=120)[0].split() for process in both] == [sorted(BERT)] * 2
    assert sum(method == "GET" and "/resolve/" in path for method, path in hub.requests) == 4


@pytest.mark.parametrize(("level", "shown"), [(logging.INFO, True), (logging.WARNING, False)])
def test_quiet_hides_the_progress_of_a_download(hub, caplog, capsys, monkeypatch, level, shown):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with caplog.at_level(level, "streetdiff"):
        find(NAME)
    assert ("model.safetensors" in capsys.readouterr().err) == shown


def test_a_folder_without_a_vocabulary_is_refused(tmp_path):
    for file in ("config.json", "model.safetensors"):
        (tmp_path / file).write_bytes(BERT[file])
    with pytest.raises(InputError, match=r"vocab\.txt"):
        find(str(tmp_path))


def test_a_folders_revision_is_a_digest_of_its_files_and_not_of_its_name(tmp_path):
    (folder := tmp_path / "modèle a").mkdir()
    (folder / "model.safetensors").write_bytes(b"1")
    assert find(str(folder)).revision == content_key([hashlib.sha256(b"1").hexdigest()])
