"""Finds objects in new images."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_examples.files import write_text
from tf_examples.models.detection.detector import Outputs
from tf_examples.tasks.detection.config import DetectionRecipe
from tf_examples.tasks.detection.data import DetectionMetadata
from tf_examples.tasks.detection.results import (
    Entry,
    create_detector,
    detections_in_images,
    draw_entries,
    predicted_entries,
    with_byte_masks,
)
from tf_examples.tasks.detection.transforms import PADDING_COLOUR, fit_transform
from tf_examples.tasks.predictor import Guide, Predictor, Serving
from tf_examples.tasks.shared import guides
from tf_examples.tasks.shared.image_inputs import find_images, is_path, load_image, read_images
from tf_examples.tasks.shared.image_ops import portable_resize
from tf_examples.tasks.shared.inputs import require_list
from tf_examples.tasks.shared.pictures import write_png
from tf_examples.tasks.shared.prediction import output_names

# The name of an image file that spells its id, such as 000000000139 or COCO_val2014_000000000139.
_NUMBERED_STEM = re.compile(r"(?:COCO_\w+_)?([0-9]+)")

_MEANINGS = {
    "images": guides.IMAGES + guides.DEEP_PIXELS,
    "boxes": "[batch, rows, 4]: the corners (left, top, right, bottom), in pixels of the image that was given.",
    "scores": "[batch, rows] in 0..1, best first. A row whose score is 0 is padding, and holds no object.",
    "classes": "[batch, rows]: indices into `class_names`, counted from 0. There is no background class. "
    "`facts.category_ids` has the data's own id of each, which `predict` writes.",
    "masks": "[batch, rows, side, side]: probabilities over each row's box. Resize one to its box, and cut it at 0.5.",
}
_SHOW_OBJECTS = """
for box, score, index in zip(outputs["boxes"][0], outputs["scores"][0], outputs["classes"][0]):
    if score > 0.3:
        print(description["class_names"][index], score, box)
"""


class _FittedImage(NamedTuple):
    """An image, the model's canvas with the image on it, and the (width, height) that it fills there."""

    pixels: np.ndarray
    canvas: np.ndarray
    extent: np.ndarray


