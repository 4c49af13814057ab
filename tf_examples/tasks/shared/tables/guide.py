"""Tells the user of an exported model how a row of a table becomes its inputs."""

from __future__ import annotations

import dataclasses

from tf_examples.data.tables.schema import Schema
from tf_examples.tasks.predictor import Guide

_NUMBERS = "[batch, columns]: the values of the columns `preprocessing.numbers`, unscaled, with NaN for missing."
_CATEGORIES = (
    "[batch, columns]: the ids of the columns `preprocessing.categories`. An id is 1 plus the value's index in the "
    "column's `values`, or if it has `buckets`, 1 plus the value's CRC-32 modulo that. 0 is missing or unknown."
)
_TIDY_SPELLING = (
    " First put a value into Unicode's form NFKC, case-folded, with single spaces between its words, and without a "
    "final `.0`, `,0` or `.`."
)
_READ_ROW = """
import zlib
rules = description["preprocessing"]
# Put your own values here, with the columns and the categories spelled as in `rules`. Other columns count as missing.
row = {column["name"]: column["values"][0] for column in rules["categories"] if column["values"]}
row |= dict.fromkeys(rules["numbers"], 1.0)


def category_id(value, column):
    if value and column["buckets"]:
        return 1 + zlib.crc32(value.encode()) % column["buckets"]
    return 1 + column["values"].index(value) if value in column["values"] else 0


numbers = [row.get(name, np.nan) for name in rules["numbers"]]
categories = [category_id(row.get(column["name"]), column) for column in rules["categories"]]
arrays = {"numbers": np.array([numbers], np.float32), "categories": np.array([categories], np.int32)}
inputs = [arrays[each["name"]] for each in description["inputs"]]
"""


def table_guide(guide: Guide, schema: Schema) -> Guide:
    """Add the columns of `schema` to a guide to a model's outputs."""
    categories = []
    for name, column in schema.categorical.items():
        values = [schema.category_key(value) for value in column.vocabulary]
        categories.append({"name": name, "values": values, "buckets": column.buckets})
    spelling = _TIDY_SPELLING if schema.tidy else ""
    return dataclasses.replace(
        guide,
        meanings={"numbers": _NUMBERS, "categories": _CATEGORIES + spelling, **guide.meanings},
        preprocessing={"numbers": list(schema.numeric), "categories": categories},
        prepare=_READ_ROW,
    )
