"""Any model from inputs to targets, under any per-example Keras loss."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.config.recipe import Recipe
from tf_examples.data.in_memory import first_rows, model_inputs
from tf_examples.data.source import Splits
from tf_examples.errors import UsageError
from tf_examples.tasks.base import Batch, Context, Task, weighted_sum


def per_example_loss(loss: Any) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
    """A Keras loss, as a name, an object or a function, without its own reduction."""
    try:
        resolved = keras.losses.get(loss)
    except ValueError as error:
        raise UsageError(f"loss={loss!r} is not a Keras loss") from error
    function = resolved.call if isinstance(resolved, keras.losses.Loss) else resolved

    def compute(targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        outputs = tf.cast(outputs, tf.float32)
        # Without this, [n] against [n, 1] would broadcast to every pair.
        outputs = outputs[:, None] if outputs.shape.rank == 1 else outputs
        if targets.shape.rank == outputs.shape.rank - 1 and outputs.shape[-1] == 1:
            targets = targets[..., None]
        values = function(tf.cast(targets, tf.float32), outputs)
        if values.shape.rank == 0:
            raise UsageError("loss returned one number; it should return one for each example")
        return tf.reduce_mean(values, axis=list(range(1, values.shape.rank)))

    return compute


def input_shape_of(splits: Splits) -> Any:
    rows = first_rows(splits.train or splits.eval)
    if "y" not in rows:
        raise UsageError("data should be (inputs, targets); a dictionary of other keys needs a Task of your own")
    return keras.tree.map_structure(lambda array: np.shape(array)[1:], model_inputs(rows))


class Regression(Task):
    def open(self, recipe: Recipe, context: Context) -> Splits:
        splits = super().open(recipe, context)
        self._loss = per_example_loss(context.loss or "mean_squared_error")
        self._input_shape = input_shape_of(splits)
        return splits

    def model_arguments(self) -> dict[str, Any]:
        return {"input_shape": self._input_shape}

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        return {"loss": weighted_sum(self._loss(batch["y"], model(model_inputs(batch), training=training)), batch)}


TASK = Regression
