"""What a user can ask for, as flags or as keyword arguments. The command line is made from this class."""

from __future__ import annotations

import dataclasses
import numbers
import os
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_examples.config.settings import RunSettings, RuntimeSettings, Timeouts
from tf_examples.errors import UsageError, suggest
from tf_examples.files import default_cache_dir

DEVICES = ("auto", "cpu", "gpu", "xpu", "hpu")
STRATEGIES = ("auto", "single", "mirrored", "multi_worker", "horovod")

_LONGEST_TIMEOUT = 30 * 24 * 3600
# These flags must be above 0, and at most this.
_LIMITS = {
    "num_devices": 64,
    "per_device_batch_size": 2**26,
    "world_size": 65_536,
    "connect_timeout": _LONGEST_TIMEOUT,
    "compile_timeout": _LONGEST_TIMEOUT,
    "step_timeout": _LONGEST_TIMEOUT,
}
_ALTERNATIVES = (("batch_size", "per_device_batch_size"), ("epochs", "steps"))


def _option(default: Any, text: str, *, choices: Sequence[str] = (), recipe_key: str | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"help": text, "choices": choices, "recipe_key": recipe_key})


@dataclass(frozen=True)
class Options:
    """One field for each flag. Those with a `recipe_key` are a short way to set that field of the recipe.

    The engine never sees this class. It gets a `Recipe`, a `RuntimeSettings` and a `RunSettings`, made from it.
    """

    model: str | None = _option(None, "A family, a preset such as resnet50, or module:function of your own.")
    recipe: str | None = _option(None, "reference (the default), quick, tiny, another name, or a YAML file.")
    task: str | None = _option(None, "What to learn, where the family has several tasks; or file.py:Class.")
    weights: str | None = _option(None, "Start from these weights.", recipe_key="model.weights")
    set: Sequence[str] | Mapping[str, Any] = _option((), "key=value for any recipe field. Repeatable.")
    plugin: Sequence[str] = _option((), "A Python file or module that registers components of your own. Repeatable.")

    data_dir: str | None = _option(None, "Data files; the format is detected.", recipe_key="data.dir")
    dataset: str | None = _option(None, "digits, synthetic or a TensorFlow Datasets name.", recipe_key="data.dataset")
    train_data: str | None = _option(None, "Path or glob of the training split.", recipe_key="data.train")
    eval_data: str | None = _option(None, "Path or glob of the evaluation split.", recipe_key="data.eval")
    labels: str | None = _option(None, "A file that maps class names to indices.", recipe_key="data.labels")
    image_dir: str | None = _option(None, "For segmentation: the folder of the images.", recipe_key="data.image_dir")
    mask_dir: str | None = _option(None, "For segmentation: the folder of their masks.", recipe_key="data.mask_dir")
    model_dir: str | None = _option(None, "The run folder. Default: a new runs/<model>-<time>.")
    cache_dir: str | None = _option(None, "Where indexes are kept. Default: ~/.cache/tf-examples.")
    checkpoint: str | None = _option(None, "Read this checkpoint of the run: best, last, or a step number.")

    device: str = _option("auto", "The kind of device.", choices=DEVICES)
    strategy: str = _option("auto", "How replicas share the work.", choices=STRATEGIES)
    num_devices: int | None = _option(None, "Devices in this process, for the mirrored strategy.")
    dtype: str | None = _option(None, "Precision.", choices=("fp32", "bf16", "fp16"), recipe_key="dtype")
    jit: str = _option("auto", "Compile with XLA.", choices=("auto", "on", "off"))
    deterministic: bool = _option(False, "Make results repeat bit for bit.")

    batch_size: int | None = _option(None, "Examples per optimizer step, over all replicas.", recipe_key="batch_size")
    per_device_batch_size: int | None = _option(None, "Examples per optimizer step on each replica.")
    accumulation_steps: str | int | None = _option(
        None, "Split each step this many ways; `auto` fits memory.", recipe_key="accumulation_steps"
    )
    epochs: float | None = _option(None, "Length of the job in epochs.", recipe_key="epochs")
    steps: int | None = _option(None, "Length of the job in optimizer steps.", recipe_key="steps")
    learning_rate: float | None = _option(None, "The peak rate, used as given.", recipe_key="optimizer.learning_rate")
    seed: int | None = _option(None, "Fixes initial weights, example order and augmentation.", recipe_key="seed")
    checkpoint_steps: int | None = _option(None, "Steps between checkpoints.", recipe_key="checkpoint_steps")
    sync_batch_norm: bool | None = _option(None, "Batch norm over all replicas.", recipe_key="sync_batch_norm")
    shard_optimizer: bool | None = _option(
        None, "Each replica keeps 1/N of the optimizer's state.", recipe_key="shard_optimizer"
    )
    loggers: str | Sequence[str] | None = _option(
        None, "Any of tensorboard (the default), wandb and mlflow, with commas between.", recipe_key="loggers"
    )
    dry_run: bool = _option(False, "Print the resolved recipe and the size of the job, and train nothing.")
    profile_steps: str | None = _option(None, "FIRST,LAST: trace these steps for TensorBoard's profiler.")

    world_size: int | None = _option(None, "Fail at once unless the job has this many processes.")
    connect_timeout: float = _option(300.0, "Seconds to wait for all ranks to arrive.")
    compile_timeout: float = _option(1800.0, "Seconds a rank may spend on a step that compiles, or on a save.")
    step_timeout: float = _option(300.0, "Seconds a rank may spend on any other step.")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _normalized(field, getattr(self, field.name)))
        values = vars(self)
        for name, limit in _LIMITS.items():
            if values[name] is not None and not (isinstance(values[name], numbers.Real) and 0 < values[name] <= limit):
                raise UsageError(f"--{name} must be above 0 and at most {limit:,}, not {values[name]!r}")
        for first, second in _ALTERNATIVES:
            if values[first] is not None and values[second] is not None:
                raise UsageError(f"give --{first} or --{second}, not both")
        self._profile_range()

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Options:
        """Like the constructor, but an unknown name gets a message with the nearest known one."""
        known = [field.name for field in dataclasses.fields(cls)]
        for name in keywords:
            if name not in known:
                raise UsageError(f"unknown option {name}; {suggest(name, known)}")
        return cls(**keywords)

    def recipe_values(self) -> dict[str, Any]:
        """Return the recipe fields that these options set, under their dotted keys."""
        values = {key: vars(self)[flag] for key, flag in FLAG_OF_RECIPE_KEY.items()}
        if self._fits_memory():
            values["accumulation_steps"] = 1  # the engine's plan has the real number
        if isinstance(self.loggers, str):
            values["loggers"] = [name.strip() for name in self.loggers.split(",")]
        return {key: value for key, value in values.items() if value is not None}

    def runtime_settings(self) -> RuntimeSettings:
        """Return the options that say where and how the job runs."""
        return RuntimeSettings(
            device=self.device,
            strategy=self.strategy,
            num_devices=self.num_devices,
            world_size=self.world_size,
            jit=self.jit,
            deterministic=self.deterministic,
            cache_dir=Path(self.cache_dir).expanduser().absolute() if self.cache_dir else default_cache_dir(),
            timeouts=Timeouts(self.connect_timeout, self.compile_timeout, self.step_timeout),
        )

    def run_settings(self) -> RunSettings:
        """Return the options that concern this one run and are no part of its recipe."""
        return RunSettings(
            model_dir=Path(self.model_dir).expanduser() if self.model_dir else None,
            checkpoint=None if self.checkpoint is None else str(self.checkpoint),
            per_device_batch_size=self.per_device_batch_size,
            fit_memory=self._fits_memory(),
            profile_steps=self._profile_range(),
            plugins=tuple(self.plugin),
        )

    def _fits_memory(self) -> bool:
        return str(self.accumulation_steps).lower() == "auto"

    def _profile_range(self) -> range | None:
        if self.profile_steps is None:
            return None
        first, _, last = str(self.profile_steps).strip("()[]").partition(",")
        are_numbers = first.strip().isdecimal() and last.strip().isdecimal()
        if not (are_numbers and 1 <= int(first) <= int(last)):
            raise UsageError(f"--profile_steps={self.profile_steps} should be FIRST,LAST, such as 10,12")
        return range(int(first), int(last) + 1)


FLAG_OF_RECIPE_KEY = {
    field.metadata["recipe_key"]: field.name for field in dataclasses.fields(Options) if field.metadata["recipe_key"]
}
REPEATABLE_FLAGS = ("set", "plugin")


def _normalized(field: dataclasses.Field[Any], value: Any) -> Any:
    """Paths become text, and a choice becomes lower case."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if value == "":
        raise UsageError(f"--{field.name} is empty")
    if field.name == "plugin":
        plugins = [value] if isinstance(value, str) else value or ()
        return tuple(os.fspath(plugin) for plugin in plugins)
    choices = field.metadata["choices"]
    if value is not None and choices:
        value = str(value).lower()
        if value not in choices:
            raise UsageError(f"--{field.name}={value} is not one of {', '.join(choices)}")
    return value


def value_type(name: str) -> type:
    """Return the type of an option when it is given, such as `int` for `int | None`."""
    hint = typing.get_type_hints(Options)[name]
    alternatives = typing.get_args(hint)
    return alternatives[0] if alternatives else hint
