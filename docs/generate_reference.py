"""Writes api.md and recipe-fields.md from the code. Run it with `make docs`.

Signatures and docstrings are read from the source text, so the pages do not depend on the installed libraries.
"""

from __future__ import annotations

import ast
import functools
import importlib
import importlib.util
import json
import re
import sys
import textwrap
import types
import typing
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeGuard

import annotated_types
from pydantic.fields import FieldInfo

from tf_examples.cli.flags import FlagValues, define_options
from tf_examples.cli.main import COMMANDS
from tf_examples.config.recipe import DataSection, ModelSection, Recipe
from tf_examples.config.section import Section
from tf_examples.loggers.settings import LoggerSettings
from tf_examples.optimizers.schedules import Schedule
from tf_examples.optimizers.settings import OptimizerSettings
from tf_examples.registry import LOGGERS, OPTIMIZERS, SCHEDULES, TASKS, Registry

DOCS = Path(__file__).resolve().parent
NOTICE = "<!-- Written by generate_reference.py. Change the docstring in the code, and run `make docs`. -->"
# What stands in a page where the code has no docstring. A test looks for it.
MISSING = "**Undocumented.**"

# These take another project's flags, which their own pages describe.
_TRANSLATED_COMMANDS = ("habana", "resnet", "mlpf")
_COMMON_SECTIONS = (*Recipe.__mro__, DataSection, ModelSection)
_LIST_HEADINGS = ("Args", "Attributes", "Raises")
_TYPE_NAMES = {int: "integer", float: "number", str: "text", bool: "true or false", Any: "anything"}


# Reading the source.


@dataclass(frozen=True)
class Definition:
    """A statement of a module that defines a name."""

    module: str
    node: ast.stmt


def source_path(module: str) -> Path:
    """Return the file of a module of this project, without importing it."""
    path = DOCS.parent.joinpath(*module.split("."))
    return (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).resolve()


@functools.cache
def parsed(module: str) -> ast.Module:
    """Return a module's syntax tree."""
    return ast.parse(source_path(module).read_text(encoding="utf-8"))


def source_lines(module: str, first: int, last: int) -> str:
    """Return some lines of a module, counted from 1, without their common indentation."""
    lines = source_path(module).read_text(encoding="utf-8").splitlines()
    return textwrap.dedent("\n".join(lines[first - 1 : last]))


def find(module: str, name: str) -> Definition | None:
    """Follow a module's imports to the definition of a name. It is None if another library defines it."""
    for node in parsed(module).body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == name:
            return Definition(module, node)
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            return Definition(module, node)
    package = module if source_path(module).stem == "__init__" else module.rpartition(".")[0]
    for statement in ast.walk(parsed(module)):
        if isinstance(statement, ast.ImportFrom) and name in [alias.name for alias in statement.names]:
            origin = importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)
            return find(origin, name) if origin.startswith("tf_examples") else None
    return None


def public_definitions(module: str) -> dict[str, Definition]:
    """Return the definition of each name in a module's `__all__`."""
    listed = find(module, "__all__")
    assert listed and isinstance(listed.node, ast.Assign)
    definitions = {}
    for name in ast.literal_eval(listed.node.value):
        definition = find(module, name)
        assert definition, f"{module}.{name} is not defined in this project"
        definitions[name] = definition
    return definitions


def attribute_docstrings(body: Sequence[ast.stmt]) -> dict[str, str]:
    """Return, for each annotated attribute of a class, the string on the line below it. It may be empty."""
    docstrings = {}
    for node, following in zip(body, [*body[1:], None], strict=True):
        if not isinstance(node, ast.AnnAssign):
            continue
        name = ast.unparse(node.target)
        docstrings[name] = ""
        if isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant):
            docstrings[name] = str(following.value.value)
    return docstrings


def comment_above(definition: Definition) -> str:
    """Return the comment lines before a statement. A type alias has these in place of a docstring."""
    comments: list[str] = []
    for line in reversed(source_lines(definition.module, 1, definition.node.lineno - 1).splitlines()):
        if not line.startswith("#"):
            break
        comments.insert(0, line)
    return "\n".join(comments)


# Markdown.


def one_line(text: str) -> str:
    """Return a text without its line breaks."""
    return " ".join(text.split())


