"""Horovod's Keras callbacks."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples import private_apis
from tf_examples.errors import UsageError
from tf_examples.horovod.job import rank, size
from tf_examples.horovod.objects import allgather_object, broadcast_object
from tf_examples.horovod.variables import Variable, broadcast_variables, identity_of, match_on_all_ranks
from tf_examples.optimizers.distributed import without_loss_scale

Logs = dict[str, Any] | None


class BroadcastGlobalVariablesCallback(keras.callbacks.Callback):
    """Gives every rank the weights and the optimizer state of one rank when training starts.

    What exists before the first batch is sent then, so that all ranks take that step from the same weights. Keras
    builds the rest during that batch, so everything is sent again after it.

    Args:
        root_rank: The rank whose values are kept.
        device: The device on which they are sent.
        local_variables: Variables that each rank keeps for itself.

    Example:
        model.fit(shard, callbacks=[hvd.callbacks.BroadcastGlobalVariablesCallback(0)])
    """

    def __init__(self, root_rank: int, device: str = "", local_variables: Sequence[Variable] | None = None) -> None:
        super().__init__()
        self.root_rank = root_rank
        self.device = device
        self._local_variables = list(local_variables or ())
        self._first_batch_is_done = False

    def register_local_var(self, var: Variable) -> None:
        """Let each rank keep its own value of `var`."""
        self._local_variables.append(var)

    def on_train_begin(self, logs: Logs = None) -> None:
        self._first_batch_is_done = False
        if not match_on_all_ranks(self._shared(self.model.weights)):
            return
        self._build_optimizer_like_the_roots()
        for variables in self._variable_lists():
            if match_on_all_ranks(variables):
                self._broadcast(variables)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        if not self._first_batch_is_done:
            self._first_batch_is_done = True
            for variables in self._variable_lists():
                self._broadcast(variables)

    def _build_optimizer_like_the_roots(self) -> None:
        """When only the root has loaded a checkpoint, only its optimizer has variables yet."""
        optimizer = self.model.optimizer
        if optimizer is None:
            return
        built_on_root = broadcast_object(optimizer.built, self.root_rank)
        if built_on_root and not optimizer.built:
            optimizer.build(self.model.trainable_variables)

    def _variable_lists(self) -> list[list[Variable]]:
        """The model's weights, and the state of each of its optimizers, of which a GAN has several."""
        lists = [self._shared(self.model.weights)]
        for _, attribute in sorted(vars(self.model).items()):
            if isinstance(attribute, keras.optimizers.Optimizer):
                lists.append(self._shared(attribute.variables))
        return lists

    def _shared(self, variables: Sequence[Variable]) -> list[Variable]:
        local = {identity_of(variable) for variable in self._local_variables}
        return [variable for variable in variables if identity_of(variable) not in local]

    def _broadcast(self, variables: Sequence[Variable]) -> None:
        with tf.device(self.device):
            broadcast_variables(variables, self.root_rank)


class MetricAverageCallback(keras.callbacks.Callback):
    """Replaces each number in an epoch's logs with its average over the ranks that have it.

    Put it before the callbacks that read the logs, such as `EarlyStopping`, so that all ranks decide alike.

    Args:
        device: The device on which the logs are sent.
    """

    def __init__(self, device: str = "") -> None:
        super().__init__()
        self.device = device

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        logs = {} if logs is None else logs
        numbers = {}
        for name, value in logs.items():
            array = np.asarray(value)
            if np.issubdtype(array.dtype, np.number):
                numbers[name] = array
        with tf.device(self.device):
            all_numbers = allgather_object(numbers)
        for name in numbers:
            average = np.mean([theirs[name] for theirs in all_numbers if name in theirs], axis=0)
            logs[name] = float(average) if average.ndim == 0 else average


class LearningRateScheduleCallback(keras.callbacks.Callback):
    """Sets the learning rate to `initial_lr * multiplier(epoch)` within a range of epochs, and logs it as `lr`.

    Args:
        initial_lr: The rate that is multiplied.
        multiplier: A function of the epoch. A number stands for `multiplier ** (epoch - start_epoch)`.
        start_epoch: The first epoch in which the rate is set.
        end_epoch: The first epoch in which it no longer is.
        staircase: Whether the rate is set once an epoch, or at every batch from a fractional epoch.
        momentum_correction: Whether the momentum of SGD and RMSprop is rescaled with the rate (Goyal et al., 2017).
        steps_per_epoch: The batches in an epoch, where `fit` does not know them.

    Example:
        hvd.callbacks.LearningRateScheduleCallback(0.1, lambda epoch: 0.1, start_epoch=30, end_epoch=60)
    """

    def __init__(
        self,
        initial_lr: float,
        multiplier: float | Callable[[float], float],
        start_epoch: int = 0,
        end_epoch: float | None = None,
        staircase: bool = True,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
    ) -> None:
        super().__init__()
        if initial_lr is None:
            raise UsageError(f"{type(self).__name__} needs `initial_lr`")
        self.initial_lr = initial_lr
        self.multiplier = multiplier
        self.start_epoch = start_epoch
        self.end_epoch = end_epoch
        self.staircase = staircase
        self.momentum_correction = momentum_correction
        self.steps_per_epoch = steps_per_epoch
        self._epoch = 0
        self._steps = 0
        self._scale_velocities = tf.function(_scale, autograph=False)

    def on_train_begin(self, logs: Logs = None) -> None:
        self._steps = self.steps_per_epoch or self.params.get("steps") or 0
        if not self.staircase and not self._steps:
            raise UsageError(f"{type(self).__name__} needs `steps_per_epoch`, because the data's length is unknown")
        if private_apis.has_own_schedule(without_loss_scale(self.model.optimizer)):
            raise UsageError(f"{type(self).__name__} cannot set the rate of an optimizer that has its own schedule")

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._epoch = epoch

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        has_ended = self.end_epoch is not None and self._epoch >= self.end_epoch
        if self._epoch < self.start_epoch or has_ended:
            return
        if not self.staircase:
            self._set_rate(self._epoch + batch / self._steps)
        elif batch == 0:
            self._set_rate(self._epoch)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if logs is not None:
            logs["lr"] = self._rate()

    def _rate(self) -> float:
        return float(self.model.optimizer.learning_rate.numpy())

    def _factor(self, epoch: float) -> float:
        if callable(self.multiplier):
            return self.multiplier(epoch)
        return self.multiplier ** (epoch - self.start_epoch)

    def _set_rate(self, epoch: float) -> None:
        old_rate = self._rate()
        self.model.optimizer.learning_rate = self.initial_lr * self._factor(epoch)
        velocities = _velocities_of(without_loss_scale(self.model.optimizer))
        if self.momentum_correction and velocities and old_rate:
            self._scale_velocities(velocities, tf.constant(self._rate() / old_rate))


