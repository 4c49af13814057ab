"""`Task`, which says what is learned and how it is scored, and the types that its methods take and return."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.source import Arrays
from tf_examples.errors import UsageError

# Tensors with one row for each example. Besides the data's own keys, a batch always has these four:
#   weight  [n] float32   1 for a real example, and 0 for a row that only pads the batch
#   index   [n] int64     the example's number in its split
#   place   [n] int64     the example's position in the global batch
#   seed    [n, 2] int32  for TensorFlow's stateless random functions
# None of them depends on the number of replicas.
Batch = dict[str, tf.Tensor]

# The part that the recipe's own `optimizer` and `schedule` train.
MAIN_PART = "main"
# An optional key of `Scores.rows`: whether each example is gathered at all, [n] bool.
KEEP = "keep"


@dataclass(frozen=True)
class Part:
    """Variables that have an optimizer of their own.

    Attributes:
        name: `main`, or a key of the recipe's `parts`.
        variables: The variables to train.
        terms: The names of the loss terms that train them. None means all terms.
    """

    name: str
    variables: Sequence[keras.Variable]
    terms: Sequence[str] | None = None


class Scores(NamedTuple):
    """What one evaluation batch yields. `losses` and `sums` must leave out the rows of weight 0.

    Attributes:
        losses: The loss terms, as `Task.losses` returns them.
        sums: Tensors of a fixed shape, which are added up over all batches and replicas.
        rows: Tensors with a row for each example, which are gathered for metrics that need every prediction.
        targets: `y_true` for the Keras metrics of `train(metrics=...)`, with a row for each example.
        predictions: `y_pred` for those metrics. A task that leaves these two out takes no Keras metrics.
        by_output: Takes the place of those two for a model with several outputs, masks or sample weights. Under each
            output's name it has `targets` and `predictions`, and may have `mask` and `sample_weight`.
    """

    losses: Mapping[str, tf.Tensor]
    sums: Mapping[str, tf.Tensor] = {}
    rows: Mapping[str, tf.Tensor] = {}
    targets: tf.Tensor | None = None
    predictions: tf.Tensor | None = None
    by_output: Mapping[str, Mapping[str, tf.Tensor]] = {}


class Rows:
    """The gathered rows of an evaluation: each example once, in the data's order, with its `index`.

    Iterating gives a dictionary of arrays for each example.
    """

    def __init__(self, batches: Sequence[Arrays]) -> None:
        self._batches = batches
        indices = [batch["index"] for batch in batches] or [np.zeros(0)]
        self._order = np.argsort(np.concatenate(indices), kind="stable")

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[Arrays]:
        locations: list[tuple[Arrays, int]] = []
        for batch in self._batches:
            locations.extend((batch, row) for row in range(len(batch["index"])))
        for position in self._order:
            batch, row = locations[position]
            yield {name: values[row] for name, values in batch.items()}

    def column(self, name: str) -> np.ndarray:
        """Return one key of every example as an array, [examples, ...]. Its shape must be the same in every batch."""
        return np.concatenate([batch[name] for batch in self._batches])[self._order]


@dataclass(frozen=True)
class Totals:
    """The scores of a whole evaluation.

    Attributes:
        examples: How many examples were evaluated.
        sums: `Scores.sums` added up, as float64 arrays.
        rows: `Scores.rows` gathered.
    """

    examples: int
    sums: dict[str, Any]
    rows: Rows


class Objective:
    """What is learned. This is all that a training step knows of a task."""

    def class_name(self) -> str:
        """Return what messages call it."""
        return type(self).__name__

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> Mapping[str, tf.Tensor]:
        """Run the model, and return each term of the loss as a sum over the batch.

        The engine divides each sum by its count over all replicas and micro-batches.

        Args:
            model: The model to call.
            batch: One replica's share of the step.
            training: To be passed on to the model.

        Returns:
            A scalar for each term, in which each example counts `batch["weight"]` times.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a `losses` method")

    def counts(self, batch: Batch) -> Mapping[str, tf.Tensor]:
        """Return what to divide a term by, such as the number of real tokens, as a scalar under the term's name.

        A term that is not named here is divided by the number of examples.
        """
        return {}

    def parts(self, model: keras.Model) -> list[Part]:
        """Return the groups of variables that each have an optimizer. By default there is one, for the whole model."""
        return [Part(MAIN_PART, model.trainable_variables)]


class Task(Objective):
    """An objective, and how it is evaluated. Subclass it and write `losses`; the other methods have defaults.

    Attributes:
        lower_is_better: For each metric, whether a lower value is better. The best checkpoint and early stopping
            follow it. The field's usual names, such as `accuracy` and `mse`, need no entry.
        compiles_score: False if `score` uses operations that XLA cannot compile.
        loss_layers: Layers without weights that `losses` calls besides the model. Training gives them fast paths.

    Example:
        >>> class Reconstruction(tf_examples.Task):
        ...     def losses(self, model, batch, training):
        ...         errors = tf.reduce_mean(tf.square(model(batch["x"], training=training) - batch["x"]), axis=1)
        ...         return {"loss": tf_examples.weighted_sum(errors, batch)}
    """

    lower_is_better: Mapping[str, bool] = {}
    compiles_score: bool = True
    loss_layers: Sequence[keras.Layer] = ()

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        """Evaluate one batch. This is traced, and runs on every replica."""
        return Scores(self.losses(model, batch, False))

    def metrics(self, totals: Totals) -> dict[str, float]:
        """Turn a whole evaluation's scores into metrics. This runs in Python, on rank 0.

        Returns:
            Every metric but `loss`, which the engine adds. The first one chooses the best checkpoint, unless the
            recipe has a `best_metric`. A key `examples` replaces the count of rows, as where one question is
            several windows of text.
        """
        return {}

    def report(self, totals: Totals, folder: Path | None) -> None:
        """Present the last evaluation: print details, and write pictures into `folder` if there is one."""


def weighted_sum(per_example: tf.Tensor, batch: Batch) -> tf.Tensor:
    """Add up a value over the real examples of a batch, even where a padding row's value is not finite.

    Args:
        per_example: One value for each row, [n].
        batch: The batch, for its `weight`.

    Returns:
        A float32 scalar.
    """
    values = tf.cast(per_example, tf.float32)
    if (values.shape.rank or 0) > 1:
        # It would broadcast against the weights, and count every example once for each row.
        raise UsageError(f"weighted_sum takes one value for each example, not the shape {values.shape}")
    return tf.reduce_sum(tf.math.multiply_no_nan(values, batch["weight"]))
