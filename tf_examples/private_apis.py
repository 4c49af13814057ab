"""The private names of Keras and TensorFlow that this package needs. No other module uses one.

Each has a test in tests/test_private_apis.py, so a release that moves one fails there, and is mended here.
"""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import keras
import tensorflow as tf
from keras.src.backend.common import AutocastScope
from keras.src.backend.common.global_state import get_global_attribute, set_global_attribute
from keras.src.backend.common.masking import get_keras_mask
from keras.src.backend.common.masking import set_keras_mask as _set_keras_mask
from keras.src.layers.convolutional import base_conv
from keras.src.legacy.saving import legacy_h5_format
from keras.src.losses import loss as keras_loss
from keras.src.ops.numpy import GetItem
from keras.src.random import seed_generator
from keras.src.trainers import data_adapters
from keras.src.trainers.compile_utils import CompileMetrics
from keras.src.trainers.data_adapters import array_data_adapter, array_slicing
from keras.src.utils.python_utils import pythonify_logs
from tensorflow.python.autograph.core import ag_ctx
from tensorflow.python.autograph.impl.api import tf_convert
from tensorflow.python.data.experimental.ops.distribute import compute_batch_size
from tensorflow.python.data.ops.shard_op import _ShardDataset
from tensorflow.python.distribute import distribute_lib
from tensorflow.python.eager.context import FunctionCallOptions, context
from tensorflow.python.eager.record import could_possibly_record
from tensorflow.python.framework.config import disable_op_determinism, is_op_determinism_enabled
from tensorflow.python.ops.control_flow_util import GraphOrParentsInXlaContext
from tensorflow.python.ops.gradients_util import (
    POSSIBLE_GRADIENT_TYPES_HIGHER_ORDER,
    POSSIBLE_GRADIENT_TYPES_NONE,
    PossibleTapeGradientTypes,
)
from tensorflow.python.saved_model.save_context import in_save_context
from tensorflow.python.util._pywrap_util_port import IsMklEnabled

from tf_examples.errors import import_extra

# The operation that a functional model has for `tensor[key]`.
Indexing = GetItem


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """Return `model` and every layer inside it, at any depth."""
    return list(model._flatten_layers())


def readers_of(tensor: keras.KerasTensor) -> list[keras.Operation]:
    """Return the layers and operations that have been called on a symbolic tensor, once for each call."""
    nodes = tensor._keras_history.operation._outbound_nodes
    return [node.operation for node in nodes if any(given is tensor for given in node.input_tensors)]


def set_global_seed_generator(generator: keras.random.SeedGenerator | None) -> None:
    """Choose the generator that unseeded `keras.random` calls share. None restores Keras's own."""
    set_global_attribute("global_seed_generator", generator)


@dataclass(frozen=True)
class RandomState:
    """What decides the random numbers of TensorFlow and Keras. The defaults are those of a new process."""

    tensorflow_seed: int | None = None
    operation_seeds: random.Random | None = None
    keras_seed: int | None = None
    keras_generator: keras.random.SeedGenerator | None = None
    deterministic: bool = False


def read_random_state() -> RandomState:
    """Return the state that `keras.utils.set_random_seed` and `enable_op_determinism` replace."""
    return RandomState(
        tensorflow_seed=context()._seed,
        operation_seeds=vars(context()).get("_rng"),
        keras_seed=get_global_attribute("global_random_seed"),
        keras_generator=get_global_attribute("global_seed_generator"),
        deterministic=is_op_determinism_enabled(),
    )


def restore_random_state(state: RandomState) -> None:
    """Put back what `read_random_state` returned."""
    tf.random.set_seed(state.tensorflow_seed)
    if state.operation_seeds is not None:
        context()._rng = state.operation_seeds
    set_global_attribute("global_random_seed", state.keras_seed)
    set_global_seed_generator(state.keras_generator)
    if state.deterministic:
        tf.config.experimental.enable_op_determinism()
    else:
        disable_op_determinism()


def variable_index(optimizer: keras.optimizers.Optimizer, variable: keras.Variable) -> int:
    """Return the position of `variable` in the lists of slots that `optimizer` keeps."""
    return int(optimizer._get_variable_index(variable))


