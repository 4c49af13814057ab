"""What a user can ask for, as flags or as keyword arguments. The command line is made from this class."""

from __future__ import annotations

import dataclasses
import os
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tf_examples.errors import UsageError, suggest

DEVICES = ("auto", "cpu", "gpu", "xpu", "hpu")
STRATEGIES = ("auto", "single", "mirrored", "multi_worker", "horovod")


def _option(default: Any, text: str, *, choices: Sequence[str] = (), recipe_key: str | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"help": text, "choices": choices, "recipe_key": recipe_key})


@dataclass(frozen=True)
class Options:
    """An option with a `recipe_key` is a short way to set that field of the recipe."""

    model: str | None = _option(None, "A family, a preset such as resnet50, or module:function of your own.")
    recipe: str | None = _option(None, "reference (the default), quick, tiny, another name, or a YAML file.")
    task: str | None = _option(None, "What to learn, where the family has several tasks.")
    weights: str | None = _option(None, "Start from these weights.", recipe_key="model.weights")
    set: Sequence[str] | Mapping[str, Any] = _option((), "key=value for any recipe field. Repeatable.")

    data_dir: str | None = _option(None, "Data files; the format is detected.", recipe_key="data.dir")
    dataset: str | None = _option(None, "digits, synthetic or a TensorFlow Datasets name.", recipe_key="data.dataset")
    train_data: str | None = _option(None, "Path or glob of the training split.", recipe_key="data.train")
    eval_data: str | None = _option(None, "Path or glob of the evaluation split.", recipe_key="data.eval")
    labels: str | None = _option(None, "A file that maps class names to indices.", recipe_key="data.labels")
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
    profile_steps: str | None = _option(None, "FIRST,LAST: trace these steps for TensorBoard's profiler.")

    world_size: int | None = _option(None, "Fail at once unless the job has this many processes.")
    connect_timeout: float = _option(300.0, "Seconds to wait for all ranks to arrive.")
    compile_timeout: float = _option(1800.0, "Seconds a rank may spend on a step that compiles, or on a save.")
    step_timeout: float = _option(300.0, "Seconds a rank may spend on any other step.")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, os.PathLike):
                value = os.fspath(value)
            if value is not None and (choices := field.metadata["choices"]):
                value = str(value).lower()
                if value not in choices:
                    raise UsageError(f"--{field.name}={value} is not one of {', '.join(choices)}")
            if value == "":
                raise UsageError(f"--{field.name} is empty")
            object.__setattr__(self, field.name, value)
        timeouts = ("connect_timeout", "compile_timeout", "step_timeout")
        for name in ("num_devices", "per_device_batch_size", "world_size", *timeouts):
            if getattr(self, name) is not None and not getattr(self, name) > 0:
                raise UsageError(f"--{name} must be above 0, not {getattr(self, name)}")
        for first, second in (("batch_size", "per_device_batch_size"), ("epochs", "steps")):
            if getattr(self, first) is not None and getattr(self, second) is not None:
                raise UsageError(f"give --{first} or --{second}, not both")
        self.profile_range()

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Options:
        known = [field.name for field in dataclasses.fields(cls)]
        for name in keywords:
            if name not in known:
                raise UsageError(f"unknown option {name}; {suggest(name, known)}")
        return cls(**keywords)

    @property
    def fits_memory(self) -> bool:
        return str(self.accumulation_steps).lower() == "auto"

    def profile_range(self) -> tuple[int, int] | None:
        if self.profile_steps is None:
            return None
        first, _, last = self.profile_steps.partition(",")
        if not (first.strip().isdecimal() and last.strip().isdecimal() and 1 <= int(first) <= int(last)):
            raise UsageError(f"--profile_steps={self.profile_steps} should be FIRST,LAST, such as 10,12")
        return int(first), int(last)


def value_type(name: str) -> type:
    """The type of an option when it is given: `int` for `int | None`."""
    hint = typing.get_type_hints(Options)[name]
    return (typing.get_args(hint) or (hint,))[0]
