"""From a detector's raw predictions to scored boxes and masks, on any Keras back end."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from ..layers.indexing import rows_at
from .anchors import ANCHORS_LAYER, Anchors
from .boxes import clip, decode, has_area, non_max_suppression, soft_suppression, top_scoring
from .mask_rcnn import REGION_BOX_SCALES, RoiHeads, first_stage_of

# Tensors by name, with a row for each image.
Outputs = dict[str, Any]


@dataclass(frozen=True)
class Selection:
    """Which of a detector's many boxes are kept.

    Attributes:
        least_score: A box must score more than this.
        candidates: This many of the best boxes go into non-maximum suppression.
        overlap: The IoU above which the worse of two boxes of one class is suppressed.
        most: The most detections in one image.
        proposal_candidates: For Mask R-CNN, this many of each level's best proposals go into suppression.
        proposal_overlap: The IoU above which the worse of two proposals of one level is suppressed.
        proposals: How many proposals go to the second stage.
        soft_sigma: If given, Gaussian soft-NMS with this sigma takes the place of suppression at `overlap`.
    """

    least_score: float = 0.05
    candidates: int = 1000
    overlap: float = 0.5
    most: int = 100
    proposal_candidates: int = 1000
    proposal_overlap: float = 0.7
    proposals: int = 1000
    soft_sigma: float | None = None


class Detector:
    """Runs an SSD, a RetinaNet, an EfficientDet or a Mask R-CNN, and decodes and selects its boxes.

    Args:
        model: One of those models.
        selection: Which boxes to keep. None means the defaults of `Selection`.

    Attributes:
        anchors: The model's `Anchors` layer. Its `boxes` are every anchor as (left, top, right, bottom), [anchors, 4].
        first_stage: The model from images to each anchor's `logits` and `deltas`. For a one-stage detector, `model`.
        roi_heads: The second stage of a Mask R-CNN. None for a one-stage detector.

    Example:
        >>> detections = Detector(model).detect(images)
        >>> confident = detections["boxes"][0][detections["scores"][0] > 0.5]
    """

    def __init__(self, model: keras.Model, selection: Selection | None = None) -> None:
        self.model = model
        self.selection = selection or Selection()
        self.anchors: Anchors = model.get_layer(ANCHORS_LAYER)
        self.first_stage = model
        self.roi_heads: RoiHeads | None = None
        if "mask_logits" in model.output:
            self.first_stage = first_stage_of(model)
            self.roi_heads = RoiHeads(model)

    @property
    def predicts_masks(self) -> bool:
        """Whether the detections have `masks`."""
        return self.roi_heads is not None

    @property
    def input_size(self) -> tuple[int, int]:
        """The (width, height) of the images that the model takes."""
        _, height, width, _ = self.first_stage.input_shape
        return width, height

    def detect(self, images: Any, extents: Any = None) -> Outputs:
        """Find the objects in a batch of images.

        Args:
            images: RGB in 0..255 at the model's size, [batch, height, width, 3].
            extents: The (width, height) that each image fills from the top left, if the rest is padding, [batch, 2].

        Returns:
            The same number n of rows for each image, best first, of which the unused ones are all 0. They are `boxes`,
            [batch, n, 4], as (left, top, right, bottom) in pixels; `scores`, [batch, n]; `classes`, [batch, n], counted
            from 0; and for Mask R-CNN `masks`, [batch, n, size, size], as probabilities over each box.
        """
        if extents is None:
            extents = np.array([self.input_size], np.float32)
        return self.postprocess(self.first_stage(images, training=False), extents)

    def postprocess(self, outputs: Outputs, extents: Any) -> Outputs:
        """Do the rest of `detect`, given the outputs of `first_stage`."""
        if self.roi_heads is not None:
            return self._run_second_stage(self.roi_heads, outputs, extents)
        boxes = decode(outputs["deltas"], self.anchors.boxes, self.anchors.scales)
        logits = outputs["logits"]
        scores = ops.softmax(logits)[..., 1:] if self.anchors.background else ops.sigmoid(logits)
        return self._select(boxes, scores, extents)

    def propose(self, outputs: Outputs, extents: Any, candidates: int) -> Any:
        """Return the regions that a Mask R-CNN's first stage proposes, [batch, proposals, 4]. Unused rows are 0.

        Args:
            outputs: Those of `first_stage`.
            extents: As for `detect`.
            candidates: This many of each level's best boxes go into non-maximum suppression.
        """
        all_boxes = decode(ops.stop_gradient(outputs["deltas"]), self.anchors.boxes, self.anchors.scales)
        all_boxes = clip(all_boxes, extents)
        all_scores = ops.sigmoid(ops.stop_gradient(outputs["logits"][..., 0]))
        all_scores = ops.where(has_area(all_boxes), all_scores, 0.0)

        scores_by_level = []
        boxes_by_level = []
        start = 0
        for count in self.anchors.counts:
            level = slice(start, start + count)
            scores, boxes = top_scoring(candidates, all_scores[:, level], all_boxes[:, level])
            scores_by_level.append(non_max_suppression(boxes, scores, self.selection.proposal_overlap))
            boxes_by_level.append(boxes)
            start += count

        scores = ops.concatenate(scores_by_level, 1)
        boxes = ops.concatenate(boxes_by_level, 1)
        scores, boxes = top_scoring(self.selection.proposals, scores, boxes)
        return ops.where(scores[..., None] > 0, boxes, 0.0)

    def _run_second_stage(self, heads: RoiHeads, outputs: Outputs, extents: Any) -> Outputs:
        regions = self.propose(outputs, extents, self.selection.proposal_candidates)
        logits, deltas = heads.classify(outputs["levels"], regions)
        _, region_count, num_classes, _ = deltas.shape
        boxes = decode(deltas, regions[:, :, None], REGION_BOX_SCALES)
        boxes = ops.reshape(boxes, (-1, region_count * num_classes, 4))
        detections = self._select(boxes, ops.softmax(logits)[..., 1:], extents)

        masks = ops.sigmoid(heads.segment(outputs["levels"], detections["boxes"], detections["classes"]))
        is_used = ops.cast(detections["scores"] > 0, "float32")
        return {**detections, "masks": masks * is_used[:, :, None, None]}

    def _select(self, boxes: Any, scores: Any, extents: Any) -> Outputs:
        """`scores` are [batch, n, classes]. `boxes` are [batch, n, 4], or [batch, n * classes, 4] with one a class."""
        selection = self.selection
        _, count, num_classes = scores.shape
        score_count = count * num_classes
        scores_per_box = score_count // boxes.shape[1]

        scores, indices = ops.top_k(ops.reshape(scores, (-1, score_count)), min(selection.candidates, score_count))
        indices = ops.cast(indices, "int32")
        boxes = clip(rows_at(boxes, indices // scores_per_box), extents)
        classes = indices % num_classes

        is_candidate = ops.logical_and(scores > selection.least_score, has_area(boxes))
        scores = ops.where(is_candidate, scores, 0.0)
        if selection.soft_sigma is None:
            scores = non_max_suppression(boxes, scores, selection.overlap, classes)
        else:
            scores = soft_suppression(boxes, scores, classes, selection.soft_sigma, selection.most)
            scores = ops.where(scores > selection.least_score, scores, 0.0)
        scores, boxes, classes = top_scoring(selection.most, scores, boxes, classes)

        is_used = scores > 0
        return {
            "boxes": ops.where(is_used[..., None], boxes, 0.0),
            "scores": scores,
            "classes": ops.where(is_used, classes, 0),
        }
