"""The epochs of `fit`. Whatever a callback or a signal asks for on one rank, all ranks do at the same step."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from typing import Any

import keras

from tf_examples import private_apis
from tf_examples.console import say
from tf_examples.engine.checkpoint.keeper import adopt_chiefs_values, require_same_values
from tf_examples.engine.fit.arguments import FitArguments, FitSettings
from tf_examples.engine.fit.callbacks import CallbackState, appending_to_logs
from tf_examples.engine.fit.checkpoints import Checkpoints, Progress, State
from tf_examples.engine.fit.phase import Phase
from tf_examples.engine.fit.ranks import Ranks
from tf_examples.engine.fit.reader import Reader
from tf_examples.engine.fit.step import Step
from tf_examples.engine.runtime import Runtime, everywhere
from tf_examples.engine.signals import stop_requests
from tf_examples.errors import Stopped, UsageError

_WHY_RANKS_DIFFER = "a callback or the model's own step changes them on some ranks only"


class Loop:
    """Trains for the epochs that are left, validating, saving and calling the callbacks on the way.

    Args:
        state: The model and its optimizers.
        progress: Where to start. It is kept up to date.
        training: The training data, and the step for it.
        validation: The same for the validation data, if there is any.
        callbacks: This rank's callbacks.
        checkpoints: Where the run is saved, if anywhere.
        arguments: Keras's arguments.
        settings: The other settings.
        runtime: The devices and the ranks.
    """

    def __init__(
        self,
        state: State,
        progress: Progress,
        training: tuple[Reader, Step],
        validation: tuple[Reader, Step] | None,
        callbacks: keras.callbacks.CallbackList,
        checkpoints: Checkpoints | None,
        arguments: FitArguments,
        settings: FitSettings,
        runtime: Runtime,
    ) -> None:
        self._state = state
        self._model = state.model
        self._progress = progress
        self._callbacks = callbacks
        self._checkpoints = checkpoints
        self._arguments = arguments
        self._settings = settings
        self._runtime = runtime
        self._ranks = Ranks(runtime)
        self._training = Phase(self._model, *training, callbacks, self._ranks, self._meet)
        self._validation = Phase(self._model, *validation, callbacks, self._ranks, self._meet) if validation else None
        self._rate_setters = [optimizer for optimizer in state.optimizers if private_apis.has_rate_variable(optimizer)]
        self._trainable_at_start = _identities(self._model)
        self._stop_signal = threading.Event()
        self._saved_at = time.monotonic()
        self._saved_step = progress.step
        self._is_resuming = bool(checkpoints and checkpoints.earlier)

    def run(self) -> None:
        """Train. Without checkpoints there is nothing to save, so a signal then ends the process as it always does."""
        signals = stop_requests(self._on_signal) if self._checkpoints else contextlib.nullcontext(self._stop_signal)
        with signals as self._stop_signal:
            self._begin_training()
            while self._progress.epoch < self._arguments.epochs and not self._progress.has_stopped:
                self._run_epoch()
            self._end_training()

    def _begin_training(self) -> None:
        progress = self._progress
        self._model.stop_training = False
        self._runtime.expect("on_train_begin", slow=True)
        with appending_to_logs(self._callbacks) if self._is_resuming else contextlib.nullcontext():
            self._ranks.attempt(self._callbacks.on_train_begin)
        self._callback_state = CallbackState(self._callbacks.callbacks)
        backed_up_epoch = self._ranks.meet(private_apis.backed_up_epoch(self._model))[0]
        if self._is_resuming:
            self._restore()
            say(f"resuming from step {progress.step}, with {progress.epoch} epoch(s) done")
        else:
            progress.epoch = backed_up_epoch or progress.epoch
            adopt_chiefs_values(self._state.trained, self._runtime)

    def _run_epoch(self) -> None:
        progress = self._progress
        self._model.reset_metrics()
        self._runtime.expect(f"the start of epoch {progress.epoch + 1}", slow=True)
        self._ranks.attempt(self._callbacks.on_epoch_begin, progress.epoch)
        self._ranks.attempt(self._refuse_changed_training)
        if progress.is_in_epoch:
            self._restore()  # the earlier run had begun this epoch too, and a scheduler must not act twice
        progress.is_in_epoch = True
        if not progress.is_validating:
            self._train()
        logs = dict(progress.logs)
        if self._validation and self._arguments.validates_after(progress.epoch):
            logs |= {f"val_{name}": value for name, value in self._validation.evaluate().items()}

        self._runtime.expect(f"the end of epoch {progress.epoch + 1}", slow=True)
        self._ranks.attempt(self._callbacks.on_epoch_end, progress.epoch, logs)
        progress.epoch += 1
        progress.step_in_epoch = 0
        progress.is_in_epoch = False
        progress.is_validating = False
        progress.logs = logs
        self._meet(ends_epoch=True)

    def _train(self) -> None:
        progress = self._progress
        for batches, logs in self._training.run_epoch(progress.step_in_epoch):
            progress.step += len(batches)
            progress.step_in_epoch += len(batches)
            progress.logs = logs
        progress.logs = private_apis.epoch_logs(self._model, progress.logs)
        progress.is_validating = True
        if not self._ranks.is_alone:
            self._runtime.expect(f"comparing the ranks' weights after epoch {progress.epoch + 1}", slow=True)
            self._ranks.meet()
            require_same_values(self._state.read(), progress.step, self._runtime, _WHY_RANKS_DIFFER)

    def _end_training(self) -> None:
        self._runtime.expect("on_train_end", slow=True)
        optimizer = self._model.optimizer
        # A GAN is compiled with a default optimizer that it never uses.
        if optimizer is not None and optimizer.built and self._arguments.epochs > 0:
            optimizer.finalize_variable_values(self._model.trainable_weights)
        self._ranks.together(lambda: self._callbacks.on_train_end(self._progress.logs or None))
        adopt_chiefs_values(self._state.trained, self._runtime)

    def _meet(self, message: Any = None, ends_epoch: bool = False) -> list[Any]:
        """Exchange `message` with the other ranks, follow their callbacks, and save or stop if that is due."""
        wishes = {"message": message, "signal": self._stop_signal.is_set(), "overdue": self._checkpoint_is_overdue()}
        everyones = [wishes] if self._ranks.is_alone else self._follow_callbacks(wishes)
        if ends_epoch:
            self._progress.has_stopped = bool(self._model.stop_training)
            adopt_chiefs_values(self._state.trained, self._runtime)  # rank 0's callbacks may have set weights
        # An epoch that a callback has cut short is about to end, and is saved then.
        if self._checkpoints and (ends_epoch or not self._model.stop_training):
            must_stop = any(theirs["signal"] for theirs in everyones)
            if must_stop or ends_epoch or everyones[0]["overdue"]:
                self._save(self._checkpoints)
            if must_stop:
                path = self._checkpoints.keeper.checkpoints.path(self._progress.step)
                raise Stopped(f"stopped at step {self._progress.step}, saved in {path}; run again to resume")
        return [theirs["message"] for theirs in everyones]

    def _follow_callbacks(self, wishes: dict[str, Any]) -> list[dict[str, Any]]:
        """Stop if a callback on any rank asks for it, and take the rates that rank 0's callbacks have set."""
        rates = [float(optimizer.learning_rate.numpy()) for optimizer in self._rate_setters]
        stops = [bool(self._model.stop_training), bool(self._model.stop_evaluating)]
        everyones = self._ranks.meet({**wishes, "rates": rates, "stops": stops})
        for optimizer, own, chiefs in zip(self._rate_setters, rates, everyones[0]["rates"], strict=True):
            if own != chiefs:
                optimizer.learning_rate = chiefs
        stops_training = any(theirs["stops"][0] for theirs in everyones)
        stops_evaluating = any(theirs["stops"][1] for theirs in everyones)
        if [stops_training, stops_evaluating] != stops:
            self._model.stop_training = stops_training
            self._model.stop_evaluating = stops_evaluating
        return everyones

    def _checkpoint_is_overdue(self) -> bool:
        step = self._progress.step
        if not self._checkpoints or step == self._saved_step:
            return False
        interval = self._settings.checkpoint_steps
        is_late = time.monotonic() - self._saved_at > 60 * self._settings.checkpoint_minutes
        return is_late or bool(interval and step // interval > self._saved_step // interval)

    def _save(self, checkpoints: Checkpoints) -> None:
        checkpoints.save(self._state, self._progress, self._training.reader.cursor, self._callback_state)
        self._saved_at = time.monotonic()
        self._saved_step = self._progress.step

    def _restore(self) -> None:
        checkpoints = self._checkpoints
        if checkpoints:
            self._ranks.together(lambda: checkpoints.restore_variables(self._state))
            checkpoints.restore_callbacks(self._callback_state)

    def _refuse_changed_training(self) -> None:
        """The step is traced once, so it would go on as before."""
        if _identities(self._model) != self._trainable_at_start:
            message = "a callback changed the optimizer or which layers train; compile and call `fit` again instead"
            raise everywhere(UsageError(message))

    def _on_signal(self, number: signal.Signals) -> None:
        watchdog = self._runtime.watchdog
        watchdog.tell(f"{number.name} arrived during {watchdog.activity}")


def _identities(model: keras.Model) -> list[int]:
    return [id(model.optimizer), *(id(variable) for variable in model.trainable_variables)]
