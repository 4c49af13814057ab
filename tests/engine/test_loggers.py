"""`--loggers`, against the real libraries and offline."""

import json
import struct
from pathlib import Path

import pytest
from subjects import train_dense
from support import logged

from tf_examples import UsageError


def train_and_resume(**flags):
    settings = {"eval_steps": 2, **flags.pop("set")}
    train_dense(model_dir="run", steps=2, set=settings, **flags)
    train_dense(model_dir="run", steps=4, set=settings, **flags)
    return {split: [(line["step"], line["loss"]) for line in logged("run", split)] for split in ("train", "eval")}


def wandb_records(path):
    """An offline run is a LevelDB log after a header of 7 bytes. This one is short enough to be a single block."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, start = path.read_bytes(), 7
    assert len(data) < 1 << 15
    while start < len(data):
        _, length, _ = struct.unpack_from("<IHB", data, start)
        start += 7 + length
        yield Record.FromString(data[start - length : start])


@pytest.mark.slow
def test_wandb_gets_the_curves_and_the_recipe_in_one_run(monkeypatch):
    wandb = pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_CONSOLE", "off")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(Path.cwd()))
    try:
        expected = train_and_resume(loggers="wandb", set={"logging.wandb.project": "mine"})
    finally:
        wandb.teardown()

    records = [record for path in sorted(Path("run/wandb").glob("offline-*/*.wandb")) for record in wandb_records(path)]
    points = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        for record in records
        if record.HasField("history")
    ]
    for split, curve in expected.items():
        assert [(point["step"], point[f"{split}/loss"]) for point in points if f"{split}/loss" in point] == curve
    runs = [record.run for record in records if record.HasField("run")]
    assert {(run.run_id, run.project) for run in runs} == {(Path("run/wandb-run-id.txt").read_text().strip(), "mine")}
    assert {item.key: item.value_json for item in runs[0].config.update}["batch_size"] == "12"
    assert not Path("run/tensorboard").exists()


@pytest.mark.slow
def test_mlflow_gets_the_curves_and_the_recipe_in_one_run(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path.cwd()}/mlflow.db")
    mlflow = pytest.importorskip("mlflow")
    expected = train_and_resume(loggers=["mlflow", "tensorboard"], set={"logging.mlflow.experiment": "mine"})

    client = mlflow.MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("mine").experiment_id])
    for split, curve in expected.items():
        history = client.get_metric_history(run.info.run_id, f"{split}/loss")
        assert sorted((point.step, point.value) for point in history) == curve
    assert (run.info.status, run.info.run_name, run.data.params["optimizer.name"]) == ("FINISHED", "run", "adam")
    assert list(Path("run/tensorboard/train").iterdir())


def test_the_settings_of_a_logger_that_is_not_used_are_refused():
    with pytest.raises(UsageError, match=r"logging\.wandb is set, but wandb is not one of --loggers"):
        train_dense(set={"logging.wandb.project": "mine"})
    with pytest.raises(UsageError, match=r"did you mean logging\.wandb\.project"):
        train_dense(loggers="wandb", set={"logging.wandb.projekt": "mine"})
