"""Predicts the rows of a table, from memory or from files, and exports the model."""

from __future__ import annotations

import abc
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.source import Arrays
from tf_examples.data.splits import files_in
from tf_examples.data.tables.cells import decimal_mark, with_decimal_marks
from tf_examples.data.tables.chunks import Chunk, Table
from tf_examples.data.tables.encode import Encoder
from tf_examples.data.tables.files import is_table_file
from tf_examples.data.tables.in_memory import DataFrame, chunks_of_rows
from tf_examples.data.tables.schema import Schema
from tf_examples.data.tables.settings import TableData
from tf_examples.tasks.base import Batch
from tf_examples.tasks.predictor import Predictor, Serving
from tf_examples.tasks.shared.inputs import require_list
from tf_examples.tasks.shared.prediction import write_rows
from tf_examples.tasks.shared.tables.data import open_files
from tf_examples.tasks.shared.tables.features import Features


class TablePredictor(Predictor):
    """A model for a table. A subclass says what the model's outputs are, and how one row's are written.

    Attributes:
        schema: The columns of the training data.
        features: Turns encoded rows into the model's inputs.
    """

    def __init__(self, model: keras.Model, settings: TableData, schema: Schema, features: Features) -> None:
        super().__init__(model)
        self.schema = schema
        self.features = features
        self._settings = settings
        self._encoder = Encoder(schema)
        self._specs = {
            "numbers": tf.TensorSpec([None, len(schema.numeric)], tf.float32, "numbers"),
            "categories": tf.TensorSpec([None, len(schema.categorical)], tf.int32, "categories"),
        }
        self._traced_outputs = tf.function(self.outputs, input_signature=[self._specs], autograph=False)

    @abc.abstractmethod
    def outputs(self, batch: Batch) -> Batch:
        """Return the named outputs for a batch of `numbers` and `categories`. An exported model returns the same."""

    @abc.abstractmethod
    def describe(self, outputs: Arrays, row: int) -> dict[str, Any]:
        """Return one row of `outputs` as JSON values."""

    def predict(self, inputs: Sequence[Any] | DataFrame) -> list[dict[str, Any]]:
        """Predict rows.

        Args:
            inputs: A pandas data frame, or a list of rows. A row is a dictionary by column name, or the values of all
                columns but the label, in their order. A value is a number, text, or None for missing.

        Returns:
            For each row, what the `predict` command writes besides the file and the line.

        Example:
            >>> tf_examples.load("run").predict([{"rooms": 3, "town": "Bonn"}])
            [{'prediction': 312400.0}]
        """
        rows = inputs.to_dict("records") if isinstance(inputs, DataFrame) else require_list(inputs)
        decimal = self._settings.decimal
        predictions: list[dict[str, Any]] = []
        for chunk in chunks_of_rows(rows, self.schema, decimal):
            mark = decimal or decimal_mark(chunk, list(self.schema.numeric))
            predictions.extend(self._predict_chunk(chunk, mark, skipped=None))
        return predictions

    def predict_files(self, paths: Sequence[Path], output: Path) -> dict[str, Any]:
        """Write a prediction for each row of the tables in `paths`, with its file and its line or row number."""
        table = open_files(files_in(paths, is_table_file, "table"), self._settings, self.schema)
        skipped: Counter[str] = Counter()
        result = write_rows(self._predict_table(table, skipped), output)
        return {**result, "skipped": dict(skipped)} if skipped else result

    def _predict_table(self, table: Table, skipped: Counter[str]) -> Iterator[dict[str, Any]]:
        for chunk, mark in with_decimal_marks(table, list(self.schema.numeric), self._settings.decimal):
            skipped.update(chunk.skipped)
            for number, prediction in zip(chunk.row_numbers, self._predict_chunk(chunk, mark, skipped), strict=True):
                yield {"file": chunk.origin, chunk.unit: number, **prediction}

    def _predict_chunk(self, chunk: Chunk, decimal: str, skipped: Counter[str] | None) -> Iterator[dict[str, Any]]:
        tensors = self._traced_outputs(self._encoder.features(chunk, decimal, skipped))
        outputs = {name: tensor.numpy() for name, tensor in tensors.items()}
        for row in range(len(chunk)):
            yield self.describe(outputs, row)

    def serving(self) -> Serving:
        """Export a function of raw `numbers` and of ids in `categories`. A table without one kind has no such input."""
        names = [name for name, spec in self._specs.items() if spec.shape[1]]

        def serve(*tensors: tf.Tensor) -> Batch:
            batch = dict(zip(names, tensors, strict=True))
            no_columns = tensors[0][:, :0]
            for name, spec in self._specs.items():
                if name not in batch:
                    batch[name] = tf.cast(no_columns, spec.dtype)
            return self.outputs(batch)

        example = self._example_rows()
        return Serving(serve, [self._specs[name] for name in names], [example[name] for name in names])

    def _example_rows(self) -> Arrays:
        """Return a row of known values, and one in which every value is missing."""
        means = [column.mean for column in self.schema.numeric.values()]
        last_ids = [column.size - 1 for column in self.schema.categorical.values()]
        return {
            "numbers": np.array([means, np.full(len(means), np.nan)], np.float32),
            "categories": np.array([last_ids, np.zeros(len(last_ids))], np.int32),
        }