def code_block(code: str) -> str:
    """Return Python as a block of Markdown."""
    return f"```python\n{code}\n```"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table."""
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def docstring_blocks(docstring: str | None) -> Iterator[str]:
    """Yield the paragraphs of a Google-style docstring as Markdown."""
    introduction, *sections = re.split(r"^(\w+):\n(?= )", docstring or MISSING, flags=re.MULTILINE)
    yield introduction.strip()
    for heading, indented in zip(sections[::2], sections[1::2], strict=True):
        text = textwrap.dedent(indented).strip()
        if heading in _LIST_HEADINGS:
            entries = [entry.partition(":") for entry in re.split(r"\n(?=\S)", text) if entry.strip()]
            items = [f"- `{name}`: {one_line(meaning)}" for name, _, meaning in entries]
            yield f"**{heading}**\n\n" + "\n".join(items)
        elif heading == "Example":
            yield f"```pycon\n{text}\n```"
        else:
            yield f"**{heading}** {one_line(text)}"


# api.md


def signature(module: str, node: ast.FunctionDef | ast.ClassDef) -> str:
    """Return a `def` or `class` statement as it is written, without its body."""
    lines = source_lines(module, node.lineno, node.body[0].lineno - 1).splitlines()
    code = [re.sub(r" +# (noqa|type:).*", "", line) for line in lines if not line.lstrip().startswith("#")]
    return "\n".join(code).rstrip().removesuffix(":")


def methods(module: str, node: ast.ClassDef) -> dict[str, tuple[str, ast.FunctionDef]]:
    """Return the methods of a class, with those that it inherits within this project, each with its module."""
    found = {}
    for base in node.bases:
        parent = find(module, ast.unparse(base))
        if parent and isinstance(parent.node, ast.ClassDef):
            found.update(methods(parent.module, parent.node))
    for member in node.body:
        if not isinstance(member, ast.FunctionDef):
            continue
        # An override without a docstring keeps to what its base class says.
        if member.name == "__init__" or ast.get_docstring(member):
            found[member.name] = (module, member)
    return found


def class_blocks(module: str, node: ast.ClassDef) -> Iterator[str]:
    """Yield a class's declaration, its docstring and its public methods."""
    members = methods(module, node)
    described_elsewhere = attribute_docstrings(node.body)  # recipe fields have their own page
    declaration = [signature(module, node)]
    for member in node.body:
        if isinstance(member, ast.AnnAssign):
            name = ast.unparse(member.target)
            if not described_elsewhere[name] and not name.startswith("_"):
                declaration.append(source_lines(module, member.lineno, member.end_lineno or member.lineno))
    if "__init__" in members:
        declaration.append(signature(*members["__init__"]))
    yield code_block(declaration[0] + "".join("\n" + textwrap.indent(line, "    ") for line in declaration[1:]))
    yield from docstring_blocks(ast.get_docstring(node))
    if any(described_elsewhere.values()):
        yield "[Recipe fields](recipe-fields.md) lists its fields."
    for name, (method_module, method) in members.items():
        if name.startswith("_"):
            continue
        yield f"#### `{node.name}.{name}`"
        if "property" not in map(ast.unparse, method.decorator_list):
            yield code_block(signature(method_module, method))
        yield from docstring_blocks(ast.get_docstring(method))


def name_blocks(name: str, definition: Definition) -> Iterator[str]:
    """Yield the entry of one public name."""
    node = definition.node
    path = source_path(definition.module).relative_to(DOCS.parent)
    yield f"### `{name}`"
    yield f"Source: [{path}](../{path})"
    if isinstance(node, ast.ClassDef):
        yield from class_blocks(definition.module, node)
    elif isinstance(node, ast.FunctionDef):
        yield code_block(signature(definition.module, node))
        yield from docstring_blocks(ast.get_docstring(node))
    else:
        statement = source_lines(definition.module, node.lineno, node.end_lineno or node.lineno)
        comment = comment_above(definition)
        yield code_block(f"{comment}\n{statement}") if comment else MISSING


def module_blocks(module: str) -> Iterator[str]:
    """Yield an index of a module's public names, and then the entry of each. Names in lower case come first."""
    definitions = public_definitions(module)
    names = sorted(definitions, key=lambda name: (not name.islower(), name.lower()))
    yield f"## `{module}`"
    yield ", ".join(f"[`{name}`](#{name.lower()})" for name in names)
    for name in names:
        yield from name_blocks(name, definitions[name])


def flag_rows(flags: FlagValues) -> dict[str, tuple[str, ...]]:
    """Return a table row for each flag, under its name."""
    rows: dict[str, tuple[str, ...]] = {}
    for name in flags:
        flag = flags[name]
        default = "" if flag.default in (None, [], "") or flag.default is False else f"`{flag.default}`"
        # absl adds a second line to the help of a flag that may be repeated.
        meaning = one_line(flag.help.partition(";\n")[0]).replace("<", "&lt;")
        rows[flag.name] = (f"`--{flag.name}`", default, meaning or MISSING)
    return rows


def flag_blocks() -> Iterator[str]:
    """Yield the flags that the commands share, and then how each command differs."""
    headings = ("Flag", "Default", "Meaning")
    shared_flags = FlagValues()
    define_options(shared_flags)
    shared = flag_rows(shared_flags)
    yield "## Flags"
    yield "These flags are shared by several commands. They are also the keywords of `train`, `evaluate` and `load`."
    yield table(headings, shared.values())
    for command, summary in COMMANDS.items():
        if command in _TRANSLATED_COMMANDS:
            continue
        flags = FlagValues()
        importlib.import_module(f"tf_examples.cli.{command}").define(flags)
        rows = flag_rows(flags)
        taken = [row[0] for name, row in rows.items() if row == shared.get(name)]
        left_out = [row[0] for name, row in shared.items() if name not in rows]
        own = [row for name, row in rows.items() if row != shared.get(name)]
        yield f"### `tf-examples {command}`"
        yield summary
        if len(taken) > len(left_out):
            yield "It takes the shared flags" + (f" except {', '.join(left_out)}." if left_out else ".")
        elif taken:
            yield f"Of the shared flags it takes {', '.join(taken)}."
        if own:
            yield table(headings, own)


def api_blocks() -> Iterator[str]:
    """Yield the blocks of api.md."""
    yield "# Python names and flags"
    yield NOTICE
    yield (
        "This page lists the public names of [`tf_examples`](#tf_examples), the constructors of\n"
        "[`tf_examples.models`](#tf_examplesmodels), and the [flags](#flags) of the commands."
    )
    yield from module_blocks("tf_examples")
    yield from module_blocks("tf_examples.models")
    yield from flag_blocks()


# recipe-fields.md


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


def pages() -> dict[Path, str]:
    """Return the text of each generated page."""
    return {
        DOCS / "api.md": "\n\n".join(api_blocks()) + "\n",
        DOCS / "recipe-fields.md": "\n\n".join(recipe_field_blocks()) + "\n",
    }


def main() -> None:
    """Write the pages, and fail if something in them has no docstring."""
    incomplete = []
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
        if MISSING in text:
            incomplete.append(path.name)
    if incomplete:
        sys.exit(f"a docstring is missing: search {' and '.join(incomplete)} for {MISSING}")


if __name__ == "__main__":
    main()
