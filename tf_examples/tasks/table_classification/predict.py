"""Predicts the class of each row."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tf_examples.data.source import Arrays
from tf_examples.tasks.base import Batch
from tf_examples.tasks.predictor import Guide
from tf_examples.tasks.shared import guides
from tf_examples.tasks.shared.prediction import top_classes
from tf_examples.tasks.shared.tables.guide import table_guide
from tf_examples.tasks.shared.tables.predict import TablePredictor
from tf_examples.tasks.table_classification.task import class_logits

_CLASSES_LISTED = 5


class TableClassifier(TablePredictor):
    """Gives each row's likeliest class as `label`, `index` and `probability`, and the five likeliest as `top`."""

    def outputs(self, batch: Batch) -> Batch:
        """Return `probabilities`, [n, classes]."""
        logits = class_logits(self.model, self.features(batch), training=False)
        return {"probabilities": tf.nn.softmax(logits)}

    def guide(self) -> Guide:
        outputs = Guide(guides.class_meanings(), self.schema.classes or [], show=guides.SHOW_BEST_CLASS)
        return table_guide(outputs, self.schema)

    def describe(self, outputs: Arrays, row: int) -> dict[str, Any]:
        """Return one row's likeliest classes."""
        return top_classes(outputs["probabilities"][row], self.schema.classes or [], _CLASSES_LISTED)
