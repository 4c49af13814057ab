"""The blocks of api.md: the public names and the flags."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import re
import textwrap
from collections.abc import Iterator

from docs.reference.markdown import MISSING, NOTICE, code_block, docstring_blocks, one_line, table
from docs.reference.source import (
    ROOT,
    Definition,
    attribute_docstrings,
    comment_above,
    find,
    public_definitions,
    source_lines,
    source_path,
)
from tf_examples.cli.flags import FlagValues, define_options
from tf_examples.cli.main import COMMANDS

# These take another project's flags, which their own pages describe.
_TRANSLATED_COMMANDS = ("habana", "resnet", "mlpf")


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
    path = source_path(definition.module).relative_to(ROOT)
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
