"""Goes through the batches of one epoch, for training or for evaluation."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import keras

from tf_examples import private_apis
from tf_examples.engine.fit.batches import Batch
from tf_examples.engine.fit.callbacks import has_batch_hooks
from tf_examples.engine.fit.ranks import Ranks
from tf_examples.engine.fit.reader import Reader
from tf_examples.engine.fit.shared_step import Logs
from tf_examples.engine.fit.step import Step


@dataclass
class Phase:
    """Training or evaluation: its data, its step, and the callbacks that hear of its batches.

    Attributes:
        model: The model.
        reader: The data.
        step: The model's step.
        callbacks: This rank's callbacks.
        ranks: Shares a failure with the other ranks.
        meet: Is called before each step with a message. It returns every rank's, once they have agreed on what their
            callbacks asked for.
    """

    model: keras.Model
    reader: Reader
    step: Step
    callbacks: keras.callbacks.CallbackList
    ranks: Ranks
    meet: Callable[[Any], list[Any]]

    def run_epoch(self, first_step: int = 0) -> Iterator[tuple[list[Batch], Logs]]:
        """Take an epoch's steps from the one numbered `first_step`, and yield each call's batches and logs."""
        training = self.step.training
        begin = self.callbacks.on_train_batch_begin if training else self.callbacks.on_test_batch_begin
        end = self.callbacks.on_train_batch_end if training else self.callbacks.on_test_batch_end
        # As in Keras, callbacks hear of `steps_per_execution` batches at a time.
        group = self.model.steps_per_execution
        calls_hooks = has_batch_hooks(self.callbacks)
        steps = first_step
        ran_out = False
        logs = None

        limit = self.reader.step_limit(first_step)
        while steps < limit:
            if calls_hooks and steps % group == 0 and not self._is_stopped():
                self.ranks.attempt(begin, steps)
            fingerprints = self.meet(self.ranks.attempt(self.reader.fingerprint))
            if self._is_stopped():
                break
            batch = self.reader.take(fingerprints)
            if batch is None:
                ran_out = True
                break
            batches = [batch]
            if group > 1 and self.step.takes_several:
                batches += self.reader.take_more_like(batch, min(group - steps % group, limit - steps) - 1)
            logs = self.step(batch, steps) if len(batches) == 1 else self.step.take_several(batches)
            steps += len(batches)
            yield batches, logs
            if calls_hooks and steps % group == 0:
                self.ranks.attempt(end, steps - 1, logs)

        if calls_hooks and logs is not None and steps % group:
            self.ranks.attempt(end, steps - 1 + -steps % group, logs)
        self.ranks.attempt(self.reader.end_epoch, steps, ran_out)

    def evaluate(self) -> Logs:
        """Run the evaluation, and return its logs."""
        self.model.stop_evaluating = False
        self.ranks.attempt(self.callbacks.on_test_begin)
        self.model.reset_metrics()
        last_logs: Logs = {}
        for _, logs in self.run_epoch():
            last_logs = logs
        if self.reader.cursor.position:
            self.reader.start_new_pass()  # each evaluation is on the same examples
        result = private_apis.epoch_logs(self.model, last_logs)
        self.ranks.attempt(self.callbacks.on_test_end, result)
        return result

    def _is_stopped(self) -> bool:
        return bool(self.model.stop_training if self.step.training else self.model.stop_evaluating)
