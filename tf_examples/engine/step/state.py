"""Everything that a checkpoint holds. It is the same on every replica."""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import keras
import numpy as np
import tensorflow as tf

from tf_examples.config.recipe import PartSection, Recipe
from tf_examples.distributed.strategies.base import Strategy
from tf_examples.errors import UsageError, listing, suggest
from tf_examples.optimizers.base import Optimizer
from tf_examples.optimizers.keras_optimizer import KerasOptimizer
from tf_examples.optimizers.layer_decay import rate_factors
from tf_examples.optimizers.settings import CustomSettings
from tf_examples.registry import OPTIMIZERS
from tf_examples.tasks.base import MAIN_PART, Part

OptimizerBuilder = Callable[[], keras.optimizers.Optimizer]

MODEL_PREFIX = "model/"
AVERAGE_PREFIX = "average/"
_LOWEST_LOSS_SCALE = 1.0
_HIGHEST_LOSS_SCALE = 2.0**24


@dataclass
class Progress:
    """The counters of a run. The example order and the random numbers follow from `step`, so they need no state.

    Attributes:
        step: How many steps have been taken, skipped ones included.
        loss_scale: What the loss is multiplied by. It is 1 except in fp16.
        steady_steps: The steps applied since the loss scale last changed.
        skipped_steps: The steps whose loss or gradient was not finite.
        non_finite_steps: Those of them that a smaller loss scale could not have saved.
        consecutive_non_finite_steps: The latest run of such steps.
        learning_rate: The rate that a callback has set in place of the schedule's, if any.
        unfrozen: Whether the layers of `unfreeze` have begun to train. A longer schedule does not freeze them again.
    """

    step: int = 0
    loss_scale: float = 1.0
    steady_steps: int = 0
    skipped_steps: int = 0
    non_finite_steps: int = 0
    consecutive_non_finite_steps: int = 0
    learning_rate: float | None = None
    unfrozen: bool = False

    def count_applied_step(self, growth_steps: int | None) -> None:
        """Count a step that updated the weights. With `growth_steps`, the loss scale doubles after so many."""
        self.step += 1
        self.steady_steps += 1
        self.consecutive_non_finite_steps = 0
        if growth_steps and self.steady_steps >= growth_steps:
            self.loss_scale = min(_HIGHEST_LOSS_SCALE, self.loss_scale * 2)
            self.steady_steps = 0

    def count_skipped_step(self, loss_was_finite: bool) -> None:
        """Count a step that was not finite. If only the scaled gradient overflowed, the loss scale is halved."""
        self.step += 1
        self.skipped_steps += 1
        self.steady_steps = 0
        if loss_was_finite and self.loss_scale > _LOWEST_LOSS_SCALE:
            self.loss_scale = max(_LOWEST_LOSS_SCALE, self.loss_scale / 2)
        else:
            self.non_finite_steps += 1
            self.consecutive_non_finite_steps += 1


@dataclass(frozen=True)
class OptimizedPart:
    """A part of the model, with its section of the recipe and its optimizer.

    Attributes:
        rate_factors: What the rate is multiplied by, under the `id` of each variable that does not get all of it.
        thaws: Whether these are the part's variables that are frozen at first. They have an optimizer of their own,
            since Adam's correction of its moments must count their steps alone.
    """

    part: Part
    settings: PartSection
    optimizer: Optimizer
    rate_factors: Mapping[int, float]
    thaws: bool = False

    @property
    def stored_name(self) -> str:
        """What checkpoints call it."""
        return f"{self.part.name}.unfrozen" if self.thaws else self.part.name


