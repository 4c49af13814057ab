"""Classifies new images, or new rows of a caller's own arrays."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.images import in_parallel
from tf_examples.errors import UsageError
from tf_examples.tasks.image_classification.config import ImageClassificationRecipe
from tf_examples.tasks.image_classification.data import ArrayMetadata, ImageMetadata
from tf_examples.tasks.image_classification.other_labels import label_logits
from tf_examples.tasks.image_classification.pipeline import evaluation_crop, resize
from tf_examples.tasks.image_classification.task import as_logits, ends_in_softmax
from tf_examples.tasks.predictor import Guide, Predictor, Serving
from tf_examples.tasks.shared import guides
from tf_examples.tasks.shared.image_inputs import find_images, is_path, load_image, numeric_array, read_images
from tf_examples.tasks.shared.image_ops import portable_resize
from tf_examples.tasks.shared.inputs import require_examples, require_list
from tf_examples.tasks.shared.prediction import top_classes, write_rows

_MAX_BATCH_SIZE = 32

# One example as the model takes it, and the fields that its result starts with.
_Item = tuple[Any, dict[str, Any]]


class _Classifier(Predictor):
    """What the two predictors share: running the model on examples that are ready for it."""

    def __init__(self, recipe: ImageClassificationRecipe, class_names: list[str], model: keras.Model) -> None:
        super().__init__(model)
        self._class_names = class_names
        self._top_k = recipe.top_k
        self._batch_size = recipe.eval_batch_size or min(recipe.batch_size, _MAX_BATCH_SIZE)
        self._ends_in_softmax = ends_in_softmax(model)
        self._traced_outputs = tf.function(self._outputs, autograph=False)
        # TensorFlow's own look-up hashes every weight, which takes a millisecond.
        self._graphs_by_specs: dict[str, Any] = {}

    def _outputs(self, inputs: Any) -> dict[str, tf.Tensor]:
        outputs = tf.cast(self.model(inputs, training=False), tf.float32)
        logits = as_logits(outputs, self._ends_in_softmax)
        return {"logits": logits, "probabilities": tf.nn.softmax(logits)}

    def _results(self, items: Iterable[_Item]) -> Iterator[dict[str, Any]]:
        """Yield each item's result. Only one batch of them is in memory at a time."""
        remaining = iter(items)
        while True:
            batch = list(itertools.islice(remaining, self._batch_size))
            if not batch:
                return
            examples, fields = zip(*batch, strict=True)
            for own_fields, answer in zip(fields, self._answers(self._run(examples)), strict=True):
                yield {**own_fields, **answer}

    def _answers(self, outputs: Mapping[str, tf.Tensor]) -> list[dict[str, Any]]:
        return [top_classes(row, self._class_names, self._top_k) for row in outputs["probabilities"].numpy()]

    def _run(self, examples: Sequence[Any]) -> Mapping[str, tf.Tensor]:
        inputs = tf.nest.map_structure(lambda *rows: tf.stack(rows), *examples)
        # With the batch size left open, one trace serves every call.
        specs = tf.nest.map_structure(lambda tensor: tf.TensorSpec([None, *tensor.shape[1:]], tensor.dtype), inputs)
        if repr(specs) not in self._graphs_by_specs:
            self._graphs_by_specs[repr(specs)] = self._traced_outputs.get_concrete_function(specs)
        return self._graphs_by_specs[repr(specs)](inputs)


