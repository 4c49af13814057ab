"""Turns a script's command line into ours, by the script's entry in the table."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tf_examples.cli.predict import TRAINING_ONLY
from tf_examples.config.options import Options
from tf_examples.errors import UsageError
from tf_examples.interop.flags import Flag, parse_flags
from tf_examples.interop.habana.scripts import SCRIPTS, script_for
from tf_examples.interop.habana.table import Line, Script, Settings

_ADDED_FLAGS = (
    Flag("device", str, None, "As in `train`."),
    Flag("set", list, [], "As in `train`."),
    Flag("dry_run", bool, False, "Print the native command, and do not run it."),
)
_OUR_FLAGS = (*Options.__dataclass_fields__, "input", "output")
_DATA = ("data_dir", "train_data", "eval_data", "image_dir", "mask_dir", "data.eval_image_dir", "data.eval_mask_dir")
# What a trained model is read with. The rest of a line describes its training.
_FOR_TRAINED_MODELS = (
    "model_dir",
    "device",
    "strategy",
    "dtype",
    "deterministic",
    "eval_batch_size",
    "dataset",
    *_DATA,
)
_FOR_CHECKPOINTS = ("model", "task", "weights")
_NOT_FOR_BENCHMARKS = ("model_dir", "epochs", "steps", "eval_steps", "eval_epochs", "checkpoint_steps", "input")


@dataclass(frozen=True)
class Translation:
    """What a script's command line means here.

    Attributes:
        commands: The arguments of `tf-examples`. A line that trains and then predicts gives two commands.
        environment: The variables to set for it.
        notes: A sentence for each given flag that has no effect.
        is_dry_run: Whether the commands are only to be printed.
        text_file: Where the predicted texts are wanted as plain lines, if anywhere.
    """

    commands: list[list[str]]
    environment: dict[str, str]
    notes: list[str]
    is_dry_run: bool
    text_file: str | None


def flags_of(script: Script) -> list[Flag]:
    """Return a script's flags with their help, and those that the translation adds."""
    flags = [dataclasses.replace(old.flag, help=f"In `train`, {old.flag.help}.") for old in script.flags]
    names = {flag.name for flag in flags}
    return [*flags, *(flag for flag in _ADDED_FLAGS if flag.name not in names)]


def translate(model: str, arguments: Sequence[str], ranks: int) -> Translation:
    """Return what does the same as `model`'s script does with `arguments` on `ranks` processes.

    Example:
        >>> translate("unet2d", ["--data_dir", "isbi", "--max_steps", "800"], ranks=8).commands[0][:3]
        ['train', '--model=unet2d', '--per_device_batch_size=8']
    """
    script = script_for(model)
    # A pasted line may still start with the script's name, or with SegNet's subcommand.
    while arguments and (arguments[0].endswith(".py") or arguments[0] == "train"):
        arguments = arguments[1:]
    line = Line(parse_flags(flags_of(script), arguments), ranks)
    flags = line.flags

    # The script's schedule follows neither the length of the run nor the size of the data.
    settings = {**script.settings, "as_written": True}
    for is_given in (False, True):
        for old in script.flags:
            parsed = flags[old.flag.name]
            if bool(parsed.present) == is_given and parsed.value is not None:
                settings |= _without_none(old.translate(parsed.value, line))
        if not is_given and model not in SCRIPTS:
            settings["model"] = model
    if script.finish:
        script.finish(settings, line)
    if flags.device:
        settings["device"] = flags.device.lower()

    environment = {key[1:]: settings.pop(key) for key in list(settings) if key.startswith("$")}
    text_file = settings.pop("text_file", None)
    names = [settings.pop("command", "train")]
    if settings.pop("then_predict", False):
        if "model_dir" not in settings:
            raise UsageError("a line that trains and then predicts needs the flag for its output folder")
        names.append("predict")
    changes = [f"--set={change}" for change in flags.set]
    commands = [[name, *_spell(_for_command(name, settings)), *changes] for name in names]
    notes = [f"--{name} has no effect: {reason}" for name, reason in line.without_effect.items()]
    return Translation(commands, environment, notes, flags.dry_run, text_file)


def _for_command(command: str, settings: Settings) -> Settings:
    settings = _without_none(settings)
    if "dataset" in settings:
        settings = {key: value for key, value in settings.items() if key not in _DATA}
    if "steps" in settings:
        settings.pop("epochs", None)
    if command == "benchmark":
        timed = {"steps": settings.pop("timed_steps", None), "warmup_steps": settings.pop("untimed_steps", None)}
        return {key: value for key, value in settings.items() if key not in _NOT_FOR_BENCHMARKS} | timed
    for key in ("timed_steps", "untimed_steps"):
        settings.pop(key, None)
    if command == "train":
        return {key: value for key, value in settings.items() if key not in ("input", "output")}

    kept = [*_FOR_TRAINED_MODELS, *(() if "model_dir" in settings else _FOR_CHECKPOINTS)]
    if command == "predict":
        if "input" not in settings:
            raise UsageError("the line asks for predictions, but names nothing to predict")
        kept = [*(key for key in kept if key not in (*TRAINING_ONLY, *_DATA)), "input", "output"]
    return {key: value for key, value in settings.items() if key in kept}


def _spell(settings: Settings) -> list[str]:
    given = {key: _as_text(value) for key, value in _without_none(settings).items()}
    flags = [f"--{key}={text}" for key, text in given.items() if key in (*_OUR_FLAGS, "warmup_steps")]
    return flags + [f"--set={key}={text}" for key, text in given.items() if key not in (*_OUR_FLAGS, "warmup_steps")]


def _without_none(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if value is not None}


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
