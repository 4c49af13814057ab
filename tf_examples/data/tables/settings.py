"""The `data` section of a recipe for a table."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from tf_examples.config.recipe import DataSection


class TableData(DataSection):
    """Where a table is, and what its columns are. What is not given here is inferred from the training rows."""

    columns: list[str] | None = None
    """The names of the columns in a file without a header, which are otherwise `column_1`, `column_2` and so on."""
    label: str | None = None
    """The column to predict, which is by default one called `label` or `target`, else usually the last."""
    group: str | None = None
    """A column whose rows are ranked together, and held out together, where they have the same value."""
    numeric: list[str] = Field(default_factory=list)
    """Columns to read as numbers, whatever is inferred."""
    categorical: list[str] = Field(default_factory=list)
    """Columns to read as categories, whatever is inferred."""
    hashed: dict[str, PositiveInt] = Field(default_factory=dict)
    """Categorical columns to hash, each with its number of buckets."""
    ignore: list[str] = Field(default_factory=list)
    """Columns that the model does not see."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, which is by default inferred for each file."""
    tidy: bool = True
    """Whether ids and rows of totals are left out, prices are numbers, and two spellings of a category are one."""

    max_vocabulary: PositiveInt = 100
    """A categorical column with more different values than this is hashed."""
    hash_buckets: PositiveInt = 100
    """The number of buckets of a column that is hashed because it exceeds `max_vocabulary`."""
    min_count: PositiveInt = 1
    """A category that occurs less often than this in the training rows counts as unknown."""
    quantiles: NonNegativeInt = 0
    """The number of quantiles at which each numeric column is cut into buckets for Wide & Deep, or 0 for none."""
    synthetic_examples: PositiveInt = 1024
    """The number of training rows of `--dataset=synthetic`."""
