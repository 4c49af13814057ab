"""Runs Keras's own callbacks in the training loop."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras

from tf_examples.callbacks.base import Callback, Logs, Run, overrides_any
from tf_examples.errors import UsageError
from tf_examples.private_apis import has_own_schedule

# These write files or print, so they run on rank 0 alone.
_WRITERS = (
    keras.callbacks.BackupAndRestore,
    keras.callbacks.CSVLogger,
    keras.callbacks.ModelCheckpoint,
    keras.callbacks.ProgbarLogger,
    keras.callbacks.RemoteMonitor,
    keras.callbacks.TensorBoard,
)
# These watch one of the logs, and need to know which way is better.
_MONITORS = (keras.callbacks.EarlyStopping, keras.callbacks.ModelCheckpoint, keras.callbacks.ReduceLROnPlateau)
_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")


def runs_on_chief_alone(callback: keras.callbacks.Callback) -> bool:
    """Return whether a callback is one of Keras's that write files or print."""
    # Only newer releases of Keras have the last one.
    return isinstance(callback, _WRITERS) or any(kind.__name__ == "OrbaxCheckpoint" for kind in type(callback).__mro__)


def as_callbacks(callbacks: Sequence[Any]) -> list[Callback]:
    """Return the loop's callbacks for the `callbacks` of `tf_examples.train`, which may be ours or Keras's."""
    for callback in callbacks:
        if not isinstance(callback, Callback | keras.callbacks.Callback):
            raise UsageError(
                f"callbacks: {callback!r} is neither a keras.callbacks.Callback nor a tf_examples.Callback"
            )
        if isinstance(callback, keras.callbacks.BackupAndRestore):
            raise UsageError("callbacks: leave out BackupAndRestore; a run resumes by itself from its model_dir")
    ours = [callback for callback in callbacks if isinstance(callback, Callback)]
    theirs = [callback for callback in callbacks if isinstance(callback, keras.callbacks.Callback)]
    return [*ours, KerasCallbacks(theirs)] if theirs else ours


def settle_automatic_modes(callbacks: Sequence[Any], is_minimized: Callable[[str], bool | None]) -> None:
    """Replace each `mode="auto"`. Keras would look among the model's own metrics, which `train` does not update."""
    for callback in callbacks:
        if isinstance(callback, _MONITORS) and callback.mode == "auto":
            lower_is_better = is_minimized(callback.monitor.removeprefix("val_"))
            if lower_is_better is not None:
                callback.mode = "min" if lower_is_better else "max"


class KerasCallbacks(Callback):
    """Gives Keras callbacks what `fit` gives them: `model.optimizer`, `model.stop_training`, epochs and logs."""

    def __init__(self, callbacks: Sequence[keras.callbacks.Callback]) -> None:
        self._callbacks = list(callbacks)
        self._undo = contextlib.ExitStack()
        self._batch = 0

    @property
    def watches_steps(self) -> bool:
        return any(overrides_any(callback, keras.callbacks.Callback, _BATCH_HOOKS) for callback in self._callbacks)

    def on_train_begin(self, run: Run) -> None:
        if not run.is_chief:
            self._callbacks = [callback for callback in self._callbacks if not runs_on_chief_alone(callback)]
        self._undo.enter_context(_lending_optimizer(run.model, run.optimizer))
        run.model.stop_training = False
        for callback in self._callbacks:
            callback.set_model(run.model)
            callback.set_params({"verbose": 0, "epochs": run.epochs, "steps": math.ceil(run.steps_per_epoch)})
        with self._in_step_with(run):
            for callback in self._callbacks:
                callback.on_train_begin({})

    def on_epoch_begin(self, run: Run, epoch: int) -> None:
        self._batch = 0
        with self._in_step_with(run):
            for callback in self._callbacks:
                callback.on_epoch_begin(epoch, {})

    def on_step_begin(self, run: Run) -> None:
        with self._in_step_with(run):
            for callback in self._callbacks:
                callback.on_train_batch_begin(self._batch, {})

    def on_step_end(self, run: Run, logs: Logs) -> None:
        shared_logs = dict(logs)
        with self._in_step_with(run):
            for callback in self._callbacks:
                callback.on_train_batch_end(self._batch, shared_logs)
        self._batch += 1

    def on_evaluation_begin(self, run: Run) -> None:
        with self._in_step_with(run):
            for callback in self._callbacks:
                callback.on_test_begin({})

    def on_evaluation(self, run: Run, metrics: Logs) -> None:
        shared_logs = dict(metrics)
        with self._in_step_with(run):
            for callback in self._callbacks:
                callback.on_test_end(shared_logs)

    def on_epoch_end(self, run: Run, epoch: int, logs: Logs) -> None:
        shared_logs = dict(logs)  # one callback may add to them for the next
        with self._in_step_with(run):
            for callback in self._callbacks:
                callback.on_epoch_end(epoch, shared_logs)

    def on_train_end(self, run: Run, logs: Logs) -> None:
        shared_logs = dict(logs)
        for callback in self._callbacks:
            callback.on_train_end(shared_logs)

    def close(self, succeeded: bool) -> None:
        self._undo.close()

    @contextlib.contextmanager
    def _in_step_with(self, run: Run) -> Iterator[None]:
        """Show the callbacks the run's rate in the optimizer, and carry what they change back to the run."""
        rate_is_variable = not has_own_schedule(run.optimizer)
        if rate_is_variable:
            run.optimizer.learning_rate = run.learning_rate
            shown_rate = _shown_rate(run)
        yield
        if rate_is_variable and _shown_rate(run) != shown_rate:
            run.learning_rate = _shown_rate(run)
        if run.model.stop_training:
            run.stop_training = True


def _shown_rate(run: Run) -> float:
    """`float` alone does not take a mirrored variable."""
    return float(keras.ops.convert_to_numpy(run.optimizer.learning_rate))


@contextlib.contextmanager
def _lending_optimizer(model: keras.Model, optimizer: keras.optimizers.Optimizer) -> Iterator[None]:
    """It is taken away again, or the saved model would hold the optimizer's slots."""
    compiled_optimizer = vars(model).get("optimizer")
    model.optimizer = optimizer
    try:
        yield
    finally:
        if compiled_optimizer is None:
            del model.optimizer
        else:
            model.optimizer = compiled_optimizer