def first_moments(optimizer: keras.optimizers.Adam | keras.optimizers.RMSprop) -> list[keras.Variable]:
    """Return Adam's moving averages of the gradients, or RMSprop's momentum, one for each variable."""
    return list(optimizer._momentums)


def has_own_schedule(optimizer: keras.optimizers.Optimizer) -> bool:
    """Return whether the optimizer computes its learning rate, rather than holding it in a variable."""
    return not isinstance(optimizer._learning_rate, keras.Variable)


def bind_to_current_strategy(optimizer: keras.optimizers.Optimizer) -> None:
    """Make an optimizer act as if it had been created in the `tf.distribute` scope that is open now."""
    optimizer._distribution_strategy = tf.distribute.get_strategy()


def metric_is_minimized(metric: keras.metrics.Metric) -> bool | None:
    """Return whether Keras takes a lower value of `metric` to be better, or None if it does not say."""
    return {"down": True, "up": False}.get(getattr(metric, "_direction", ""))


def optimized_variables(optimizer: keras.optimizers.Optimizer) -> list[keras.Variable]:
    """Return the variables that `optimizer` was built for."""
    return list(optimizer._trainable_variables)


def optimizer_state_in_h5(file: Any) -> list[Any]:
    """Return the values of the optimizer's variables, from an open `h5py.File` that `model.save` wrote."""
    return [dataset[()] for dataset in legacy_h5_format.load_optimizer_weights_from_hdf5_group(file)]


def count_schedule_in_batches(optimizer: keras.optimizers.Optimizer, batches_per_update: int) -> None:
    """Show an optimizer's schedule the number of the last batch of each update, in place of the update's number."""
    plain_rate = optimizer._get_current_learning_rate

    def rate() -> tf.Tensor | keras.Variable:
        schedule = optimizer._learning_rate
        if not isinstance(schedule, keras.optimizers.schedules.LearningRateSchedule):
            return plain_rate()
        return schedule((optimizer._iterations + 1) * batches_per_update - 1)

    optimizer._get_current_learning_rate = rate


_PLAIN_AUTOMATIC_XLA = keras.Model._resolve_auto_jit_compile
_PLAIN_MOMENTS = keras.layers.BatchNormalization._moments
Moments = tuple[tf.Tensor, tf.Tensor]


def set_automatic_xla(*, allowed: bool) -> None:
    """Choose whether `compile(jit_compile="auto")` may turn XLA on, for every model."""
    keras.Model._resolve_auto_jit_compile = _PLAIN_AUTOMATIC_XLA if allowed else lambda model: False


def set_synchronised_moments(moments: Callable[[tf.Tensor, int, tf.Tensor | None], Moments] | None) -> None:
    """Choose what gives every `BatchNormalization(synchronized=True)` its mean and variance.

    `moments` is passed the inputs, the axis of the channels and the mask. None restores Keras's own.
    """

    def layer_moments(layer: keras.layers.BatchNormalization, inputs: tf.Tensor, mask: tf.Tensor | None) -> Moments:
        if moments and layer.synchronized:
            return moments(inputs, layer.axis, mask)
        return _PLAIN_MOMENTS(layer, inputs, mask)

    keras.layers.BatchNormalization._moments = layer_moments if moments else _PLAIN_MOMENTS


def compile_arguments(model: keras.Model) -> dict[str, Any]:
    """Return what a model's `compile` was given, such as `loss`, `loss_weights`, `metrics` and `weighted_metrics`."""
    return dict(model._compile_config.config)


def keras_mask(tensor: tf.Tensor) -> tf.Tensor | None:
    """Return the mask that a layer or a loss has attached to its result, if any."""
    return get_keras_mask(tensor)


def was_batched(dataset: tf.data.Dataset) -> bool:
    """Return whether a data set comes from `batch` or one of its relatives, with no `unbatch` since."""
    kind = type(dataset).__name__
    if "Unbatch" in kind or "FlatMap" in kind:
        return False
    return "Batch" in kind or any(was_batched(source) for source in dataset._inputs())


def add_keras_2_convolution_class() -> None:
    """Give Keras an empty class in the place of one from Keras 2, which Habana's package patches on import."""
    vars(base_conv).setdefault("Conv", type("Conv", (), {}))


def is_recording_gradients() -> bool:
    """Return whether a gradient tape is watching the operations that are being run or traced."""
    return could_possibly_record()


