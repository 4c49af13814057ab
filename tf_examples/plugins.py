"""Registers components of your own, from a script or from a file that `--plugin` names.

Each function returns a decorator. A component that is registered here is used just like a built-in one.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tf_examples.config.families import CUSTOM, Family, add_family, families
from tf_examples.config.recipe import Recipe
from tf_examples.config.trees import Tree, parse_yaml
from tf_examples.data.readers import EXAMPLES, Reader
from tf_examples.errors import UsageError
from tf_examples.files import read_text
from tf_examples.loggers.base import Logger
from tf_examples.loggers.settings import LoggerSettings
from tf_examples.optimizers.schedules import Schedule
from tf_examples.optimizers.settings import OptimizerSettings
from tf_examples.registry import LOGGERS, OPTIMIZERS, READERS, SCHEDULES, TASKS

if TYPE_CHECKING:
    from tf_examples.tasks.base import Task
    from tf_examples.tasks.definition import TaskDefinition

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
TaskT = TypeVar("TaskT", bound="type[Task] | TaskDefinition")
ScheduleT = TypeVar("ScheduleT", bound=type[Schedule])
LoggerT = TypeVar("LoggerT", bound=type[Logger])


def register_model(
    name: str,
    *,
    tasks: Mapping[str, str] | Sequence[str] | None = None,
    recipes: Mapping[str, Mapping[str, Any]] | str | os.PathLike[str] | None = None,
) -> Callable[[FunctionT], FunctionT]:
    """Register a function that builds a `keras.Model` as a model family, for `--model`.

    The function is passed what the task offers and it asks for, such as `input_shape` and `num_classes`, and the keys
    of the recipe's `model` section.

    Args:
        name: The family's name.
        tasks: The registered names of its tasks, such as `image_classification`, of which the first is the default.
            A dictionary gives each the name that `--task` uses. By default they are `classification` and `regression`.
        recipes: Its named recipes, as a dictionary or a YAML file of them. `reference` is the default one. Where you
            give no `reference`, `quick` or `tiny`, there is a plain one that uses Adam.

    Example:
        >>> @tf_examples.register_model("mlp", recipes={"reference": {"epochs": 20, "model": {"width": 256}}})
        ... def mlp(input_shape, num_classes, width=64):
        ...     layers = [keras.layers.Flatten(), keras.layers.Dense(width, "relu"), keras.layers.Dense(num_classes)]
        ...     return keras.Sequential([keras.Input(input_shape), *layers])
    """
    plain = families()[CUSTOM]
    if tasks is None:
        task_names = plain.tasks
    elif isinstance(tasks, Mapping):
        task_names = dict(tasks)
    else:
        task_names = {task: task for task in tasks}
    if isinstance(tasks, str) or not task_names:
        raise UsageError(f"register_model({name!r}): tasks should be a list of one or more task names")
    all_recipes = plain.recipes | _read_recipes(recipes or {}, name)

    def register(constructor: FunctionT) -> FunctionT:
        add_family(Family(name, [name], task_names, all_recipes, constructor))
        return constructor

    return register


def register_task(
    name: str, *, recipe: type[Recipe] | None = None, data_of: str = "regression"
) -> Callable[[TaskT], TaskT]:
    """Register a subclass of `Task`, for `--task` and for `register_model`.

    The class's constructor is passed `recipe` and `metadata` if it asks for them. To replace the data and the
    prediction too, register a whole `TaskDefinition` in place of a class.

    Args:
        name: The task's name.
        recipe: Its recipe class, if it has settings of its own. It subclasses the recipe class of `data_of`.
        data_of: The built-in task whose data, batches and predictor it uses. The default takes examples from Python
            or from a reader of your own, and passes them on unchanged.

    Example:
        >>> class DenoisingRecipe(tf_examples.Recipe):
        ...     noise: float = 0.1
        >>> @tf_examples.register_task("denoising", recipe=DenoisingRecipe)
        ... class Denoising(tf_examples.Task):
        ...     def __init__(self, recipe):
        ...         self.noise = recipe.noise
    """
    from tf_examples.tasks.definition import TaskDefinition
    from tf_examples.tasks.users_task import with_users_task

    base = TASKS[data_of]
    if recipe is not None:
        _require_subclass(recipe, Recipe if data_of == "regression" else base.settings)

    def register(task: TaskT) -> TaskT:
        definition = task if isinstance(task, TaskDefinition) else with_users_task(base.implementation, task)
        TASKS.add(name, definition, recipe or base.settings)
        return task

    return register


def register_optimizer(
    name: str, *, settings: type[OptimizerSettings] = OptimizerSettings
) -> Callable[[FunctionT], FunctionT]:
    """Register a function from settings to a Keras optimizer, for `optimizer.name`.

    The engine sets the optimizer's rate from the schedule, clips to `clip_norm`, and gives it the recipe's
    `weight_decay` as Keras's decoupled decay, so the function need do none of those.

    Args:
        name: The optimizer's name.
        settings: A subclass of `OptimizerSettings` that declares its own recipe fields.

    Example:
        >>> class LionSettings(tf_examples.OptimizerSettings):
        ...     beta_1: float = 0.9
        >>> @tf_examples.register_optimizer("lion", settings=LionSettings)
        ... def lion(settings):
        ...     return keras.optimizers.Lion(beta_1=settings.beta_1)
    """
    _require_subclass(settings, OptimizerSettings)

    def register(build: FunctionT) -> FunctionT:
        OPTIMIZERS.add(name, build, settings)
        return build

    return register


def register_schedule(name: str) -> Callable[[ScheduleT], ScheduleT]:
    """Register a subclass of `Schedule`, for `schedule.name`. Its fields become recipe fields.

    Args:
        name: The schedule's name.

    Example:
        >>> @tf_examples.register_schedule("halving")
        ... class Halving(tf_examples.Schedule):
        ...     every: int = 100
        ...
        ...     def decay(self, step, peak, length):
        ...         return peak * 0.5 ** (step // self.every)
    """

    def register(schedule: ScheduleT) -> ScheduleT:
        _require_subclass(schedule, Schedule)
        SCHEDULES.add(name, schedule, schedule)
        return schedule

    return register


def register_reader(
    name: str, *, recognizes: Callable[[Path], bool], kind: str = EXAMPLES
) -> Callable[[FunctionT], FunctionT]:
    """Register a function that reads a file format, for `--data_dir`, `--train_data` and `--eval_data`.

    The function takes the path. It returns anything that `train` takes as `data`, or `Splits(train, eval)` of two such.

    Args:
        name: The format's name.
        recognizes: Whether a file or folder is in this format. Your readers are asked before the built-in ones.
        kind: Another kind of reader from `registry.py`, for a task that takes no data from Python. The function then
            has the signature of that kind's built-in readers.

    Example:
        >>> @tf_examples.register_reader("npz", recognizes=lambda path: path.suffix == ".npz")
        ... def read_npz(path):
        ...     with np.load(path) as file:
        ...         return file["x"], file["y"]
    """
    if kind != EXAMPLES and not READERS.entries(kind):
        kinds = sorted({EXAMPLES, *(READERS[reader].kind for reader in READERS)})
        raise UsageError(
            f"register_reader({name!r}): no readers are of the kind {kind}; choose from {', '.join(kinds)}"
        )

    def register(read: FunctionT) -> FunctionT:
        READERS.add(name, Reader(recognizes, read), kind=kind)
        return read

    return register


def register_logger(name: str, *, settings: type[LoggerSettings] = LoggerSettings) -> Callable[[LoggerT], LoggerT]:
    """Register a subclass of `Logger`, for `--loggers`.

    Args:
        name: The logger's name.
        settings: A subclass of `LoggerSettings` that declares its recipe fields, which go under `logging.<name>`.

    Example:
        >>> @tf_examples.register_logger("print")
        ... class Printer(tf_examples.Logger):
        ...     def log(self, step, split, values):
        ...         print(step, split, dict(values))
    """
    _require_subclass(settings, LoggerSettings)

    def register(logger: LoggerT) -> LoggerT:
        _require_subclass(logger, Logger)
        LOGGERS.add(name, logger, settings)
        return logger

    return register


def _read_recipes(recipes: Any, model_name: str) -> dict[str, Tree]:
    if isinstance(recipes, str | os.PathLike):
        recipes = parse_yaml(read_text(Path(recipes)), str(recipes))
    if not isinstance(recipes, Mapping) or not all(isinstance(recipe, Mapping) for recipe in recipes.values()):
        raise UsageError(f"register_model({model_name!r}): recipes should hold each recipe under its name")
    return {name: dict(recipe) for name, recipe in recipes.items()}


def _require_subclass(value: Any, base: type) -> None:
    if not (isinstance(value, type) and issubclass(value, base)):
        raise UsageError(f"{value!r} should be a subclass of {base.__module__}.{base.__name__}")
