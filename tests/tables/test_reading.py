"""Tables as people save them."""

import gzip
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from support import sample

from tf_examples import UsageError
from tf_examples.data.readers import Reader
from tf_examples.data.splits import split_files
from tf_examples.data.tables.chunks import Chunk, ColumnHints
from tf_examples.data.tables.encode import cached_source, encoded_examples
from tf_examples.data.tables.files import is_table_file, table_of_files
from tf_examples.data.tables.schema import LABEL_NAMES
from tf_examples.data.tables.settings import TableData
from tf_examples.data.tables.statistics import learn_schema
from tf_examples.registry import READERS

CLEAN = "size,town,label\n1.5,Köln,yes\n,Bonn,no\n1200,,no\n-2,Bonn,yes\n"


def read(path, **fields):
    settings = TableData(**fields)
    table = table_of_files([Path(path)], ColumnHints(settings.columns, LABEL_NAMES))
    schema = learn_schema(table, settings, classify=True)
    (arrays,) = encoded_examples(table, schema, settings.decimal, Counter())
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
        ("size,label\n1,\n2,\n", "the label label is missing in every row"),
        ("size,label\n$1,a\n2 €,b\n", "size has amounts in both"),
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


def test_pre_batched_records():
    features = {
        "size": {"float_list": {"value": [1.5, np.nan, 1200, -2]}},
        "town": {"bytes_list": {"value": ["Köln".encode(), b"Bonn", b"", b"Bonn"]}},
        "label": {"int64_list": {"value": [1, 0, 0, 1]}},
    }
    with tf.io.TFRecordWriter("part-0") as writer:
        writer.write(tf.train.Example(features={"feature": features}).SerializeToString())
    assert_is_the_clean_table(*read("part-0"))


def test_a_registered_reader_adds_a_format(monkeypatch):
    def read_json_columns(path, hints):
        yield Chunk(json.loads(path.read_text()), str(path), range(1, 5))

    monkeypatch.setattr(READERS, "_entries", dict(READERS._entries))
    READERS.add("json_columns", Reader(lambda path: path.suffix == ".columns", read_json_columns), kind="table")
    columns = {"size": ["1.5", "", "1200", "-2"], "town": ["Köln", "Bonn", "", "Bonn"], "label": list("1001")}
    path = Path(written(json.dumps(columns), name="table.columns"))
    assert is_table_file(path)
    assert_is_the_clean_table(*read(path))


def test_the_fingerprint_that_stored_runs_compare_has_not_changed():
    table = table_of_files([Path(written(CLEAN))], ColumnHints(label_names=LABEL_NAMES))
    schema = learn_schema(table, TableData(), classify=True)
    assert cached_source(table, schema, TableData(), Path("cache")).fingerprint == "f462fb4b07369b1e"
