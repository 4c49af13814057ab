"""Follows a user's Keras program: chooses the task that suits its data and its model, and takes over its settings."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import keras
import tensorflow as tf

from tf_examples.config.families import family_named
from tf_examples.config.recipe import Recipe
from tf_examples.config.settings import UserObjects
from tf_examples.config.validation import validate
from tf_examples.console import warn
from tf_examples.data.in_memory import example_shapes, first_rows
from tf_examples.data.nested import SAMPLE_WEIGHT, keys_of
from tf_examples.data.source import Source, Splits, Stream
from tf_examples.distributed.devices.base import KERAS_POLICIES
from tf_examples.engine.runtime import Runtime
from tf_examples.errors import UsageError
from tf_examples.private_apis import all_layers
from tf_examples.registry import TASKS
from tf_examples.tasks.image_classification.data import ArrayMetadata, ClassificationData
from tf_examples.tasks.regression.data import JUDGED_EXAMPLES, SUPERVISED, ArrayData, describe_examples
from tf_examples.tasks.regression.definition import DEFINITION as ANY_LOSSES
from tf_examples.tasks.regression.program import Program, has_own_step
from tf_examples.tasks.regression.targets import are_distributions
from tf_examples.tasks.shared.keras_losses import aligned, loss_config, loss_name, loss_reduction, unreduced_loss
from tf_examples.tasks.shared.outputs import batch_specs, describe_outputs

if TYPE_CHECKING:
    from tf_examples.engine.setup.data import LoadedData

CLASSIFICATION = "classification"
REGRESSION = "regression"


def task_for(splits: Splits, loss: Any) -> str:
    """Return the task that the data and the loss call for. A model that is no plain classifier may still change it."""
    if keras.tree.is_nested(loss):
        return SUPERVISED
    name = "" if loss is None else loss_name(loss)
    if name and "categorical" not in name:
        return SUPERVISED if "binary" in name else REGRESSION
    has_labels = all(_has_class_labels(split, name) for split in (splits.train, splits.eval) if split)
    return CLASSIFICATION if _suits_classifier(loss) and has_labels else SUPERVISED


def _suits_classifier(loss: Any) -> bool:
    if loss is None:
        return True
    if keras.tree.is_nested(loss) or "categorical" not in loss_name(loss):
        return False
    return loss_config(loss).get("ignore_class") is None and loss_reduction(loss) == "mean"


def _has_class_labels(source: Source | Stream, name_of_loss: str) -> bool:
    """Whether each example has numbers of a fixed shape, one class, and no weight."""
    rows = first_rows(source, JUDGED_EXAMPLES)
    labels = rows.get("y")
    if labels is None or labels.ndim > 2 or keys_of(rows, SAMPLE_WEIGHT):
        return False
    if any(rows[key].dtype == object for key in keys_of(rows, "x")):
        return False
    if any(None in shape for shape in example_shapes(source).values()):
        return False
    if labels.ndim == 1 or labels.shape[1] == 1:
        return True
    return "sparse" not in name_of_loss and bool(name_of_loss or are_distributions(labels))


def with_task(recipe: Recipe, task: str) -> Recipe:
    """Return the recipe for another task of its family. A setting of the user's that this task lacks is refused."""
    if task == recipe.task:
        return recipe
    fields = TASKS[family_named(recipe.family).registered_task(task)].settings.model_fields
    data_fields = fields["data"].annotation.model_fields
    for key in sorted(recipe.user_keys):
        section, _, name = key.partition(".")
        if section not in fields or (section == "data" and name not in data_fields):
            raise UsageError(f"{key} is for a plain classifier, and this model, loss and data make the task {task}")
    tree = {key: value for key, value in recipe.model_dump().items() if key in fields}
    tree["data"] = {key: value for key, value in tree["data"].items() if key in data_fields}
    return validate({**tree, "task": task}, recipe.user_keys)


def follow_model(loaded: LoadedData, user: UserObjects, model: keras.Model) -> LoadedData:
    """Return the task and the data with what the user's model, now that it is built, says about its training."""
    program = loaded.program
    if user.follows_compile:
        program = program.completed_by(model)
    elif model.compiled or has_own_step(model):
        warn("this run is from a release that did not follow `compile` or a model's own step, and stays as it began")
    if user.task is not None:
        # The user's Task has the losses and the metrics.
        kept = Program(metrics=user.metrics, optimizer=program.optimizer, is_compiled=program.is_compiled)
        return dataclasses.replace(loaded, program=kept)

    data = loaded.data
    if user.infers_task and isinstance(data.metadata, ArrayMetadata) and not _is_classifier(model, program, loaded):
        loaded = _as_supervised(loaded, len(data.metadata.class_names))
        data = loaded.data
    if isinstance(data, ArrayData):
        if loaded.not_labels and program.loss is None and not (program.is_compiled or program.has_own_step):
            raise loaded.not_labels
        data = dataclasses.replace(data, program=program)
    elif program.is_compiled and not program.has_own_step:
        data = _with_compiled_loss(loaded, program)
        if isinstance(data.metadata, ArrayMetadata) and not user.metrics:
            data = dataclasses.replace(data, has_compiled_metrics=True)
    return dataclasses.replace(loaded, data=data, program=program)


