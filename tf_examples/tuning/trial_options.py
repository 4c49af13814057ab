"""From the options of a search to those of one trial, and to the command that repeats it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tf_examples.config.options import REPEATABLE_FLAGS, Options
from tf_examples.config.recipe import Recipe
from tf_examples.config.resolve import assignments, resolve
from tf_examples.config.trees import flatten
from tf_examples.console import warn
from tf_examples.distributed.launch import shell
from tf_examples.errors import UsageError
from tf_examples.tuning.settings import Method, SearchSettings
from tf_examples.tuning.space import Space, as_assignment, keys_overlap

# Trials that differed in these could not be compared.
_NEVER_SWEPT = ("family", "task", "task_class", "best_metric", "best_mode")
# These choose the examples that are scored, so a search would find the easiest ones.
_SCORED_EXAMPLES = ("data.eval", "data.eval_dataset", "data.eval_events", "data.selection_holdout", "physics_events")
# These change what the loss means.
_LOSS_SETTINGS = ("loss", "label_smoothing")
# Each pair says one thing in two ways.
_SAME_MEANING = (("epochs", "steps"), ("eval_epochs", "eval_steps"), ("batch_size", "per_device_batch_size"))


@dataclass(frozen=True)
class Objective:
    """What trials are compared by, as the first worker found it.

    Attributes:
        metric: The name of the score.
        direction: `min` or `max`.
        length: A trial's `epochs` and `steps`, of which one is None, once the recipe is fitted to the data.
    """

    metric: str
    direction: Literal["min", "max"]
    length: dict[str, float | None]


def with_values(options: Options, values: Mapping[str, Any]) -> Options:
    """Return the options with more recipe fields set, as `--set` would."""
    pairs = [*assignments(options.set), *values.items()]
    return dataclasses.replace(options, set=[as_assignment(key, value) for key, value in pairs])


def with_metric(options: Options, settings: SearchSettings) -> Options:
    """Return the options with `--metric` and `--direction` as the recipe's `best_metric` and `best_mode`."""
    given = dict(assignments(options.set))
    values = {}
    for flag, key in (("metric", "best_metric"), ("direction", "best_mode")):
        value = vars(settings)[flag]
        if value and given.get(key, value) != value:
            raise UsageError(f"--{flag}={value} disagrees with --set {key}={given[key]}")
        if value and key not in given:
            values[key] = value
    return with_values(options, values)


def first_point(space: Space) -> dict[str, Any]:
    """Return the first value of each list, and the low end of each range."""
    return {key: values.landmarks()[0] for key, values in space.items()}


def check_space(options: Options, space: Space) -> Recipe:
    """Refuse a swept key or value that the recipe does not take, and return the recipe at the first point."""
    resolve(options)  # so that a fault of the other flags is not blamed on the space
    _refuse_fixed_keys(options, space)
    first = first_point(space)
    for key, values in space.items():
        for value in values.landmarks():
            try:
                recipe = resolve(with_values(options, first | {key: value}))
            except UsageError as error:
                raise UsageError(f"the search space does not fit the recipe: {error}") from None
            _refuse_overruled_rate(key, recipe)
    return resolve(with_values(options, first))


def warn_of_swept_loss(space: Space, metric: str) -> None:
    """Warn if trials are compared by a loss that the search itself changes, since the smallest weight would win."""
    swept = [key for key in space if key.partition(".")[0] in _LOSS_SETTINGS]
    if swept and metric.partition("/")[0] == "loss":
        warn(f"sweeping {', '.join(swept)} changes what {metric} means in each trial; compare them by another --metric")


def options_of_trial(options: Options, point: Mapping[str, Any], objective: Objective, method: Method) -> Options:
    """Return the options that train one point of the space."""
    options = with_values(options, point)
    recipe = resolve(options)
    values: dict[str, Any] = {}
    # With a `best_metric`, the engine holds out a part to choose on where the only other split is the test split.
    if recipe.best_metric != objective.metric:
        values["best_metric"] = objective.metric
    has_own_interval = recipe.patience or {"eval_steps", "eval_epochs"} & recipe.user_keys
    if method.pruner != "none" and not has_own_interval:
        is_swept = {"epochs", "steps"} & point.keys()
        length = {"epochs": recipe.epochs, "steps": recipe.steps} if is_swept else objective.length
        if length["steps"]:
            values["eval_steps"] = math.ceil(length["steps"] / method.evaluations)
        elif length["epochs"]:
            values["eval_epochs"] = length["epochs"] / method.evaluations
    return with_values(options, values)


def train_command(options: Options, ranks: int) -> str:
    """Return the shell command that trains with these options in a new run folder."""
    words = ["tf-examples", "train"] if ranks == 1 else ["tf-examples", "launch", f"--np={ranks}", "--", "train"]
    last_words = []
    for field in dataclasses.fields(options):
        value = vars(options)[field.name]
        if field.name in REPEATABLE_FLAGS:
            for item in value:
                last_words += [f"--{field.name}", item]
        elif field.name == "model_dir" or value == field.default:
            continue
        elif isinstance(value, bool):
            words.append(f"--{field.name}" if value else f"--no{field.name}")
        else:
            text = ",".join(value) if isinstance(value, list | tuple) else value
            words.append(f"--{field.name}={text}")
    return shell.join(words + last_words)


def _refuse_fixed_keys(options: Options, space: Space) -> None:
    fixed = [*options.recipe_values(), *flatten(dict(assignments(options.set)))]
    if options.per_device_batch_size:
        fixed.append("per_device_batch_size")
    for key in space:
        if key in (*_NEVER_SWEPT, *_SCORED_EXAMPLES):
            raise UsageError(f"{key} cannot be swept, because the trials' scores could not be compared")
        for other in fixed:
            if keys_overlap(key, other):
                raise UsageError(f"{key} is swept, and a flag or --set gives {other} too; leave one of them out")
        for other in [*fixed, *space]:
            if (key, other) in _SAME_MEANING or (other, key) in _SAME_MEANING:
                raise UsageError(f"{key} is swept, so {other} cannot be given too")


def _refuse_overruled_rate(key: str, recipe: Recipe) -> None:
    for prefix, part in recipe.part_sections().items():
        if key == f"{prefix}optimizer.base_rate" and part.optimizer.learning_rate is not None:
            raise UsageError(f"sweeping {key} has no effect, because {prefix}optimizer.learning_rate is set")
