"""What the engine needs from a kind of device."""

from __future__ import annotations

import abc
import contextlib
import gc
import importlib.metadata
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from tf_examples.console import held_back_stderr
from tf_examples.distributed.devices.cards import reserve
from tf_examples.distributed.world import World
from tf_examples.errors import UsageError

KERAS_POLICIES = {"fp32": "float32", "bf16": "mixed_bfloat16", "fp16": "mixed_float16"}


@dataclass(frozen=True)
class Request:
    """What the run asks of its device."""

    world: World
    strategy: str
    dtype: str
    num_devices: int | None
    cache_dir: Path
    deterministic: bool = False


class Device(abc.ABC):
    name: ClassVar[str]
    # The strategies that work here. For several processes, `auto` takes the first that can run.
    strategies: ClassVar[tuple[str, ...]]
    dtypes: ClassVar[tuple[str, ...]] = ("fp32", "bf16", "fp16")
    jit_by_default: ClassVar[bool] = False
    supports_jit: ClassVar[bool] = True
    # The variable that narrows which cards a process sees.
    visibility_variable: ClassVar[str] = ""

    @abc.abstractmethod
    def problem(self) -> str | None:
        """Why this device cannot be used, and the fix. Found without importing TensorFlow."""

    def is_usable(self) -> bool:
        return self.problem() is None

    def start(self, request: Request) -> list[str]:
        """Set the environment, import TensorFlow, and claim devices. Returns their TensorFlow names."""
        if problem := self.problem():
            raise UsageError(f"--device={self.name}: {problem}")
        if request.dtype not in self.dtypes:
            raise UsageError(f"--dtype={request.dtype} does not run on {self.name}; use {' or '.join(self.dtypes)}")
        for name, value in self.environment(request).items():
            os.environ.setdefault(name, value)
        with quiet_start():
            tf = import_tensorflow()
            self.load_plugin()
            try:
                return self.claim(tf, request)
            except RuntimeError as error:
                raise UsageError(
                    f"TensorFlow has already started with other devices ({error}); "
                    "call tf_examples before running any TensorFlow or Keras operation"
                ) from error

    def environment(self, request: Request) -> dict[str, str]:
        """Variables that must be set before TensorFlow is imported. The user's own values win."""
        return {}

    def load_plugin(self) -> None:  # noqa: B027
        """Runs after TensorFlow is imported and before it lists devices."""

    def claim(self, tf: Any, request: Request) -> list[str]:
        """One card for each local rank, or several for the mirrored strategy."""
        kind = self.name.upper()
        cards = tf.config.list_physical_devices(kind)
        world = request.world
        if not cards:
            raise UsageError(f"--device={self.name}: TensorFlow sees no {kind}; `tf-examples doctor` says why")
        mirrored = request.strategy == "mirrored"
        own = request.num_devices or (len(cards) if mirrored else 1)
        # Slurm may have given each task a card of its own.
        place = (0, 1) if len(cards) == 1 and world.launcher == "slurm" else (world.local_rank, world.local_size)
        if own * place[1] > len(cards):
            raise UsageError(f"this host needs {own * place[1]} {kind} devices, and has {len(cards)}")
        names = self.visible_cards()
        names = names if len(names) == len(cards) else [str(number) for number in range(len(cards))]
        chosen = [cards[position] for position in reserve(self.name, names, *place, count=own)]
        tf.config.set_visible_devices(chosen, kind)
        for card in chosen:
            tf.config.experimental.set_memory_growth(card, True)
        return [f"/{kind}:{index}" for index in range(len(chosen))]

    def visible_cards(self) -> list[str]:
        return [card.strip() for card in os.environ.get(self.visibility_variable, "").split(",") if card.strip()]

    def keras_policy(self, dtype: str) -> str:
        return KERAS_POLICIES[dtype]

    def multi_worker_strategy(self, tf: Any) -> Any:
        return tf.distribute.MultiWorkerMirroredStrategy()

    def notes(self, request: Request) -> list[str]:
        """Warnings for the run's plan."""
        return []


def installed_version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


@contextlib.contextmanager
def quiet_start() -> Iterator[None]:
    """TensorFlow prints some notices before it reads its log level. TF_CPP_MIN_LOG_LEVEL=0 shows them."""
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        yield
    else:
        with held_back_stderr():
            yield


@contextlib.contextmanager
def _long_lived() -> Iterator[None]:
    """Hides what is made inside from the garbage collector, which would walk TensorFlow's modules again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_on:
            gc.enable()


def import_tensorflow() -> Any:
    if os.environ.get("TF_USE_LEGACY_KERAS", "").lower() in ("1", "true"):
        raise UsageError("TF_USE_LEGACY_KERAS selects Keras 2, and tf-examples needs Keras 3: unset it")
    if os.environ.setdefault("KERAS_BACKEND", "tensorflow") != "tensorflow":
        raise UsageError(f"KERAS_BACKEND={os.environ['KERAS_BACKEND']}, but training needs tensorflow: unset it")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    first_import = "tensorflow" not in sys.modules
    try:
        with _long_lived() if first_import else contextlib.nullcontext():
            import keras
            import tensorflow as tf
    except Exception as error:  # a plug-in that lacks its libraries raises TensorFlow's own NotFoundError
        raise UsageError(f"TensorFlow does not import ({error}); `tf-examples doctor` says how to fix it") from error
    if int(keras.__version__.split(".")[0]) < 3:
        raise UsageError(f"Keras {keras.__version__} is installed, and tf-examples needs Keras 3; see launch/env.sh")
    if keras.backend.backend() != "tensorflow":
        raise UsageError(f"Keras already runs on {keras.backend.backend()}, but training needs tensorflow")
    if first_import and os.environ["TF_CPP_MIN_LOG_LEVEL"] != "0":
        tf.get_logger().setLevel("ERROR")
    return tf
