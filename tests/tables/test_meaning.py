"""A table is read as its author meant it: the label, the ids, prices, spellings, totals and splits."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import tf_examples
from tf_examples import UsageError
from tf_examples.data.numbers import parse_number
from tf_examples.data.tables.settings import TableData
from tf_examples.files import spreadsheet_text
from tf_examples.tasks.definition import Context
from tf_examples.tasks.shared.tables.config import TableRecipe
from tf_examples.tasks.shared.tables.data import count_classes, load_tables

ROWS = 60
RANDOM = np.random.default_rng(0)
AMOUNTS = RANDOM.normal(500, 100, ROWS).round(2)
AGES = RANDOM.integers(18, 80, ROWS)
FLAGS = np.arange(ROWS) % 2


def write(columns, name="table.csv"):
    rows = [columns, *zip(*columns.values(), strict=True)]
    Path(name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
    return name


def load(path, classify=True, **fields):
    recipe = TableRecipe.model_construct(data=TableData(dir=str(path), **fields))
    return load_tables(recipe, Context(Path("cache")), classify)


def load_text(text, classify=True, **fields):
    name = f"table-{len(list(Path().iterdir()))}.csv"
    Path(name).write_text(text, encoding="utf-8")
    return load(name, classify, **fields)


@pytest.mark.parametrize(
    ("columns", "label"),
    [
        ({"age": AGES, "income": AMOUNTS, "amount": AMOUNTS, "defaulted": FLAGS}, "defaulted"),
        ({"x": AMOUNTS, "y": AMOUNTS, "colour": FLAGS}, "colour"),
        ({"y": FLAGS, "size": AMOUNTS, "smokes": FLAGS}, "y"),
        ({"id": range(ROWS), "class": FLAGS, "size": AMOUNTS, "smokes": FLAGS}, "class"),
        ({"size": AMOUNTS, "class": FLAGS, "weight": AMOUNTS}, "class"),
        ({"size": AMOUNTS, "label": FLAGS, "smokes": FLAGS}, "label"),
        ({"size": AMOUNTS, "sold": FLAGS, "id": range(ROWS)}, "sold"),
    ],
)
def test_the_label_is_found_where_the_table_decides(columns, label):
    assert load(write(columns)).metadata.schema.label == label


@pytest.mark.parametrize(("name", "classify"), [("class", True), ("income", True), ("income", False), ("y", False)])
def test_two_possible_labels_are_refused(name, classify):
    values = FLAGS if classify else AMOUNTS
    path = write({"age": AGES, name: values, "outcome": values})
    with pytest.raises(UsageError, match=f"data.label=outcome or --set data.label={name}"):
        load(path, classify)
    assert load(path, classify, label="outcome").metadata.schema.label == "outcome"


def test_columns_that_only_number_the_rows_are_left_out(capsys):
    ids = {
        "Unnamed: 0": range(ROWS),
        "CustomerId": RANDOM.permutation(10**5)[:ROWS],
        "position": RANDOM.permutation(ROWS) + 1,
        "name": [f"person {number}" for number in range(ROWS)],
    }
    inputs = {"year": range(1960, 1960 + ROWS), "salary": np.sort(RANDOM.permutation(10**5)[:ROWS]), "shop_id": FLAGS}
    path = write({**ids, **inputs, "label": FLAGS})
    assert list(load(path).metadata.schema.numeric) == list(inputs)
    assert "only number the rows: unnamed_0, customerid, position, name" in "".join(capsys.readouterr())
    assert "position" in load(path, numeric=["position"]).metadata.schema.numeric


@pytest.mark.slow
def test_noise_that_is_sorted_by_label_scores_as_noise():
    count = 1000
    write({"id": range(count), "noise": np.random.default_rng(0).normal(size=count), "label": np.arange(count) // 500})
    result = tf_examples.train("wide_deep", recipe="quick", data="table.csv", model_dir="run")
    assert abs(result["metrics"]["auc"] - 0.5) < 0.15


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$4222.26", "-$1,200.50", "($12.00)", "$ -", "USD 3"], [4222.26, -1200.5, -12, 0, 3]),
        (["1.234,50 €", "12\u00a0€", "-0,99 €", "1.000 €"], [1234.5, 12, -0.99, 1000]),
        (["12%", "0.5 %", "-3%"], [0.12, 0.005, -0.03]),
        (["₹1,23,456", "(12.00)"], [123456, -12]),
    ],
)
def test_prices_and_percentages_are_numbers(cells, values):
    data = load_text("price,size,label\n" + "".join(f'"{cell}",0.5,{row % 2}\n' for row, cell in enumerate(cells)))
    np.testing.assert_allclose(data.train.columns["numbers"], [[value, 0.5] for value in values], rtol=1e-6)


@pytest.mark.parametrize("cell", ["$", "$$", "5$5", "$5-$10", "EUR", "%"])
def test_a_sign_alone_makes_no_number(cell):
    assert parse_number(cell, ".") is None


@pytest.mark.parametrize("fields", [{}, {"hashed": {"town": 1000}}])
def test_spellings_of_one_category_or_label_are_one(fields):
    spellings = ["São Paulo", unicodedata.normalize("NFD", "São Paulo"), "SÃO  PAULO.", "são\u00a0paulo\u200b", "Bonn"]
    data = load(write({"town": spellings, "label": spellings}), **fields)
    assert data.metadata.schema.classes == ["Bonn", "São Paulo"]
    assert data.train.columns["y"].tolist() == [1, 1, 1, 1, 0]
    assert len(set(data.train.columns["categories"][:4, 0])) == 1
    assert len(set(data.train.identities())) == 2


@pytest.mark.parametrize(
    ("last_rows", "totals"),
    [
        ("Total,60,6", 1),
        ("TOTAL:,60,", 1),
        ("Subtotal,60,6\nGrand Total,60,6", 2),
        ("Total,25,2", 0),
        ("Average,60,6", 0),
    ],
)
def test_a_row_of_totals_is_not_data_but_a_firm_of_that_name_is(last_rows, totals):
    data = load_text(f"firm,size,price\nShell,10,1\nEsso,20,2\nAral,30,3\n{last_rows}\n", classify=False)
    assert len(data.train) == (3 if totals else 4)
    assert data.skipped == ({"rows of totals": totals} if totals else {})


@pytest.mark.parametrize("classify", [True, False])
def test_what_is_left_out_is_counted_on_every_run(classify):
    path = write({"size": [1, "inf", 3, "-Infinity", 5], "label": [0, 1, "", 1, "NA"]})
    for _ in range(2):
        data = load(path, classify)
        assert data.skipped == {"rows without a label": 2, "infinite numbers read as missing": 2}
        np.testing.assert_array_equal(data.train.columns["numbers"][:, 0], [1, np.nan, np.nan])


def test_an_unnamed_index_is_named_as_left_out_and_a_minus_may_be_a_class():
    data = load_text(",size,label\n0,1.5,+\n1,2.5,-\n")
    assert (data.metadata.schema.numbering, data.metadata.schema.classes) == (["the unnamed index"], ["+", "-"])
    assert data.train.columns["y"].tolist() == [0, 1]


def test_a_run_of_format_1_reads_its_table_as_it_did():
    columns = {"id": range(4), "income": FLAGS[:4], "price": ["$1", "$2", "$3", "$4"], "town": list("aAbB")}
    schema = load(write(columns), tidy=False).metadata.schema
    assert (schema.label, list(schema.numeric), list(schema.categorical)) == ("income", ["id"], ["price", "town"])
    assert schema.categorical["town"].vocabulary == ["A", "B", "a", "b"]


def test_a_row_keeps_its_identity_in_another_format_order_and_schema():
    towns = RANDOM.choice(["Bonn", "Ulm"], ROWS)
    first = load(write({"id": range(ROWS), "size": AMOUNTS, "age": AGES, "town": towns, "label": FLAGS}))
    columns = {"town": ["Aachen", *towns], "age": [1, *AGES], "size": np.float32([1, *AMOUNTS]), "label": [2, *FLAGS]}
    pq.write_table(pa.table(columns), "grown.parquet")
    second = load("grown.parquet", categorical=["age"])
    assert len(set(first.train.identities())) == ROWS
    np.testing.assert_array_equal(second.train.identities()[1:], first.train.identities())


def test_a_test_split_is_known_as_one_and_needs_labels():
    Path("data").mkdir()
    write({"size": AMOUNTS, "label": FLAGS}, "data/train.csv")
    write({"size": [1, 2, 3], "label": [0, 1, 1]}, "data/test.csv")
    data = load("data")
    assert data.eval_is_test
    assert count_classes(data, data.eval).counts == [1, 2]
    assert not load("data", eval="data/test.csv").eval_is_test
    write({"size": [1, 2, 3]}, "data/test.csv")
    data = load("data")
    assert (data.eval, data.eval_is_test, data.skipped) == (None, False, {"test rows without a label": 3})


@pytest.mark.parametrize("layout", ["hub/data/{}-00000-of-00001.parquet", "hub/{}/data-00000-of-00001.arrow"])
def test_hugging_face_folders(layout):
    features = {"label": {"_type": "ClassLabel", "names": ["stays", "leaves"]}}
    described = {"huggingface": json.dumps({"info": {"features": features}})}
    for split, labels in {"train": [0, 1, 1], "test": [0, -1, 0]}.items():
        table = pa.table({"size": [1.5, 2.5, 3.5], "label": labels}).replace_schema_metadata(described)
        path = Path(layout.format(split))
        path.parent.mkdir(parents=True, exist_ok=True)
        open_writer = pq.ParquetWriter if path.suffix == ".parquet" else pa.ipc.new_stream
        with open_writer(str(path), table.schema) as writer:
            writer.write_table(table)
    data = load("hub")
    assert data.metadata.schema.classes == ["leaves", "stays"]
    assert (data.train.columns["y"].tolist(), data.eval.columns["y"].tolist()) == ([1, 0, 0], [1, 1])
    assert (data.eval_is_test, data.skipped) == (True, {"rows without a label": 1})


def test_compressed_records_of_one_row_each():
    Path("data").mkdir()
    with tf.io.TFRecordWriter("data/train.tfrecord.gz", "GZIP") as writer:
        for row in range(ROWS):
            values = {"id": row, "label": FLAGS[row], "years": AGES[row]}
            features = {name: {"int64_list": {"value": [value]}} for name, value in values.items()}
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())
    np.testing.assert_array_equal(load("data").train.columns["numbers"], AGES[:, None])


def test_predictions_escape_formulas_and_not_numbers():
    numbers = ["-1", "+1", "-0.5", "-1e-3"]
    formulas = ["=1", "-1+1", "+A1", "@SUM(A1)", "-1\n=A1", "\t-1"]
    assert [spreadsheet_text(text) for text in numbers + formulas] == numbers + [f"'{text}" for text in formulas]
