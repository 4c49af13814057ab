"""The search space: which recipe fields are swept, and over which values."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from tf_examples.config.options import FLAG_OF_RECIPE_KEY
from tf_examples.config.resolve import assignments
from tf_examples.config.section import LARGEST_NUMBER
from tf_examples.config.trees import parse_yaml
from tf_examples.errors import UsageError, suggest
from tf_examples.files import read_text

MAX_FIELDS = 100
MAX_CHOICES = 1000

_KEY_OF_FLAG = {flag: key for key, flag in FLAG_OF_RECIPE_KEY.items()}
_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_RANGE = re.compile(rf"({_NUMBER})\s*\.\.\s*({_NUMBER})(?:\s*:\s*(log|{_NUMBER}))?")
# YAML 1.1 reads 1e-4 as text, which nobody who writes it means.
_WITH_EXPONENT = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)[eE][-+]?\d+")
_RANGE_KEYS = ("low", "high", "log", "step")
_FORMS = "write a,b,c or LOW..HIGH or LOW..HIGH:log or LOW..HIGH:STEP"


@dataclass(frozen=True)
class Choices:
    """A field that takes one of some values, which may be of any kind."""

    values: list[Any]

    @property
    def size(self) -> int:
        """The number of values."""
        return len(self.values)

    def value_at(self, index: int) -> Any:
        """Return one of the values, counted from 0."""
        return self.values[index]

    def landmarks(self) -> list[Any]:
        """Return the values that are checked against the recipe before the search starts."""
        return self.values

    def __str__(self) -> str:
        return json.dumps(self.values, ensure_ascii=False)


@dataclass(frozen=True)
class Range:
    """A field that takes a number from `low` to `high`, both included. It is whole if `low` is an `int`."""

    low: float
    high: float
    log: bool = False
    step: float | None = None

    @property
    def is_whole(self) -> bool:
        """Whether only whole numbers are drawn."""
        return isinstance(self.low, int)

    @property
    def size(self) -> int | None:
        """The number of values, or None if there is no end to them."""
        if self.step is None and not self.is_whole:
            return None
        return round((self.high - self.low) / (self.step or 1)) + 1

    def value_at(self, index: int) -> float:
        """Return one of the values of a range that has a `size`, counted from 0."""
        return min(self.high, self.low + index * (self.step or 1))

    def landmarks(self) -> list[Any]:
        """Return the values that are checked against the recipe before the search starts."""
        return [self.low, self.high]

    def __str__(self) -> str:
        spacing = "log" if self.log else self.step
        return f"{self.low}..{self.high}" + (f":{spacing}" if spacing else "")


# From each swept recipe key to its values.
Space = dict[str, Choices | Range]


def read_space(search: Sequence[str] | Mapping[str, Any], file: str | None = None) -> Space:
    """Return the space that `--search` and `--space` describe. The keys are not yet checked against a recipe.

    Args:
        search: `KEY=VALUES` texts, or a dictionary in the form of the file.
        file: The path of a YAML file.

    Example:
        >>> read_space(["learning_rate=1e-4..1e-1:log", "batch_size=16,32"])
        {'batch_size': Choices([16, 32]), 'optimizer.learning_rate': Range(0.0001, 0.1, log=True)}
    """
    entries = list(_entries_of_file(file)) if file else []
    entries += _entries_of_tree(search, "--search ") if isinstance(search, Mapping) else _entries_of_flags(search)
    if not entries:
        raise UsageError("there is nothing to search; give --space=FILE, or --search learning_rate=1e-4..1e-1:log")
    if len(entries) > MAX_FIELDS:
        raise UsageError(f"the search has {len(entries):,} fields, which is over the limit of {MAX_FIELDS}")
    space: Space = {}
    for name, values, origin in entries:
        key = _KEY_OF_FLAG.get(name, name)
        for other in space:
            if keys_overlap(key, other):
                raise UsageError(f"{origin}: {other} is swept already")
        space[key] = _parse_values(values, origin)
    # Sorted, so that the order of the flags does not change the search.
    return dict(sorted(space.items()))


def keys_overlap(first: str, second: str) -> bool:
    """Return whether two dotted keys are the same, or one lies inside the other."""
    return f"{first}.".startswith(f"{second}.") or f"{second}.".startswith(f"{first}.")


def grid_size(space: Space) -> int:
    """Return the number of combinations in a space, and refuse one that has no end to them."""
    size = 1
    for key, values in space.items():
        if values.size is None:
            raise UsageError(f"--sampler=grid needs a list or a range with a step, and {key} is {values}")
        size *= values.size
    return size


def grid_point(space: Space, number: int) -> dict[str, Any]:
    """Return the combination of this number, counted from 0. The last key changes fastest."""
    point = {}
    for key, values in reversed(space.items()):
        number, index = divmod(number, values.size or 1)
        point[key] = values.value_at(index)
    return point


def as_assignment(key: str, value: Any) -> str:
    """Return the `key=value` that `--set` reads as exactly this value."""
    plain = f"{key}={value if isinstance(value, str) else json.dumps(value)}"
    is_simple = not isinstance(value, list | tuple | Mapping) and not str(value).startswith(("[", "{", '"', "'"))
    if is_simple and dict(assignments([plain]))[key] == value:
        return plain
    style = '"' if isinstance(value, str) else None
    # PyYAML reads this line break back as a space, unless it was written as an escape.
    as_typed = "\x85" not in json.dumps(value, ensure_ascii=False, default=str)
    text = yaml.safe_dump(value, default_flow_style=True, default_style=style, width=math.inf, allow_unicode=as_typed)
    return f"{key}={text.strip()}"


def describe_point(point: Mapping[str, Any]) -> str:
    """Return a trial's settings on one line."""
    return " ".join(as_assignment(key, value) for key, value in point.items())


