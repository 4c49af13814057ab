"""Wide & Deep has the loss and the metrics of any classifier, and an optimizer for each of its two parts."""

from __future__ import annotations

import keras

from tf_examples.models.recommendation.wide_deep import WIDE_PREFIX
from tf_examples.tasks.base import MAIN_PART, Part
from tf_examples.tasks.table_classification.task import TableClassification

# Its optimizer is the recipe's `parts.wide`.
WIDE_PART = "wide"


class ClickPrediction(TableClassification):
    """Classification on a table, in which the wide part of the model is trained apart from the deep part."""

    def parts(self, model: keras.Model) -> list[Part]:
        """Return the deep part as the main one, and the wide part."""
        deep_variables = []
        wide_variables = []
        for layer in model.layers:
            if layer.name.startswith(WIDE_PREFIX):
                wide_variables.extend(layer.trainable_variables)
            else:
                deep_variables.extend(layer.trainable_variables)
        return [Part(MAIN_PART, deep_variables), Part(WIDE_PART, wide_variables)]
