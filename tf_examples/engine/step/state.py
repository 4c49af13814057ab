"""Everything that a checkpoint holds. It is the same on every replica, except for sharded slots."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import keras
import numpy as np
import tensorflow as tf

from tf_examples.config.recipe import PartSection, Recipe
from tf_examples.distributed.strategies.base import Strategy
from tf_examples.engine.step.sharding import ShardedSlot, gather_slots
from tf_examples.errors import UsageError, listing, suggest
from tf_examples.kernels.lists import PLAIN_LISTS
from tf_examples.optimizers.base import COUNTER_KINDS, Optimizer, variables_by_kind
from tf_examples.optimizers.keras_optimizer import KerasOptimizer
from tf_examples.optimizers.layer_decay import rate_factors
from tf_examples.optimizers.settings import CustomSettings
from tf_examples.optimizers.shardable import ShardableOptimizer, Shards
from tf_examples.registry import OPTIMIZERS
from tf_examples.tasks.base import MAIN_PART, Part

OptimizerBuilder = Callable[[], keras.optimizers.Optimizer]

MODEL_PREFIX = "model/"
AVERAGE_PREFIX = "average/"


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

    @property
    def slots(self) -> list[keras.Variable]:
        """The optimizer's variables that each replica writes. Its step count is written once for all."""
        keras_optimizer = self.optimizer.keras_optimizer
        if not self.optimizer.runs_on_each_replica:
            return list(keras_optimizer.variables)
        by_kind = variables_by_kind(keras_optimizer)
        return [slot for kind, slots in by_kind.items() if kind not in COUNTER_KINDS for slot in slots]

    @property
    def written_variables(self) -> list[keras.Variable]:
        """What the optimizer's `apply` writes."""
        return [*self.part.variables, *self.slots]

    def rate_factor(self, variable: keras.Variable) -> float:
        """Return the share of the part's rate that a variable has."""
        return self.rate_factors.get(id(variable), 1.0)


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
        is_sharded: Whether each replica keeps only its shard of the optimizers' slots.
        lists: Does the arithmetic that a step has for every weight.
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
        self.growth_steps = recipe.loss_scale.growth_steps
        self.is_sharded = recipe.shard_optimizer and strategy.replicas > 1
        self.progress = Progress(loss_scale=recipe.loss_scale.initial if self.scales_loss else 1.0)
        self.all_parts: list[OptimizedPart] = []
        self.generators: list[keras.Variable] = []
        self.lists = PLAIN_LISTS
        self._strategy = strategy
        # From a position in `model.weights` to that weight's moving average.
        self._averages: dict[int, keras.Variable] = {}

        shards = Shards(strategy.replicas, strategy.replica_id) if recipe.shard_optimizer else None
        with strategy.scope(), tf.device(strategy.devices[0]):
            for part, thaws in _split_parts(parts, thawing):
                settings = recipe if part.name == MAIN_PART else recipe.parts.get(part.name, recipe)
                optimizer = _create_optimizer(settings, part, build_optimizer, shards)
                _check_momentum(settings, optimizer)
                factors = rate_factors(model, settings.optimizer.layer_decay)
                self.all_parts.append(OptimizedPart(part, settings, optimizer, factors, thaws))
            if recipe.ema_decay:
                self._averages = _copies_of_float_weights(model)

    @property
    def parts(self) -> list[OptimizedPart]:
        """The parts that train now."""
        return [optimized for optimized in self.all_parts if self.progress.unfrozen or not optimized.thaws]

    def variables(self) -> dict[str, keras.Variable]:
        """Return the variables that are the same on every replica.

        They are named by position, since Keras's own names depend on what else was built.
        """
        named = model_variables(self.model)
        named |= {f"{AVERAGE_PREFIX}{index}": average for index, average in self._averages.items()}
        named |= {f"generator/{index}": state for index, state in enumerate(self.generators)}
        for optimized in self.all_parts:
            slots = optimizer_variables(optimized.optimizer.keras_optimizer, f"optimizer/{optimized.stored_name}")
            named |= {name: slot for name, slot in slots.items() if "/rate/" not in name}  # it follows from the step
        sharded = self._sharded_slots()
        return {name: variable for name, variable in named.items() if name not in sharded}

    def read(self) -> dict[str, np.ndarray]:
        """Return the arrays of a checkpoint. With sharded slots this is a collective."""
        arrays = {name: np.asarray(variable.numpy()) for name, variable in self.variables().items()}
        return arrays | gather_slots(self._sharded_slots(), self._strategy)

    def assign(self, arrays: Mapping[str, np.ndarray], origin: object) -> None:
        """Take the arrays of a checkpoint, from however many replicas. `origin` is for the message if they differ."""
        assign_strictly(self.variables() | self._sharded_slots(), arrays, origin)

    def _sharded_slots(self) -> dict[str, ShardedSlot]:
        named = {}
        for optimized in self.all_parts if self.is_sharded else ():
            for kind, slots in variables_by_kind(optimized.optimizer.keras_optimizer).items():
                if kind in COUNTER_KINDS:
                    continue
                for index, (slot, weight) in enumerate(zip(slots, optimized.part.variables, strict=True)):
                    name = f"optimizer/{optimized.stored_name}/{kind}/{index}"
                    named[name] = ShardedSlot(slot, tuple(weight.shape), self._strategy)
        return named

    def averaged_weights(self) -> list[tuple[keras.Variable, keras.Variable]]:
        """Return each weight that has a moving average, with that average."""
        weights = self.model.weights
        return [(weights[index], average) for index, average in self._averages.items()]


