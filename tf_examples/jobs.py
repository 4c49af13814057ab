"""The work behind each command and each Python function: resolve the options, start the runtime, call the engine.

TensorFlow reads its settings when it is imported, so the engine is imported only after the runtime has started.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf_examples.config.families import family_named, is_import_path
from tf_examples.config.options import Options
from tf_examples.config.recipe import Recipe
from tf_examples.config.resolve import resolve
from tf_examples.config.settings import RunSettings, UserObjects
from tf_examples.config.user_code import import_users_callable, import_users_module
from tf_examples.console import say
from tf_examples.engine import runtime
from tf_examples.engine.runtime import Runtime
from tf_examples.errors import UsageError, suggest

if TYPE_CHECKING:
    from tf_examples.engine.step.trainer import Trainer
    from tf_examples.inference.loading import LoadedPredictor
    from tf_examples.train_result import TrainResult

_NO_OBJECTS = UserObjects()
_FEATURES = "features"
_EXPORT_FORMATS = {
    "saved_model": "saved_model",
    "savedmodel": "saved_model",
    "onnx": "onnx",
    "transformers": "transformers",
}


@dataclass(frozen=True)
class Job:
    """All that the engine is given. No flag is read after this is made."""

    recipe: Recipe
    user: UserObjects
    settings: RunSettings
    runtime: Runtime


def start_job(options: Options, user: UserObjects = _NO_OBJECTS, *, from_run: bool = False, alone: bool = False) -> Job:
    """Import the plug-ins, resolve the recipe, start the runtime, and import the user's model and task.

    Args:
        options: The flags.
        user: The objects that a Python caller passed.
        from_run: Whether a trained model is read, rather than trained.
        alone: Whether the work is for one process with one device.
    """
    if from_run and not (options.model_dir or options.weights):
        raise UsageError("give --model_dir, or --model with --weights")
    if alone:
        options = dataclasses.replace(options, strategy="single", jit="off")
    import_plugins(options)
    if from_run:
        options = _with_run_as_weights(options)
    recipe = resolve(options, from_run=from_run)
    if "task" in recipe.user_keys:  # a recipe file or a stored run names it
        user = dataclasses.replace(user, infers_task=False)
    start = runtime.start_alone if alone else runtime.start
    started = start(options.runtime_settings(), recipe)
    with started.watched():
        user = started.together(lambda: _with_data_made(_with_named_code(options, user)))
        if from_run:
            recipe = started.together(lambda: _with_checkpoints_task(options, recipe))
    return Job(recipe, user, options.run_settings(), started)


def import_plugins(options: Options) -> None:
    """Import what `--plugin` names, so that it registers its components."""
    if options.plugin:
        runtime.import_tensorflow_early(options.runtime_settings())
    for plugin in options.plugin:
        import_users_module(plugin, f"--plugin={plugin}")


def run_training(options: Options, user: UserObjects = _NO_OBJECTS) -> TrainResult:
    """Do the work of `train`."""
    if options.checkpoint:
        raise UsageError("--checkpoint is for evaluate; train resumes from the newest one")
    job = start_job(options, user)
    from tf_examples.engine import train

    if options.dry_run:
        return train.dry_run(job.recipe, job.user, job.settings, job.runtime)
    return train.train(job.recipe, job.user, job.settings, job.runtime)


def create_trainer(options: Options, user: UserObjects = _NO_OBJECTS) -> Trainer:
    """Return a trainer that takes single steps, without a run folder, an evaluation or callbacks."""
    job = start_job(options, user)
    from tf_examples.engine.setup.job import create_trainer

    return create_trainer(job.recipe, job.user, job.settings, job.runtime)


def run_benchmark(options: Options, warmup_steps: int) -> dict[str, Any]:
    """Do the work of `benchmark`, on the ranks that are running."""
    job = start_job(options)
    from tf_examples.engine.benchmark import benchmark

    return benchmark(
        job.recipe, job.user, job.settings, job.runtime, warmup_steps=warmup_steps, timed_steps=options.steps
    )


def run_preparation(options: Options, output: str | None = None) -> dict[str, Any]:
    """Do the work of `prepare`. It needs no device, and no other rank."""
    from tf_examples.distributed.devices.base import import_tensorflow, quiet_start

    import_plugins(options)
    recipe = resolve(options)
    with quiet_start():
        import_tensorflow().config.list_logical_devices()
    from tf_examples.engine.prepare import prepare

    return prepare(recipe, _with_named_code(options, _NO_OBJECTS), options.runtime_settings().cache_dir, output)


def run_evaluation(options: Options, user: UserObjects = _NO_OBJECTS) -> dict[str, Any]:
    """Do the work of `evaluate`."""
    job = start_job(options, user, from_run=True)
    from tf_examples.inference.evaluate import evaluate

    return evaluate(job.recipe, job.user, job.settings, job.runtime)


def load_predictor(options: Options, user: UserObjects = _NO_OBJECTS) -> LoadedPredictor:
    """Load a trained model for prediction, with its fast paths."""
    job = start_job(options, user, from_run=True, alone=True)
    return _load_with_fast_paths(job)


def run_prediction(options: Options, inputs: Sequence[str], output: str | None = None) -> dict[str, Any]:
    """Do the work of `predict`. `inputs` are files, folders or globs."""
    if not inputs or not all(inputs):
        raise UsageError("--input is missing; name a file, a folder or a glob")
    job = start_job(options, from_run=True, alone=True)
    from tf_examples.inference.predict import find_inputs, predict

    folder = _output_folder(options, output, "predictions")
    paths = find_inputs(inputs, folder)
    return predict(_load_with_fast_paths(job), paths, folder)


def run_export(
    options: Options, formats: Sequence[str] = ("saved_model",), output: str | None = None
) -> dict[str, Any]:
    """Do the work of `export`."""
    chosen_formats = list(dict.fromkeys(map(_export_format, formats)))
    # An export holds plain convolutions, and its check runs them on one example, which oneDNN may do in scalar code.
    if "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    # Weights are float32 under any precision, and a CPU traces no operation that only one device has.
    job = start_job(dataclasses.replace(options, device="cpu", dtype="fp32"), from_run=True, alone=True)
    from tf_examples.inference import loading
    from tf_examples.inference.export import export

    loaded = loading.load_predictor(job.recipe, job.user, job.settings, job.runtime)
    return export(loaded, job.recipe, chosen_formats, _output_folder(options, output, "export"))


def _load_with_fast_paths(job: Job) -> LoadedPredictor:
    from tf_examples.engine.setup.model import use_fast_paths
    from tf_examples.inference import loading
    from tf_examples.kernels.overrides import keep_in_process

    loaded = loading.load_predictor(job.recipe, job.user, job.settings, job.runtime)
    use_fast_paths(loaded.predictor.model, job.runtime)
    keep_in_process(loaded.predictor, ("predict", "predict_files"))
    return loaded


def _with_named_code(options: Options, user: UserObjects) -> UserObjects:
    """Import the function of `--model=module:function` and the class of `--task=file.py:Class`."""
    if user.build_model is None and options.model and is_import_path(options.model):
        user = dataclasses.replace(user, build_model=import_users_callable(options.model, "--model"))
    if user.task is None and options.task and is_import_path(options.task):
        user = dataclasses.replace(user, task=import_users_callable(options.task, "--task"))
    return user


def _with_data_made(user: UserObjects) -> UserObjects:
    """Call the functions that make the data. They wait until now because TensorFlow must start with the ranks."""

    def made(data: Any) -> Any:
        return data() if inspect.isroutine(data) or isinstance(data, functools.partial) else data

    return dataclasses.replace(user, data=made(user.data), eval_data=made(user.eval_data))


def _with_run_as_weights(options: Options) -> Options:
    """`--task=features` takes the model of a run of any task, without its head."""
    if options.task != _FEATURES or not options.model_dir or options.weights:
        return options
    stored = resolve(Options(model=options.model, model_dir=options.model_dir), from_run=True)
    return dataclasses.replace(options, model=stored.family, weights=options.model_dir, model_dir=None)


def _with_checkpoints_task(options: Options, recipe: Recipe) -> Recipe:
    """Where `--task` is left out, a checkpoint or a run in `--weights` is used for the task that it was trained on."""
    family = family_named(recipe.family)
    if options.task or options.recipe or options.model_dir or family.is_users_own or not options.weights:
        return recipe
    from tf_examples.models.convert.identify import trained_task

    task = trained_task(options.weights)
    if task == recipe.task or task not in family.tasks:
        return recipe
    say(f"--task={task}, since that is what {options.weights} was trained for")
    return resolve(dataclasses.replace(options, task=task), from_run=True)


def _export_format(text: str) -> str:
    name = text.strip().lower()
    if name not in _EXPORT_FORMATS:
        raise UsageError(f"--format={name} is unknown; {suggest(name, set(_EXPORT_FORMATS.values()))}")
    return _EXPORT_FORMATS[name]


def _output_folder(options: Options, output: str | None, default_name: str) -> Path:
    if options.model_dir and options.task == _FEATURES:
        default_name += "-features"  # so that those of the run's own task stay
    return Path(output or Path(options.model_dir or "", default_name)).expanduser()
