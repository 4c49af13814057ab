"""Runs a model on examples like those that it was trained on."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.in_memory import keyed_inputs, model_inputs
from tf_examples.errors import UsageError
from tf_examples.tasks.predictor import Predictor, Serving
from tf_examples.tasks.regression.data import ArrayMetadata
from tf_examples.tasks.shared.inputs import require_list


class ArrayPredictor(Predictor):
    """Each input is one example's array, or a tuple or dictionary of them. Each item is `{"prediction": ...}`."""

    def __init__(self, model: keras.Model, metadata: ArrayMetadata, batch_size: int) -> None:
        super().__init__(model)
        self._metadata = metadata
        self._batch_size = batch_size
        self._forward = tf.function(self._call_model, autograph=False, reduce_retracing=True)

    def predict(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        examples = [self._checked(example, position) for position, example in enumerate(require_list(inputs))]
        items = []
        for start in range(0, len(examples), self._batch_size):
            chunk = examples[start : start + self._batch_size]
            outputs = self._forward({key: np.stack([example[key] for example in chunk]) for key in chunk[0]})
            outputs = tf.nest.map_structure(np.asarray, outputs)
            items += [{"prediction": _row_of(outputs, row)} for row in range(len(chunk))]
        return items

    def predict_files(self, paths: Sequence[Path], output: Path) -> dict[str, Any]:
        raise UsageError("this model was trained on arrays of your own; use tf_examples.load(RUN).predict(arrays)")

    def serving(self) -> Serving:
        shapes = self._metadata.input_shapes
        if not shapes:
            raise UsageError("this run does not know the shapes of its inputs; load its model.keras and export that")
        dtypes = self._metadata.input_dtypes
        signature = [tf.TensorSpec([None, *shapes[key]], dtypes[key], key.replace("/", "_")) for key in shapes]
        random = np.random.default_rng(0)
        example = [random.random([2, *shapes[key]]).astype(dtypes[key]) for key in shapes]

        def serve(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
            outputs = tf.nest.flatten(self._call_model(dict(zip(shapes, inputs, strict=True))))
            if len(outputs) == 1:
                return {"prediction": outputs[0]}
            return {f"prediction_{number}": output for number, output in enumerate(outputs)}

        return Serving(serve, signature, example)

    def _call_model(self, batch: dict[str, Any]) -> Any:
        return self.model(model_inputs(batch), training=False)

    def _checked(self, example: Any, position: int) -> dict[str, np.ndarray]:
        arrays = {}
        for key, value in keyed_inputs(example).items():
            try:
                arrays[key] = np.asarray(value, self._metadata.input_dtypes.get(key, "float32"))
            except (ValueError, TypeError) as error:
                raise UsageError(f"input {position} should be an array of numbers: {error}") from error
        shapes = {key: list(array.shape) for key, array in arrays.items()}
        if self._metadata.input_shapes and shapes != self._metadata.input_shapes:
            raise UsageError(f"input {position} has the shape {shapes}, and the run had {self._metadata.input_shapes}")
        return arrays


def _row_of(outputs: Any, row: int) -> Any:
    return tf.nest.map_structure(lambda array: array[row].tolist(), outputs)
