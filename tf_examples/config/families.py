"""The model families: the files in `recipes/`, and those that plug-ins register. Keras is not imported."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from tf_examples.config.trees import Tree, flatten, merge, nest
from tf_examples.errors import UsageError, suggest
from tf_examples.optimizers.schedules import WARMUP_FIELDS
from tf_examples.registry import PLUGIN_HINT, TASKS

# The family of models that are given as `module:function`.
CUSTOM = "custom"

_RECIPES_FOLDER = Path(__file__).parent.parent / "recipes"
_FAST_SAFE_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
# Pairs of fields that say the same thing in two units.
_ALTERNATIVES = (("epochs", "steps"), ("eval_epochs", "eval_steps"))
_NO_WARMUP = {"warmup_steps": None, "warmup_epochs": None, "warmup_fraction": 0.0}
# Each way to say where a schedule ends, with what takes the other way out.
_OTHER_END = {"end_rate": {"end_share": None}, "end_share": {"end_rate": 0.0}}


@dataclass(frozen=True)
class Family:
    """Models of one design, with their tasks and recipes.

    Attributes:
        name: What `--model` calls the family.
        presets: The names of its fixed sizes.
        tasks: From what `--task` calls a task to its name in the registry. The first is the default.
        recipes: Its named recipes.
        constructor: The function that builds a plug-in's model. The built-in ones are in `tf_examples.models`.
        training_arguments: The model arguments that say how it trains, and not how large it is. Dropout is always one.
        preset_arguments: More of those, which only one preset takes.
        preset_weights: A preset's own checkpoint. It takes the place of a recipe's, which has another size.
        preset_recipes: For a preset that trains in a way of its own, the recipe that stands in for each of the others.
    """

    name: str
    presets: list[str]
    tasks: dict[str, str]
    recipes: dict[str, Tree]
    constructor: Callable[..., Any] | None = None
    training_arguments: list[str] = field(default_factory=list)
    preset_arguments: dict[str, list[str]] = field(default_factory=dict)
    preset_weights: dict[str, str] = field(default_factory=dict)
    preset_recipes: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def is_users_own(self) -> bool:
        """Whether the model is the user's own code, from a plug-in or a function."""
        return self.name == CUSTOM or self.constructor is not None

    def registered_task(self, task: Any) -> str:
        """Return the registry's name for one of this family's tasks. A plug-in's task goes with any family."""
        if isinstance(task, str) and task in self.tasks:
            return self.tasks[task]
        if isinstance(task, str) and task in TASKS and not TASKS[task].built_in:
            return task
        raise UsageError(f"--task: {self.name} has no task {task}; {suggest(str(task), self.tasks)} {PLUGIN_HINT}")

    def recipe(self, name: str, task: str | None = None) -> Tree:
        """Return a named recipe, laid over those that it extends, with the `by_task` sections of its task applied."""
        lineage = self._lineage(name)
        if task is None:
            named_tasks = [recipe["task"] for recipe in lineage if "task" in recipe]
            task = named_tasks[-1] if named_tasks else next(iter(self.tasks))
        tree: Tree = {}
        for recipe in lineage:
            for_this_task = recipe.pop("by_task", {}).get(task, {})
            tree = override(tree, recipe)
            tree = override(tree, for_this_task)
        return {**tree, "family": self.name, "task": task}

    def at_own_size(self, model: Tree, preset: str) -> Tree:
        """Return a named recipe's `model` section for a preset: without the recipe's size, and with all else."""
        kept = [*self.training_arguments, *self.preset_arguments.get(preset, ())]
        resized: Tree = {"name": preset}
        for key, value in flatten(model).items():
            if key in kept or key.endswith("dropout"):
                resized = merge(resized, nest(key, value))
        # A checkpoint brings its own size. A family's name stands for the checkpoint of its first preset.
        stands_for = self.presets[:1] if model.get("name") == self.name else [model.get("name")]
        if "weights" in model and preset in stands_for:
            resized["weights"] = model["weights"]
        elif "weights" in model and preset in self.preset_weights:
            resized["weights"] = self.preset_weights[preset]
        return resized

    def _lineage(self, name: str) -> list[Tree]:
        """Copies of the recipe and of those that it extends, the most basic first."""
        lineage: dict[str, Tree] = {}
        parent: str | None = name
        while parent is not None:
            if parent not in self.recipes:
                raise UsageError(f"--recipe: {self.name} has no recipe {parent}; {suggest(parent, self.recipes)}")
            if parent in lineage:
                raise UsageError(f"--recipe: the recipe {parent} of {self.name} extends itself")
            recipe = dict(self.recipes[parent])
            lineage[parent] = recipe
            parent = recipe.pop("extends", None)
        return list(reversed(lineage.values()))


def override(base: Tree, changes: Tree) -> Tree:
    """Merge two recipes. A length, a warm-up or a last rate replaces the earlier one, whichever unit that is in."""
    for alternatives in _ALTERNATIVES:
        if any(changes.get(key) is not None for key in alternatives):
            base = {**base, **dict.fromkeys(alternatives)}
    for key, value in flatten(changes).items():
        section, _, name = key.rpartition(".")
        if section.endswith("schedule") and name in WARMUP_FIELDS and value is not None:
            base = merge(base, nest(section, _NO_WARMUP))
        if section.endswith("schedule") and name in _OTHER_END and value is not None:
            base = merge(base, nest(section, _OTHER_END[name]))
    return merge(base, changes)


@functools.cache
def families() -> dict[str, Family]:
    """Return every family, by name."""
    found = {}
    for path in sorted(_RECIPES_FOLDER.glob("*.yaml")):
        description = yaml.load(path.read_text(encoding="utf-8"), _FAST_SAFE_LOADER)
        found[path.stem] = Family(path.stem, **description)
    return found


def add_family(family: Family) -> None:
    """Register a plug-in's family. It may replace an earlier one of the user's, but not a built-in name."""
    built_in = [other for other in families().values() if other.constructor is None]
    if any(family.name in (other.name, *other.presets) for other in built_in):
        raise UsageError(f"a built-in model is already called {family.name}; choose another name")
    families()[family.name] = family


def public_families() -> list[Family]:
    """Return the families that `--model` can name."""
    return [family for family in families().values() if family.presets]


def is_import_path(name: str) -> bool:
    """Return whether `name` is `module:attribute` or `file.py:attribute`."""
    return ":" in name


def family_named(name: Any) -> Family:
    """Return the family that a recipe's `family` field names."""
    if not isinstance(name, str) or name not in families():
        raise UsageError(f"no family is called {name}; {suggest(str(name), families())} {PLUGIN_HINT}")
    return families()[name]


def family_of(model: str) -> Family:
    """Return the family behind `--model`, which is a family's name, a preset, or `module:function`."""
    if is_import_path(model):
        return families()[CUSTOM]
    by_model_name = {}
    for family in public_families():
        by_model_name.update(dict.fromkeys((family.name, *family.presets), family))
    if model not in by_model_name:
        raise UsageError(f"--model: no model is called {model}; {suggest(model, by_model_name)} {PLUGIN_HINT}")
    return by_model_name[model]
