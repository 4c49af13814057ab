"""The loss and the scores of a classifier."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

import keras
import tensorflow as tf

from tf_examples.data.in_memory import model_inputs
from tf_examples.errors import UsageError
from tf_examples.models.layers.auxiliary import AuxiliaryClassifier, split_heads
from tf_examples.precision import keep_float32
from tf_examples.tasks.base import Batch, Scores, Task, Totals, weighted_sum
from tf_examples.tasks.image_classification.config import ImageClassificationRecipe
from tf_examples.tasks.image_classification.data import ClassificationData
from tf_examples.tasks.image_classification.metrics import accuracies, count_hits, print_class_accuracies
from tf_examples.tasks.shared.keras_losses import aligned, ends_in_linear_layer, expects_probabilities, per_example_loss
from tf_examples.tasks.shared.outputs import last_operation
from tf_examples.tasks.shared.prediction import write_confusion

# Keeps the logarithm of a probability finite.
_TINY = 1e-30


class ImageClassification(Task):
    """Cross-entropy with label smoothing, or a caller's own loss, scored by top-1 and top-5 accuracy."""

    lower_is_better: Mapping[str, bool] = {"accuracy": False, "top5_accuracy": False}

    def __init__(
        self,
        recipe: ImageClassificationRecipe,
        data: ClassificationData,
        model: keras.Model,
        class_weights: list[float] | None = None,
    ) -> None:
        self._class_weights = class_weights
        self._class_names = data.metadata.class_names
        self._label_smoothing = recipe.loss.label_smoothing
        self._prints_each_class = recipe.per_class_accuracy
        self._own_loss = per_example_loss(data.loss) if data.loss else None
        self._ends_in_softmax = ends_in_softmax(model)
        self._has_compiled_metrics = data.has_compiled_metrics
        # Keras would clip logits to 0..1 as if they were probabilities, and learn nothing.
        self._own_loss_needs_softmax = (
            bool(data.loss) and expects_probabilities(data.loss) and ends_in_linear_layer(model)
        )

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        """Return the loss, summed over the batch."""
        outputs = self._call(model, batch, training)
        return {"loss": loss_of_heads(model, outputs, lambda head: self._loss_sum(head, batch, training))}

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        """Count the right answers in one batch."""
        outputs = self._call(model, batch, training=False)
        if self._has_compiled_metrics:
            # They were written for `fit`, which passes both on as they are.
            targets, predictions = aligned(batch["y"], outputs)
        else:
            targets = batch["label"]
            predictions = tf.nn.softmax(as_logits(outputs, self._ends_in_softmax))
        return Scores(
            losses={"loss": self._loss_sum(outputs, batch, training=False)},
            sums=count_hits(outputs, batch["label"], batch["weight"], len(self._class_names)),
            targets=targets,
            predictions=predictions,
        )

    def metrics(self, totals: Totals) -> dict[str, float]:
        """Return `accuracy` and `top5_accuracy`."""
        return accuracies(totals)

    def report(self, totals: Totals, folder: Path | None) -> None:
        """Store the confusion matrix, and print the accuracy on each class if the recipe asks for it."""
        if folder and "confusion" in totals.sums:
            write_confusion(folder, self._class_names, totals.sums["confusion"])
        if self._prints_each_class:
            print_class_accuracies(totals, self._class_names)

    def _call(self, model: keras.Model, batch: Batch, training: bool) -> tf.Tensor:
        outputs = tf.cast(model(model_inputs(batch), training=training), tf.float32)
        num_classes = len(self._class_names)
        shape = main_head(model, outputs).shape
        if shape.rank != 2 or shape[1] < num_classes:
            raise UsageError(f"the model gives {shape[1:]} values an example, for {num_classes} classes")
        return outputs

    def _loss_sum(self, outputs: tf.Tensor, batch: Batch, training: bool) -> tf.Tensor:
        losses = self._example_losses(outputs, batch, training)
        if training and self._class_weights:
            # A mixed image weighs what its two classes do, in their shares.
            shares = _target_distribution(batch, len(self._class_weights), smoothing=0.0)
            losses *= tf.reduce_sum(shares * self._class_weights, axis=1)
        return weighted_sum(losses, batch)

    def _example_losses(self, outputs: tf.Tensor, batch: Batch, training: bool) -> tf.Tensor:
        if self._own_loss:
            if self._own_loss_needs_softmax:
                outputs = tf.nn.softmax(outputs)
            return self._own_loss(batch["y"], outputs)
        logits = as_logits(outputs, self._ends_in_softmax)
        smoothing = self._label_smoothing if training else 0.0
        targets = _target_distribution(batch, logits.shape[1], smoothing)
        return tf.nn.softmax_cross_entropy_with_logits(targets, logits)


def main_head(model: keras.Model, outputs: tf.Tensor) -> tf.Tensor:
    """Return a model's outputs without those of its auxiliary heads."""
    return split_heads(outputs)[0] if isinstance(model, AuxiliaryClassifier) else outputs


def loss_of_heads(model: keras.Model, outputs: tf.Tensor, loss_of: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
    """Return the loss of a model's outputs, with the weighted loss of each auxiliary head that has some."""
    if not isinstance(model, AuxiliaryClassifier):
        return loss_of(outputs)
    main, *auxiliary = split_heads(outputs)
    with keep_float32():
        return loss_of(main) + model.auxiliary_weight * sum(loss_of(head) for head in auxiliary)


def _target_distribution(batch: Batch, num_outputs: int, smoothing: float) -> tf.Tensor:
    """One-hot labels, mixed as their images were and then smoothed, [n, num_outputs]."""
    targets = tf.one_hot(batch["label"], num_outputs)
    if "partner_label" in batch:
        partner_targets = tf.one_hot(batch["partner_label"], num_outputs)
        targets += batch["partner_share"][:, None] * (partner_targets - targets)
    return targets * (1 - smoothing) + smoothing / num_outputs


def ends_in_softmax(model: keras.Model) -> bool:
    """Return whether a model gives probabilities, as a caller's own may. Ours give logits."""
    if not model.layers:
        return False
    last_layer = model.layers[-1]
    # Many of Keras's layers have an `activation`, but no base class declares it.
    activation = getattr(last_layer, "activation", None)
    return isinstance(last_layer, keras.layers.Softmax) or activation is keras.activations.softmax


def as_logits(outputs: tf.Tensor, last_layer_is_softmax: bool) -> tf.Tensor:
    """Return a model's outputs as logits. The graph also shows a softmax in a nested or a subclassed model."""
    are_probabilities = last_layer_is_softmax or last_operation(outputs) == "Softmax"
    return tf.math.log(outputs + _TINY) if are_probabilities else outputs
