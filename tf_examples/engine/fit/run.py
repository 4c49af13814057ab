"""A `fit` from start to finish: open the data, build, resume, and run the loop."""

from __future__ import annotations

import contextlib
import random
import weakref
from typing import Any

import keras

from tf_examples.config.trees import flatten
from tf_examples.engine.checkpoint.files import CheckpointFolder
from tf_examples.engine.checkpoint.keeper import Keeper
from tf_examples.engine.fit.arguments import FitArguments, FitSettings
from tf_examples.engine.fit.batches import Batch
from tf_examples.engine.fit.callbacks import callback_list
from tf_examples.engine.fit.checkpoints import Checkpoints, Progress, State
from tf_examples.engine.fit.loop import Loop
from tf_examples.engine.fit.phase import Phase
from tf_examples.engine.fit.prepare import prepare_step
from tf_examples.engine.fit.ranks import Ranks
from tf_examples.engine.fit.reader import Cursor, Reader
from tf_examples.engine.fit.sources import open_source, split_off_validation
from tf_examples.engine.runtime import Runtime
from tf_examples.errors import UsageError

_DEFAULT_SETTINGS = FitSettings()
_COUNTS = ("epochs", "initial_epoch", "validation_steps", "validation_freq")
# These are keys in a checkpoint, and are also shown to the user.
_EARLIER_STEPS = "the steps of the script's earlier calls of fit"
_FIRST_BATCH = "the first batch's fingerprint"

_fits_of_model: weakref.WeakKeyDictionary[keras.Model, int] = weakref.WeakKeyDictionary()


def fit(
    model: keras.Model, arguments: FitArguments, runtime: Runtime, settings: FitSettings = _DEFAULT_SETTINGS
) -> keras.callbacks.History:
    """Train a compiled model. Every rank calls this with the same arguments.

    Returns:
        Keras's `History`, which also has `steps`.
    """
    ranks = Ranks(runtime)
    with runtime.watched(), contextlib.ExitStack() as cleanup:
        runtime.expect("start-up", slow=True)
        checkpoints = None
        if settings.checkpoints:
            keeper = Keeper(CheckpointFolder(settings.checkpoints), settings.keep_checkpoints, runtime)
            checkpoints = Checkpoints(keeper)
        progress, cursor = _starting_point(model, checkpoints, arguments, settings, runtime)

        training_data, validation_data = ranks.together(lambda: _readers(arguments, progress.seed, runtime))
        for reader in filter(None, (training_data, validation_data)):
            cleanup.callback(reader.close)
        description = _describe_data(training_data, validation_data, arguments, runtime)
        _check_resumable(checkpoints, {**description, _EARLIER_STEPS: list(settings.earlier_steps)}, runtime)
        is_finished = progress.epoch >= arguments.epochs or progress.has_stopped
        if not is_finished:
            training_data.resume(cursor, progress.epoch - arguments.initial_epoch)

        example = _example(training_data, runtime)
        # A stream's order may change from one process to the next. Within one, other data is likelier, as in k-fold.
        compares_stream = not progress.step or (is_finished and settings.folder_was_used)
        if checkpoints and compares_stream and training_data.source.may_differ_between_ranks:
            _check_resumable(checkpoints, {_FIRST_BATCH: runtime.from_chief(example.fingerprint)}, runtime)
        if not cursor.position:
            ranks.together(lambda: _check_batch_size("batch_size", arguments.batch_size, training_data, example))

        train_step = prepare_step(model, True, training_data.source, example, runtime, settings)
        validation = None
        if validation_data:
            first = _example(validation_data, runtime)
            size = arguments.validation_batch_size
            ranks.together(lambda: _check_batch_size("validation_batch_size", size, validation_data, first))
            validation = (validation_data, prepare_step(model, False, validation_data.source, first, runtime, settings))

        with runtime.strategy.scope():
            state = State(model, train_step.optimizers)
        shapes = {name: list(variable.shape) for name, variable in (state.trained | state.metrics).items()}
        runtime.require_same("models", shapes)
        if checkpoints:
            _check_resumable(checkpoints, state.describe(), runtime)

        callbacks = ranks.together(
            lambda: callback_list(
                arguments.callbacks,
                model,
                runtime.strategy.is_chief,
                arguments.verbose,
                add_history=True,
                epochs=arguments.epochs,
                steps=training_data.steps_in_epoch,
            )
        )
        model.stop_evaluating = False
        training = (training_data, train_step)
        loop = Loop(state, progress, training, validation, callbacks, checkpoints, arguments, settings, runtime)
        loop.run()

        history = model.history
        history.steps = progress.step
        return history


