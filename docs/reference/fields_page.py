"""The blocks of recipe-fields.md."""

from __future__ import annotations

import ast
import json
import types
import typing
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeGuard

import annotated_types
from pydantic.fields import FieldInfo

from docs.reference.markdown import MISSING, NOTICE, one_line, table
from docs.reference.source import (
    attribute_docstrings,
    find,
)
from tf_examples.config.recipe import DataSection, ModelSection, Recipe
from tf_examples.config.section import Section
from tf_examples.loggers.settings import LoggerSettings
from tf_examples.optimizers.schedules import Schedule
from tf_examples.optimizers.settings import OptimizerSettings
from tf_examples.registry import LOGGERS, OPTIMIZERS, SCHEDULES, TASKS, Registry

_COMMON_SECTIONS = (*Recipe.__mro__, DataSection, ModelSection)
_TYPE_NAMES = {int: "integer", float: "number", str: "text", bool: "true or false", Any: "anything"}


def bounds(constraints: Iterable[Any]) -> list[str]:
    """Return the limits among pydantic's constraints, such as `> 0`."""
    limits = []
    for constraint in constraints:
        match constraint:
            case FieldInfo():
                limits += bounds(constraint.metadata)
            case annotated_types.Gt(gt=limit):
                limits.insert(0, f"> {limit}")
            case annotated_types.Ge(ge=limit):
                limits.insert(0, f"≥ {limit}")
            case annotated_types.Lt(lt=limit):
                limits.append(f"< {limit}")
            case annotated_types.Le(le=limit):
                limits.append(f"≤ {limit}")
    return limits


def type_in_words(annotation: Any, constraints: Iterable[Any] = ()) -> str:
    """Return what a field takes, such as `integer > 0 or null`."""
    origin = typing.get_origin(annotation) or annotation
    arguments = typing.get_args(annotation)
    if origin is typing.Annotated:
        return type_in_words(arguments[0], [*arguments[1:], *constraints])
    if origin in (typing.Union, types.UnionType):
        return " or ".join(type_in_words(argument, constraints) for argument in arguments)
    if origin is typing.Literal:
        return ", ".join(f"`{choice}`" for choice in arguments)
    if origin is types.NoneType:
        return "null"
    if origin is tuple and Ellipsis not in arguments:
        return f"[{', '.join(map(type_in_words, arguments))}]"
    if origin in (list, tuple):
        return f"[{type_in_words(arguments[0])}, ...]"
    if origin is dict:
        return "mapping"
    if is_section(origin):
        return "section"
    return f"{_TYPE_NAMES[origin]} {' and '.join(bounds(constraints))}".strip()


def is_section(annotation: Any) -> TypeGuard[type[Section]]:
    """Return whether a field holds a group of further fields."""
    return typing.get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, Section)


def default_in_words(field: FieldInfo) -> str:
    """Return a field's default as it would be written in a recipe."""
    if field.is_required() or is_section(field.annotation):
        return ""
    value = field.get_default(call_default_factory=True)
    return f"`{value if isinstance(value, str) and value else json.dumps(value, default=dict)}`"


def declarations(section: type[Section], name: str) -> dict[type, str]:
    """Return the classes that declare a field, the most derived first, each with the docstring that it gives."""
    found: dict[type, str] = {}
    for base in section.__mro__[: section.__mro__.index(Section)]:
        definition = find(base.__module__, base.__name__)
        assert definition and isinstance(definition.node, ast.ClassDef)
        docstrings = attribute_docstrings(definition.node.body)
        if name in docstrings:
            found[base] = one_line(docstrings[name])
    return found


def field_rows(section: type[Section], prefix: str, listed_elsewhere: Sequence[type]) -> Iterator[list[str]]:
    """Yield a row for each field, nested ones included, that no class of `listed_elsewhere` declares."""
    for name, field in section.model_fields.items():
        declared = declarations(section, name)
        if next(iter(declared)) in listed_elsewhere:
            continue
        meaning = next((docstring for docstring in declared.values() if docstring), MISSING)
        yield [f"`{prefix}{name}`", type_in_words(field.annotation, field.metadata), default_in_words(field), meaning]
        for annotation in typing.get_args(field.annotation) or [field.annotation]:
            is_chosen_by_name = annotation in (OptimizerSettings, Schedule)
            if is_section(annotation) and not is_chosen_by_name and typing.get_origin(field.annotation) is not dict:
                yield from field_rows(annotation, f"{prefix}{name}.", listed_elsewhere)


def section_blocks(section: type[Section], prefix: str, listed_elsewhere: Sequence[type] = ()) -> Iterator[str]:
    """Yield the table of a section's fields."""
    rows = list(field_rows(section, prefix, listed_elsewhere))
    yield table(("Field", "Takes", "Default", "Meaning"), rows) if rows else "It has no fields of its own."


def component_blocks(registry: Registry, prefix: str, listed_elsewhere: Sequence[type]) -> Iterator[str]:
    """Yield the own fields of each built-in entry of a registry. `{name}` in `prefix` stands for the entry's name."""
    for entry in registry.entries():
        if not entry.built_in:
            continue
        yield f"### The {registry.noun} `{entry.name}`"
        if entry.settings not in listed_elsewhere:
            yield one_line((entry.settings.__doc__ or MISSING).partition("\n\n")[0])
        yield from section_blocks(entry.settings, prefix.format(name=entry.name), listed_elsewhere)


def recipe_field_blocks() -> Iterator[str]:
    """Yield the blocks of recipe-fields.md."""
    yield "# Recipe fields"
    yield NOTICE
    yield (
        "Set any of these fields in a [recipe file](training.md#recipes), or with `--set key=value`. A default below\n"
        "holds where the family's named recipe does not set the field; `train --dry_run` prints the values in use.\n"
        "The further keys of `model` are the arguments of the model's [constructor](api.md#tf_examplesmodels)."
    )
    yield "## Common fields"
    yield from section_blocks(Recipe, "")
    yield "## Optimizers"
    yield "Every optimizer has these fields. Besides them, it takes only its own."
    yield from section_blocks(OptimizerSettings, "optimizer.")
    yield from component_blocks(OPTIMIZERS, "optimizer.", [OptimizerSettings])
    yield "## Schedules"
    yield "Every schedule has these fields. Besides them, it takes only its own."
    yield from section_blocks(Schedule, "schedule.")
    yield from component_blocks(SCHEDULES, "schedule.", [Schedule])
    yield "## Loggers"
    yield from component_blocks(LOGGERS, "logging.{name}.", [LoggerSettings])
    yield "## Tasks"
    yield "Each task adds these fields to the common ones. `--task` may have a shorter name, such as `classification`."
    yield from component_blocks(TASKS, "", _COMMON_SECTIONS)