def _entries_of_flags(texts: Sequence[str]) -> Iterator[tuple[str, Any, str]]:
    for text in texts:
        key, equals_sign, values = text.partition("=")
        if not equals_sign or not key.strip():
            raise UsageError(f"--search {text}: expected KEY=VALUES, such as batch_size=16,32,64")
        yield key.strip(), values, f"--search {key.strip()}"


def _entries_of_file(file: str) -> Iterator[tuple[str, Any, str]]:
    tree = parse_yaml(read_text(Path(file).expanduser()), file)
    if not isinstance(tree, dict) or not tree:
        raise UsageError(f"{file} should hold `KEY: VALUES` lines, such as `batch_size: [16, 32, 64]`")
    return _entries_of_tree(tree, f"{file}: ")


def _entries_of_tree(tree: Mapping[str, Any], origin: str, prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    """Sections may be nested as in a recipe file. A range is told from a section by its `low` or `high`."""
    for name, values in tree.items():
        key = f"{prefix}{name}"
        if values and isinstance(values, Mapping) and not {"low", "high"} & values.keys():
            yield from _entries_of_tree(values, origin, f"{key}.")
        else:
            yield key, values, origin + key


def _parse_values(values: Any, origin: str) -> Choices | Range:
    values = _parse_text(values.strip(), origin) if isinstance(values, str) else _with_numbers(values)
    if isinstance(values, Mapping):
        return _checked_range(values, origin)
    if not isinstance(values, list) or len(values) < 2:
        raise UsageError(f"{origin} needs a list of two or more values, or a range with low and high; {_FORMS}")
    if len(values) > MAX_CHOICES:
        raise UsageError(f"{origin} has {len(values):,} values, which is over the limit of {MAX_CHOICES:,}")
    try:
        texts = [json.dumps(value, allow_nan=False, sort_keys=True) for value in values]
    except (TypeError, ValueError):
        raise UsageError(f"{origin}: a value must be a finite number, a text, a list or a section") from None
    if len(set(texts)) < len(texts):
        raise UsageError(f"{origin} has {max(texts, key=texts.count)} twice")
    return Choices([json.loads(text) for text in texts])


def _parse_text(text: str, origin: str) -> Any:
    """Turn the short forms into those of a file: a list, or a dictionary with `low` and `high`."""
    if text.startswith(("[", "{")):
        return _with_numbers(parse_yaml(text, origin))
    if match := _RANGE.fullmatch(text):
        low, high, spacing = (_as_set_reads(word) if word else None for word in match.groups())
        return {"low": low, "high": high, "log": spacing == "log", "step": None if spacing == "log" else spacing}
    words = [word.strip() for word in text.split(",")]
    if not all(words) or re.search(r"\d\s*\.\.\s*[-+.\d]", text):
        raise UsageError(f"{origin}: cannot read {text!r}; {_FORMS}")
    return [_as_set_reads(word) for word in words]


def _as_set_reads(word: str) -> Any:
    return dict(assignments([f"value={word}"]))["value"]


def _with_numbers(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_with_numbers(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _with_numbers(item) for key, item in value.items()}
    return float(value) if isinstance(value, str) and _WITH_EXPONENT.fullmatch(value) else value


def _checked_range(fields: Mapping[str, Any], origin: str) -> Range:
    for name in fields:
        if name not in _RANGE_KEYS:
            raise UsageError(f"{origin}: a range has no {name}; {suggest(str(name), _RANGE_KEYS)}")
    numbers: dict[str, Any] = {"low": fields.get("low"), "high": fields.get("high")}
    if fields.get("step") is not None:
        numbers["step"] = fields["step"]
    for name, number in numbers.items():
        if type(number) not in (int, float) or not abs(number) <= LARGEST_NUMBER:
            raise UsageError(f"{origin}: {name} must be a number of at most {LARGEST_NUMBER:.0e}, not {number!r}")
    if any(isinstance(number, float) for number in numbers.values()):
        numbers = {name: float(number) for name, number in numbers.items()}
    found = Range(**numbers, log=fields.get("log", False))
    problem = _problem_of(found)
    if problem:
        raise UsageError(f"{origin}: {problem}")
    return found


def _problem_of(values: Range) -> str | None:
    if not isinstance(values.log, bool):
        return f"log must be true or false, not {values.log!r}"
    if values.low >= values.high:
        return f"the low end, {values.low}, must be below the high end, {values.high}"
    if values.log and values.low <= 0:
        return "a logarithmic range must lie above 0"
    if values.is_whole and (values.low, values.high) == (0, 1):
        return "0..1 would draw whole numbers only; write 0.0..1.0 for fractions, or the list 0,1"
    if values.step is None:
        return None
    if values.log:
        return "a range has either log or a step, not both"
    steps = (values.high - values.low) / values.step if values.step > 0 else math.nan
    if not (steps <= LARGEST_NUMBER and math.isclose(steps, round(steps))):
        return f"steps of {values.step} do not lead from {values.low} to {values.high}"
    return None
