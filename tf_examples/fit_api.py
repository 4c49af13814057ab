"""`tf_examples.fit`."""

from __future__ import annotations

import contextlib
import functools
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock

from tf_examples.engine.fit.arguments import FitArguments, FitSettings
from tf_examples.errors import UsageError
from tf_examples.session import Session, session_for_fit

if TYPE_CHECKING:
    import keras

# The steps of each `fit` that this process has finished, by run folder: for the folder of `init`, and for each model.
_Stages = dict[Path, list[int]]
_stages_of_session: _Stages = {}
_stages_of_model: weakref.WeakKeyDictionary[Any, _Stages] = weakref.WeakKeyDictionary()
_used_folders: set[Path] = set()


def fit(
    model: keras.Model,
    x: Any = None,
    y: Any = None,
    batch_size: int | None = None,
    epochs: int = 1,
    verbose: int | str = "auto",
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    validation_split: float = 0.0,
    validation_data: Any = None,
    shuffle: bool | str = True,
    class_weight: Mapping[int, float] | None = None,
    sample_weight: Any = None,
    initial_epoch: int = 0,
    steps_per_epoch: int | None = None,
    validation_steps: int | None = None,
    validation_batch_size: int | None = None,
    validation_freq: int | Sequence[int] = 1,
    *,
    model_dir: str | os.PathLike[str] | None = None,
    checkpoint_steps: int | None = None,
) -> keras.callbacks.History:
    """Train a compiled model on all replicas of the job, with the result that `model.fit` gives in one process.

    Every rank makes the same call with all of the data. The arguments up to `validation_freq` are Keras's own.

    Args:
        model: A compiled model, built after `tf_examples.init()`. It may have its own `train_step`.
        x: Arrays, [examples, ...], which may be nested; or a `tf.data.Dataset`, a `PyDataset` or a generator of
            batches. Those batches are global, and each replica takes its share of the rows.
        y: The targets of arrays, [examples, ...].
        batch_size: The global batch of arrays. It need not divide by the number of replicas.
        epochs: The epoch to stop before.
        verbose: 0 is silent, 1 draws a bar, and 2 prints a line for each epoch. Only rank 0 prints.
        callbacks: Keras callbacks. They see the logs of the whole batch, and Keras's writers run on rank 0 alone.
        validation_split: The last share of the arrays to validate on.
        validation_data: `(x, y)`, `(x, y, sample_weight)`, or a data set. Each example counts once.
        shuffle: Whether arrays, or the batches of a `PyDataset`, come in a new order each epoch.
        class_weight: The weight of each class in the loss.
        sample_weight: The weight of each example, [examples], or of each of its positions.
        initial_epoch: The epoch to start from.
        steps_per_epoch: The batches in an epoch. By default an epoch is one pass over the data.
        validation_steps: The batches in a validation.
        validation_batch_size: The global batch of validation arrays. By default it is `batch_size`.
        validation_freq: Validate after every so many epochs, or after the listed ones.
        model_dir: Keep checkpoints here, and resume from them, on any number of ranks. By default it is `init`'s.
        checkpoint_steps: The steps between checkpoints, besides the one at each epoch's end.

    Returns:
        Keras's `History`, which is the same on all ranks.

    Raises:
        UsageError: The arguments or the data are wrong.
        RunError: Another rank failed or was lost.
        Stopped: SIGTERM arrived, and a checkpoint was saved.

    Example:
        >>> tf_examples.init()
        >>> model = keras.Sequential([keras.Input([64]), keras.layers.Dense(10, "softmax")])
        >>> model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
        >>> history = tf_examples.fit(model, x, y, batch_size=256, epochs=10, validation_split=0.1)
    """
    keras_arguments = {name: value for name, value in locals().items() if name in FitArguments.__dataclass_fields__}
    session = session_for_fit()
    import keras

    _check_model(model)
    folder, stages = _run_folder(model, model_dir, session)
    settings = _settings(session, folder, stages, checkpoint_steps)

    def in_place_of_keras(model: keras.Model, *arguments: Any, **keywords: Any) -> keras.callbacks.History:
        history = _fit(model, session, settings, *arguments, **keywords)
        stages.append(history.steps)
        return history

    with _claimed(folder, settings, session):
        if type(model).fit is keras.Model.fit:
            return in_place_of_keras(model, **keras_arguments)
        # A class may prepare the data in a `fit` of its own, as KerasHub's tasks do, and then call Keras's.
        defaults = vars(FitArguments(x=()))
        changed = {name: value for name, value in keras_arguments.items() if value is not defaults[name]}
        with mock.patch.object(keras.Model, "fit", in_place_of_keras):
            return model.fit(**changed)


