"""Gives each image its embedding."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tf_examples.errors import UsageError
from tf_examples.tasks.image_classification.data import ImageMetadata
from tf_examples.tasks.image_classification.predict import ImagePredictor
from tf_examples.tasks.image_features.config import ImageFeaturesRecipe
from tf_examples.tasks.predictor import Guide
from tf_examples.tasks.shared import guides


class ImageEmbedder(ImagePredictor):
    """Crops and resizes images as a classifier does. A result has the `embedding`, and for a path its `file`.

    Example:
        >>> embedder = tf_examples.load("timm/resnet18.a1_in1k", task="features")
        >>> len(embedder.predict(["cat.jpg"])[0]["embedding"])
        512
    """

    def __init__(self, recipe: ImageFeaturesRecipe, metadata: ImageMetadata, model: keras.Model) -> None:
        super().__init__(recipe, metadata, model)
        if len(model.output.shape) != 2:
            raise UsageError("model.pooling is empty, and an embedding needs one; try avg or max")

    def _outputs(self, inputs: Any) -> dict[str, tf.Tensor]:
        return {"embedding": tf.cast(self.model(inputs, training=False), tf.float32)}

    def guide(self) -> Guide:
        meanings = {
            "images": guides.IMAGES + guides.DEEP_PIXELS,
            "embedding": "[batch, width]: the pooled features, not scaled to unit length.",
        }
        return Guide(meanings, prepare=guides.READ_IMAGES)

    def _answers(self, outputs: Mapping[str, tf.Tensor]) -> list[dict[str, Any]]:
        return [{"embedding": row} for row in outputs["embedding"].numpy().tolist()]
