"""`tf_examples.train`, `evaluate` and `load`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf_examples import jobs, session
from tf_examples.config.options import Options
from tf_examples.config.resolve import assignments
from tf_examples.config.settings import UserObjects
from tf_examples.config.stored import CONFIG_FILE
from tf_examples.config.trees import flatten, nest
from tf_examples.console import warnings_only
from tf_examples.distributed.devices.base import KERAS_POLICIES
from tf_examples.engine.callers_state import restoring_callers_state
from tf_examples.engine.runtime import import_tensorflow_early
from tf_examples.errors import UsageError

if TYPE_CHECKING:
    import keras

    from tf_examples.tasks.base import Task
    from tf_examples.tasks.predictor import Predictor
    from tf_examples.train_result import TrainResult

_TRAINING_FLAGS = ("loggers", "dry_run")
_INIT_FLAGS_FOR_TRAINING = ("model_dir", "checkpoint_steps", "seed", "sync_batch_norm")
_DTYPE_OF_POLICY = {policy: dtype for dtype, policy in KERAS_POLICIES.items() if dtype != "fp32"}
# What stands in for the arguments of Keras's `fit` and `compile` that are called otherwise here.
_INSTEAD_OF_KERAS_ARGUMENT = {
    "x": "data=(x, y)",
    "y": "data=(x, y)",
    "sample_weight": "data=(x, y, sample_weight)",
    "validation_data": "eval_data",
    "validation_split": 'set={"data.holdout": SHARE}',
    "validation_freq": 'set={"eval_epochs": EPOCHS}',
    "steps_per_epoch": 'steps, or set={"max_steps_per_epoch": STEPS}',
    "initial_epoch": "the run's model_dir, and it resumes",
    "loss_weights": "a model that is compiled with them",
    "weighted_metrics": "a model that is compiled with them",
    "jit_compile": 'jit="on"',
}


def train(
    model: str | keras.Model | Callable[..., keras.Model] | None,
    *,
    data: Any = None,
    eval_data: Any = None,
    task: str | Task | type[Task] | None = None,
    loss: Any = None,
    callbacks: Sequence[Any] | None = None,
    metrics: Sequence[Any] | Mapping[str, Any] | None = None,
    optimizer: keras.optimizers.Optimizer | Callable[[], keras.optimizers.Optimizer] | None = None,
    class_weight: Mapping[Any, float] | str | None = None,
    verbose: int | str = 1,
    **flags: Any,
) -> TrainResult:
    """Train, evaluate and save a model. The same call works alone and on every rank of a launched job.

    Args:
        model: A family or preset such as `"resnet50"`, a `keras.Model`, or a function that builds one. The function
            is passed `input_shape` and `num_classes` if it asks for them. A model's `compile` and its own
            `train_step` are followed. None resumes a built-in model's run.
        data: A path, a data set's name, `(inputs, targets)` or `(inputs, targets, sample_weight)` arrays, anything
            with `len` and indexing, a `tf.data.Dataset`, a `keras.utils.PyDataset`, a generator of batches, or a
            function that returns such an object. It may be left out where a flag such as `dataset` names the data.
        eval_data: The same kind of thing. Without it, the data's own split is used, or a part is held out.
        task: A task's name, or a `Task` of your own.
        loss: Any Keras loss, or for several outputs a list or a dictionary of them.
        callbacks: Keras callbacks, or `tf_examples.Callback`s. With any, every epoch ends on an evaluation.
        metrics: Keras metrics. They are computed at each evaluation, and appear under their own names.
        optimizer: A Keras optimizer, or a function that builds one. It keeps its own rate and schedule, and takes the
            place of the recipe's `optimizer` and `schedule`.
        class_weight: How much each class counts in the training loss, as in `{0: 1, 1: 5}`, or `"balanced"`.
        verbose: With 0, only warnings are printed.
        **flags: Any flag of the `train` command, such as `epochs=10`. `set` may be a dictionary.

    Returns:
        The result object, a dictionary, with the attributes `model`, `history` and `model_dir`.

    Raises:
        UsageError: The arguments or the data are wrong.
        RunError: The run could not go on.
        Stopped: SIGTERM arrived, and a checkpoint was saved.

    Example:
        >>> def build(input_shape, num_classes):
        ...     return keras.Sequential([keras.Input(input_shape), keras.layers.Dense(num_classes)])
        >>> result = tf_examples.train(build, data=(x, y), epochs=10)
        >>> result["metrics"]["accuracy"]
    """
    flags = _flags_of_init() | flags
    options, objects = _sort_arguments(model, data, eval_data, task, loss, flags)
    if class_weight is not None:
        settings = {**dict(assignments(options.set)), "class_weight": _with_plain_numbers(class_weight)}
        options = dataclasses.replace(options, set=settings)
    if options.dtype is None and not _is_a_model(model):
        options = dataclasses.replace(options, dtype=_dtype_of_callers_policy())
    if optimizer is not None:
        _refuse_optimizer_settings(options)
    user = UserObjects(
        **objects,
        callbacks=_as_list(callbacks, "callbacks"),
        metrics=_as_metrics(metrics),
        optimizer=optimizer,
    )
    with _as_a_guest(verbose):
        return jobs.run_training(options, user)


def evaluate(
    model: str | keras.Model | Callable[..., keras.Model] | None = None,
    *,
    data: Any = None,
    task: str | Task | type[Task] | None = None,
    loss: Any = None,
    metrics: Sequence[Any] | Mapping[str, Any] | None = None,
    verbose: int | str = 1,
    **flags: Any,
) -> dict[str, Any]:
    """Score the run in `model_dir`, or `model` with `weights`.

    Args:
        model: As for `train`. A run needs it only if its `model.keras` does not load without your code.
        data: What to score. By default it is the run's own evaluation split.
        task: As for `train`. A run that had a `Task` of your own needs it again.
        loss: As for `train`.
        metrics: Keras metrics, which appear under their own names.
        verbose: With 0, only warnings are printed.
        **flags: Any flag of the `evaluate` command, such as `model_dir="run"` or `checkpoint="best"`.

    Returns:
        The result object, with `metrics` and the number of `examples`.

    Example:
        >>> tf_examples.evaluate(model_dir="run", data=(x_test, y_test))["metrics"]
    """
    _refuse_training_flags(flags)
    flags = _flags_of_init(but_not=_INIT_FLAGS_FOR_TRAINING) | flags
    options, objects = _sort_arguments(model, data, None, task, loss, flags)
    with _as_a_guest(verbose):
        return jobs.run_evaluation(options, UserObjects(**objects, metrics=_as_metrics(metrics)))


def load(
    run_or_name: str | os.PathLike[str],
    *,
    model: str | keras.Model | Callable[..., keras.Model] | None = None,
    task: str | None = None,
    **flags: Any,
) -> Predictor:
    """Load a trained model with its preprocessing, ready to predict.

    Args:
        run_or_name: A run folder; or a Hugging Face name, a checkpoint's folder, or a weights file.
        model: The family or preset, where the checkpoint does not say. For a run, the function that built it, if its
            `model.keras` does not load without your code.
        task: The task, where the checkpoint does not say.
        **flags: Any flag of the `predict` command, such as `checkpoint="best"` or `device="cpu"`.

    Returns:
        A predictor, with `.model` and `.predict(inputs)`.

    Example:
        >>> predictor = tf_examples.load("run")
        >>> predictor.predict(["cat.jpg", "dog.jpg"])[0]["label"]
        'cat'
    """
    _refuse_training_flags(flags)
    flags = _flags_of_init(but_not=(*_INIT_FLAGS_FOR_TRAINING, "strategy", "num_devices", "world_size")) | flags
    source = os.fspath(run_or_name)
    if Path(source, CONFIG_FILE).expanduser().is_file():
        flags = {"model_dir": source, **flags}
    else:
        flags = {"weights": source, **flags}
        if model is None:
            model, usual_task = _identify(source, Options.from_keywords(flags))
            task = task or usual_task
    options, objects = _sort_arguments(model, None, None, task, None, flags)
    with _as_a_guest():
        return jobs.load_predictor(options, UserObjects(**objects)).predictor


def _identify(source: str, options: Options) -> tuple[str, str]:
    """The model and the task that a checkpoint says it is."""
    import_tensorflow_early(options.runtime_settings())
    from tf_examples.models.convert.identify import identify_checkpoint
    from tf_examples.models.weights import WeightsError

    try:
        kind = identify_checkpoint(source)
    except WeightsError as error:
        raise UsageError(f"{source} is not a run folder, and does not load as a checkpoint: {error}") from error
    return kind.model, kind.task


def _sort_arguments(
    model: Any, data: Any, eval_data: Any, task: Any, loss: Any, flags: Mapping[str, Any]
) -> tuple[Options, dict[str, Any]]:
    """Separate what could have been a flag from the objects that could not, which are fields of `UserObjects`."""
    for name, instead in _INSTEAD_OF_KERAS_ARGUMENT.items():
        if name in flags:
            raise UsageError(f"{name} is not an option here, as it is in Keras; pass {instead}")
    objects: dict[str, Any] = {"loss": loss}
    if callable(model):
        objects["build_model"] = _returning(model) if _is_a_model(model) else model
        model = _import_path(model)

    is_named = isinstance(data, str | os.PathLike) or data is None
    if eval_data is not None and is_named != isinstance(eval_data, str | os.PathLike):
        raise UsageError("data and eval_data must both be paths, or both be objects")
    if is_named:
        flags = {"eval_data": eval_data, **flags}
        if data is not None:
            flags["data_dir" if _looks_like_path(data) else "dataset"] = data
    else:
        objects |= {"data": data, "eval_data": eval_data}

    if task is not None and not isinstance(task, str):
        if loss is not None:
            raise UsageError("a Task of your own computes its own losses, so it takes no `loss`")
        objects["task"] = task
        task = _import_path(task)
    objects["infers_task"] = task is None and "build_model" in objects and not is_named
    return Options.from_keywords({"model": model, "task": task, **flags}), objects


@contextlib.contextmanager
def _as_a_guest(verbose: int | str = 1) -> Iterator[None]:
    """The block leaves the caller's process as it found it."""
    started = session.current()
    scope_closed = started.scope_closed() if started else contextlib.nullcontext()
    with restoring_callers_state(), warnings_only(not verbose), scope_closed:
        yield


