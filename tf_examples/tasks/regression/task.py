"""A model's outputs against their targets, under any Keras losses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import keras
import tensorflow as tf

from tf_examples.data.in_memory import model_inputs
from tf_examples.data.nested import SAMPLE_WEIGHT, unkeyed
from tf_examples.private_apis import keras_mask
from tf_examples.tasks.base import Batch, Scores, Task, Totals, weighted_sum
from tf_examples.tasks.regression.losses import Elements, OutputLoss, spread
from tf_examples.tasks.regression.targets import TargetKind, are_right, class_indices
from tf_examples.tasks.shared.keras_losses import aligned
from tf_examples.tasks.shared.outputs import by_output, named_outputs
from tf_examples.tasks.shared.ranking import area_under_curve, score_histogram

# Keeps the logit of a probability finite.
_TINY = 1e-30


@dataclass(frozen=True)
class Head:
    """How one output of the model is trained and scored.

    Attributes:
        loss: Its loss.
        kind: What its targets are.
        gives_logits: Whether a binary output is a logit, and not a probability.
    """

    loss: OutputLoss
    kind: TargetKind
    gives_logits: bool


class _Compared(NamedTuple):
    """One output for one batch, with what it is compared to."""

    targets: tf.Tensor
    outputs: tf.Tensor
    sample_weight: tf.Tensor | None


class Supervised(Task):
    """Compares the model's outputs for `x` with the targets `y`. Each output's loss is a term under its name.

    An output that gives classes is scored by its accuracy, and a single yes-or-no output by its AUC too.

    Args:
        model: Its masks decide what some losses are divided by.
        output_names: The names of all its outputs.
        heads: The outputs that have a loss. There are none if the model's layers supply the whole loss.
        batch_size: The global batch.
        class_weights: What each class's losses are multiplied by in training, for a model with one output.
    """

    def __init__(
        self,
        model: keras.Model,
        output_names: Sequence[str],
        heads: Mapping[str, Head],
        batch_size: int,
        class_weights: Sequence[float] | None,
    ) -> None:
        self.output_names = list(output_names)
        self._model = model
        self._heads = heads
        self._batch_size = batch_size
        self._class_weights = class_weights
        self._may_have_counts = True
        self._scored = [name for name, head in heads.items() if head.kind != "numbers"]

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        compared = self._compare(model, batch, training)
        return self._totals(self._elements(compared, batch, training), batch)

    def counts(self, batch: Batch) -> dict[str, tf.Tensor]:
        """Only masks and shapes are used here, so TensorFlow drops the rest of this forward pass from the graph."""
        if not self._may_have_counts:
            return {}
        with keras.StatelessScope(collect_losses=True):
            all_elements = self._elements(self._compare(self._model, batch, training=False), batch, training=False)
        counts = {}
        for name, elements in all_elements.items():
            loss = self._heads[name].loss
            if loss.has_own_count(elements):
                counts[_term(name)] = loss.count(elements, batch, self._batch_size)
        self._may_have_counts = bool(counts)  # which spares later graphs the tracing
        return counts

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        compared = self._compare(model, batch, training=False)
        elements = self._elements(compared, batch, training=False)
        sums: dict[str, tf.Tensor] = {}
        for name in self._scored:
            sums |= self._count_answers(name, compared[name], elements[name], batch)
        for_metrics = {name: _for_keras_metrics(each) for name, each in compared.items()}
        return Scores(self._totals(elements, batch), sums, by_output=for_metrics)

    def metrics(self, totals: Totals) -> dict[str, float]:
        metrics = {}
        for name in self._scored:
            prefix = f"{name}_" if name else ""
            metrics[f"{prefix}accuracy"] = totals.sums[f"right/{name}"] / max(1.0, totals.sums[f"answers/{name}"])
            if f"histogram/{name}" in totals.sums:
                metrics[f"{prefix}auc"] = area_under_curve(totals.sums[f"histogram/{name}"])
        return metrics

    def _compare(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, _Compared]:
        outputs = named_outputs(model, model(model_inputs(batch), training=training))
        targets = targets_by_output(unkeyed(batch, "y"), self.output_names, list(self._heads))
        weights = by_output(unkeyed(batch, SAMPLE_WEIGHT), self.output_names, SAMPLE_WEIGHT)
        return {name: _Compared(targets[name], outputs[name], weights.get(name)) for name in targets}

    def _elements(self, compared: Mapping[str, _Compared], batch: Batch, training: bool) -> dict[str, Elements]:
        all_elements = {}
        for name, head in self._heads.items():
            targets, outputs, weights = compared[name]
            elements = head.loss.elements(targets, outputs, weights, batch)
            if training and self._class_weights:
                # An ignored class may lie outside the table. Its losses are masked anyway.
                classes = tf.clip_by_value(class_indices(head.kind, targets, outputs), 0, len(self._class_weights) - 1)
                factors = spread(tf.gather(self._class_weights, classes), elements.values)
                elements = elements._replace(values=elements.values * factors)
            all_elements[name] = elements
        return all_elements

    def _totals(self, elements: Mapping[str, Elements], batch: Batch) -> dict[str, tf.Tensor]:
        totals = {_term(name): head.loss.total(elements[name], batch) for name, head in self._heads.items()}
        return totals or {"loss": tf.constant(0.0)}

    def _count_answers(self, name: str, compared: _Compared, elements: Elements, batch: Batch) -> dict[str, tf.Tensor]:
        head = self._heads[name]
        right = are_right(head.kind, compared.targets, compared.outputs, head.gives_logits)
        counted = tf.ones_like(right) if elements.mask is None else spread(elements.mask, right)
        inner_axes = list(range(1, right.shape.rank))
        sums = {
            f"right/{name}": weighted_sum(tf.reduce_sum(right * counted, inner_axes), batch),
            f"answers/{name}": weighted_sum(tf.reduce_sum(counted, inner_axes), batch),
        }
        targets, outputs = aligned(compared.targets, compared.outputs)
        if head.kind == "binary" and outputs.shape[1:] == [1]:
            logits = outputs if head.gives_logits else tf.math.log(outputs + _TINY) - tf.math.log(1 - outputs + _TINY)
            sums[f"histogram/{name}"] = score_histogram(logits[:, 0], targets[:, 0] > 0.5, batch["weight"])
        return sums


def targets_by_output(targets: object, output_names: Sequence[str], trained: Sequence[str]) -> dict[str, tf.Tensor]:
    """Return each output's targets. A list may leave out the outputs that are not `trained`, as in Keras."""
    is_for_trained = not isinstance(targets, Mapping) and len(keras.tree.flatten(targets)) == len(trained)
    return by_output(targets, trained if is_for_trained else output_names, "y")


def _term(output_name: str) -> str:
    return output_name or "loss"


def _for_keras_metrics(compared: _Compared) -> dict[str, tf.Tensor]:
    targets, predictions = aligned(compared.targets, compared.outputs)
    parts = {
        "targets": targets,
        "predictions": predictions,
        "mask": keras_mask(compared.outputs),
        SAMPLE_WEIGHT: compared.sample_weight,
    }
    return {name: tf.cast(tensor, tf.float32) for name, tensor in parts.items() if tensor is not None}
