"""Tables whose columns have none of the usual names."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tf_examples
from tf_examples import UsageError
from tf_examples.data.delimited import open_delimited
from tf_examples.data.tables.chunks import ColumnHints
from tf_examples.data.tables.files import table_of_files
from tf_examples.data.tables.roles import withheld_column
from tf_examples.data.tables.settings import TableData
from tf_examples.data.tables.statistics import learn_schema
from tf_examples.data.text.labelled import read_labelled

AMOUNTS = np.linspace(0.01, 9.9, 40)
TWEETS = [f"this is tweet number {number}" for number in range(40)]


def written(columns, name="train.csv", header=True):
    pd.DataFrame(columns).to_csv(name, index=False, header=header)
    return Path(name)


def table(columns, name="train.csv"):
    return table_of_files([written(columns, name)], ColumnHints())


def test_the_column_that_a_test_split_withholds_is_the_label():
    inputs = {"fare": AMOUNTS, "port": ["S", "C"] * 20}
    train = table({"survived": [0, 1] * 20, **inputs})
    assert withheld_column(train, table(inputs, "test.csv")) == "survived"
    assert withheld_column(train, train) is None


def test_amounts_in_the_last_column_are_not_taken_for_classes():
    columns = {"diagnosis": ["M", "B"] * 20, "radius": AMOUNTS}
    assert learn_schema(table(columns), TableData(), classify=True).label == "diagnosis"
    assert learn_schema(table(columns), TableData(), classify=False).label == "radius"
    with pytest.raises(UsageError, match="perhaps side, diagnosis"):
        learn_schema(table({"side": ["left", "right"] * 20, **columns}), TableData(), classify=True)


@pytest.mark.parametrize("ids", [{}, {"id": range(40)}])
@pytest.mark.parametrize("header", [True, False])
def test_a_header_of_words_above_words_is_no_example(ids, header):
    path = written({**ids, "tweet": TWEETS, "emotion": ["joy", "anger"] * 20}, header=header)
    rows = list(read_labelled([path], [], None))
    assert [row.texts[0] for row in rows] == TWEETS
    assert [row.label for row in rows] == ["joy", "anger"] * 20


def test_a_run_that_took_the_header_for_a_row_goes_on_doing_so():
    path = written({"tweet": TWEETS, "emotion": ["joy", "anger"] * 20})
    assert next(read_labelled([path], [], None, verbatim=True)).label == "emotion"
    assert open_delimited(path, ["column_1", "column_2"]).header is None


@pytest.mark.slow
def test_a_run_keeps_the_text_column_that_it_guessed():
    path = written({"tweet": TWEETS, "emotion": ["joy", "anger"] * 20})
    tf_examples.train(model="bert", recipe="tiny", data=str(path), steps=1, model_dir="run")
    predictor = tf_examples.load("run")
    row = {"tweet": "short", "note": "a much longer cell"}
    assert predictor.predict([row])[0]["text"] == "short"
    Path("out").mkdir()
    predictor.predict_files([written([row], "new.csv")], Path("out"))
    assert pd.read_csv("out/predictions.csv")["text"].tolist() == ["short"]