class State:
    """The model, its optimizers, the moving averages of its weights, and the counters.

    Args:
        model: The built model.
        parts: The groups of variables that each have an optimizer.
        recipe: Says which optimizers those are.
        strategy: Creates the optimizers' variables on every replica.
        build_optimizer: Builds the Keras optimizer that the user passed, if any.
        thawing: The `id` of each variable of `parts` that is frozen at first.

    Attributes:
        all_parts: Every part with its optimizer, in the order of `parts`. Those that thaw come last.
        generators: The states of the random generators, for a step that does not derive them from its number.
    """

    def __init__(
        self,
        model: keras.Model,
        parts: list[Part],
        recipe: Recipe,
        strategy: Strategy,
        build_optimizer: OptimizerBuilder | None = None,
        thawing: Collection[int] = (),
    ) -> None:
        _check_parts(parts, recipe)
        self.model = model
        self.scales_loss = recipe.dtype == "fp16"
        self.progress = Progress(loss_scale=recipe.loss_scale.initial if self.scales_loss else 1.0)
        self.all_parts: list[OptimizedPart] = []
        self.generators: list[keras.Variable] = []
        # From a position in `model.weights` to that weight's moving average.
        self._averages: dict[int, keras.Variable] = {}

        with strategy.scope(), tf.device(strategy.devices[0]):
            for part, thaws in _split_parts(parts, thawing):
                settings = recipe if part.name == MAIN_PART else recipe.parts.get(part.name, recipe)
                optimizer = _create_optimizer(settings, part, build_optimizer)
                factors = rate_factors(model, settings.optimizer.layer_decay)
                self.all_parts.append(OptimizedPart(part, settings, optimizer, factors, thaws))
            if recipe.ema_decay:
                self._averages = _copies_of_float_weights(model)

    @property
    def parts(self) -> list[OptimizedPart]:
        """The parts that train now."""
        return [optimized for optimized in self.all_parts if self.progress.unfrozen or not optimized.thaws]

    def variables(self) -> dict[str, keras.Variable]:
        """Return every variable, named by position, since Keras's own names depend on what else was built."""
        named = model_variables(self.model)
        named |= {f"{AVERAGE_PREFIX}{index}": average for index, average in self._averages.items()}
        named |= {f"generator/{index}": state for index, state in enumerate(self.generators)}
        for optimized in self.all_parts:
            slots = optimizer_variables(optimized.optimizer.keras_optimizer, f"optimizer/{optimized.stored_name}")
            named |= {name: slot for name, slot in slots.items() if "/rate/" not in name}  # it follows from the step
        return named

    def read(self) -> dict[str, np.ndarray]:
        """Return the values of `variables`."""
        return {name: np.asarray(variable.numpy()) for name, variable in self.variables().items()}

    def averaged_weights(self) -> list[tuple[keras.Variable, keras.Variable]]:
        """Return each weight that has a moving average, with that average."""
        weights = self.model.weights
        return [(weights[index], average) for index, average in self._averages.items()]


def model_variables(model: keras.Model) -> dict[str, keras.Variable]:
    """Return a model's weights under the names that a checkpoint gives them."""
    return {f"{MODEL_PREFIX}{index}": weight for index, weight in enumerate(model.weights)}


def optimizer_variables(optimizer: keras.optimizers.Optimizer, prefix: str) -> dict[str, keras.Variable]:
    """Return an optimizer's variables under the names that a checkpoint gives them, which start with `prefix`."""
    named = {}
    # Keras's versions interleave the kinds of slot differently, but keep the order within a kind.
    seen: collections.Counter[str] = collections.Counter()
    for variable in optimizer.variables:
        kind = variable.name.rpartition("_")[2]
        if kind.isdecimal():
            kind = "variable"  # Keras numbers the unnamed variables of the whole process
        named[f"{prefix}/{kind}/{seen[kind]}"] = variable
        seen[kind] += 1
    return named


def weights_to_use(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the model's weights in a checkpoint. Moving averages, where the run kept them, are what it scores."""
    weights = {name: array for name, array in arrays.items() if name.startswith(MODEL_PREFIX)}
    for name, array in arrays.items():
        if name.startswith(AVERAGE_PREFIX):
            weights[name.replace(AVERAGE_PREFIX, MODEL_PREFIX)] = array
    return weights


def assign_strictly(variables: Mapping[str, keras.Variable], arrays: Mapping[str, np.ndarray], origin: object) -> None:
    """Assign stored values. Nothing is assigned unless the names and shapes all match. `origin` is for the message."""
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


def _check_parts(parts: list[Part], recipe: Recipe) -> None:
    names = [part.name for part in parts]
    if MAIN_PART in recipe.parts:
        raise UsageError(f"parts.{MAIN_PART}: the main part is set by `optimizer` and `schedule` themselves")
    for name in recipe.parts:
        if name not in names:
            raise UsageError(f"parts.{name}: the model has no such part; {suggest(name, names)}")
    if not any(part.variables for part in parts):
        raise UsageError("the model has no trainable weights")


def _split_parts(parts: list[Part], thawing: Collection[int]) -> list[tuple[Part, bool]]:
    """Each part's variables that train from the start, and then each part's that thaw. None is empty."""
    pieces = []
    for thaws in (False, True):
        for part in parts:
            variables = [variable for variable in part.variables if (id(variable) in thawing) == thaws]
            if variables:
                pieces.append((replace(part, variables=variables), thaws))
        if not pieces:
            raise UsageError("freeze leaves no weight to train")
    return pieces


def _create_optimizer(section: PartSection, part: Part, build_optimizer: OptimizerBuilder | None) -> Optimizer:
    settings = section.optimizer
    if build_optimizer and isinstance(settings, CustomSettings):
        return KerasOptimizer(settings, build_optimizer(), part.variables)
    # The registry holds a subclass of `Optimizer`, or a function that returns a Keras optimizer.
    implementation = OPTIMIZERS[settings.name].implementation
    if isinstance(implementation, type) and issubclass(implementation, Optimizer):
        return implementation(settings, part.variables)  # type: ignore[call-arg]
    return KerasOptimizer(settings, implementation(settings), part.variables)


def _copies_of_float_weights(model: keras.Model) -> dict[int, keras.Variable]:
    return {
        index: keras.Variable(weight.numpy(), dtype=weight.dtype, trainable=False, name="average")
        for index, weight in enumerate(model.weights)
        if "float" in weight.dtype
    }
