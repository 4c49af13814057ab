"""Training and evaluation from Python, and the functions behind the commands."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf_examples.config.options import Options
from tf_examples.config.recipe import Recipe
from tf_examples.config.resolve import resolve
from tf_examples.distributed.world import discover
from tf_examples.engine import runtime
from tf_examples.errors import UsageError, suggest

if TYPE_CHECKING:
    from tf_examples.tasks.base import Task

Result = dict[str, Any]
Model = str | Callable[..., Any]

_EXPORT_FORMATS = {"saved_model": "saved_model", "savedmodel": "saved_model", "onnx": "onnx"}


def train(
    model: Model, *, data: Any, eval_data: Any = None, task: str | Task | None = None, loss: Any = None, **flags: Any
) -> Result:
    """Train, evaluate and save, and return the result object on every rank.

    Args:
        model: A name, or a function that builds a `keras.Model`. It is passed `input_shape` and `num_classes` if it
            asks for them.
        data: A path, a data set name, `(inputs, targets)` arrays, anything with `len` and indexing, or a
            `tf.data.Dataset`.
        eval_data: The same kind of thing. Without it, the data's own split or a held-out part is used.
        task: A task's name, or a `Task` of your own.
        loss: Any per-example Keras loss.
        **flags: Any flag of the `train` command. `set` may be a dictionary.

    Raises:
        UsageError: The arguments or the data are wrong.
        RunError: The run could not go on.
        Stopped: SIGTERM arrived, and a checkpoint was saved.
    """
    return run_training(*_separate(model, data, eval_data, task, loss, flags))


def evaluate(
    model: Model | None = None, *, data: Any = None, task: str | Task | None = None, loss: Any = None, **flags: Any
) -> Result:
    """Score the run in `model_dir`, or `model` with `weights`. The arguments are those of `train`."""
    return run_evaluation(*_separate(model, data, None, task, loss, flags))


def run_training(options: Options, objects: dict[str, Any] | None = None) -> Result:
    if options.checkpoint:
        raise UsageError("--checkpoint is for evaluate; train resumes from the newest one")
    recipe = resolve(options)
    started = runtime.start(options, recipe)
    # Only now may TensorFlow be imported.
    from tf_examples.engine import assembly, train

    return train.train(recipe, assembly.Given(**objects or {}), started)


def run_evaluation(options: Options, objects: dict[str, Any] | None = None) -> Result:
    recipe, started = _start_on_trained(options)
    from tf_examples.engine import assembly, evaluate

    return evaluate.evaluate(recipe, assembly.Given(**objects or {}), started)


def run_prediction(options: Options, inputs: Sequence[str], output: str | None = None) -> Result:
    if not inputs or not all(inputs):
        raise UsageError("--input is missing; name a file, a folder or a glob")
    recipe, started = _start_on_trained(_alone(options))
    from tf_examples.engine import assembly, predict

    return predict.predict(recipe, assembly.Given(), started, inputs, _output_folder(options, output, "predictions"))


def run_export(options: Options, formats: Sequence[str] = ("saved_model",), output: str | None = None) -> Result:
    names = [name.strip().lower() for name in formats]
    for name in set(names) - _EXPORT_FORMATS.keys():
        raise UsageError(f"--format={name} is unknown; {suggest(name, set(_EXPORT_FORMATS.values()))}")
    # An export holds plain convolutions, and its check runs them on one example, which oneDNN may do in scalar code.
    if "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    # Weights are float32 under any precision, and a CPU traces no operation that only one device has.
    recipe, started = _start_on_trained(dataclasses.replace(_alone(options), device="cpu", dtype="fp32"))
    from tf_examples.engine import assembly, export

    kinds = list(dict.fromkeys(_EXPORT_FORMATS[name] for name in names))
    return export.export(recipe, assembly.Given(), started, kinds, _output_folder(options, output, "export"))


def _start_on_trained(options: Options) -> tuple[Recipe, runtime.Runtime]:
    if not (options.model_dir or options.weights):
        raise UsageError("give --model_dir, or --model with --weights")
    recipe = resolve(options, from_run=True)
    return recipe, runtime.start(options, recipe)


def _alone(options: Options) -> Options:
    if discover().size > 1:
        raise UsageError("this command runs as one process; start it without a launcher")
    return dataclasses.replace(options, strategy="single", jit="off")


def _output_folder(options: Options, output: str | None, default_name: str) -> Path:
    return Path(output or Path(options.model_dir or "", default_name)).expanduser()


def _separate(
    model: Model | None, data: Any, eval_data: Any, task: str | Task | None, loss: Any, flags: dict[str, Any]
) -> tuple[Options, dict[str, Any]]:
    """Into what could have been a flag, and the objects that could not."""
    objects: dict[str, Any] = {"loss": loss}
    if hasattr(model, "trainable_variables") and not isinstance(model, type):
        raise UsageError("pass a function that builds the model: it is built after devices and precision are set")
    if callable(model):
        objects["build"] = model
        model = f"{getattr(model, '__module__', 'python')}:{getattr(model, '__name__', 'model')}"

    is_named = [isinstance(value, str | os.PathLike) for value in (data, eval_data)]
    if eval_data is not None and is_named[0] != is_named[1]:
        raise UsageError("data and eval_data must both be paths, or both be objects")
    if is_named[0]:
        looks_like_path = isinstance(data, os.PathLike) or os.path.exists(data) or data.startswith(("/", ".", "~"))  # noqa: PTH110
        flags = {"data_dir" if looks_like_path else "dataset": data, "eval_data": eval_data, **flags}
    else:
        objects |= {"data": data, "eval_data": eval_data}

    if task is not None and not isinstance(task, str):
        objects["task"], task = task() if isinstance(task, type) else task, None
    elif task is None and loss is not None and "build" in objects and not is_named[0]:
        name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
        task = "classification" if "categorical" in name.lower() else "regression"
    return Options.from_keywords({"model": model, "task": task, **flags}), objects
