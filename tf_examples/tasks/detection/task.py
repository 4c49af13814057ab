"""What a detector learns, and how it is scored."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.source import Arrays, Source
from tf_examples.errors import UsageError
from tf_examples.models.detection.detector import Detector, Outputs
from tf_examples.models.detection.focal_loss import FocalLoss
from tf_examples.tasks.base import Batch, Scores, Task, Totals, weighted_sum
from tf_examples.tasks.detection.config import DetectionRecipe
from tf_examples.tasks.detection.data import DetectionData
from tf_examples.tasks.detection.losses import anchor_count, anchor_losses, region_losses
from tf_examples.tasks.detection.metrics import COCO_DETECTIONS, ScoredImage, coco_metrics, metric_names
from tf_examples.tasks.detection.results import (
    create_detector,
    detections_in_images,
    draw_entries,
    predicted_entries,
    true_entries,
    with_byte_masks,
)
from tf_examples.tasks.detection.source import images_at
from tf_examples.tasks.detection.targets import sample_regions
from tf_examples.tasks.shared.pictures import picture_grid, write_png

_SHOWN_IMAGES = 4
_SHOWN_SIDE = 400


class DetectionTask(Task):
    """Trains on the anchors, and for Mask R-CNN on sampled regions too. It scores in each image's own coordinates.

    Its methods run `detector`, which holds the model that they are passed.
    """

    def __init__(self, recipe: DetectionRecipe, data: DetectionData, model: keras.Model) -> None:
        self._recipe = recipe
        self._data = data
        self._focal_loss = FocalLoss(recipe.loss.alpha, recipe.loss.gamma)
        self.loss_layers = [self._focal_loss] if recipe.loss.kind == "focal" else []
        self.detector = create_detector(recipe, model, data.most_objects)
        self._scored_detections = max(COCO_DETECTIONS, min(data.most_objects, self.detector.selection.most))
        names = metric_names(self._scored_detections)
        self.lower_is_better = dict.fromkeys(names + [f"mask_{name}" for name in names], False)
        loss_kind = _loss_kind_of(self.detector)
        if recipe.loss.kind != loss_kind:
            raise UsageError(f"{model.name} needs loss.kind={loss_kind}")
        if self.detector.predicts_masks:
            _require_masks(data, model.name)

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        return self._losses_of(self._first_stage(batch, training), batch)

    def counts(self, batch: Batch) -> dict[str, tf.Tensor]:
        anchors = weighted_sum(anchor_count(batch, self._recipe.loss), batch)
        return {"class": anchors, "box": anchors}

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        outputs = self._first_stage(batch, training=False)
        detections = detections_in_images(self.detector, outputs, batch["extent"], batch["size"])
        return Scores(self._losses_of(outputs, batch), rows=with_byte_masks(detections))

    def metrics(self, totals: Totals) -> dict[str, float]:
        images = self._scored_images(totals.rows)
        metrics = coco_metrics(images, "bbox", self._scored_detections)
        if self.detector.predicts_masks:
            of_masks = coco_metrics(images, "segm", self._scored_detections)
            metrics |= {f"mask_{name}": value for name, value in of_masks.items()}
        return metrics

    def report(self, totals: Totals, folder: Path | None) -> None:
        """Draw the first images with their annotations, and below that with the model's detections."""
        if folder is None:
            return
        class_names = self._data.metadata.class_names
        least_score = self._recipe.shown_score
        with_targets = []
        with_predictions = []
        for scored in self._scored_images(itertools.islice(totals.rows, _SHOWN_IMAGES)):
            pixels = scored.image.read_pixels()
            with_targets.append(draw_entries(pixels, scored.targets, class_names, least_score))
            with_predictions.append(draw_entries(pixels, scored.predictions, class_names, least_score))
        grid = picture_grid([with_targets, with_predictions], _SHOWN_SIDE)
        write_png(folder / "pictures" / "truth-prediction.png", grid)

    def _first_stage(self, batch: Batch, training: bool) -> Outputs:
        return self.detector.first_stage(tf.cast(batch["x"], tf.float32), training=training)

    def _losses_of(self, outputs: Outputs, batch: Batch) -> dict[str, tf.Tensor]:
        terms = anchor_losses(outputs, batch, self._recipe.loss, self._focal_loss)
        if self.detector.roi_heads is not None:
            proposals = self.detector.propose(outputs, batch["extent"], self._recipe.regions.candidates)
            regions = sample_regions(proposals, batch, self._recipe.regions)
            terms |= region_losses(self.detector.roi_heads, outputs["levels"], regions, batch["masks"])
        return {name: weighted_sum(per_image, batch) for name, per_image in terms.items()}

    def _scored_images(self, rows: Iterable[Arrays]) -> list[ScoredImage]:
        split = self._data.eval
        assert isinstance(split, Source)
        scored = []
        for row in rows:
            (image,) = images_at(split, np.array([row["index"]]))
            targets = true_entries(image, self.detector.predicts_masks)
            scored.append(ScoredImage(image, targets, predicted_entries(row, image.width, image.height)))
        return scored


def _loss_kind_of(detector: Detector) -> str:
    """The `loss.kind` that suits the model's outputs."""
    if detector.roi_heads is not None:
        return "sampled"
    return "mined" if detector.anchors.background else "focal"


def _require_masks(data: DetectionData, model_name: str) -> None:
    for index in data.indexes:
        count = index.count_objects_without_masks()
        if count:
            raise UsageError(f"{model_name} needs masks, and {count:,} object(s) of {index.origin} have none")
