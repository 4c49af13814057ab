"""The parts of the regression task."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np

from tf_examples.config.recipe import Recipe
from tf_examples.data.classification.from_memory import target_batches
from tf_examples.data.classification.labelled import numbered
from tf_examples.data.in_memory import first_rows, model_inputs
from tf_examples.data.nested import unkeyed
from tf_examples.data.source import Source, Stream
from tf_examples.errors import UsageError
from tf_examples.tasks.definition import ClassCounts, TaskDefinition
from tf_examples.tasks.regression.config import RegressionRecipe
from tf_examples.tasks.regression.data import (
    JUDGED_EXAMPLES,
    SUPERVISED,
    ArrayData,
    ArrayMetadata,
    load_data,
    load_metadata,
)
from tf_examples.tasks.regression.losses import OutputLoss
from tf_examples.tasks.regression.predict import ArrayPredictor
from tf_examples.tasks.regression.targets import gives_logits, kind_of_targets, usual_loss
from tf_examples.tasks.regression.task import Head, Supervised, targets_by_output
from tf_examples.tasks.shared.class_weights import class_weights
from tf_examples.tasks.shared.keras_losses import loss_config, loss_name, loss_reduction
from tf_examples.tasks.shared.outputs import Output, by_output, describe_outputs


def model_arguments(recipe: Recipe, metadata: ArrayMetadata) -> dict[str, Any]:
    """Offer `input_shape`, in the structure of the inputs, and `num_classes`, where they are known."""
    arguments: dict[str, Any] = {}
    if metadata.input_shapes:
        arguments["input_shape"] = model_inputs({key: tuple(shape) for key, shape in metadata.input_shapes.items()})
    if metadata.num_classes:
        arguments["num_classes"] = metadata.num_classes
    return arguments


def create_task(recipe: RegressionRecipe, data: ArrayData, model: keras.Model) -> Supervised:
    """Train under the program's losses. Without any, the task's name says which are used."""
    outputs = describe_outputs(model, data.train or data.eval)
    heads = _heads(recipe, data, outputs)
    weights = _class_weights(recipe, data, heads, outputs)
    return Supervised(model, list(outputs), heads, recipe.batch_size, weights)


def _heads(recipe: Recipe, data: ArrayData, outputs: dict[str, Output]) -> dict[str, Head]:
    program = data.program
    names = list(outputs)
    if program.loss is None and program.is_compiled:
        return {}  # the model's layers call `add_loss`
    all_targets = unkeyed(first_rows(data.train or data.eval, JUDGED_EXAMPLES), "y")
    if all_targets is None:
        raise UsageError(
            "data should be (inputs, targets); without targets, pass a Task of your own, or a compiled model that has "
            "its own `train_step` or calls `add_loss`"
        )
    loss = "mean_squared_error" if program.loss is None and recipe.task != SUPERVISED else program.loss
    losses = dict.fromkeys(names) if loss is None else by_output(loss, names, "loss")
    factors = by_output(program.loss_weights, names, "loss_weights")
    targets = targets_by_output(all_targets, names, list(losses))
    if len(losses) > 1 and not keras.tree.is_nested(all_targets):
        raise UsageError(f"y is one array, and the model has the outputs {', '.join(losses)}; give targets for each")

    heads = {}
    for name, given in losses.items():
        if name not in targets:
            raise UsageError(f"y has no targets for the output {name}")
        kind = kind_of_targets(targets[name], outputs[name], given)
        chosen = usual_loss(kind, outputs[name]) if given is None else given
        if chosen is None:
            raise UsageError(f"the targets {name or 'y'} are not classes of the model's output; pass a loss")
        if "sparse_categorical" in loss_name(chosen):
            _check_indices(targets[name], outputs[name], loss_config(chosen).get("ignore_class"))
        heads[name] = Head(OutputLoss(chosen, factors.get(name, 1.0)), kind, gives_logits(outputs[name], chosen))
    return heads


def _check_indices(labels: np.ndarray, output: Output, ignored: int | None) -> None:
    width = output.shape[-1] if output.shape else None
    wrong = labels[((labels < 0) | (labels >= (width or np.inf))) & (labels != ignored)]
    if len(wrong):
        raise UsageError(
            f"y holds the label {wrong[0]}, and the model gives {width} classes; "
            "to leave a label out, give the loss an ignore_class"
        )


def _class_weights(
    recipe: RegressionRecipe, data: ArrayData, heads: dict[str, Head], outputs: dict[str, Output]
) -> list[float] | None:
    if not recipe.class_weight:
        return None
    if len(outputs) != 1 or not heads:
        raise UsageError("class_weight is for a model with one output and one loss; give sample weights instead")
    (head,) = heads.values()
    (output,) = outputs.values()
    width = output.shape[-1] if output.shape else 1
    if head.kind == "numbers" or (head.kind == "binary" and width != 1):
        raise UsageError("class_weight needs one class for each example, token or pixel; give sample weights instead")
    if loss_reduction(head.loss.loss) == "mean_with_sample_weight":
        raise UsageError("class_weight does not go with mean_with_sample_weight; give sample weights instead")
    num_classes = max(2, width or 0)

    def count_classes(_: ArrayData, split: Source | Stream) -> ClassCounts:
        counts = np.zeros(num_classes, np.int64)
        for targets in target_batches(split) if recipe.class_weight == "balanced" else ():
            labels = targets.argmax(axis=-1) if head.kind == "one_hot" else targets.astype(np.int64)
            counts += np.bincount(labels[(labels >= 0) & (labels < num_classes)], minlength=num_classes)
        return ClassCounts(numbered(num_classes), counts.tolist())

    return class_weights(recipe.class_weight, data, count_classes)


def create_predictor(recipe: Recipe, metadata: ArrayMetadata, model: keras.Model) -> ArrayPredictor:
    """Predict in batches of the size that the run evaluated in."""
    return ArrayPredictor(model, metadata, recipe.eval_batch_size or recipe.batch_size)


DEFINITION = TaskDefinition(
    load_data=load_data,
    load_metadata=load_metadata,
    model_arguments=model_arguments,
    create_task=create_task,
    create_predictor=create_predictor,
)