def is_watched(tensor: tf.Tensor) -> bool:
    """Return whether a gradient tape would record an operation on `tensor`."""
    return PossibleTapeGradientTypes([tensor]) != POSSIBLE_GRADIENT_TYPES_NONE


def without_autocast() -> AutocastScope:
    """Return a context in which a Keras variable's `value` has its own type, under mixed precision too."""
    return AutocastScope(None)


def is_watched_by_several_tapes(tensor: tf.Tensor) -> bool:
    """Return whether more than one gradient tape, or a persistent one, would record an operation on `tensor`."""
    return PossibleTapeGradientTypes([tensor]) == POSSIBLE_GRADIENT_TYPES_HIGHER_ORDER


def needs_input_gradient(op: tf.Operation, position: int) -> bool:
    """Inside a gradient function, return whether the tape will use the gradient of that input of `op`."""
    # A tape passes a stand-in for the op, which has this attribute. `tf.gradients` passes the op itself.
    skipped = getattr(op, "skip_input_indices", None) or ()
    return position not in skipped


def is_tracing_for_xla() -> bool:
    """Return whether the graph that is being traced will be compiled by XLA."""
    return GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph())


def is_saving_model() -> bool:
    """Return whether `tf.saved_model.save` is at work on this thread."""
    return in_save_context()


def uses_onednn() -> bool:
    """Return whether TensorFlow gives its CPU operations to oneDNN."""
    return IsMklEnabled()


def session_config() -> tf.compat.v1.ConfigProto:
    """Return the device settings that TensorFlow was started with."""
    return context().config


def calls_without_graph_optimizer() -> FunctionCallOptions:
    """Return options for `calling_with`, under which a traced function runs as it was traced, without Grappler."""
    config = session_config()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return FunctionCallOptions(config_proto=config)


@contextlib.contextmanager
def calling_with(options: FunctionCallOptions | None) -> Iterator[None]:
    """Return a context in which this thread calls traced functions with these options, or with None as usual."""
    usual = context().function_call_options
    context().function_call_options = options or usual
    try:
        yield
    finally:
        context().function_call_options = usual


def trace_step(step: int) -> tf.profiler.experimental.Trace:
    """Return a context that marks a training step in a profile. TensorBoard finds steps by the `_r` argument."""
    return tf.profiler.experimental.Trace("train", step_num=step, _r=1)


def disable_onnx_optimizer(name: str) -> None:
    """Take one pass out of tf2onnx's optimizer, for the rest of this process."""
    import_extra("tf2onnx.optimizer", "onnx")._get_optimizers().pop(name, None)


# The names below are what `fit` needs to read data as Keras does, and to run a Keras step on a part of a batch.

# The module and the name of the function that reduces each loss's values to one number.
LOSS_REDUCTION = (keras_loss, "reduce_weighted_values")


def keras_data_adapter(
    x: Any, y: Any, sample_weight: Any, batch_size: int | None, steps: int | None, shuffle: Any, class_weight: Any
) -> Any:
    """Return the object through which `keras.Model.fit` would read this data."""
    return data_adapters.get_data_adapter(x, y, sample_weight, batch_size, steps, shuffle, class_weight)


def are_keras_arrays(nested: Any) -> bool:
    """Return whether Keras takes all of `nested` for arrays, which it cuts into batches itself."""
    return bool(array_data_adapter.can_convert_arrays(nested))


def arrays_of_adapter(adapter: Any) -> Any:
    """Return an adapter's arrays, with their sample weights, in the types and the nesting that a step is given."""
    return keras.tree.lists_to_tuples(array_slicing.convert_to_sliceable(adapter._inputs, "tensorflow"))


def keras_validation_split(nested: Any, share: float) -> tuple[Any, Any]:
    """Return the training and the validation part of arrays, as `validation_split` cuts them."""
    training, validation = array_slicing.train_validation_split(nested, share)
    return training, validation


def is_sharded(dataset: tf.data.Dataset) -> bool:
    """Return whether any step of a data set's pipeline is `shard`."""
    return isinstance(dataset, _ShardDataset) or any(is_sharded(earlier) for earlier in dataset._inputs())


