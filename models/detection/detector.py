"""From a detector's heads to scored boxes and masks, on any Keras back end."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from ..layers.indexing import rows_at
from .boxes import best, clip, decode, suppress
from .mask_rcnn import REGION_SCALES

Outputs = dict[str, Any]


@dataclass(frozen=True)
class Selection:
    least_score: float = 0.05
    # The best so many go into non-maximum suppression, which drops a box at an overlap above `overlap`.
    candidates: int = 1000
    overlap: float = 0.5
    most: int = 100
    # For Mask R-CNN: the same for its proposals, where the candidates are those of each level.
    proposal_candidates: int = 1000
    proposal_overlap: float = 0.7
    proposals: int = 1000


class Detector:
    """Runs one of the four models in its stages. `extents` are each picture's (width, height) inside its padding."""

    def __init__(self, model: keras.Model, selection: Selection | None = None) -> None:
        self.model, self.anchors, self.selection = model, model.get_layer("anchors"), selection or Selection()
        self.has_regions = "mask_logits" in model.output
        self.trunk = model
        if self.has_regions:
            outputs = {key: model.output[key] for key in ("logits", "deltas")}
            levels = model.get_layer("head_region_align").input[1:]
            self.trunk = keras.Model(model.input["images"], {**outputs, "levels": levels})

    def detect(self, images: Any, extents: Any = None) -> Outputs:
        """`boxes`, `scores` and `classes` (from 0), and for Mask R-CNN the `masks` of the boxes as probabilities.

        Each picture has the same number of rows, best first. Unused rows are all 0.
        """
        extents = np.array([images.shape[2:0:-1]], np.float32) if extents is None else extents
        return self.detections(self.trunk(images, training=False), extents)

    def detections(self, outputs: Outputs, extents: Any) -> Outputs:
        if not self.has_regions:
            boxes = decode(outputs["deltas"], self.anchors.boxes, self.anchors.scales)
            logits = outputs["logits"]
            scores = ops.softmax(logits)[..., 1:] if self.anchors.background else ops.sigmoid(logits)
            return self._select(boxes, scores, extents)
        regions = self.propose(outputs, extents, self.selection.proposal_candidates)
        logits, deltas = self.classify(outputs, regions)
        boxes = ops.reshape(
            decode(deltas, regions[:, :, None], REGION_SCALES), (-1, regions.shape[1] * deltas.shape[2], 4)
        )
        found = self._select(boxes, ops.softmax(logits)[..., 1:], extents)
        masks = ops.sigmoid(self.segment(outputs, found["boxes"], found["classes"]))
        return {**found, "masks": masks * ops.cast(found["scores"] > 0, "float32")[:, :, None, None]}

    def _select(self, boxes: Any, scores: Any, extents: Any) -> Outputs:
        """`scores` are [batch, n, classes], and there is a box for each n or for each score."""
        how, (count, classes) = self.selection, scores.shape[1:]
        scores, places = ops.top_k(ops.reshape(scores, (-1, count * classes)), min(how.candidates, count * classes))
        places = ops.cast(places, "int32")
        boxes = clip(rows_at(boxes, places // (count * classes // boxes.shape[1])), extents)
        scores = ops.where(ops.logical_and(scores > how.least_score, _has_area(boxes)), scores, 0.0)
        labels = places % classes
        scores, boxes, labels = best(how.most, suppress(boxes, scores, how.overlap, labels), boxes, labels)
        used = scores > 0
        return {
            "boxes": ops.where(used[..., None], boxes, 0.0),
            "scores": scores,
            "classes": ops.where(used, labels, 0),
        }

    def propose(self, outputs: Outputs, extents: Any, candidates: int) -> Any:
        """[batch, proposals, 4]. Unused rows are 0."""
        every_score = ops.sigmoid(ops.stop_gradient(outputs["logits"][..., 0]))
        every_box = clip(decode(ops.stop_gradient(outputs["deltas"]), self.anchors.boxes, self.anchors.scales), extents)
        every_score, levels = ops.where(_has_area(every_box), every_score, 0.0), []
        for end, count in zip(np.cumsum(self.anchors.counts).tolist(), self.anchors.counts, strict=True):
            scores, boxes = best(candidates, every_score[:, end - count : end], every_box[:, end - count : end])
            levels.append((suppress(boxes, scores, self.selection.proposal_overlap), boxes))
        scores, boxes = best(
            self.selection.proposals, *(ops.concatenate(each, 1) for each in zip(*levels, strict=True))
        )
        return ops.where(scores[..., None] > 0, boxes, 0.0)

    def _through(self, prefix: str, outputs: Outputs, regions: Any) -> Any:
        x = [regions, *outputs["levels"]]
        for layer in self.model.layers:
            x = layer(x) if layer.name.startswith(prefix) else x
        return x

    def classify(self, outputs: Outputs, regions: Any) -> tuple[Any, Any]:
        """Logits [batch, regions, 1 + classes], and deltas [batch, regions, classes, 4]."""
        x, count = self._through("head_region_", outputs, regions), regions.shape[1]
        logits, deltas = (self.model.get_layer(f"head_{name}_logits")(x) for name in ("class", "box"))
        return ops.reshape(logits, (-1, count, logits.shape[1])), ops.reshape(
            deltas, (-1, count, deltas.shape[1] // 4, 4)
        )

    def segment(self, outputs: Outputs, regions: Any, classes: Any) -> Any:
        """The logits of each region's own class, [batch, regions, size, size]."""
        x = self._through("head_mask_", outputs, regions)
        own = ops.cast(ops.equal(ops.reshape(classes, (-1, 1, 1, 1)), ops.arange(x.shape[3], dtype="int32")), "float32")
        return ops.reshape(ops.sum(x * own, 3), (-1, regions.shape[1], *x.shape[1:3]))


def _has_area(boxes: Any) -> Any:
    return ops.logical_and(boxes[..., 2] > boxes[..., 0], boxes[..., 3] > boxes[..., 1])
