"""Trains with any Keras optimizer: one that a plug-in builds, or one that is passed to `tf_examples.train`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NoReturn

import keras
import tensorflow as tf

from tf_examples.errors import UsageError
from tf_examples.optimizers.base import GradientPairs, Optimizer
from tf_examples.optimizers.settings import CustomSettings, OptimizerSettings
from tf_examples.private_apis import bind_to_current_strategy, has_own_schedule, optimized_variables


class KerasOptimizer(Optimizer):
    """Calls the optimizer's own `apply`, so its clipping, decay, moving average and schedule all work as in `fit`.

    It is called once in each process, outside the replicas' context, so Keras does not reduce the gradients again.
    """

    runs_on_each_replica = False

    def __init__(
        self,
        settings: OptimizerSettings,
        keras_optimizer: keras.optimizers.Optimizer,
        variables: Sequence[keras.Variable],
    ) -> None:
        _check_usable(keras_optimizer)
        if keras_optimizer.built and not _is_built_for(keras_optimizer, variables):
            raise UsageError(
                f"this {type(keras_optimizer).__name__} already belongs to other variables; compile the model again"
            )
        self.has_own_schedule = has_own_schedule(keras_optimizer)
        if self.has_own_schedule and not isinstance(settings, CustomSettings):
            raise UsageError(f"the optimizer {settings.name} must leave its rate to the recipe's `schedule`")
        if settings.layer_decay != 1:
            raise UsageError(f"the optimizer {settings.name} has one rate for all layers; set optimizer.layer_decay=1")
        if not isinstance(settings, CustomSettings):
            keras_optimizer.weight_decay = settings.weight_decay or None  # AdamW would decay by default
        if settings.weight_decay:
            undecayed = [variable for variable in variables if not settings.decay_for(variable)]
            if undecayed:
                keras_optimizer.exclude_from_weight_decay(var_list=undecayed)
        bind_to_current_strategy(keras_optimizer)
        super().__init__(settings, keras_optimizer, variables)
        self._variables = list(variables)

    def apply(
        self, gradients: GradientPairs, rate: tf.Tensor, clip_factor: tf.Tensor, momentum: tf.Tensor | None = None
    ) -> None:
        if not self.has_own_schedule:
            self.keras_optimizer.learning_rate = rate
        self.keras_optimizer.apply(
            [self.clipped(gradient, clip_factor) for _, gradient in gradients],
            [variable for variable, _ in gradients],
        )

    def count_step(self, is_applied: tf.Tensor | bool = True) -> None:
        """Keras's `apply` has counted it."""

    def finalize(self) -> None:
        self.keras_optimizer.finalize_variable_values(self._variables)


def rate_of(optimizer: keras.optimizers.Optimizer) -> float:
    """Return an optimizer's present rate. `float` alone does not take a mirrored variable."""
    return float(keras.ops.convert_to_numpy(optimizer.learning_rate))


def build_users_optimizer(optimizer: Any) -> keras.optimizers.Optimizer:
    """Return the Keras optimizer behind the `optimizer` argument of `train`: itself, or what it builds."""
    if isinstance(optimizer, str):
        raise UsageError(f"optimizer takes a Keras optimizer; for a name, pass set={{'optimizer.name': {optimizer!r}}}")
    built = optimizer() if callable(optimizer) else optimizer
    _check_usable(built)
    if built.built:
        raise UsageError(
            f"this {type(built).__name__} already belongs to other variables; "
            "pass a new optimizer, or a function that builds one"
        )
    return built


def describe_users_optimizer(optimizer: keras.optimizers.Optimizer) -> dict[str, Any]:
    """Return the recipe's `optimizer` section for a Keras optimizer that a user passed."""
    config = {key: value for key, value in optimizer.get_config().items() if key != "name"}
    return {
        "name": "custom",
        "class_name": type(optimizer).__name__,
        "config": json.loads(json.dumps(config, default=lambda value: type(value).__name__)),
        "learning_rate": rate_of(optimizer),
    }


def missing_optimizer(settings: CustomSettings) -> NoReturn:
    """Stand in for the optimizer of a stored run that was trained with `train(optimizer=...)`."""
    raise UsageError(
        f"this run was trained with a Keras {settings.class_name} from Python; pass it to tf_examples.train again"
    )


def _check_usable(optimizer: Any) -> None:
    if not isinstance(optimizer, keras.optimizers.Optimizer):
        raise UsageError(f"the optimizer is a {type(optimizer).__name__}, not a keras.optimizers.Optimizer")
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer) or optimizer.loss_scale_factor:
        raise UsageError('the engine scales the loss itself: pass the plain optimizer, with dtype="fp16"')


def _is_built_for(optimizer: keras.optimizers.Optimizer, variables: Sequence[keras.Variable]) -> bool:
    return {id(variable) for variable in variables} <= {id(variable) for variable in optimized_variables(optimizer)}
