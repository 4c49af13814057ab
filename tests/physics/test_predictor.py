"""Prediction on arrays and on files."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from event_files import event, published

from tf_examples import UsageError
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.errors import RunError
from tf_examples.models import create_model
from tf_examples.tasks.definition import Context
from tf_examples.tasks.particle_flow.definition import DEFINITION


@pytest.fixture
def predictor():
    recipe = resolve(Options(model="mlpf", recipe="tiny", batch_size=2))
    model = create_model(recipe.model.name, **recipe.model.arguments)
    return DEFINITION.create_predictor(recipe, DEFINITION.load_metadata(recipe, Context(Path("cache"))), model)


def test_arrays_give_what_the_command_writes(predictor, capsys):
    events = [event(length, seed=length) for length in (5, 40, 9)]
    events[0]["X"][2, 8] = np.nan
    published("data/1.5.0", events)
    Path("out").mkdir()
    (file,) = predictor.predict_files([Path("data")], Path("out"))["files"]
    written = pq.read_table(file).to_pylist()

    returned = predictor.predict([events[0]["X"], events[1]["X"].tolist(), events[2]["X"].astype(np.float64)])
    assert returned == [{"inputs": row["inputs"], "particles": {"pred": row["particles"]["pred"]}} for row in written]
    assert [len(row["particles"]["pred"]["cls_id"]) for row in returned] == [5, 40, 9]
    assert "1 values of inputs[0] are NaN" in capsys.readouterr().err
    assert predictor.predict([]) == []
    assert predictor.predict([np.zeros((0, 17))])[0]["particles"]["pred"]["pt"] == []

    predictor.model.get_layer("head_id_out").bias.assign([np.nan] * 6)
    with pytest.raises(RunError, match="outputs for event 0 are not finite"):
        predictor.predict([events[1]["X"]])


def test_bad_input_is_refused_by_its_position(predictor):
    good = event(5)["X"]
    for bad, message in (
        (np.ones((5, 42)), r"inputs\[1\] has the shape \(5, 42\); the clic schema expects .*\(elements, 17\)"),
        (good[0], r"inputs\[1\] has the shape \(17,\)"),
        ([[1, 2], [3]], r"inputs\[1\] is not an array of numbers"),
        ("events.parquet", r"inputs\[1\] is a path"),
        (np.full((5, 17), 7), r"inputs\[1\] has the element type 7"),
    ):
        with pytest.raises(UsageError, match=message):
            predictor.predict([good, bad])
    with pytest.raises(UsageError, match="takes a list"):
        predictor.predict("events.parquet")
