"""Tables whose label is a number. The reading is shared, in `tasks/shared/tables/data.py`."""

from __future__ import annotations

from tf_examples.data.tables.schema import Numeric, Schema
from tf_examples.errors import UsageError
from tf_examples.tasks.definition import Context, TaskData
from tf_examples.tasks.shared.tables.config import TableRecipe
from tf_examples.tasks.shared.tables.data import TableMetadata, load_tables


def load_data(recipe: TableRecipe, context: Context) -> TaskData[TableMetadata]:
    """Read and encode both splits."""
    return load_tables(recipe, context, classify=False)


def target_scale(schema: Schema) -> Numeric:
    """Return the mean and the deviation of the label."""
    if schema.target is None:
        raise UsageError(f"the run learned {schema.label} as a class, so it cannot be used for regression")
    return schema.target
