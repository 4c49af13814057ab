"""Training on tables, and predicting their rows."""

import json
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import tf_examples
from tf_examples import UsageError
from tf_examples.cli.main import dispatch
from tf_examples.tasks.shared.ranking import area_under_curve, mean_average_precision, score_histogram

ROWS = [
    {"Size": 1.5, "town": "Köln", "zip": 50667},
    {"Size": None, "town": "Bonn", "zip": None},
    {"Size": -2, "town": "Ulm", "zip": 53111},
]


def written(text, name="table.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def read_predictions(folder):
    return [json.loads(line) for line in Path(folder, "predictions.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def click_predictor(tmp_path_factory):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": random.normal(size=60),
            "town": random.choice(["Köln", "Bonn"], 60),
            "zip": random.choice([50667, 53111], 60),
            "label": random.choice(["yes", "no"], 60),
        }
    )
    folder = tmp_path_factory.mktemp("clicks") / "run"
    tf_examples.train("wide_deep", data=frame, recipe="tiny", model_dir=folder, set=["data.categorical=[zip]"])
    return tf_examples.load(folder)


def test_rows_in_memory_get_what_the_command_writes(click_predictor):
    written("zip,town,size\n50667,Köln,1.5\n,Bonn,\n53111,Ulm,-2\n")
    click_predictor.predict_files([Path("table.csv")], Path())
    expected = read_predictions(".")
    assert [(row.pop("file"), row.pop("line")) for row in expected] == [("table.csv", line) for line in (2, 3, 4)]
    assert len({row["probability"] for row in expected}) == 3

    assert click_predictor.predict(ROWS) == expected
    assert click_predictor.predict(pd.DataFrame(ROWS)) == expected
    assert click_predictor.predict([list(row.values()) for row in ROWS]) == expected
    assert click_predictor.predict([{"size": "1.5", "town": " Köln", "zip": "50667"}, *ROWS[1:]]) == expected
    assert click_predictor.predict([]) == []
    assert click_predictor._traced_outputs.experimental_get_tracing_count() == 1


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        (ROWS[0], "takes a list of inputs"),
        ([ROWS[0], "table.csv"], "item 1 should be a row"),
        ([ROWS[0], {"size": 1, "zip": 1}], "item 1 has no column town"),
        ([ROWS[0], [1, "Bonn"]], "item 1 has 2 values, not 3"),
        ([ROWS[0], {**ROWS[0], "Size": "large"}], "item 1: 'large' in size is not a finite number"),
        ([ROWS[0], {**ROWS[0], "town": ["Bonn"]}], "item 1: town should be a number, text or None"),
    ],
)
def test_a_bad_row_is_named_by_its_position(click_predictor, inputs, words):
    with pytest.raises(UsageError, match=words):
        click_predictor.predict(inputs)


def test_ranking_metrics():
    random = np.random.default_rng(0)
    labels = random.integers(0, 2, 500)
    logits = (labels + random.normal(size=500)).astype(np.float32)
    histogram = score_histogram(logits, labels, np.ones(500)).numpy()
    assert area_under_curve(histogram) == pytest.approx(roc_auc_score(labels, logits), abs=1e-4)
    scores, clicked, groups = np.array([[3, 9, 2, 1, 8, 7, 5], [0, 1, 1, 0, 0, 1, 0], [4, 6, 4, 4, 6, 6, 0]])
    assert mean_average_precision(scores, clicked, groups, 12) == pytest.approx((1 / 2 + (1 + 2 / 3) / 2) / 2)
    assert mean_average_precision(scores, clicked, groups, 1) == pytest.approx((0 + 1) / 2)


@pytest.mark.slow
def test_regression_learns_predicts_and_exports_in_the_labels_own_units():
    random = np.random.default_rng(0)
    rows = [(x, town, 1000 + 50 * x + 100 * (town == "=b")) for x in random.normal(size=150) for town in ("a", "=b")]
    written("\n".join(",".join(map(str, row)) for row in [("x", "town", "price"), *rows]))
    flags = {"task": "regression", "recipe": "tiny", "steps": 300, "model_dir": "run"}
    result = tf_examples.train("fused_mlp", data="table.csv", metrics=[keras.metrics.MeanSquaredError("mse")], **flags)
    metrics = result["metrics"]
    assert metrics["root_mean_squared_error"] < 10
    assert metrics["mse"] == pytest.approx(metrics["root_mean_squared_error"] ** 2, rel=1e-2)
    dispatch(["predict", "--model_dir=run", "--input", written("Town;x\n=b;0,5\na;0\n", name="new.csv")])
    found = read_predictions("run/predictions")
    assert [(row["line"], row["prediction"]) for row in found] == [
        (2, pytest.approx(1125, abs=15)),
        (3, pytest.approx(1000, abs=15)),
    ]


def test_arrays_from_python_are_a_table_too():
    x = np.random.default_rng(0).normal(size=(200, 2))
    result = tf_examples.train(
        "fused_mlp",
        task="classification",
        recipe="tiny",
        steps=100,
        data=(x, x[:, 0] > x[:, 1]),
        metrics=[keras.metrics.SparseCategoricalAccuracy("keras_accuracy")],
    )
    assert result["metrics"]["auc"] > 0.95
    assert result["metrics"]["keras_accuracy"] == pytest.approx(result["metrics"]["accuracy"])
    predictions = tf_examples.load(result.model_dir).predict(np.array([[2.0, -2.0], [-2.0, 2.0]]))
    assert [prediction["label"] for prediction in predictions] == ["True", "False"]
