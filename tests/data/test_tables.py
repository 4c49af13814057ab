"""Tables as people save them, and the tasks on them."""

import csv
import gzip
import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from support import sample

import tf_examples
from tf_examples import UsageError
from tf_examples.cli.main import dispatch
from tf_examples.data.delimited import open_delimited
from tf_examples.data.splits import split_files
from tf_examples.data.tables.chunks import is_table_file, table_of_files
from tf_examples.data.tables.encode import encoded_chunks
from tf_examples.data.tables.schema import LABEL_NAMES, learn_schema
from tf_examples.tasks.shared.ranking import area_under_curve, mean_average_precision, score_histogram
from tf_examples.tasks.shared.tables.config import TableData

CLEAN = "size,town,label\n1.5,Köln,yes\n,Bonn,no\n1200,,no\n-2,Bonn,yes\n"


def read(path, **settings):
    table, settings = table_of_files([Path(path)], settings.get("columns"), LABEL_NAMES), TableData(**settings)
    schema = learn_schema(table, settings, True)
    ((_, arrays),) = encoded_chunks(table, schema, settings, True)
    return schema, arrays


def written(text, encoding="utf-8", name="table.csv"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def assert_is_the_clean_table(schema, arrays):
    assert (list(schema.numeric), schema.categorical["town"].vocabulary) == (["size"], ["Bonn", "Köln"])
    np.testing.assert_array_equal(arrays["numbers"][:, 0], [1.5, np.nan, 1200, -2])
    assert (arrays["categories"][:, 0].tolist(), arrays["y"].tolist()) == ([2, 1, 0, 1], [1, 0, 0, 1])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n\r\n").replace(",", "\t"),
        "Size;TOWN;Label\n1,5;Köln;yes\n?;Bonn;NO\n1.200;?;no\n-2;Bonn;yes",
        'Survey of towns,,\n,,\nsize,town,label\n1.5,"Köln",yes\nNA, Bonn, no.\n"1,200",,no\n,,\n-2,Bonn,yes\n',
        "sep=|\n,size,town,label\n0,1.5,Köln,yes\n1,,Bonn,no\n2,1200,,no\n3,-2,Bonn,yes\n".replace(",", "|"),
    ],
)
def test_every_usual_form_gives_the_clean_table(text, encoding):
    assert_is_the_clean_table(*read(written(text, encoding)))


@pytest.mark.parametrize("minus_two", ["(2)", "2-", "\u22122", "-\uff12"])
def test_negative_numbers_as_spreadsheets_write_them(minus_two):
    assert_is_the_clean_table(*read(written(CLEAN.replace("-2", minus_two))))


def test_gzip_parquet_and_a_file_without_a_header():
    Path("table.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    columns = {"size": [1.5, None, 1200, -2], "town": ["Köln", "Bonn", None, "Bonn"], "label": [1, 0, 0, 1]}
    pq.write_table(pa.table(columns), "table.parquet")
    assert_is_the_clean_table(*read("table.csv.gz"))
    assert_is_the_clean_table(*read("table.parquet"))
    assert_is_the_clean_table(*read(written(CLEAN.partition("\n")[2]), columns=["size", "town", "label"]))


def test_kinds_can_be_overridden_and_many_values_are_hashed():
    schema, arrays = read(written(CLEAN), categorical=["Size"], max_vocabulary=2, hash_buckets=7)
    assert (schema.numeric, schema.categorical["size"].buckets) == ({}, 7)
    assert (arrays["categories"][:, 0] > 0).tolist() == [True, False, True, True]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "table.csv is empty"),
        (CLEAN + "3,Bo", "line 6: 2 fields, not 3"),
        (CLEAN + "3,Bonn,\n", "line 6: the label label is missing"),
        (CLEAN + "1,a,no\n2,a,no\n3O,a,no\n", "line 8: '3O' in size is not a finite number"),
        ("size;label\n1,200;a\n3;b\n", "line 2: 1,200 in size could be a fraction or thousands"),
        ("size,Size,label\n1,2,a\n", "two columns called size"),
        ("size,label\n1,a\n2,a\n", "only one class"),
        (CLEAN + "x" * 1_000_001, "line 6: longer than the limit"),
    ],
    ids=lambda value: value[-20:],
)
def test_what_is_wrong_or_ambiguous_is_named(text, words):
    with pytest.raises(UsageError, match=words):
        read(written(text))


cells = st.text('ab ,;"\n', max_size=6).map(lambda text: f"x{text}y")


@given(st.lists(st.tuples(cells, st.sampled_from("01")), min_size=1, max_size=8), st.sampled_from(",;\t"))
def test_whatever_the_csv_module_writes_reads_back(rows, separator):
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows([("text", "label"), *rows])
    assert [tuple(row) for _, row in open_delimited(Path(written(file.getvalue())), ["label"]).rows()] == rows


@pytest.mark.parametrize("separator", [",", "\t"])
def test_stray_quotes_stay_text_and_swallow_no_row(separator):
    rows = [["0", '"He said'], ["1", "fine"], ["0", 'and left"'], ["1", '"Yes" she said'], ["0", '5" nails']]
    file = open_delimited(Path(written("\n".join(map(separator.join, [["label", "text"], *rows])))), ["label"])
    assert [row for _, row in file.rows()] == rows


def test_shards_are_one_split_and_two_candidates_are_named():
    Path("data/train").mkdir(parents=True)
    for name in ("train/part-0.csv", "train/part-1.csv", "dev.csv", "test.csv", "README.txt"):
        written(CLEAN, name=f"data/{name}")
    train, evaluation = split_files(TableData(dir="data"), is_table_file, "table")
    assert [path.name for path in train + evaluation] == ["part-0.csv", "part-1.csv", "dev.csv"]
    written(CLEAN, name="data/dev-copy.csv")
    with pytest.raises(UsageError, match=r"dev-copy.csv and dev.csv"):
        split_files(TableData(dir="data"), is_table_file, "table")


@pytest.mark.parametrize(
    ("name", "shape", "classes"),
    [("adult/adult.test", (16281, 6, 8), ["<=50K", ">50K"]), ("criteo/train.txt", (1000, 13, 26), ["0", "1"])],
)
def test_the_real_samples(name, shape, classes):
    schema, arrays = read(sample(name))
    assert ((*arrays["numbers"].shape, arrays["categories"].shape[1]), schema.classes) == (shape, classes)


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
    assert tf_examples.train("fused_mlp", data="table.csv", **flags)["metrics"]["root_mean_squared_error"] < 10
    dispatch(["predict", "--model_dir=run", "--input", written("Town;x\n=b;0,5\na;0\n", name="new.csv")])
    found = [json.loads(line) for line in Path("run/predictions/predictions.jsonl").read_text().splitlines()]
    assert [(row["line"], row["prediction"]) for row in found] == [
        (2, pytest.approx(1125, abs=15)),
        (3, pytest.approx(1000, abs=15)),
    ]


def test_arrays_from_python_are_a_table_too():
    x = np.random.default_rng(0).normal(size=(200, 2))
    result = tf_examples.train(
        "fused_mlp", task="classification", recipe="tiny", steps=100, data=(x, x[:, 0] > x[:, 1])
    )
    assert result["metrics"]["auc"] > 0.95