class ImagePredictor(_Classifier):
    """Classifies images of any size, which it crops and resizes as evaluation does."""

    def __init__(self, recipe: ImageClassificationRecipe, metadata: ImageMetadata, model: keras.Model) -> None:
        super().__init__(recipe, metadata.class_names, model)
        self._settings = recipe.data
        self._image_size = metadata.image_size
        self._metadata = metadata

    def _outputs(self, inputs: Any) -> dict[str, tf.Tensor]:
        if self._metadata.label_kind == "single":
            return super()._outputs(inputs)
        outputs = tf.cast(self.model(inputs, training=False), tf.float32)
        if self._metadata.label_kind == "number":
            return {"predictions": self._metadata.in_own_units(outputs)}
        logits = label_logits(self.model, outputs)
        return {"logits": logits, "probabilities": tf.sigmoid(logits)}

    def _answers(self, outputs: Mapping[str, tf.Tensor]) -> list[dict[str, Any]]:
        if self._metadata.label_kind == "single":
            return super()._answers(outputs)
        if self._metadata.label_kind == "number":
            return [_numbers(row, self._class_names) for row in outputs["predictions"].numpy()]
        return [_several_labels(row, self._class_names, self._top_k) for row in outputs["probabilities"].numpy()]

    def predict(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """Classify images.

        Args:
            inputs: Paths of image files, Pillow images, or arrays in 0..255, [height, width(, channels)].

        Returns:
            For each input the likeliest class's `label`, `index` and `probability`, the same for the `top` few classes,
            and for a path its `file`. A model of several labels gives the list `labels`, the same as one text in
            `label`, and `top`. A model of numbers gives `prediction`, or `prediction_NAME` for each of several.

        Example:
            >>> tf_examples.load("run").predict(["cat.jpg"])[0]["label"]
            'cat'
        """
        values = require_list(inputs)
        # Starting a thread takes longer than preparing one picture.
        load_each = in_parallel if len(values) > 1 else map
        return list(self._results(load_each(self._load, enumerate(values))))

    def predict_files(self, paths: Sequence[Path], output: Path) -> dict[str, Any]:
        """Write a line for each image to `predictions.jsonl` and `predictions.csv`."""
        images = read_images(find_images(paths), self._settings.skip_bad, self._prepare, self._metadata.rule)
        items = ((image, {"file": str(path)}) for path, image in images)
        return write_rows(self._results(items), output)

    def serving(self) -> Serving:
        """Return a function from uint8 `images` of any one size to `logits` and `probabilities`, or `predictions`."""
        size = self._image_size
        settings = self._settings

        def serve(images: tf.Tensor) -> dict[str, tf.Tensor]:
            cropped = evaluation_crop(images, settings)
            return self._outputs(portable_resize(cropped, size, size, settings.antialias, settings.interpolation))

        # Not of the model's size, so that the check of the export covers cropping and resizing.
        example = np.random.default_rng(0).integers(0, 256, [2, size + 9, 2 * size, 3], np.uint8)
        return Serving(serve, [tf.TensorSpec([None, None, None, 3], tf.uint8, "images")], [example])

    def guide(self) -> Guide:
        label_kind = self._metadata.label_kind
        meanings = {
            "images": guides.IMAGES + guides.DEEP_PIXELS,
            "predictions": "[batch, numbers] in the labels' own units. `class_names` has the names of the numbers.",
            **guides.class_meanings(several=label_kind != "single"),
        }
        shows = {"single": guides.SHOW_BEST_CLASS, "number": ""}
        show = shows.get(label_kind, guides.SHOW_LIKELY_CLASSES)
        return Guide(meanings, self._class_names, prepare=guides.READ_IMAGES, show=show)

    def _load(self, numbered_input: tuple[int, Any]) -> _Item:
        position, value = numbered_input
        if is_path(value):
            return self._prepare(load_image(value, position, rule=self._metadata.rule)), {"file": os.fspath(value)}
        # Training did not round a caller's arrays either.
        return self._prepare(load_image(value, position, np.float32, self._metadata.rule)), {}

    def _prepare(self, pixels: np.ndarray) -> tf.Tensor:
        return resize(evaluation_crop(pixels, self._settings), self._image_size, self._settings)


class ArrayPredictor(_Classifier):
    """Runs a caller's own model on rows like those that it was trained on."""

    def __init__(self, recipe: ImageClassificationRecipe, metadata: ArrayMetadata, model: keras.Model) -> None:
        super().__init__(recipe, metadata.class_names, model)
        self._array_shape = metadata.array_shape

    def predict(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """Classify rows.

        Args:
            inputs: An array for each example, or one array with a row for each. For a model with several inputs, a
                tuple or a dictionary of arrays for each example.

        Returns:
            For each input the likeliest class's `label`, `index` and `probability`, and the same for the `top` few.

        Example:
            >>> tf_examples.load("run").predict(x_test[:2])[0]["index"]
            7
        """
        examples = [self._as_example(value, position) for position, value in enumerate(require_examples(inputs))]
        for position, example in enumerate(examples):
            expected = _shapes(examples[0]) if self._array_shape is None else str(list(self._array_shape))
            if _shapes(example) != expected:
                raise UsageError(f"input {position}: its shape should be {expected}, not {_shapes(example)}")
        return list(self._results((example, {}) for example in _with_common_types(examples)))

    def predict_files(self, paths: Sequence[Path], output: Path) -> dict[str, Any]:
        """Refuse, since nothing says how a file would become such an array."""
        raise UsageError(
            "this model was trained on arrays of your own, not on image files; "
            "pass such arrays to tf_examples.load(run).predict, or load its model.keras"
        )

    def serving(self) -> Serving:
        """Return a function from float32 `inputs` to `logits` and `probabilities`."""
        if not self._array_shape:
            raise UsageError("a model with several inputs has no export; load its model.keras and export that")

        def serve(inputs: tf.Tensor) -> dict[str, tf.Tensor]:
            return self._outputs(inputs)

        example = np.random.default_rng(0).random([2, *self._array_shape], np.float32)
        return Serving(serve, [tf.TensorSpec([None, *self._array_shape], tf.float32, "inputs")], [example])

    def guide(self) -> Guide:
        meanings = {"inputs": "A batch of examples, scaled as they were in training.", **guides.class_meanings()}
        return Guide(meanings, self._class_names, show=guides.SHOW_BEST_CLASS)

    def _as_example(self, value: Any, position: int) -> Any:
        """An input in the structure that training gave the model: an array, or a list or a dictionary of them."""
        if self._array_shape is not None:
            return numeric_array(value, position)
        if isinstance(value, Mapping):
            return {name: numeric_array(part, position) for name, part in value.items()}
        if isinstance(value, tuple | list):
            return [numeric_array(part, position) for part in value]
        raise UsageError(f"input {position}: this model takes a tuple or a dictionary of arrays for each example")


def _several_labels(probabilities: np.ndarray, class_names: list[str], top_k: int) -> dict[str, Any]:
    """The classes that are likelier than not, and the likeliest few. Kaggle separates labels by spaces."""
    top = top_classes(probabilities, class_names, max(top_k, int((probabilities > 0.5).sum())))["top"]
    labels = [answer["label"] for answer in top if probabilities[answer["index"]] > 0.5]
    separator = "|" if any(" " in name for name in class_names) else " "
    return {"label": separator.join(labels), "labels": labels, "top": top}


def _numbers(values: np.ndarray, names: list[str]) -> dict[str, Any]:
    keys = ["prediction"] if len(values) == 1 else [f"prediction_{name}" for name in names]
    return {key: float(f"{value:.7g}") for key, value in zip(keys, values, strict=True)}


def _shapes(example: Any) -> str:
    """The shape of each of an example's arrays, as text to compare and to show."""
    if isinstance(example, dict):
        return str({name: list(example[name].shape) for name in sorted(example)})
    if isinstance(example, list):
        return str([list(array.shape) for array in example])
    return str(list(example.shape))


def _with_common_types(examples: Sequence[Any]) -> Iterator[Any]:
    """Give each of the model's inputs one type in all examples. As in training, float64 becomes float32."""
    if not examples:
        return

    def common_type(*arrays: np.ndarray) -> np.dtype:
        dtype = np.result_type(*{array.dtype for array in arrays})
        return np.dtype(np.float32) if dtype == np.float64 else dtype

    types = tf.nest.map_structure(common_type, *examples)
    for example in examples:
        yield tf.nest.map_structure(np.asarray, example, types)
