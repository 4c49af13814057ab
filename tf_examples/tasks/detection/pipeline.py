"""From annotated images to batches of a fixed shape, with a target for every anchor."""

from __future__ import annotations

import numpy as np

from tf_examples.data.images import in_parallel
from tf_examples.data.source import Arrays, Source
from tf_examples.models.detection.detector import Detector
from tf_examples.tasks.base import Batch
from tf_examples.tasks.detection.config import DetectionRecipe
from tf_examples.tasks.detection.masks import crop_mask, decode_mask
from tf_examples.tasks.detection.source import AnnotatedImage, images_at
from tf_examples.tasks.detection.targets import anchor_targets, random_priorities
from tf_examples.tasks.detection.transforms import (
    Transform,
    fit_transform,
    holds_centres,
    jitter_colours,
    random_transform,
)
from tf_examples.tasks.pipeline import InputPipeline


class DetectionPipeline(InputPipeline):
    """Reads and augments images, and matches the anchors to their objects.

    An example has these keys, where m is `data.max_objects`, or else the number of objects in the fullest image:
        x: The canvas, [height, width, 3] uint8.
        extent: The (width, height) that the image fills on it.
        size: The image's own (width, height).
        boxes: The objects on the canvas, [m, 4], padded with zeros. Crowds are left out.
        classes: Their classes, counted from 1, [m], padded with zeros.
        anchor_classes, anchor_deltas: See `anchor_targets`.
        masks: For Mask R-CNN, each object's mask over its box, [m, side, side] in 0..255.
        region_priorities: For Mask R-CNN, the random numbers by which regions are sampled.
    """

    prepares_examples = True

    def __init__(self, recipe: DetectionRecipe, detector: Detector, most_objects: int) -> None:
        self._recipe = recipe
        self._max_objects = recipe.data.max_objects or max(1, most_objects)
        self._proposals = detector.selection.proposals
        self._anchors = detector.anchors
        self._canvas_size = detector.input_size
        self._with_masks = detector.predicts_masks

    def fetch(self, source: Source, indices: np.ndarray, seeds: np.ndarray, training: bool) -> Arrays:
        images = images_at(source, indices)

        def read(row: int) -> Arrays:
            if training:
                return self._training_example(images[row], np.random.default_rng(seeds[row]))
            return self._evaluation_example(images[row])

        examples = list(in_parallel(read, range(len(images))))
        return {key: np.stack([example[key] for example in examples]) for key in examples[0]}

    def prepare_example(self, example: Batch, training: bool) -> Batch:
        example = example | anchor_targets(example, self._anchors, self._recipe.loss)
        if self._with_masks:
            # The regions to choose from are the true boxes and the proposals.
            region_count = self._max_objects + self._proposals
            example["region_priorities"] = random_priorities([region_count], example["seed"] + 1)
        return example

    def _training_example(self, image: AnnotatedImage, random: np.random.Generator) -> Arrays:
        settings = self._recipe.data
        boxes = image.boxes[~image.is_crowd]
        transform = random_transform((image.width, image.height), self._canvas_size, boxes, settings, random)
        example = self._transformed(image, transform)
        if settings.colour:
            example["x"] = jitter_colours(example["x"], settings.colour, random)
        return example

    def _evaluation_example(self, image: AnnotatedImage) -> Arrays:
        transform = fit_transform((image.width, image.height), self._canvas_size, self._recipe.data.stretch)
        return self._transformed(image, transform)

    def _transformed(self, image: AnnotatedImage, transform: Transform) -> Arrays:
        max_objects = self._max_objects
        is_shown = holds_centres(transform.crop, image.boxes) & ~image.is_crowd
        shown = np.flatnonzero(is_shown)[:max_objects]
        visible_boxes = transform.clip_boxes(image.boxes[shown])
        example = {
            "x": transform.apply_to_image(image.read_pixels(), self._canvas_size),
            "extent": transform.extent.astype(np.float32),
            "size": np.array([image.width, image.height], np.float32),
            "boxes": _pad_rows(transform.apply_to_boxes(visible_boxes), max_objects),
            "classes": _pad_rows(image.classes[shown], max_objects),
        }
        if self._with_masks:
            side = self._recipe.regions.mask_size
            example["masks"] = np.zeros((max_objects, side, side), np.uint8)
            for row, number in enumerate(shown):
                mask = crop_mask(decode_mask(image.read_mask(number)), visible_boxes[row], side)
                example["masks"][row] = transform.flip(mask)
        return example


def _pad_rows(values: np.ndarray, count: int) -> np.ndarray:
    padded = np.zeros((count, *values.shape[1:]), values.dtype)
    padded[: len(values)] = values
    return padded
