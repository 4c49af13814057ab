"""Everything that a checkpoint holds. It is the same on every replica."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from dataclasses import dataclass

import keras
import numpy as np

from tf_examples.config.recipe import PartSection, Recipe
from tf_examples.engine.optimizers import create_optimizer
from tf_examples.errors import UsageError, listing, suggest
from tf_examples.tasks.base import MAIN_PART, Part


@dataclass
class Progress:
    """The counters. Example order and random numbers follow from `step`, so they need no state."""

    step: int = 0
    loss_scale: float = 1.0
    # Applied steps since the loss scale last changed.
    steady_steps: int = 0
    skipped_steps: int = 0
    # Skipped steps in a row that a smaller loss scale could not have saved.
    hopeless_steps: int = 0


@dataclass(frozen=True)
class Trained:
    part: Part
    settings: PartSection
    optimizer: keras.optimizers.Optimizer


class State:
    """Create it inside the strategy's scope."""

    def __init__(self, model: keras.Model, parts: list[Part], recipe: Recipe) -> None:
        self.model = model
        self.scales_loss = recipe.dtype == "fp16"
        self.progress = Progress(loss_scale=recipe.loss_scale.initial if self.scales_loss else 1.0)
        names = [part.name for part in parts]
        for name in recipe.parts.keys() - set(names):
            raise UsageError(f"parts.{name}: the model has no such part; {suggest(name, names)}")
        if not any(part.variables for part in parts):
            raise UsageError("the model has no trainable weights")
        self.parts = []
        for part in parts:
            settings = recipe if part.name == MAIN_PART else recipe.parts.get(part.name, recipe)
            if part.variables:
                self.parts.append(Trained(part, settings, create_optimizer(settings.optimizer, part.variables)))
        # Position in `model.weights` -> that weight's moving average.
        self.averages = {
            index: keras.Variable(weight.numpy(), dtype=weight.dtype, trainable=False, name="average")
            for index, weight in enumerate(model.weights)
            if recipe.ema_decay and "float" in weight.dtype
        }

    def variables(self) -> dict[str, keras.Variable]:
        """Named by position, because Keras's own names depend on what else the process has built."""
        named = model_variables(self.model)
        named |= {f"average/{index}": average for index, average in self.averages.items()}
        for trained in self.parts:
            seen: collections.Counter[str] = collections.Counter()
            for variable in trained.optimizer.variables:
                # Keras versions interleave the kinds of slot differently, but keep the order within a kind.
                if (kind := variable.name.rpartition("_")[2]) != "rate":
                    named[f"optimizer/{trained.part.name}/{kind}/{seen[kind]}"] = variable
                    seen[kind] += 1
        return named

    def read(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(variable.numpy()) for name, variable in self.variables().items()}

    def averaged_weights(self) -> list[tuple[keras.Variable, keras.Variable]]:
        weights = self.model.weights
        return [(weights[index], average) for index, average in self.averages.items()]


def model_variables(model: keras.Model) -> dict[str, keras.Variable]:
    return {f"model/{index}": weight for index, weight in enumerate(model.weights)}


def assign_strictly(variables: Mapping[str, keras.Variable], arrays: Mapping[str, np.ndarray], origin: object) -> None:
    """Nothing is assigned unless every value has a variable of its shape, and every variable a value."""
    problems = [
        f"{variable.path} was {arrays[name].shape} and is {tuple(variable.shape)}"
        for name, variable in variables.items()
        if name in arrays and arrays[name].shape != tuple(variable.shape)
    ]
    problems += [f"{name} ({variable.path}) is not saved" for name, variable in variables.items() if name not in arrays]
    problems += [f"{name} is saved, but not in this run" for name in arrays if name not in variables]
    if problems:
        raise UsageError(f"{origin} does not fit this model and optimizer:{listing(problems, 5)}")
    for name, variable in variables.items():
        variable.assign(arrays[name])
