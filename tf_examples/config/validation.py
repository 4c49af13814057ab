"""Checks nested settings against their task's recipe class, and words what is wrong with them."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pydantic

from tf_examples.config.components import component_sections
from tf_examples.config.families import family_named
from tf_examples.config.recipe import Recipe
from tf_examples.config.trees import Tree
from tf_examples.errors import UsageError
from tf_examples.registry import LOGGERS, OPTIMIZERS, SCHEDULES, TASKS


def validate(
    tree: Tree,
    user_keys: Iterable[str] = (),
    flag_names: Mapping[str, str] | None = None,
    file: str | None = None,
) -> Recipe:
    """Return the frozen recipe for some nested settings.

    Args:
        tree: The settings.
        user_keys: The dotted keys that the user set.
        flag_names: The flag that set each dotted key, which a message then names in its place.
        file: The user's recipe file, for messages.

    Raises:
        UsageError: A key is unknown or a value is wrong.
    """
    task = family_named(tree.get("family")).registered_task(tree.get("task", ""))
    recipe_class: type[Recipe] = TASKS[task].settings
    origin = f" (recipe {file})" if file else ""
    _refuse_foreign_settings(tree, origin)
    try:
        return recipe_class.from_tree(tree, user_keys)
    except pydantic.ValidationError as error:
        raise UsageError(_describe(error.errors()[0], recipe_class, flag_names or {}, origin)) from None


def _refuse_foreign_settings(tree: Tree, origin: str) -> None:
    for section in component_sections(tree):
        foreign_keys = section.foreign_keys()
        if foreign_keys:
            key = foreign_keys[0]
            owners = ", ".join(section.owners_of(key))
            raise UsageError(f"{section.path}.{key}{origin} is not a setting of {section.name}, only of {owners}")


def _describe(problem: Any, recipe_class: type[Recipe], flag_names: Mapping[str, str], origin: str) -> str:
    """`problem` is one of pydantic's error dictionaries."""
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"unknown recipe key {key}{origin}; did you mean {_nearest_key(key, recipe_class)}?"
    name = flag_names.get(key, key) or "recipe"
    if problem["type"] == "value_error":
        return f"{name}{origin}: {problem['ctx']['error']}"
    if problem["type"] == "missing" or not key:
        return f"{name}{origin}: {problem['msg']}"
    return f"{name}={problem['input']!r}{origin}: {problem['msg']}"


def _nearest_key(key: str, recipe_class: type[Recipe]) -> str:
    known = list(_keys_of(recipe_class))
    for prefix, registry in (("optimizer.", OPTIMIZERS), ("schedule.", SCHEDULES)):
        for name in registry:
            known.extend(_keys_of(registry[name].settings, prefix))
    for name in LOGGERS:
        known.extend(_keys_of(LOGGERS[name].settings, f"logging.{name}."))
    # The commonest slip is the right name in the wrong section.
    field_name = key.rpartition(".")[2]
    same_name = [other for other in known if other.rpartition(".")[2] == field_name]
    return (same_name or difflib.get_close_matches(key, known, n=1, cutoff=0))[0]


def _keys_of(section: type[pydantic.BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, pydantic.BaseModel):
            yield from _keys_of(field.annotation, f"{prefix}{name}.")
        yield prefix + name
