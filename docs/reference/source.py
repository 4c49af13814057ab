"""Reads signatures and docstrings from the source text, so the pages do not depend on the installed libraries."""

from __future__ import annotations

import ast
import functools
import importlib
import importlib.util
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Definition:
    """A statement of a module that defines a name."""

    module: str
    node: ast.stmt


def source_path(module: str) -> Path:
    """Return the file of a module of this project, without importing it."""
    path = ROOT.joinpath(*module.split("."))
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
