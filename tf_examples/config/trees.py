"""Nested settings: read from YAML, merged, and addressed by dotted keys."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import yaml

from tf_examples.errors import UsageError

Tree = dict[str, Any]

MAX_VALUES = 100_000
_YAML_MERGE_KEY = "<<"


class _Loader(yaml.SafeLoader):
    """Refuses a key that is given twice, where PyYAML would silently keep the second."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value == _YAML_MERGE_KEY:
                continue
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


# Dates stay text: no field is a date, and a folder may be named like one.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def parse_yaml(text: str, origin: str) -> Any:
    """Parse YAML safely. `origin` names the file or flag in a message."""
    try:
        value = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{origin}{line}: {error.problem}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from error
    _check_size(value, origin)
    return value


def _check_size(value: Any, origin: str) -> None:
    """YAML's aliases let a few lines stand for an endless tree."""
    pending = [value]
    for _ in range(MAX_VALUES):
        if not pending:
            return
        item = pending.pop()
        if isinstance(item, dict):
            pending.extend(item.values())
        elif isinstance(item, list):
            pending.extend(item)
    raise UsageError(f"{origin} holds more than the limit of {MAX_VALUES:,} values")


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Tree:
    """Return `base` with `changes` laid over it. Sections are merged, and any other value is replaced."""
    merged = dict(base)
    for key, value in changes.items():
        if isinstance(merged.get(key), Mapping) and isinstance(value, Mapping):
            value = merge(merged[key], value)
        merged[key] = value
    return merged


def nest(dotted_key: str, value: Any) -> Tree:
    """Turn `("a.b", 1)` into `{"a": {"b": 1}}`."""
    for key in reversed(dotted_key.split(".")):
        value = {key: value}
    return value


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Tree:
    """Turn `{"a": {"b": 1}}` into `{"a.b": 1}`."""
    flat = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return the dotted keys whose values differ, each with its old and its new value."""
    before = flatten(old)
    after = flatten(new)
    keys = sorted(before.keys() | after.keys())
    return {key: (before.get(key), after.get(key)) for key in keys if before.get(key) != after.get(key)}