class DetectionPredictor(Predictor):
    """Takes images of any size, and gives boxes and masks in their own coordinates."""

    def __init__(self, recipe: DetectionRecipe, metadata: DetectionMetadata, model: keras.Model) -> None:
        super().__init__(model)
        self._recipe = recipe
        self._metadata = metadata
        self._detector = create_detector(recipe, model, metadata.most_objects)
        self._traced_detect = tf.function(self._detect_on_canvases, autograph=False)

    def predict(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """Find the objects in each image.

        Args:
            inputs: Paths of image files, Pillow images, or arrays of pixels in 0..255, [height, width(, channels)].

        Returns:
            For each image a dictionary whose `detections` are its entries of `results.json`, best first. Each has a
            `label`, a `category_id`, a `score`, a `bbox` as (left, top, width, height), an `image_id`, and from Mask
            R-CNN a `segmentation` as compressed RLE. An image that is not a file has its position as its id, and one
            that is has its `file_name` too.

        Example:
            >>> (result,) = tf_examples.load("run").predict(["street.jpg"])
            >>> [found["label"] for found in result["detections"] if found["score"] > 0.5]
            ['car', 'person']
        """
        results = []
        for position, value in enumerate(require_list(inputs)):
            entries = self._find_objects(self._fit(load_image(value, position, rule=self._metadata.pixel_rule)))
            identity = _identify_file(Path(value), Path(value).stem) if is_path(value) else {"image_id": position}
            results.append({"detections": self._as_results(entries, identity)})
        return results

    def predict_files(self, paths: Sequence[Path], output: Path) -> dict[str, Any]:
        """Write `results.json` in COCO's result format, and a picture of each image with its boxes."""
        image_paths = find_images(paths)
        names = output_names([path.with_suffix("") for path in image_paths])
        name_of = dict(zip(image_paths, names, strict=True))

        results = []
        pictures = []
        for path, image in read_images(image_paths, self._recipe.data.skip_bad, self._fit, self._metadata.pixel_rule):
            entries = self._find_objects(image)
            results += self._as_results(entries, _identify_file(path, name_of[path]))
            picture = draw_entries(image.pixels, entries, self._metadata.class_names, self._recipe.shown_score)
            pictures.append(write_png(output / f"{name_of[path]}.boxes.png", picture))

        results_path = output / "results.json"
        write_text(results_path, json.dumps(results))
        return {"examples": len(pictures), "files": [str(path) for path in (results_path, *pictures)]}

    def serving(self) -> Serving:
        """From a batch of images of any one size to the outputs of `Detector.detect`, in those images' coordinates."""
        width, height = self._detector.input_size
        # A size that needs both resizing and padding.
        example = np.random.default_rng(0).integers(0, 256, [1, height + 3, width + 5, 3], np.uint8)
        return Serving(self._serve, [tf.TensorSpec([None, None, None, 3], tf.uint8, "images")], [example])

    def guide(self) -> Guide:
        return Guide(_MEANINGS, self._metadata.class_names, prepare=guides.READ_IMAGES, show=_SHOW_OBJECTS)

    def _fit(self, pixels: np.ndarray) -> _FittedImage:
        height, width, _ = pixels.shape
        canvas_size = self._detector.input_size
        transform = fit_transform((width, height), canvas_size, self._recipe.data.stretch)
        return _FittedImage(pixels, transform.apply_to_image(pixels, canvas_size), transform.extent)

    def _find_objects(self, image: _FittedImage) -> list[Entry]:
        height, width, _ = image.pixels.shape
        detections = self._traced_detect(
            tf.constant(image.canvas[None]),
            tf.constant(image.extent[None], tf.float32),
            tf.constant([[width, height]], tf.float32),
        )
        return predicted_entries({name: values[0].numpy() for name, values in detections.items()}, width, height)

    def _detect_on_canvases(self, canvases: tf.Tensor, extents: tf.Tensor, sizes: tf.Tensor) -> Outputs:
        outputs = self._detector.first_stage(tf.cast(canvases, tf.float32), training=False)
        return with_byte_masks(detections_in_images(self._detector, outputs, extents, sizes))

    def _as_results(self, entries: Sequence[Entry], identity: dict[str, Any]) -> list[Entry]:
        """Give each entry its image's identity, and the data's own category in place of the model's class."""
        results = []
        for entry in entries:
            class_index = entry["category_id"] - 1
            category_id = self._metadata.category_ids[class_index]
            label = self._metadata.class_names[class_index]
            results.append({**identity, **entry, "category_id": category_id, "label": label})
        return results

    def _serve(self, images: tf.Tensor) -> Outputs:
        """What `_fit` and `_find_objects` do, as operations that can be exported."""
        canvas_width, canvas_height = self._detector.input_size
        size = tf.cast(tf.stack([tf.shape(images)[2], tf.shape(images)[1]]), tf.float32)
        scales = np.array([canvas_width, canvas_height], np.float32) / size
        scale = scales if self._recipe.data.stretch else tf.reduce_min(scales)
        extent = tf.cast(tf.maximum(1.0, size * scale + 0.5), tf.int32)
        width = extent[0]
        height = extent[1]

        # `tf.pad` cannot fill with a colour, so the colour is taken off before it and put back after.
        colour = np.array(PADDING_COLOUR, np.float32)
        resized = portable_resize(images, height, width, antialias=True)
        padding = [[0, 0], [0, canvas_height - height], [0, canvas_width - width], [0, 0]]
        canvases = tf.pad(resized - colour, padding) + colour
        canvases = tf.reshape(canvases, [-1, canvas_height, canvas_width, 3])

        outputs = self._detector.first_stage(canvases, training=False)
        return detections_in_images(self._detector, outputs, tf.cast(extent, tf.float32)[None], size[None])


def _identify_file(path: Path, name: str) -> dict[str, Any]:
    numbered = _NUMBERED_STEM.fullmatch(name)
    return {"image_id": int(numbered[1]) if numbered else name, "file_name": str(path)}
