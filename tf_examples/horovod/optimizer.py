"""Makes a Keras optimizer combine its gradients over the ranks before it does anything else with them.

The optimizer keeps its class and its variables, and only its `apply` is replaced. So a saved model holds a plain Keras
optimizer. Keras 3 sends `apply_gradients` through `apply`, and unscales, clips and updates inside it.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import h5py
import keras
import tensorflow as tf
from keras.optimizers import LossScaleOptimizer, Optimizer

from tf_examples import private_apis
from tf_examples.console import say
from tf_examples.errors import UsageError
from tf_examples.horovod.arguments import (
    Average,
    Compression,
    Compressor,
    ReduceOp,
    global_process_set,
    require_all_ranks,
)
from tf_examples.horovod.collectives import without_autograph
from tf_examples.horovod.gradients import Gradient, GradientReducer, Groups, chosen_groups
from tf_examples.horovod.job import size
from tf_examples.horovod.variables import Variable, identity_of
from tf_examples.optimizers.distributed import AveragingApply, is_distributed, without_loss_scale
from tf_examples.precision import keep_float32

Update = Callable[[Sequence[Gradient], Sequence[Variable] | None], None]


def DistributedOptimizer(
    optimizer: Optimizer,
    name: str | None = None,
    *,
    use_locking: bool = False,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Compressor = Compression.none,
    sparse_as_dense: bool = False,
    gradient_predivide_factor: float = 1.0,
    op: ReduceOp = Average,
    backward_passes_per_step: int = 1,
    average_aggregated_gradients: bool = False,
    num_groups: int = 0,
    groups: Groups = None,
    process_set: object = global_process_set,
    scale_local_gradients: bool = True,
) -> Optimizer:
    """Make an optimizer combine the gradients of all ranks, before it checks, clips and applies them.

    Args:
        optimizer: A Keras optimizer, which may be a `LossScaleOptimizer`. It is changed in place.
        name: The name of the reductions in a graph.
        use_locking: Must be False. It belongs to TensorFlow 1's optimizers.
        device_dense: The device on which dense gradients are reduced.
        device_sparse: The device on which sparse gradients are gathered.
        compression: How dense gradients are made smaller for their trip.
        sparse_as_dense: Whether sparse gradients, such as those of embeddings, are made dense first.
        gradient_predivide_factor: What gradients are divided by before they are summed. The average stays the same.
        op: `Average` or `Sum`.
        backward_passes_per_step: How many batches' gradients each rank adds up for one reduction and one update.
        average_aggregated_gradients: Whether that total is divided by the number of batches.
        num_groups: The older name for a number in `groups`.
        groups: How many groups the gradients travel in, or the variables of each group.
        process_set: Must be `global_process_set`.
        scale_local_gradients: Whether the gradient of a variable that was passed to the optimizer's
            `register_local_var`, and so is not reduced, is divided by the number of ranks.

    Returns:
        The same optimizer.

    Example:
        optimizer = hvd.DistributedOptimizer(keras.optimizers.Adam(0.001 * hvd.size()))
        model.compile(optimizer, "sparse_categorical_crossentropy")
    """
    require_all_ranks(process_set)
    if not isinstance(optimizer, Optimizer):
        kind = type(optimizer)
        raise UsageError(f"DistributedOptimizer takes a Keras 3 optimizer, not a {kind.__module__}.{kind.__name__}")
    if is_distributed(optimizer):
        raise UsageError("this optimizer is already distributed, by DistributedOptimizer or by hvd.load_model")
    if use_locking:
        raise UsageError("use_locking belongs to TensorFlow 1's optimizers; leave it out")
    if not isinstance(backward_passes_per_step, int) or backward_passes_per_step < 1:
        raise UsageError(f"backward_passes_per_step must be a positive integer, not {backward_passes_per_step!r}")

    reducer = GradientReducer(
        name=name or "optimizer",
        device_dense=device_dense,
        device_sparse=device_sparse,
        compression=compression,
        sparse_as_dense=sparse_as_dense,
        op=op,
        predivide_factor=gradient_predivide_factor,
        groups=chosen_groups(groups, num_groups),
        scale_local_gradients=scale_local_gradients,
    )
    inner = without_loss_scale(optimizer)
    accumulator = None
    if backward_passes_per_step > 1:
        accumulator = _Accumulator(backward_passes_per_step, average_aggregated_gradients)
        private_apis.count_schedule_in_batches(inner, backward_passes_per_step)
    inner.apply = _DistributedApply(inner, reducer, accumulator)
    optimizer.register_local_var = reducer.keep_local
    _reduce_before_loss_scaling()
    return optimizer


def load_model(
    filepath: str | os.PathLike[str],
    custom_optimizers: Sequence[type[Optimizer]] | None = None,
    custom_objects: Mapping[str, Any] | None = None,
    compression: Compressor = Compression.none,
    legacy_opts: bool = False,
) -> keras.Model:
    """Load a saved model, and make its optimizer a `DistributedOptimizer` that keeps the saved state.

    Args:
        filepath: What `model.save` wrote, with or without Horovod.
        custom_optimizers: Your own optimizer classes, which the file may name.
        custom_objects: Your own layers and functions, by the names that the file uses.
        compression: How dense gradients are made smaller for their trip.
        legacy_opts: Must be False. Keras 3 has no legacy optimizers.

    Returns:
        The model, ready for `fit` if it was saved compiled.

    Example:
        model = hvd.load_model("checkpoint-3.keras")
    """
    if legacy_opts:
        raise UsageError("legacy_opts: Keras 3 has no legacy optimizers; leave it out")
    objects = {kind.__name__: kind for kind in custom_optimizers or ()}
    objects.update(custom_objects or {})
    model = keras.saving.load_model(filepath, custom_objects=objects)
    if model.compiled and model.optimizer is not None:
        if h5py.is_hdf5(filepath):
            _restore_optimizer_from_h5(model, filepath)
        DistributedOptimizer(model.optimizer, compression=compression)
        if size() > 1:
            # The file holds what "auto" came to where it was saved, which on an accelerator is XLA.
            model.jit_compile = False
    return model


def _restore_optimizer_from_h5(model: keras.Model, filepath: str | os.PathLike[str]) -> None:
    """From an `.h5` file Keras 3 builds the optimizer for none of the layers' weights, so `fit` would fail."""
    optimizer = model.optimizer.from_config(model.optimizer.get_config())
    optimizer.build(model.trainable_variables)
    model.optimizer = optimizer
    with h5py.File(filepath, "r") as file:
        state = private_apis.optimizer_state_in_h5(file) if "optimizer_weights" in file else []
    # Keras 2 stored other variables. Keras has then already warned that the optimizer starts afresh.
    if [value.shape for value in state] == [tuple(variable.shape) for variable in optimizer.variables]:
        optimizer.set_weights(state)
        say(f"hvd.load_model has restored the optimizer's state from {filepath}")