def model_variables(model: keras.Model) -> dict[str, keras.Variable]:
    """Return a model's weights under the names that a checkpoint gives them."""
    return {f"{MODEL_PREFIX}{index}": weight for index, weight in enumerate(model.weights)}


def optimizer_variables(optimizer: keras.optimizers.Optimizer, prefix: str) -> dict[str, keras.Variable]:
    """Return an optimizer's variables under the names that a checkpoint gives them, which start with `prefix`."""
    named: dict[str, ShardedSlot] = {}
    for kind, variables in variables_by_kind(optimizer).items():
        named |= {f"{prefix}/{kind}/{index}": variable for index, variable in enumerate(variables)}
    return named


def weights_to_use(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the model's weights in a checkpoint. Moving averages, where the run kept them, are what it scores."""
    weights = {name: array for name, array in arrays.items() if name.startswith(MODEL_PREFIX)}
    for name, array in arrays.items():
        if name.startswith(AVERAGE_PREFIX):
            weights[name.replace(AVERAGE_PREFIX, MODEL_PREFIX)] = array
    return weights


def assign_strictly(
    variables: Mapping[str, keras.Variable | ShardedSlot], arrays: Mapping[str, np.ndarray], origin: object
) -> None:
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


def _create_optimizer(
    section: PartSection, part: Part, build_optimizer: OptimizerBuilder | None, shards: Shards | None
) -> Optimizer:
    settings = section.optimizer
    # The registry holds a subclass of `Optimizer`, or a function that returns a Keras optimizer.
    implementation = OPTIMIZERS[settings.name].implementation
    if shards:
        if not (isinstance(implementation, type) and issubclass(implementation, ShardableOptimizer)):
            raise UsageError(
                "--shard_optimizer needs a built-in optimizer, since another's state may not split by element; "
                "choose one with --set optimizer.name"
            )
        return implementation(settings, part.variables, shards)  # type: ignore[call-arg]
    if build_optimizer and isinstance(settings, CustomSettings):
        return KerasOptimizer(settings, build_optimizer(), part.variables)
    if isinstance(implementation, type) and issubclass(implementation, Optimizer):
        return implementation(settings, part.variables)  # type: ignore[call-arg]
    return KerasOptimizer(settings, implementation(settings), part.variables)


def _check_momentum(section: PartSection, optimizer: Optimizer) -> None:
    if section.schedule.sets_momentum and optimizer.momentum is None:
        raise UsageError(
            f"schedule.momentum needs a built-in optimizer with momentum, and this {section.optimizer.name} has none"
        )


def _copies_of_float_weights(model: keras.Model) -> dict[int, keras.Variable]:
    return {
        index: keras.Variable(weight.numpy(), dtype=weight.dtype, trainable=False, name="average")
        for index, weight in enumerate(model.weights)
        if "float" in weight.dtype
    }
