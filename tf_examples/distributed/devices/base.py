"""What the engine needs from a kind of device, and the import of TensorFlow that every kind shares."""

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
from tf_examples.distributed.devices.cards import claim_cards
from tf_examples.distributed.devices.deferred_imports import optional_imports_deferred
from tf_examples.distributed.world import World
from tf_examples.errors import UsageError

KERAS_POLICIES = {"fp32": "float32", "bf16": "mixed_bfloat16", "fp16": "mixed_float16"}

_LOG_LEVEL_VARIABLE = "TF_CPP_MIN_LOG_LEVEL"
_LOG_EVERYTHING = "0"
_LOG_FATAL_ERRORS = "3"

# The variables that earlier runs in this process have set, as opposed to those that the user set.
_exported: dict[str, str] = {}


@dataclass(frozen=True)
class Request:
    """What a run asks of its device.

    Attributes:
        world: This process's place in the job.
        strategy: The strategy's name, as `choose_strategy` returns it.
        dtype: "fp32", "bf16" or "fp16".
        num_devices: How many devices this process should use, or None to leave that to the strategy.
        cache_dir: Where a device may keep compiled graphs.
        deterministic: Whether exact results matter more than speed.
        has_float32_parts: Whether the model needs the layers that it keeps in float32 to stay so.
    """

    world: World
    strategy: str
    dtype: str
    num_devices: int | None
    cache_dir: Path
    deterministic: bool = False
    has_float32_parts: bool = False


class Device(abc.ABC):
    """A kind of device. `start` calls `problem`, `environment`, `load_plugin` and `claim`, in that order.

    The defaults suit accelerator cards that TensorFlow lists under the upper-case `name`.
    """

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
        """Returns "why this device cannot be used; the fix", or None. This must not import TensorFlow."""

    def is_usable(self) -> bool:
        """Whether `--device=auto` should take this device."""
        return self.problem() is None and not self._is_hidden()

    def start(self, request: Request) -> list[str]:
        """Sets the environment, imports TensorFlow and claims this process's devices.

        It may be called again, and after other TensorFlow work. TensorFlow fixes its devices at its first operation, so
        from then on this chooses among the devices that there are.

        Args:
            request: What the run needs.

        Returns:
            The TensorFlow names of the devices to train on, such as `["/CPU:0"]`.

        Raises:
            UsageError: The device is absent, or TensorFlow has already started without what the run needs.
        """
        problem = self.problem()
        if problem:
            raise UsageError(f"--device={self.name}: {problem}")
        self.check_dtype(request.dtype)
        for name, value in self.environment(request).items():
            if name not in os.environ:
                os.environ[name] = value
                _exported[name] = value
        with quiet_start():
            tf = import_tensorflow()
            self.load_plugin()
            return self.claim(tf, request)

    def check_dtype(self, dtype: str) -> None:
        """Refuses a precision that this kind of device does not have."""
        if dtype not in self.dtypes:
            raise UsageError(f"--dtype={dtype} does not run on {self.name}; use {' or '.join(self.dtypes)}")

    def environment(self, request: Request) -> dict[str, str]:
        """Returns the variables to set before TensorFlow is imported. The user's own values win."""
        return {}

    def load_plugin(self) -> None:  # noqa: B027
        """Runs after TensorFlow is imported and before it lists devices. Most devices have nothing to load."""

    def claim(self, tf: Any, request: Request) -> list[str]:
        """Takes one card for this rank, or several for the mirrored strategy. Returns their TensorFlow names."""
        count = request.num_devices
        if count is None and request.strategy != "mirrored":
            count = 1
        return claim_cards(tf, self.name, self.visible_cards(), request.world, count)

    def visible_cards(self) -> list[str]:
        """Returns the cards that `visibility_variable` names. Empty if it is not set."""
        cards = os.environ.get(self.visibility_variable, "").split(",")
        return [card.strip() for card in cards if card.strip()]

    def keras_policy(self, dtype: str) -> str:
        """Returns the name of the Keras dtype policy that gives `dtype` on this device."""
        return KERAS_POLICIES[dtype]

    def multi_worker_strategy(self, tf: Any) -> Any:
        """Returns the `tf.distribute` strategy that joins this kind of device over the network."""
        return tf.distribute.MultiWorkerMirroredStrategy()

    def notes(self, request: Request) -> list[str]:
        """Returns warnings to show at the start of the run."""
        return []

    def _is_hidden(self) -> bool:
        """Whether the user, or an earlier run on the CPU, has hidden these cards from TensorFlow."""
        if "tensorflow" not in sys.modules:
            return False
        config = import_tensorflow().config
        kind = self.name.upper()
        return bool(config.list_physical_devices(kind)) and not config.get_visible_devices(kind)


def exported_earlier(name: str) -> str | None:
    """Returns the value that an earlier run in this process gave a variable, if it still has it."""
    value = _exported.get(name)
    return value if os.environ.get(name) == value else None


def installed_version(package: str) -> str | None:
    """Returns the version of an installed package without importing it, or None if it is not installed."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


@contextlib.contextmanager
def quiet_start() -> Iterator[None]:
    """Hides the notices that TensorFlow prints before it reads its log level. TF_CPP_MIN_LOG_LEVEL=0 shows them."""
    if os.environ.setdefault(_LOG_LEVEL_VARIABLE, _LOG_FATAL_ERRORS) == _LOG_EVERYTHING:
        yield
    else:
        with held_back_stderr():
            yield


def import_tensorflow() -> Any:
    """Imports TensorFlow, with Keras 3 on top of it, and explains a set-up in which that cannot work.

    Returns:
        The `tensorflow` module.

    Example:
        with quiet_start():
            tf = import_tensorflow()
    """
    if os.environ.get("TF_USE_LEGACY_KERAS", "").lower() in ("1", "true"):
        raise UsageError("TF_USE_LEGACY_KERAS selects Keras 2, and tf-examples needs Keras 3: unset it")
    backend = os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    if backend != "tensorflow":
        raise UsageError(f"KERAS_BACKEND={backend}, but training needs tensorflow: unset it")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")

    is_first_import = "tensorflow" not in sys.modules
    try:
        with contextlib.ExitStack() as speeding_up:
            if is_first_import:
                speeding_up.enter_context(_hidden_from_garbage_collector())
                speeding_up.enter_context(optional_imports_deferred())
            import keras
            import tensorflow as tf
    except Exception as error:  # A plug-in that lacks its libraries raises TensorFlow's own NotFoundError.
        raise UsageError(f"TensorFlow does not import ({error}); `tf-examples doctor` says how to fix it") from error

    keras_major_version = int(keras.__version__.split(".")[0])
    if keras_major_version < 3:
        raise UsageError(f"Keras {keras.__version__} is installed, and tf-examples needs Keras 3; see launch/env.sh")
    if keras.backend.backend() != "tensorflow":
        raise UsageError(f"Keras already runs on {keras.backend.backend()}, but training needs tensorflow")
    if is_first_import and os.environ.get(_LOG_LEVEL_VARIABLE) != _LOG_EVERYTHING:
        tf.get_logger().setLevel("ERROR")
    return tf


@contextlib.contextmanager
def _hidden_from_garbage_collector() -> Iterator[None]:
    """For objects that live as long as the process. The collector would walk TensorFlow's modules again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()
