"""Reads particleflow's YAML files, of either version."""

from __future__ import annotations

import fnmatch
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tf_examples.config.trees import Tree, flatten, merge, nest, parse_yaml
from tf_examples.errors import UsageError, suggest
from tf_examples.files import read_text

_REQUIRED: Any = object()
_KIND_NAMES = {
    bool: "yes or no",
    int: "a whole number",
    float: "a number",
    str: "a text",
    list: "a list",
    dict: "`key: value` lines",
}


class Parameters:
    """A YAML file, or one section of it, whose errors name the file and the full key.

    Use `Parameters.read` to make one.

    Attributes:
        path: The file.
        text: All that it holds.
        tree: Its settings, with any changes.
    """

    def __init__(self, path: Path, text: str, tree: Tree, prefix: str = "") -> None:
        self.path = path
        self.text = text
        self.tree = tree
        self._prefix = prefix

    @classmethod
    def read(cls, path: str | Path) -> Parameters:
        """Read a file."""
        text = read_text(Path(path))
        tree = parse_yaml(text, str(path))
        if not isinstance(tree, dict):
            raise UsageError(f"{path} should hold `key: value` lines")
        return cls(Path(path), text, tree)

    def section(self, key: str) -> Parameters:
        """Return a view whose keys start below the dotted `key`."""
        return Parameters(self.path, self.text, self.tree, f"{self._prefix}{key}.")

    def with_values(self, values: Mapping[str, Any]) -> Parameters:
        """Return the file with new values under some dotted keys. A new section takes the place of the old one."""
        tree = self.tree
        for key, value in values.items():
            emptied = merge(tree, nest(self._prefix + key, None))
            tree = merge(emptied, nest(self._prefix + key, value))
        return Parameters(self.path, self.text, tree, self._prefix)

    def get(self, key: str, default: Any = _REQUIRED, *, kind: type | None = None) -> Any:
        """Return the value of a dotted key.

        Args:
            key: Such as `setup.lr`.
            default: What to return if the key is absent, empty or `none`. Without it, that is an error.
            kind: The type that the value must have. A number may be written `1e-5`, which YAML reads as text.
        """
        value: Any = self.tree
        for part in (self._prefix + key).split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if value is None or value == "none":
            if default is _REQUIRED:
                raise UsageError(f"{self.path} lacks {self._prefix}{key}")
            return default
        try:
            return _converted(value, kind) if kind else value
        except (TypeError, ValueError, OverflowError):
            raise self.error(key, f"cannot be {value!r}; expected {_KIND_NAMES[kind or str]}") from None

    def positive(self, key: str, default: Any = _REQUIRED) -> Any:
        """Like `get`, for a whole number that must be at least 1."""
        value = self.get(key, default, kind=int)
        if value is not None and value < 1:
            raise self.error(key, f"cannot be {value}; expected at least 1")
        return value

    def one_of(self, key: str, supported: Sequence[Any], default: Any = _REQUIRED) -> Any:
        """Return the value of a key, and refuse the file unless it is one of `supported`."""
        value = self.get(key, default)
        if value not in supported:
            choices = ", ".join(str(choice) for choice in supported)
            raise self.error(key, f"is {value}; supported are {choices}")
        return value

    def translate(self, key: str, meanings: Mapping[Any, Any], default: Any = _REQUIRED) -> Any:
        """Return what the value of a key is called here. `default` is in the file's own words."""
        return meanings[self.one_of(key, list(meanings), default)]

    def refuse_unknown_keys(self, known: Sequence[str]) -> None:
        """Refuse the file if it has a dotted key that none of the patterns in `known` matches."""
        for key, value in flatten(self.tree).items():
            is_known = any(fnmatch.fnmatchcase(key, pattern) for pattern in known)
            is_empty_section = value is None and any(pattern.startswith(f"{key}.") for pattern in known)
            if not (is_known or is_empty_section):
                raise self.error(key, f"is not a setting that can be translated; {suggest(key, known)}")

    def error(self, key: str, problem: str) -> UsageError:
        """Return the error that names the file and a key, and goes on with `problem`."""
        return UsageError(f"{self.path}: {self._prefix}{key} {problem}")


def _converted(value: Any, kind: type) -> Any:
    """Python would take the text "no" for true, and cut 2.5 to 2."""
    if kind in (bool, list, dict):
        is_right = isinstance(value, kind) or (kind is bool and value in (0, 1))
    elif kind is int:
        is_right = not isinstance(value, bool) and float(value).is_integer()
        value = float(value)
    else:
        is_right = not isinstance(value, bool | list | dict)
    if not is_right:
        raise ValueError(value)
    return kind(value)
