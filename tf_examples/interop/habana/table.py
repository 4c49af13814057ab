"""The kinds of entry in the table of Habana's scripts.

An old flag translates to *settings*. Their keys are our flags (`model_dir`), recipe fields (`data.fold`), `command`
for another command than `train`, or `$NAME` for a variable of the environment. A value of None sets nothing.
`translation.py` reads a few more: `then_predict`, `text_file`, `timed_steps` and `untimed_steps`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tf_examples.cli.flags import FlagValues
from tf_examples.errors import UsageError
from tf_examples.interop.flags import Flag

Settings = dict[str, Any]


@dataclass
class Line:
    """A parsed command line.

    Attributes:
        flags: Its flags, with the script's defaults.
        ranks: The number of processes that run it.
        without_effect: The flags that do nothing, each with the end of the sentence "--flag has no effect: ...".
    """

    flags: FlagValues
    ranks: int
    without_effect: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OldFlag:
    """A flag of a script.

    Attributes:
        flag: Its name, type and default there. Its help says what takes its place here.
        translate: Returns the settings for a value that is not None.
    """

    flag: Flag
    translate: Callable[[Any, Line], Settings]


@dataclass(frozen=True)
class Script:
    """One model's entry in the table.

    Attributes:
        files: The names of its scripts.
        settings: What holds whatever the flags are.
        flags: Its flags. Where two set the same thing, a given one comes before a default, and else the later one.
        finish: Changes the settings where they depend on several flags at once.
    """

    files: str
    settings: Settings
    flags: Sequence[OldFlag]
    finish: Callable[[Settings, Line], None] | None = None


def to(names: str, kind: type, default: Any, key: str, convert: Callable[[Any, Line], Any] | None = None) -> OldFlag:
    """Return a flag whose value becomes the setting `key`. `names` is "name", or "name short_name"."""

    def translate(value: Any, line: Line) -> Settings:
        return {key: convert(value, line) if convert else value}

    return OldFlag(_flag(names, kind, default, f"use {spelled(key)}"), translate)


def switch(names: str, on: Settings, off: Settings | None = None, default: bool = False) -> OldFlag:
    """Return a boolean flag that stands for the settings `on`, and whose negation stands for `off`."""
    advice = f"use {_all_spelled(on)}" if on else f"that is the default, and {_all_spelled(off or {})} turns it off"
    return OldFlag(_flag(names, bool, default, advice), lambda value, _: dict(on if value else off or {}))


def choice(names: str, default: str | None, choices: Mapping[str, Settings]) -> OldFlag:
    """Return a flag that takes one of `choices`, in any letter case, each of which stands for some settings."""
    name = names.split()[0]

    def translate(value: str, _: Line) -> Settings:
        for text, settings in choices.items():
            if text.lower() == value.lower():
                return dict(settings)
        raise UsageError(f"--{name}={value} cannot be translated; use one of {', '.join(choices)}")

    example = next((settings for settings in choices.values() if settings), {})
    advice = f"use, for example, {_all_spelled(example)}" if example else "it is not needed"
    return OldFlag(_flag(names, str, default, advice), translate)


def special(names: str, kind: type, default: Any, advice: str, translate: Callable[[Any, Line], Settings]) -> OldFlag:
    """Return a flag with a translation of its own."""
    return OldFlag(_flag(names, kind, default, advice), translate)


def read_later(names: str, kind: type, default: Any, advice: str) -> OldFlag:
    """Return a flag that only the script's `finish`, or another flag's translation, reads."""
    return special(names, kind, default, advice, lambda *_: {})


def no_effect(reason: str, *, values: Sequence[str] = (), switches: Sequence[str] = ()) -> list[OldFlag]:
    """Return flags that are accepted with a note. `values` take a value, and `switches` do not."""

    def without_effect(names: str, kind: type) -> OldFlag:
        def translate(_: Any, line: Line) -> Settings:
            line.without_effect[names.split()[0]] = reason
            return {}

        return OldFlag(_flag(names, kind, None, f"it has no effect: {reason}"), translate)

    return [*(without_effect(names, str) for names in values), *(without_effect(names, bool) for names in switches)]


def refused(names: str, kind: type, reason: str) -> OldFlag:
    """Return a flag that asks for something which cannot be done. Leaving it out would change the result."""

    def translate(value: Any, _: Line) -> Settings:
        if value is False:
            return {}
        raise UsageError(f"--{names.split()[0]} cannot be translated: {reason}")

    return OldFlag(_flag(names, kind, None, reason), translate)


def spelled(key: str, value: Any = "") -> str:
    """Return how a user gives a setting, such as `--dtype=bf16`, `--set data.fold` or `tf-examples evaluate`."""
    from tf_examples.config.options import Options

    if key == "command":
        return f"`tf-examples {value}`"
    assignment = key if value == "" else f"{key}={value}"
    if key.startswith("$"):
        return f"the variable {assignment[1:]}"
    return f"--{assignment}" if key in (*Options.__dataclass_fields__, "input", "output") else f"--set {assignment}"


def _all_spelled(settings: Settings) -> str:
    return " ".join(spelled(key, value) for key, value in settings.items() if value is not None)


def _flag(names: str, kind: type, default: Any, advice: str) -> Flag:
    name, _, short_name = names.partition(" ")
    return Flag(name, kind, default, advice, short_name or None)
