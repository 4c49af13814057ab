"""Tables, from their files to encoded arrays."""

from __future__ import annotations

import functools
import gzip
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from readers import Case
from tf_examples.data.tables.chunks import ColumnHints
from tf_examples.data.tables.encode import cached_source
from tf_examples.data.tables.files import find_table_files, table_of_files
from tf_examples.data.tables.schema import LABEL_NAMES
from tf_examples.data.tables.settings import TableData
from tf_examples.data.tables.statistics import cached_schema

_NOTES = ("fine", '"a, b"', '"two\nlines"', '"He said', "more", 'and left"')


def write_csv(folder: Path, rows: int) -> None:
    """Write a gzipped table with ids, prices, proper and stray quotes, and a row of totals."""
    lines = ["id,price,note,label"]
    lines += [f"{row},${row % 97}.50,{_NOTES[row % len(_NOTES)]},{row % 2}" for row in range(rows)]
    lines.append("Total,,,")
    (folder / "table.csv.gz").write_bytes(gzip.compress("\n".join(lines).encode()))


def write_shard(name: str, folder: Path, rows: int) -> None:
    """Write one Parquet or Arrow shard of a Hugging Face data set."""
    random = np.random.default_rng(0)
    towns = random.choice(["Bonn", "Ulm"], rows)
    table = pa.table({"size": random.normal(size=rows), "town": towns, "label": np.arange(rows) % 2})
    (folder / "train").mkdir()
    open_writer = pq.ParquetWriter if name.endswith(".parquet") else pa.ipc.new_stream
    with open_writer(str(folder / "train" / name), table.schema) as writer:
        writer.write_table(table)


def read(folder: Path, cache_dir: Path) -> None:
    """Learn the table's schema, and encode its rows."""
    settings = TableData(dir=str(folder))
    paths, _, _ = find_table_files(settings)
    table = table_of_files(paths, ColumnHints(label_names=LABEL_NAMES))
    schema = cached_schema(table, settings, True, cache_dir)
    cached_source(table, schema, settings, cache_dir)


CASES = [
    Case("tables: CSV (rows)", write_csv, read, 1_500),
    Case("tables: Parquet (rows)", functools.partial(write_shard, "0000.parquet"), read, 5_000),
    Case("tables: Arrow (rows)", functools.partial(write_shard, "data-00000-of-00001.arrow"), read, 5_000),
]