def _is_classifier(model: keras.Model, program: Program, loaded: LoadedData) -> bool:
    """Whether the model gives one score for each class, and is trained on that alone."""
    if program.has_own_step or program.loss_weights or program.weighted_metrics:
        return False
    if not _suits_classifier(program.loss) or (program.is_compiled and program.loss is None):
        return False
    if isinstance(model, keras.Function | keras.Sequential) and model.built:
        shapes = [output.shape[1:] for output in model.outputs]
    else:
        shapes = [output.shape for output in describe_outputs(model, loaded.eval_split).values()]
    if len(shapes) != 1 or len(shapes[0]) != 1 or shapes[0] == (1,):
        return False
    return program.loss is None or _has_a_value_for_each_example(program.loss, loaded.eval_split, shapes[0][0])


def _has_a_value_for_each_example(loss: Any, source: Source | Stream, width: int | None) -> bool:
    """A user's own loss often takes the mean over the batch itself."""
    targets = batch_specs(source)["y"]
    outputs = tf.TensorSpec([None, width], tf.float32)
    compute = tf.function(lambda y_true, y_pred: unreduced_loss(loss)(*aligned(y_true, y_pred)), autograph=False)
    return compute.get_concrete_function(targets, outputs).structured_outputs.shape.rank != 0


def _as_supervised(loaded: LoadedData, num_classes: int) -> LoadedData:
    """The same examples, already divided, under the task that takes any losses."""
    found = loaded.data
    metadata = describe_examples(found.train or found.eval, num_classes)
    return dataclasses.replace(
        loaded,
        recipe=with_task(loaded.recipe, SUPERVISED),
        definition=ANY_LOSSES,
        data=ArrayData(found.train, found.eval, metadata, skipped=found.skipped),
        record=dataclasses.replace(loaded.record, metadata=metadata.to_json()),
    )


def _with_compiled_loss(loaded: LoadedData, program: Program) -> Any:
    """A classifier takes one plain loss. The other tasks are their losses."""
    if program.loss is None:
        return loaded.data
    if not isinstance(loaded.data, ClassificationData):
        warn(f"the model was compiled with a loss, and the {loaded.recipe.task} task uses its own instead")
        return loaded.data
    if keras.tree.is_nested(program.loss) or program.loss_weights or loss_reduction(program.loss) != "mean":
        raise UsageError(
            f"the {loaded.recipe.task} task takes one loss, without loss_weights or a reduction; change what the model "
            "is compiled with, or pass arrays to tf_examples.train and name no task"
        )
    return dataclasses.replace(loaded.data, loss=program.loss)


def with_models_dtype(recipe: Recipe, model: keras.Model, runtime: Runtime) -> Recipe:
    """Return the recipe with the precision of a model that was built under a policy of the user's own."""
    policies = {layer.dtype_policy.name for layer in all_layers(model)[1:] if layer.weights}
    mixed = [dtype for dtype in ("fp16", "bf16") if KERAS_POLICIES[dtype] in policies]
    dtype = mixed[0] if mixed else "fp32"
    if not policies or runtime.device.keras_policy(dtype) == runtime.device.keras_policy(recipe.dtype):
        return recipe
    if "dtype" in recipe.user_keys:
        raise UsageError(
            f"dtype={recipe.dtype}, but the model's layers are {' and '.join(sorted(policies))}; leave dtype out, or "
            "pass a function that creates the layers and sets no policy"
        )
    return recipe.with_changes({"dtype": dtype})


def runtime_for(model: keras.Model, recipe: Recipe, runtime: Runtime) -> Runtime:
    """Return the runtime without XLA, if that is only the device's default and the user's model rules it out."""
    if not runtime.jit or runtime.jit_was_asked_for or not family_named(recipe.family).is_users_own:
        return runtime
    compiles = model.jit_compile if model.compiled else all(layer.supports_jit for layer in all_layers(model))
    return dataclasses.replace(runtime, jit=bool(compiles))


def require_copies_on_each_device(model: keras.Model, runtime: Runtime) -> None:
    """Refuse a model that was built before the run, if the run needs a copy of it on each of several devices."""
    if len(runtime.strategy.devices) == 1:
        return
    if not all(isinstance(weight.value, tf.distribute.DistributedValues) for weight in model.weights):
        raise UsageError(
            f"the model was built on one device, and this run mirrors it over {len(runtime.strategy.devices)}; call "
            "tf_examples.init() before you build it, or pass a function that builds it"
        )
