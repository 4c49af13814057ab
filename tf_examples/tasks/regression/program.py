"""What a Keras program says about training its model: in `compile`, or in the arguments of `tf_examples.train`."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import keras

from tf_examples.private_apis import compile_arguments

# A model that has its own version of any of these decides for itself what a step is.
_STEP_METHODS = ("train_step", "test_step", "compute_loss", "compute_metrics")


@dataclass(frozen=True)
class Program:
    """The first five attributes are as `keras.Model.compile` takes them, and None where nothing was given.

    Attributes:
        is_compiled: Whether the model was compiled, and its settings are followed.
        has_own_step: Whether the model's own `train_step` and `test_step` are run.
    """

    loss: Any = None
    loss_weights: Any = None
    metrics: Any = None
    weighted_metrics: Any = None
    optimizer: keras.optimizers.Optimizer | None = None
    is_compiled: bool = False
    has_own_step: bool = False

    def completed_by(self, model: keras.Model) -> Program:
        """Return the program with the model's own settings, wherever the arguments of `train` left one open."""
        program = dataclasses.replace(self, has_own_step=has_own_step(model), is_compiled=model.compiled)
        if not model.compiled:
            return program
        arguments = compile_arguments(model)
        return dataclasses.replace(
            program,
            loss=arguments["loss"] if self.loss is None else self.loss,
            loss_weights=arguments["loss_weights"],
            metrics=self.metrics or arguments["metrics"],
            weighted_metrics=arguments["weighted_metrics"],
            optimizer=model.optimizer,
        )


def has_own_step(model: keras.Model) -> bool:
    """Return whether a model overrides what Keras does in a step of `fit` or `evaluate`, or cannot be traced."""
    if model.compiled and model.run_eagerly:
        return True
    return any(getattr(type(model), name) is not getattr(keras.Model, name) for name in _STEP_METHODS)