def epoch_logs(model: keras.Model, last_logs: Any) -> dict[str, Any]:
    """Return the logs that Keras reports for an epoch whose last step returned `last_logs`."""
    return dict(pythonify_logs(model._get_metrics_result_or_logs(last_logs)))


def logs_in_order(model: keras.Model, logs: dict[str, Any]) -> Any:
    """Return what `model.evaluate` returns for these logs: the loss alone, or a list that starts with it."""
    return model._flatten_metrics_in_order(logs)


def backed_up_epoch(model: keras.Model) -> int | None:
    """Return the epoch that `BackupAndRestore` has told the model to start from, if any."""
    epoch: int | None = model._initial_epoch
    return epoch


def has_rate_variable(optimizer: keras.optimizers.Optimizer) -> bool:
    """Return whether a callback can set the optimizer's rate."""
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        return has_rate_variable(optimizer.inner_optimizer)
    return not has_own_schedule(optimizer) and isinstance(optimizer.learning_rate, keras.Variable)


def global_seed_generator() -> keras.random.SeedGenerator:
    """Return the generator that unseeded `keras.random` calls share. It is created if there is none yet."""
    return seed_generator.global_seed_generator()


def set_keras_mask(tensor: tf.Tensor, mask: tf.Tensor) -> None:
    """Attach a mask to `tensor`, as a layer would."""
    _set_keras_mask(tensor, mask)


def masked_sample_weight(sample_weight: Any, mask: Any, dtype: str) -> tf.Tensor | None:
    """Return the product of sample weights and a mask, as a loss forms it. Either or both may be None."""
    weights = [None if value is None else keras.ops.cast(value, dtype) for value in (sample_weight, mask)]
    return keras_loss.apply_mask(*weights, dtype=dtype, reduction="sum")


def metrics_inside(metric: keras.Metric) -> list[keras.Metric]:
    """Return the metrics that `compile` has bundled into this one, or else the metric itself."""
    return list(metric.metrics) if isinstance(metric, CompileMetrics) else [metric]


def call_metric_function(metric: keras.metrics.MeanMetricWrapper, y_true: Any, y_pred: Any) -> Any:
    """Return the values whose mean the metric keeps."""
    return metric._fn(y_true, y_pred, **metric._fn_kwargs)


def copies_of(variable: keras.Variable) -> tuple[tf.Variable, ...]:
    """Return a variable's copy on each device of the mirrored strategy, or else its only one."""
    value = variable._value
    return tuple(value.values) if isinstance(value, tf.distribute.DistributedValues) else (value,)


@contextlib.contextmanager
def without_keras_replica_scaling() -> Iterator[None]:
    """Return a context in which Keras does not divide losses by the number of tf.distribute's replicas."""

    def unchanged(value: Any) -> Any:
        return value

    with mock.patch.multiple(
        keras_loss, scale_loss_for_distribution=unchanged, unscale_loss_for_distribution=unchanged
    ):
        yield


@contextlib.contextmanager
def outside_distribution_strategy() -> Iterator[None]:
    """Return a context in which this thread is in no `tf.distribute` scope. No variable may be created in it."""
    distribute_lib._push_per_thread_mode(distribute_lib._get_default_replica_mode())
    try:
        yield
    finally:
        distribute_lib._pop_per_thread_mode()


def compilation_of(model: keras.Model) -> object:
    """Return an object that is replaced each time the model is compiled."""
    return model._loss_tracker


def with_autograph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` as `tf.function` would trace it, where an `if` or a `for` may depend on a tensor."""
    converted: Callable[..., Any] = tf_convert(function, ag_ctx.ControlStatusCtx(ag_ctx.Status.ENABLED))
    return converted


def weighted_total(values: tf.Tensor, sample_weight: Any) -> tf.Tensor:
    """Return the sum of a loss's values, under sample weights that are aligned with them as Keras aligns them."""
    return tf.reduce_sum(keras_loss.reduce_weighted_values(values, sample_weight, reduction="none"))


def batch_size_of(dataset: tf.data.Dataset) -> int | None:
    """Return the size of a data set's full batches, where its pipeline shows that."""
    if not all(isinstance(spec, tf.TensorSpec) and spec.shape.rank for spec in tf.nest.flatten(dataset.element_spec)):
        return None
    size = int(compute_batch_size(dataset))
    return size if size > 0 else None
