"""What a table's columns are: each one's kind, its scale or its vocabulary, and the classes. Runs store this."""

from __future__ import annotations

from pydantic import BaseModel

from tf_examples.data.spelling import spelling_key

# The usual names of the column to predict, the likelier first.
LABEL_NAMES = ("label", "target", "class", "y", "income", "clicked", "click")
MAX_CLASSES = 10_000


class Numeric(BaseModel):
    """How a column of numbers is scaled.

    Attributes:
        log: Whether the values go through a signed `log1p` first, as those of a column with a long tail do.
        mean: The mean after that.
        deviation: The standard deviation after that.
        edges: Quantiles of the raw values, for models that put numbers into buckets.
    """

    log: bool
    mean: float
    deviation: float
    edges: list[float]


class Categorical(BaseModel):
    """How a column's values become ids. The id 0 stands for a value that is missing or unknown.

    Attributes:
        vocabulary: The known values, whose ids count from 1.
        buckets: If not 0, the column is hashed instead. A value's id is then 1 + the CRC-32 of its
            `Schema.category_key`, modulo `buckets`.
    """

    vocabulary: list[str] = []
    buckets: int = 0

    @property
    def size(self) -> int:
        """The number of ids, with 0 among them."""
        return 1 + (self.buckets or len(self.vocabulary))


class Schema(BaseModel):
    """A table's columns, each named by its `column_key`.

    Attributes:
        columns: Every column of the training data, in order.
        label: The column to predict.
        classes: The names of the classes, or None for regression.
        target: The label's scale, or None for classification.
        group: The column that groups rows, if any.
        numeric: The numeric features, in the order in which the model gets them.
        categorical: The categorical features, in the order in which the model gets them.
        numbering: The columns that are left out because they only number the rows.
        tidy: The recipe's `data.tidy` when this was learned.
    """

    columns: list[str]
    label: str
    classes: list[str] | None
    target: Numeric | None
    group: str | None
    numeric: dict[str, Numeric]
    categorical: dict[str, Categorical]
    numbering: list[str] = []
    tidy: bool = False

    def category_key(self, cell: str) -> str:
        """Return what all cells of one category have in common."""
        return tidy_key(cell) if self.tidy else cell


def tidy_key(cell: str) -> str:
    """Return a category's `spelling_key`, without a full stop or a `.0` at its end."""
    return class_name(spelling_key(cell))


def class_key(name: str, tidy: bool) -> str:
    """Return what all spellings of one class's name have in common."""
    return spelling_key(name) if tidy else name.casefold()


def class_name(cell: str) -> str:
    """Return the class that a label names. Data frames write 1 as 1.0, and Adult's test labels end in a full stop."""
    return cell.removesuffix(".0").removesuffix(",0").removesuffix(".")
