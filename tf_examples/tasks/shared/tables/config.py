"""Recipe fields of tasks on a table."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from tf_examples.config.recipe import DataSection, Recipe


class TableData(DataSection):
    # Names for a file that has no header. Default: column_1, column_2, ...
    columns: list[str] | None = None
    # Default: a column with a usual name such as label or target, else the last.
    label: str | None = None
    # Rows with one value here are ranked together, and held out together.
    group: str | None = None
    # These override what is inferred. `hashed` gives a column's number of buckets.
    numeric: list[str] = Field(default_factory=list)
    categorical: list[str] = Field(default_factory=list)
    hashed: dict[str, PositiveInt] = Field(default_factory=dict)
    ignore: list[str] = Field(default_factory=list)
    decimal: Literal[".", ","] | None = None

    # A column with more values than this is hashed. Rarer values than `min_count` count as unknown.
    max_vocabulary: PositiveInt = 100
    hash_buckets: PositiveInt = 100
    min_count: PositiveInt = 1
    quantiles: NonNegativeInt = 0
    synthetic_examples: PositiveInt = 1024


class TableRecipe(Recipe):
    data: TableData = Field(default_factory=TableData)
