"""Writes that fail, exports into a used folder, and numbers that are out of all proportion."""

import contextlib
import resource
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from subjects import points, train_dense

import tf_examples
from tf_examples import RunError, UsageError
from tf_examples.config.options import Options
from tf_examples.engine.setup import job
from tf_examples.jobs import run_export


@contextlib.contextmanager
def files_up_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_failed_write_of_the_model_is_named_and_the_run_finishes_later(capsys):
    with files_up_to(9000), pytest.raises(RunError, match=r"could not write the model.*last good checkpoint"):
        train_dense(model_dir="run")
    assert train_dense(model_dir="run")["step"] == 4 and Path("run/model.keras").exists()


def test_a_failed_write_of_an_export_is_named(capsys):
    train_dense(model_dir="run")
    with files_up_to(4000), pytest.raises(UsageError, match="cannot write to out"):
        run_export(Options(model_dir="run"), output="out")
    assert not Path("out").exists()


def test_a_second_export_leaves_no_file_of_the_first_model():
    train_dense(model_dir="run", learning_rate=0.1)
    run_export(Options(model_dir="run"), ["onnx"], "out")
    model = train_dense(model_dir="run", learning_rate=0.1, steps=8).model
    assert {"onnx", "saved_model"} <= run_export(Options(model_dir="run"), ["saved_model"], "out").keys()
    features = points(3)[0]
    (logits,) = onnxruntime.InferenceSession("out/model.onnx").run(["logits"], {"inputs": features})
    np.testing.assert_allclose(logits, model(features), atol=1e-5)


def test_an_export_does_not_replace_a_file_of_the_users():
    train_dense(model_dir="run")
    Path("mine").mkdir()
    Path("mine/model.onnx").write_text("mine")
    with pytest.raises(UsageError, match=r"not an earlier export, and already has model\.onnx"):
        run_export(Options(model_dir="run"), ["onnx"], "mine")
    assert Path("mine/model.onnx").read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"epochs": 1e308}, "--epochs: it is over the limit"),
        ({"steps": 10**30}, "--steps: it is over the limit"),
        ({"set": ["schedule.warmup_epochs=1e308"]}, "schedule.warmup_epochs: it is over the limit"),
        ({"batch_size": 10**10}, "--batch_size=10000000000: .*less than or equal to"),
        ({"num_devices": 100_000}, "--num_devices must be above 0 and at most 64"),
        ({"step_timeout": 1e308}, "--step_timeout must be above 0 and at most"),
        ({"set": ["steps=true"]}, "steps: it cannot be true"),
        ({"set": ["optimizer.weight_decay=false"]}, "optimizer.weight_decay: it cannot be false"),
    ],
)
def test_a_number_that_makes_no_sense_is_refused(flags, words):
    with pytest.raises(UsageError, match=words):
        tf_examples.train("cifar_cnn", data="digits", recipe="tiny", **flags)


def test_running_out_of_memory_on_the_data_does_not_blame_the_batch(monkeypatch):
    monkeypatch.setattr(job, "load_data", lambda *_, **__: np.empty(2**60, np.uint8))
    with pytest.raises(RunError, match="out of memory during checking the data; the data is too large"):
        train_dense()
