"""Runs a model on examples like those that it was trained on."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.in_memory import keyed_inputs, model_inputs
from tf_examples.data.nested import as_array
from tf_examples.errors import UsageError
from tf_examples.tasks.predictor import Guide, Predictor, Serving
from tf_examples.tasks.regression.data import TEXT, ArrayMetadata
from tf_examples.tasks.shared.inputs import require_examples

# The length of an axis that may have any, in the example that an export is checked on.
_EXAMPLE_LENGTH = 8


class ArrayPredictor(Predictor):
    """Each input is one example's array or text, or a tuple or dictionary of them.

    Each item is `{"prediction": ...}`, with the model's outputs for that example.
    """

    def __init__(self, model: keras.Model, metadata: ArrayMetadata, batch_size: int) -> None:
        super().__init__(model)
        self._metadata = metadata
        self._batch_size = batch_size
        self._forward = tf.function(self._call_model, autograph=False, reduce_retracing=True)

    def predict(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        if type(self.model).call is keras.Model.call:
            raise UsageError(f"{type(self.model).__name__} has no `call`; use the parts of `predictor.model`")
        examples = [self._checked(example, position) for position, example in enumerate(require_examples(inputs))]
        items = []
        # Nothing says how the model's inputs are padded, so only neighbours of one shape share a batch.
        for _, alike in itertools.groupby(examples, key=_shapes_of):
            items += self._predict_alike(list(alike))
        return items

    def predict_files(self, paths: Sequence[Path], output: Path) -> dict[str, Any]:
        raise UsageError("this model was trained on arrays of your own; use tf_examples.load(RUN).predict(arrays)")

    def serving(self) -> Serving:
        shapes = self._metadata.input_shapes
        if not shapes:
            raise UsageError("this run does not know the shapes of its inputs; load its model.keras and export that")
        dtypes = self._metadata.input_dtypes
        signature = [tf.TensorSpec([None, *shapes[key]], dtypes[key], re.sub(r"\W+", "_", key)) for key in shapes]
        example = [_example_input(shapes[key], dtypes[key]) for key in shapes]

        def serve(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
            outputs = tf.nest.flatten(self._call_model(dict(zip(shapes, inputs, strict=True))))
            if len(outputs) == 1:
                return {"prediction": outputs[0]}
            return {f"prediction_{number}": output for number, output in enumerate(outputs)}

        return Serving(serve, signature, example)

    def guide(self) -> Guide:
        serving = self.serving()
        meanings = {spec.name: "A batch of this input, as it was given in training." for spec in serving.signature}
        output_names = list(serving.function(*map(tf.constant, serving.example)))
        for number, name in enumerate(output_names):
            meanings[name] = f"The Keras model's output number {number}, unchanged."
        if len(output_names) > 1:
            meanings[output_names[0]] += " Outputs in a dictionary are numbered in the order of their sorted keys."
        return Guide(meanings)

    def _predict_alike(self, examples: list[dict[str, np.ndarray]]) -> list[dict[str, Any]]:
        items = []
        for start in range(0, len(examples), self._batch_size):
            chunk = examples[start : start + self._batch_size]
            outputs = self._forward({key: np.stack([example[key] for example in chunk]) for key in chunk[0]})
            outputs = tf.nest.map_structure(np.asarray, outputs)
            items += [{"prediction": _row_of(outputs, row)} for row in range(len(chunk))]
        return items

    def _call_model(self, batch: dict[str, Any]) -> Any:
        return self.model(model_inputs(batch), training=False)

    def _checked(self, example: Any, position: int) -> dict[str, np.ndarray]:
        expected = self._metadata.input_shapes
        if isinstance(example, list) and len(expected) > 1:
            example = tuple(example)
        arrays = {}
        for key, value in keyed_inputs(example).items():
            dtype = self._metadata.input_dtypes.get(key, "float32")
            try:
                arrays[key] = as_array(value, key) if dtype == TEXT else np.asarray(value, dtype)
            except (ValueError, TypeError) as error:
                raise UsageError(f"input {position} should be an array of numbers: {error}") from error
            if dtype == TEXT and arrays[key].dtype != object:
                raise UsageError(f"input {position} should be text")
        shapes = _shapes_of(arrays)
        fits = shapes.keys() == expected.keys() and all(_fits(shapes[key], expected[key]) for key in shapes)
        if expected and not fits:
            raise UsageError(f"input {position} has the shape {shapes}, and the run had {expected}")
        return arrays


def _shapes_of(example: dict[str, np.ndarray]) -> dict[str, list[int]]:
    return {key: list(array.shape) for key, array in example.items()}


def _fits(shape: list[int], expected: list[int | None]) -> bool:
    return tf.TensorShape(expected).is_compatible_with(shape)


def _example_input(shape: list[int | None], dtype: str) -> np.ndarray:
    full_shape = [2, *(_EXAMPLE_LENGTH if length is None else length for length in shape)]
    if dtype == TEXT:
        return np.full(full_shape, b"an example of a text", object)
    return np.random.default_rng(0).random(full_shape).astype(dtype)


def _row_of(outputs: Any, row: int) -> Any:
    return tf.nest.map_structure(lambda array: array[row].tolist(), outputs)
