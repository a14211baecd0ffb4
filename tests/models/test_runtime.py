"""Choosing a device and a precision, and keeping it."""

import time
from unittest import mock

import numpy as np
import pytest
import torch
from support import pixel_detector

import streetdiff
from streetdiff import InputError
from streetdiff.detect import pipeline
from streetdiff.migrations import migrate
from streetdiff.models import compiler, runtime
from streetdiff.models.runtime import Runtime, device_named, timings
from streetdiff.runs.folder import output_folder, read_manifest

CPU = torch.device("cpu")
XEON = {
    ("openvino", "float32"): 0.36,
    ("torch", "float32"): 0.43,
    ("openvino", "bfloat16"): 0.62,
    ("openvino", "int8"): 0.20,
    ("openvino", "int8-bfloat16"): 0.30,
}
"""It has bfloat16, and is slower in it."""
LAPTOP = {option: seconds for option, seconds in XEON.items() if "bfloat16" not in option[1]}


@pytest.fixture(autouse=True)
def measured(monkeypatch):
    monkeypatch.delenv("STREETDIFF_PRECISION", raising=False)
    monkeypatch.delenv("STREETDIFF_RUNTIME", raising=False)
    seconds = dict(XEON)
    monkeypatch.setattr(runtime, "timings", lambda device: seconds)
    return seconds


def in_folder(root, kind="study", **manifest):
    """The CPU, as a folder with this manifest names it."""
    with output_folder(root, kind) as folder:
        folder.describe(**manifest)
    with output_folder(root, kind) as folder:
        return folder.device("cpu")


def chosen(device="cpu"):
    best = Runtime.choose(device)
    return best.library, best.precision


def test_the_fastest_is_chosen_unless_a_more_exact_one_is_nearly_as_fast(measured):
    assert chosen() == ("openvino", "int8")
    measured["openvino", "int8"] = 0.34
    measured["openvino", "int8-bfloat16"] = 0.35
    assert chosen() == ("openvino", "float32")


@pytest.mark.skipif(not compiler.is_installed(), reason="needs OpenVINO")
def test_the_trial_finds_int8_well_worth_it_as_the_real_networks_do():
    seconds = timings(CPU)
    assert list(seconds) == runtime.options(CPU)
    assert seconds["openvino", "int8"] < runtime.WORTHWHILE * seconds["openvino", "float32"]


def test_time_spent_waiting_for_the_processor_is_not_counted():
    def works():
        until = time.process_time() + 0.004
        while time.process_time() < until:
            pass

    waiting_s, working_s = runtime.seconds_of([lambda: time.sleep(0.02), works], CPU)
    assert waiting_s < working_s


def test_the_variables_win_over_the_measurement_and_over_a_study(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("STREETDIFF_RUNTIME", "torch")
    assert chosen() == ("torch", "float32")
    monkeypatch.delenv("STREETDIFF_RUNTIME")
    monkeypatch.setenv("STREETDIFF_PRECISION", "bfloat16")
    assert chosen(in_folder(tmp_path, precision="int8")) == ("openvino", "bfloat16")
    assert "began in int8" in caplog.text
    monkeypatch.setenv("STREETDIFF_PRECISION", "fp16")
    with pytest.raises(InputError, match="fp16: choose one of float32, bfloat16, int8"):
        chosen()


def test_a_new_study_records_its_precision_at_once_and_keeps_it(tmp_path, measured):
    with output_folder(tmp_path, "study") as folder:
        folder.device("cpu")
        assert read_manifest(tmp_path)["precision"] == "int8"
    measured["openvino", "float32"] = 0.01
    assert chosen() == ("openvino", "float32")
    with output_folder(tmp_path, "study") as folder:
        assert chosen(folder.device("cpu")) == ("openvino", "int8")


def test_a_released_study_keeps_the_precision_of_its_vlm(tmp_path):
    vlm = {"revision": "753c", "served_models": ["753c1752602b in bfloat16"]}
    with output_folder(tmp_path, "study") as folder:
        folder.describe(vlm=vlm)
    migrate(tmp_path, "study")
    with output_folder(tmp_path, "study") as folder:
        assert chosen(folder.device("cpu")) == ("openvino", "bfloat16")


def test_a_machine_that_cannot_run_a_studys_precision_says_so(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(runtime, "timings", lambda device: LAPTOP)
    assert chosen(in_folder(tmp_path, precision="int8-bfloat16")) == ("openvino", "int8")
    assert "int8-bfloat16, which this device and runtime cannot do" in caplog.text
    assert read_manifest(tmp_path)["precision"] == "int8-bfloat16"


def test_a_comparison_gives_its_stages_the_folders_precision_and_not_their_keys(tmp_path):
    in_folder(tmp_path, "compare", precision="bfloat16")
    grey = np.zeros((64, 64, 3), np.uint8)
    with (
        pixel_detector.installed(),
        mock.patch.object(pipeline, "detector_for", wraps=pipeline.detector_for) as loaded,
    ):
        streetdiff.compare(grey, grey + 1, out=tmp_path, vlm="none", device="cpu")
    (settings,) = loaded.call_args.args
    assert chosen(settings.device) == ("openvino", "bfloat16")
    assert settings.as_dict()["device"] == "cpu"


def test_a_gpu_that_is_not_there_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert device_named("cuda:0") == torch.device("cuda", 0)
    with pytest.raises(InputError, match="--device cuda:1: this machine has cuda:0, cpu"):
        device_named("cuda:1")