class LearningRateWarmupCallback(LearningRateScheduleCallback):
    """Raises the learning rate linearly from `initial_lr / size()` to `initial_lr` (Goyal et al., 2017).

    Args:
        initial_lr: The rate at the end of the warm-up, which is already scaled for the number of ranks.
        warmup_epochs: How long the warm-up takes.
        momentum_correction: Whether the momentum of SGD and RMSprop is rescaled with the rate.
        steps_per_epoch: The batches in an epoch, where `fit` does not know them.
        verbose: Whether rank 0 says when the warm-up is over.

    Example:
        hvd.callbacks.LearningRateWarmupCallback(initial_lr=0.1 * hvd.size(), warmup_epochs=3)
    """

    def __init__(
        self,
        initial_lr: float,
        warmup_epochs: float = 5,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            initial_lr,
            self._share_of_rate,
            end_epoch=warmup_epochs,
            staircase=False,
            momentum_correction=momentum_correction,
            steps_per_epoch=steps_per_epoch,
        )
        self.warmup_epochs = warmup_epochs
        self.verbose = verbose

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if epoch < self.warmup_epochs <= epoch + 1:
            # Under `steps_per_execution` the last batch has no call of its own, which would leave the rate short.
            self._set_rate(self.warmup_epochs)
            if self.verbose and rank() == 0:
                print(f"\nEpoch {epoch + 1}: the learning rate has warmed up to {self._rate():g}.")
        super().on_epoch_end(epoch, logs)

    def _share_of_rate(self, epoch: float) -> float:
        # A batch counts as done when it begins, so the last batch of the warm-up has the full rate.
        progress = min(1.0, (epoch + 1 / self._steps) / self.warmup_epochs)
        first_share = 1 / size()
        return first_share + (1 - first_share) * progress


class BestModelCheckpoint(keras.callbacks.ModelCheckpoint):
    """A `ModelCheckpoint` that keeps only the best model, and that only rank 0 writes.

    The arguments are Keras's. As in Horovod, `filepath` may also be set afterwards, as an attribute.

    Example:
        hvd.callbacks.BestModelCheckpoint(monitor="val_accuracy", filepath="best.keras")
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: str | int = "epoch",
        *,
        filepath: str | os.PathLike[str] | None = None,
    ) -> None:
        # Keras checks the file's ending at once, so it must be shown some name.
        any_valid_name = ".weights.h5" if save_weights_only else ".keras"
        super().__init__(
            filepath or any_valid_name,
            monitor=monitor,
            verbose=verbose,
            save_best_only=True,
            save_weights_only=save_weights_only,
            mode=mode,
            save_freq=save_freq,
        )
        self.filepath = os.fspath(filepath) if filepath else None

    def on_train_begin(self, logs: Logs = None) -> None:
        if self.filepath is None:
            raise UsageError("BestModelCheckpoint needs a `filepath`")
        self.filepath = os.fspath(self.filepath)
        super().on_train_begin(logs)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        if rank() == 0:
            super().on_train_batch_end(batch, logs)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if rank() == 0:
            super().on_epoch_end(epoch, logs)


def _velocities_of(optimizer: keras.optimizers.Optimizer) -> list[tf.Variable]:
    """Return the optimizer's sums of past updates, which contain the learning rates of their time."""
    if not optimizer.built:
        return []
    if isinstance(optimizer, keras.optimizers.SGD) and optimizer.momentum:
        slots = optimizer.momentums
    elif isinstance(optimizer, keras.optimizers.RMSprop) and optimizer.momentum:
        slots = private_apis.first_moments(optimizer)
    else:
        slots = []
    return [slot.value for slot in slots if slot is not None]


def _scale(variables: list[tf.Variable], factor: tf.Tensor) -> None:
    for variable in variables:
        variable.assign(variable * tf.cast(factor, variable.dtype))