def _fit(
    model: keras.Model, session: Session, settings: FitSettings, *arguments: Any, **keywords: Any
) -> keras.callbacks.History:
    import keras

    from tf_examples.engine.fit import run

    strategy = session.runtime.strategy
    if len(strategy.devices) > 1 and type(model).evaluate is keras.Model.evaluate:
        model.evaluate = functools.partial(_evaluate_on_all_devices, model, session, settings)
    return run.fit(model, FitArguments(*arguments, **keywords), session.runtime, settings)


def _evaluate_on_all_devices(
    model: keras.Model,
    session: Session,
    settings: FitSettings,
    x: Any = None,
    y: Any = None,
    batch_size: int | None = None,
    verbose: int | str = "auto",
    sample_weight: Any = None,
    steps: int | None = None,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    return_dict: bool = False,
) -> Any:
    """Under the mirrored strategy Keras's own `evaluate` averages the devices' losses, whatever they divide by."""
    from tf_examples.engine.fit import run
    from tf_examples.private_apis import logs_in_order

    options: dict[str, Any] = {"callbacks": callbacks, "verbose": verbose, "settings": settings}
    logs = run.evaluate(model, x, y, sample_weight, batch_size, steps, session.runtime, **options)
    return logs if return_dict else logs_in_order(model, logs)


def _check_model(model: Any) -> None:
    import keras

    from tf_examples.optimizers.distributed import is_distributed

    if not isinstance(model, keras.Model):
        raise UsageError(f"the first argument of fit is a keras.Model, not a {type(model).__name__}")
    if not model.compiled:
        raise UsageError("call model.compile(...) before tf_examples.fit")
    if any(is_distributed(value) for value in vars(model).values() if isinstance(value, keras.Optimizer)):
        raise UsageError("tf_examples.fit sums the gradients itself; pass the optimizer without DistributedOptimizer")


def _settings(session: Session, folder: Path | None, stages: list[int], checkpoint_steps: int | None) -> FitSettings:
    options = session.options
    checkpoints = None
    if folder:
        # Each stage of a script resumes from checkpoints of its own.
        checkpoints = folder / "checkpoints" / f"fit-{len(stages) + 1}" if stages else folder / "checkpoints"
    if checkpoint_steps is None:
        checkpoint_steps = options.checkpoint_steps
    if checkpoint_steps is not None and checkpoints is None:
        raise UsageError("checkpoint_steps needs a model_dir to keep the checkpoints in")
    if checkpoint_steps is not None and not (isinstance(checkpoint_steps, int) and checkpoint_steps >= 1):
        raise UsageError(f"checkpoint_steps must be a whole number of at least 1, not {checkpoint_steps!r}")
    return FitSettings(
        checkpoints=checkpoints,
        checkpoint_steps=checkpoint_steps,
        seed=options.seed,
        sync_batch_norm=options.sync_batch_norm,
        jit=options.jit,
        earlier_steps=tuple(stages),
        folder_was_used=checkpoints in _used_folders,
    )


def _run_folder(
    model: keras.Model, model_dir: str | os.PathLike[str] | None, session: Session
) -> tuple[Path | None, list[int]]:
    """The folder of this call, if it has one, and the steps of the stages that have been finished there."""
    sessions_dir = session.options.model_dir
    if model_dir == "":
        raise UsageError("model_dir is empty")
    chosen = model_dir or sessions_dir
    if chosen is None:
        return None, []
    folder = Path(chosen).expanduser().absolute()
    is_sessions = sessions_dir is not None and folder == Path(sessions_dir).expanduser().absolute()
    stages = _stages_of_session if is_sessions else _stages_of_model.setdefault(model, {})
    return folder, stages.setdefault(folder, [])


@contextlib.contextmanager
def _claimed(path: Path | None, settings: FitSettings, session: Session) -> Iterator[None]:
    """Keep other runs out of the folder."""
    from tf_examples.engine.checkpoint.run_folder import RunFolder

    checkpoints = settings.checkpoints
    if path is None or checkpoints is None:
        yield
        return
    folder = RunFolder(path)
    runtime = session.runtime
    try:
        with runtime.watched():
            runtime.expect("start-up", slow=True)
            runtime.from_chief(lambda: folder.claim_for_fit(checkpoints))
        yield
    finally:
        folder.release()
    _used_folders.add(checkpoints)