def _flags_of_init(but_not: Sequence[str] = ()) -> dict[str, Any]:
    """What `tf_examples.init` was given, if it has been called."""
    started = session.current()
    given = started.given if started else {}
    return {name: value for name, value in given.items() if name not in but_not}


def _is_a_model(model: Any) -> bool:
    return "keras" in sys.modules and isinstance(model, sys.modules["keras"].Layer)


def _returning(model: keras.Model) -> Callable[[], keras.Model]:
    return lambda: model


def _dtype_of_callers_policy() -> str | None:
    """The precision of a mixed policy that the caller has made Keras's global one."""
    if "keras" not in sys.modules:
        return None
    return _DTYPE_OF_POLICY.get(sys.modules["keras"].config.dtype_policy().name)


def _with_plain_numbers(class_weight: Any) -> Any:
    """scikit-learn gives NumPy's numbers."""
    if not isinstance(class_weight, Mapping):
        return class_weight
    return {str(name): float(weight) for name, weight in class_weight.items()}


def _as_metrics(metrics: Any) -> Any:
    return metrics if isinstance(metrics, Mapping) else _as_list(metrics, "metrics")


def _import_path(value: Any) -> str:
    """`module:name` of a function or a class, or of an object's class. It is for the run's record."""
    while isinstance(value, functools.partial):
        value = value.func
    named = value if isinstance(value, type | types.FunctionType | types.MethodType) else type(value)
    return f"{named.__module__}:{named.__name__}"


def _looks_like_path(data: str | os.PathLike[str]) -> bool:
    if isinstance(data, os.PathLike):
        return True
    return os.path.exists(data) or data.startswith(("/", ".", "~"))  # noqa: PTH110 - Path.exists raises on odd names


def _as_list(values: Sequence[Any] | None, name: str) -> list[Any]:
    if values is not None and not isinstance(values, list | tuple):
        raise UsageError(f"{name} should be a list, not a {type(values).__name__}")
    return list(values or ())


def _refuse_training_flags(flags: Mapping[str, Any]) -> None:
    for name in _TRAINING_FLAGS:
        if name in flags:
            raise UsageError(f"{name} is an option of train alone")


def _refuse_optimizer_settings(options: Options) -> None:
    keys = list(options.recipe_values())
    for key, value in assignments(options.set):
        keys += flatten(nest(key, value))
    for key in keys:
        if key.startswith(("optimizer.", "schedule.")):
            raise UsageError(f"{key} cannot be set when an optimizer is passed; give it to the optimizer itself")