class _Accumulator:
    """Adds up one rank's gradients over several batches. Its variables are not the optimizer's, and are not saved."""

    def __init__(self, batches: int, average: bool) -> None:
        self._batches = batches
        self._divisor = batches if average else 1
        self._count: tf.Variable | None = None
        self._totals: dict[int, tf.Variable] = {}

    def add(
        self, gradients: Sequence[Gradient], variables: Sequence[Variable], when_full: Callable[[list[Gradient]], None]
    ) -> None:
        """Add one batch's gradients. After the last batch, hand the totals to `when_full` and start again."""
        totals: list[tf.Variable | None] = []
        for gradient, variable in zip(gradients, variables, strict=True):
            total = None
            if gradient is not None:
                total = self._total_of(variable)
                total.assign_add(tf.cast(tf.convert_to_tensor(gradient), total.dtype))
            totals.append(total)

        def hand_over() -> None:
            when_full([None if total is None else total / self._divisor for total in totals])
            for total in totals:
                if total is not None:
                    total.assign(tf.zeros_like(total))

        # The count is made at the first step, so that wrapping an optimizer starts no device.
        if self._count is None:
            with tf.init_scope():
                self._count = tf.Variable(0, dtype=tf.int64, trainable=False)
        is_full = self._count.assign_add(1) % self._batches == 0
        tf.cond(is_full, hand_over, lambda: None)

    def _total_of(self, variable: Variable) -> tf.Variable:
        key = identity_of(variable)
        if key not in self._totals:
            with tf.init_scope():
                self._totals[key] = tf.Variable(tf.zeros(variable.shape, variable.dtype), trainable=False)
        return self._totals[key]


class _DistributedApply(AveragingApply):
    """Takes the place of one optimizer's `apply`."""

    def __init__(self, optimizer: Optimizer, reducer: GradientReducer, accumulator: _Accumulator | None) -> None:
        self._optimizer = optimizer
        self._plain_apply = optimizer.apply
        self._reducer = reducer
        self._accumulator = accumulator
        self._already_reduced = False

    @without_autograph
    def __call__(self, grads: Sequence[Gradient], trainable_variables: Sequence[Variable] | None = None) -> None:
        if self._already_reduced or len(grads) == 0:
            self._plain_apply(grads, trainable_variables)
        else:
            self.reduce_then(self._plain_apply, self._optimizer, grads, trainable_variables)

    @keep_float32()
    def reduce_then(
        self, update: Update, owner: Optimizer, gradients: Sequence[Gradient], variables: Sequence[Variable] | None
    ) -> None:
        """Combine the gradients over the ranks, and pass them to `update`, which is Keras's own `apply` of `owner`."""
        if variables is None:
            if not owner.built:
                raise UsageError("pass the variables to `apply`, or call `optimizer.build(variables)` first")
            variables = private_apis.optimized_variables(owner)
        trained = list(variables)

        def reduce_and_update(own: Sequence[Gradient]) -> None:
            reduced = self._reducer.reduce(own, trained)
            self._already_reduced = True
            try:
                update(reduced, trained)
            finally:
                self._already_reduced = False

        if self._accumulator is None:
            reduce_and_update(gradients)
            return
        # Keras would build it in the first update, but that is a branch of a graph, which cannot make variables.
        if not owner.built:
            with keras.name_scope(owner.name):
                owner.build(trained)
        self._accumulator.add(gradients, trained, reduce_and_update)


@functools.cache
def _reduce_before_loss_scaling() -> None:
    """Make a `LossScaleOptimizer` around a distributed optimizer look at the gradients only after their reduction.

    It skips a step whose gradients are not finite. Were that decided from each rank's own, one rank would skip the
    reduction in which the others wait. The class is changed, because `compile` makes such wrappers by itself.
    """
    plain_apply = LossScaleOptimizer.apply

    @functools.wraps(plain_apply)
    def apply(
        self: LossScaleOptimizer, grads: Sequence[Gradient], trainable_variables: Sequence[Variable] | None = None
    ) -> None:
        if is_distributed(self):
            update = functools.partial(plain_apply, self)
            self.inner_optimizer.apply.reduce_then(update, self, grads, trainable_variables)
        else:
            plain_apply(self, grads, trainable_variables)

    LossScaleOptimizer.apply = without_autograph(apply)