def evaluate(
    model: keras.Model,
    x: Any,
    y: Any,
    sample_weight: Any,
    batch_size: int | None,
    steps: int | None,
    runtime: Runtime,
    *,
    callbacks: Any = None,
    verbose: int | str = 0,
    settings: FitSettings = _DEFAULT_SETTINGS,
) -> dict[str, Any]:
    """Score a compiled model over all replicas, and return its logs. The arguments are those of Keras's `evaluate`."""
    ranks = Ranks(runtime)
    strategy = runtime.strategy

    def meet(message: Any) -> list[Any]:
        everyones = ranks.meet([message, bool(model.stop_evaluating)])
        model.stop_evaluating = any(stops for _, stops in everyones)
        return [theirs for theirs, _ in everyones]

    with runtime.watched():
        runtime.expect("start-up", slow=True)
        source = ranks.together(
            lambda: open_source((x, y, sample_weight), strategy.world.size, batch_size=batch_size, steps=steps)
        )
        runtime.require_same("evaluation data", source.identity)
        with contextlib.closing(Reader(source, steps, strategy)) as reader:
            step = prepare_step(model, False, source, _example(reader, runtime), runtime, settings)
            hooks = callback_list(callbacks, model, strategy.is_chief, verbose, epochs=1, steps=reader.steps_in_epoch)
            logs = Phase(model, reader, step, hooks, ranks, meet).evaluate()
            ranks.meet()
            return logs


def _starting_point(
    model: keras.Model,
    checkpoints: Checkpoints | None,
    arguments: FitArguments,
    settings: FitSettings,
    runtime: Runtime,
) -> tuple[Progress, Cursor]:
    earlier_fits = _fits_of_model.get(model, 0)
    _fits_of_model[model] = earlier_fits + 1
    stored = checkpoints.stored_progress() if checkpoints else None
    if stored:
        return stored
    # A copy, so that the layers that are built later draw the seeds that they would draw under `model.fit`.
    generator = random.Random()
    generator.setstate(random.getstate())
    seed = generator.getrandbits(32) if settings.seed is None else int(settings.seed)
    # A script that calls `fit` for one epoch at a time must not get one order again and again.
    seed += earlier_fits
    return Progress(runtime.strategy.exchange(seed)[0], int(arguments.initial_epoch)), Cursor()


def _check_resumable(checkpoints: Checkpoints | None, description: dict[str, Any], runtime: Runtime) -> None:
    if checkpoints:
        runtime.together(lambda: checkpoints.check(description))


def _readers(arguments: FitArguments, seed: int, runtime: Runtime) -> tuple[Reader, Reader | None]:
    data = (arguments.x, arguments.y, arguments.sample_weight)
    validation_data = arguments.validation_data
    # As in Keras, `validation_data` comes before `validation_split`.
    if arguments.validation_split and validation_data is None:
        data, validation_data = split_off_validation(data, arguments.validation_split)
    source = open_source(
        data,
        runtime.strategy.world.size,
        batch_size=arguments.batch_size,
        steps=arguments.steps_per_epoch,
        shuffle=arguments.shuffle,
        class_weight=arguments.class_weight,
        seed=seed,
    )
    training = Reader(source, arguments.steps_per_epoch, runtime.strategy)
    if validation_data is None:
        return training, None
    validation_source = open_source(
        keras.utils.unpack_x_y_sample_weight(validation_data),
        runtime.strategy.world.size,
        batch_size=arguments.validation_batch_size or arguments.batch_size,
        steps=arguments.validation_steps,
    )
    return training, Reader(validation_source, arguments.validation_steps, runtime.strategy)


def _describe_data(
    training: Reader, validation: Reader | None, arguments: FitArguments, runtime: Runtime
) -> dict[str, Any]:
    """Refuse ranks whose arguments differ, and return what a resumed run must keep."""
    class_weight = {int(label): float(weight) for label, weight in (arguments.class_weight or {}).items()}
    kept = flatten({"data": training.source.identity})
    kept |= {"steps_per_epoch": str(arguments.steps_per_epoch), "class_weight": str(sorted(class_weight.items()))}
    others = {name: str(vars(arguments)[name]) for name in _COUNTS}
    if validation:
        others |= flatten({"validation_data": validation.source.identity})
    runtime.require_same(
        "arguments for `fit`. Each must pass all of the data, so do not shard it, and seed any random split",
        kept | others,
    )
    return kept


def _example(reader: Reader, runtime: Runtime) -> Batch:
    # Filling a shuffle buffer, or reading up to where a run resumes, takes as long as it takes.
    runtime.watchdog.expect("reading the first batch")
    example = Ranks(runtime).together(reader.example)
    runtime.expect("building the model", slow=True)
    return example


def _check_batch_size(name: str, batch_size: int | None, reader: Reader, first: Batch) -> None:
    """Keras ignores `batch_size` beside a data set, and someone who then raises it for more cards gains nothing."""
    is_whole_batch = reader.source.length != 1
    if batch_size and is_whole_batch and first.rows != batch_size:
        raise UsageError(
            f"{name}={batch_size}, but the data comes in its own batches of {first.rows}, which are the global "
            f"ones; leave out {name}, or batch the data by it"
        )
