"""What tasks on a table share: finding it, scaling its columns, predicting its rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.config.recipe import Recipe
from tf_examples.console import say
from tf_examples.data.cache import cached_folder
from tf_examples.data.delimited import column_key
from tf_examples.data.source import Arrays, Splits, digest
from tf_examples.data.splits import files_in, split_files
from tf_examples.data.tables.chunks import Chunk, Table, is_table_file, table_of_files
from tf_examples.data.tables.encode import cached_source, encoded_chunks
from tf_examples.data.tables.schema import LABEL_NAMES, Schema, learn_schema
from tf_examples.errors import UsageError
from tf_examples.tasks.base import Batch, Context, Serving, Task
from tf_examples.tasks.shared.prediction import write_rows
from tf_examples.tasks.shared.tables.config import TableRecipe


class TableTask(Task):
    recipe: TableRecipe
    classifies: bool

    def open(self, recipe: Recipe, context: Context) -> Splits:
        settings = self.recipe.data
        stored = Schema(**context.facts["schema"]) if "schema" in context.facts else None
        train, evaluation = self._tables(context, stored)
        if stored is None and (first := train or evaluation):

            def learn(folder: Path) -> None:
                (folder / "schema.json").write_text(
                    learn_schema(first, settings, self.classifies).model_dump_json(), "utf-8"
                )

            name = f"schema-1-{digest(first.identity, settings.model_dump_json(), self.classifies)}"
            stored = Schema.model_validate_json(
                (cached_folder(context.cache_dir, name, learn) / "schema.json").read_bytes()
            )
        assert stored
        self.schema, self.facts = stored, {"schema": stored.model_dump(mode="json")}
        numeric, categorical = (", ".join(names) or "none" for names in (stored.numeric, stored.categorical))
        say(f"label: {stored.label}; numeric: {numeric}; categorical: {categorical}")
        tables = train if context.training or not evaluation else None, evaluation
        return Splits(*(cached_source(t, stored, settings, context.cache_dir) if t else None for t in tables))

    def restore(self, recipe: Recipe, context: Context) -> None:
        if "schema" not in context.facts:
            raise UsageError("a model for a table needs its run's columns; give --model_dir")
        self.schema = Schema(**context.facts["schema"])

    def _tables(self, context: Context, stored: Schema | None) -> list[Table | None]:
        settings = self.recipe.data
        if context.data is not None:
            return [None if given is None else _table_of_arrays(given) for given in (context.data, context.eval_data)]
        if settings.dataset == "synthetic":
            return [_table_of_arrays(self._synthetic(settings.synthetic_examples // part, part)) for part in (1, 4)]
        if settings.dataset:
            raise UsageError(f"--dataset={settings.dataset} is not a table; give --data_dir")
        return [
            self._files(paths, stored) if paths else None for paths in split_files(settings, is_table_file, "table")
        ]

    def _files(self, paths: Sequence[Path], schema: Schema | None) -> Table:
        settings = self.recipe.data
        known = [settings.label] if settings.label else LABEL_NAMES
        return table_of_files(paths, settings.columns or (schema.columns if schema else None), known)

    def _synthetic(self, count: int, seed: int) -> dict[str, Any]:
        random = np.random.RandomState(seed)
        numbers, kinds = random.normal(size=(3, count)), random.randint(0, 4, (2, count))
        target = numbers[0] * numbers[1] + numbers[2] + (kinds[0] == kinds[1]) - 0.25
        columns = {f"number_{n}": column for n, column in enumerate(numbers)}
        columns |= {f"kind_{n}": np.array(list("abcd"))[column] for n, column in enumerate(kinds)}
        return {**columns, "label": (target > 0).astype(int) if self.classifies else target}

    def scaled_numbers(self, numbers: tf.Tensor) -> tf.Tensor:
        """Each column standardised, with 0 for missing, and then a flag for each that is missing."""
        kinds = list(self.schema.numeric.values())
        log, mean, deviation = (
            np.array([getattr(kind, key) for kind in kinds]) for key in ("log", "mean", "deviation")
        )
        numbers = tf.where(log.astype(bool), tf.sign(numbers) * tf.math.log(1 + tf.abs(numbers)), numbers)
        missing = tf.math.is_nan(numbers)
        return tf.concat([tf.where(missing, 0.0, (numbers - mean) / deviation), tf.cast(missing, tf.float32)], 1)

    def inputs(self, batch: Batch) -> Any:
        """One vector: the scaled numbers, then each category one-hot."""
        sizes = [kind.size for kind in self.schema.categorical.values()]
        hot = [tf.one_hot(batch["categories"][:, place], size) for place, size in enumerate(sizes)]
        return tf.concat([self.scaled_numbers(batch["numbers"]), *hot], 1)

    def model_arguments(self) -> dict[str, Any]:
        width = 2 * len(self.schema.numeric) + sum(kind.size for kind in self.schema.categorical.values())
        return {"input_shape": (width,), "units": len(self.schema.classes or [0])}

    def outputs(self, model: keras.Model, batch: Batch) -> Batch:
        """What `predict` and `export` give."""
        raise NotImplementedError

    def describe(self, outputs: Arrays, row: int) -> dict[str, Any]:
        raise NotImplementedError

    def predict(self, model: keras.Model, inputs: Sequence[Path], output: Path) -> dict[str, Any]:
        table = self._files(files_in(inputs, is_table_file, "table"), self.schema)

        def rows() -> Iterator[dict[str, Any]]:
            for chunk, arrays in encoded_chunks(table, self.schema, self.recipe.data, labelled=False):
                outputs = self.outputs(model, {key: tf.constant(array) for key, array in arrays.items()})
                outputs = {name: value.numpy() for name, value in outputs.items()}
                for row, place in enumerate(chunk.places):
                    yield {"file": chunk.origin, chunk.unit: place, **self.describe(outputs, row)}

        return write_rows(rows(), output)

    def serving(self, model: keras.Model) -> Serving:
        example: Arrays = {
            "numbers": np.array([[kind.mean, np.nan] for kind in self.schema.numeric.values()], np.float32),
            "categories": np.array([[kind.size - 1, 0] for kind in self.schema.categorical.values()], np.int32),
        }
        example = {name: columns.T for name, columns in example.items() if len(columns)}

        def serve(*given: tf.Tensor) -> Batch:
            nothing = given[0][:, :0]
            batch = {"numbers": tf.cast(nothing, tf.float32), "categories": tf.cast(nothing, tf.int32)}
            return self.outputs(model, batch | dict(zip(example, given, strict=True)))

        signature = [tf.TensorSpec([None, rows.shape[1]], rows.dtype, name) for name, rows in example.items()]
        return Serving(serve, signature, list(example.values()))


def _table_of_arrays(data: Any) -> Table:
    """(inputs, targets), or columns by name as in a dictionary or a data frame."""
    if isinstance(data, tuple) and len(data) == 2 and np.ndim(data[0]) == 2:
        data = {**{f"column_{n}": column for n, column in enumerate(np.transpose(data[0]), 1)}, "label": data[1]}
    arrays = {str(name): np.asarray(column) for name, column in data.items()} if hasattr(data, "items") else {}
    if len(shapes := {array.shape for array in arrays.values()}) != 1 or len(shape := shapes.pop()) != 1:
        raise UsageError("data should be (inputs [n, columns], targets [n]), or equally long columns by name")
    arrays = {name: array if array.dtype.kind in "iuf" else array.astype(str) for name, array in arrays.items()}
    columns = {column_key(name): array.tolist() if array.dtype.kind == "U" else array for name, array in arrays.items()}
    chunk = Chunk(columns, "data", range(1, shape[0] + 1))
    return Table(lambda: iter([chunk]), digest(*arrays, *arrays.values()))
