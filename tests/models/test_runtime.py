"""Choosing a device and a precision, and keeping it."""

import time

import pytest
import torch

from streetdiff import InputError
from streetdiff.engine.stage import Stage, variables_for
from streetdiff.models import runtime
from streetdiff.models.precision import keeping
from streetdiff.models.runtime import Runtime, device_named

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


def chosen():
    best = Runtime.choose("cpu")
    return best.library, best.precision


def test_the_fastest_is_chosen_unless_a_more_exact_one_is_nearly_as_fast(measured):
    assert chosen() == ("openvino", "int8")
    measured["openvino", "int8"] = 0.34
    measured["openvino", "int8-bfloat16"] = 0.35
    assert chosen() == ("openvino", "float32")


def test_time_spent_waiting_for_the_processor_is_not_counted():
    def works():
        until = time.process_time() + 0.004
        while time.process_time() < until:
            pass

    waiting_s, working_s = runtime.seconds_of([lambda: time.sleep(0.02), works], CPU)
    assert waiting_s < working_s


def test_the_variables_win_over_the_measurement_and_over_a_study(monkeypatch, caplog):
    monkeypatch.setenv("STREETDIFF_RUNTIME", "torch")
    assert chosen() == ("torch", "float32")
    monkeypatch.delenv("STREETDIFF_RUNTIME")
    monkeypatch.setenv("STREETDIFF_PRECISION", "bfloat16")
    with keeping({"precision": "int8"}, pytest.fail):
        assert chosen() == ("openvino", "bfloat16")
    assert "began in int8" in caplog.text
    monkeypatch.setenv("STREETDIFF_PRECISION", "fp16")
    with pytest.raises(InputError, match="fp16: choose one of float32, bfloat16, int8"):
        chosen()


def test_a_new_study_records_its_precision_once_and_an_old_one_keeps_its_own():
    written = []
    with keeping({}, lambda: written.append(kept.value)) as kept:
        assert chosen() == chosen()
    assert written == ["int8"]
    released = {"vlm": {"revision": "753c", "served_models": ["753c1752602b in bfloat16"]}}
    for manifest in ({"precision": "bfloat16"}, released):
        with keeping(manifest, pytest.fail):
            assert chosen() == ("openvino", "bfloat16")
    assert chosen() == ("openvino", "int8")


def test_a_machine_that_cannot_run_a_studys_precision_says_so(monkeypatch, caplog):
    monkeypatch.setattr(runtime, "timings", lambda device: LAPTOP)
    with keeping({"precision": "int8-bfloat16"}, pytest.fail) as kept:
        assert chosen() == ("openvino", "int8")
    assert "int8-bfloat16, which this device and runtime cannot do" in caplog.text
    assert kept.value == "int8-bfloat16"


@pytest.mark.parametrize(
    ("manifest", "sent"), [({}, "int8"), ({"precision": "float32"}, "float32")]
)
def test_ray_workers_are_told_the_studys_precision(manifest, sent):
    class OnCpu(Stage):
        device, key, __call__ = "cpu", str, str

    with keeping(manifest, list) as kept:
        assert variables_for(OnCpu()) == {"STREETDIFF_PRECISION": sent}
    assert kept.value == sent


def test_a_gpu_that_is_not_there_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert device_named("cuda:0") == torch.device("cuda", 0)
    with pytest.raises(InputError, match="--device cuda:1: this machine has cuda:0, cpu"):
        device_named("cuda:1")
