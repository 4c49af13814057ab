"""Starts the device and the strategy, and keeps the ranks in step outside the training step."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tf_examples import console
from tf_examples.config.recipe import Recipe
from tf_examples.config.settings import RuntimeSettings, Timeouts
from tf_examples.config.trees import differences
from tf_examples.distributed.devices import Device, choose_device
from tf_examples.distributed.devices.base import Request, import_tensorflow, quiet_start
from tf_examples.distributed.strategies import choose_strategy
from tf_examples.distributed.strategies.connect import connect
from tf_examples.distributed.world import World, discover
from tf_examples.engine.watchdog import Watchdog
from tf_examples.errors import Diverged, Failure, RunError, UsageError, listing

if TYPE_CHECKING:
    from tf_examples.distributed.strategies.base import Strategy

T = TypeVar("T")

# Another rank may take this many times as long over the same work.
_SLOWEST_PEER = 10
# The kinds of failure that ranks tell each other of, the most particular first.
_FAILURE_KINDS: dict[str, type[Failure]] = {"usage": UsageError, "diverged": Diverged, "run": RunError}

# A process can join a job only once, so a second `train` in one script gets the same strategy.
_strategies: dict[tuple[str, tuple[str, ...]], Strategy] = {}


@dataclass(frozen=True)
class Runtime:
    """A started job: this process's device, and its connection to the other ranks."""

    device: Device
    strategy: Strategy
    watchdog: Watchdog
    timeouts: Timeouts
    jit: bool
    jit_was_asked_for: bool
    deterministic: bool
    cache_dir: Path

    def expect(self, activity: str, *, slow: bool, steps: int = 1) -> None:
        """Tell the watchdog what starts now. What compiles or saves is `slow`. That, or more `steps`, get more time."""
        if slow:
            self.watchdog.expect(activity, self.timeouts.compile + (steps - 1) * self.timeouts.step, "compile_timeout")
        else:
            self.watchdog.expect(activity, steps * self.timeouts.step, "step_timeout")

    def together(self, work: Callable[[], T]) -> T:
        """Run `work`, which holds no collective, on every rank. If it fails on one, it fails on all."""
        if self.strategy.world.size == 1:
            return work()
        result: Any = None
        failure = None
        started = time.monotonic()
        try:
            result = work()
        except Failure as error:
            kind_name = next((name for name, kind in _FAILURE_KINDS.items() if isinstance(error, kind)), "run")
            failure = {"kind": kind_name, "message": str(error)}
        # Work such as indexing the data has no time limit of its own, but the wait for the other ranks has.
        limit = max(self.timeouts.compile, _SLOWEST_PEER * (time.monotonic() - started))
        with self.watchdog.limited_to(limit, "compile_timeout"):
            failures = self.strategy.exchange(failure)
        for rank, reported in enumerate(failures):
            if reported:
                prefix = f"rank {rank}: " if rank else ""
                raise everywhere(_FAILURE_KINDS[reported["kind"]](prefix + reported["message"]))
        return result

    def from_chief(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0. Every rank gets its result, which must be JSON values, or its failure."""
        result = self.together(lambda: work() if self.strategy.is_chief else None)
        return self.strategy.exchange(result)[0]

    def require_same(self, what: str, values: Mapping[str, Any]) -> None:
        """Refuse the job unless every rank has the same JSON `values`. `what` names them in the message."""
        chiefs, *others = self.strategy.exchange(values)
        for rank, theirs in enumerate(others, 1):
            changed = differences(chiefs, theirs)
            if changed:
                lines = [f"{key}: {old} on rank 0, {new} on rank {rank}" for key, (old, new) in changed.items()]
                raise everywhere(UsageError(f"the ranks have different {what}:{listing(lines)}"))

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Turn TensorFlow's errors for a lost rank into one plain message, and stand the watchdog down afterwards."""
        import tensorflow as tf

        from tf_examples.kernels.determinism import refuse_unsupported_op

        connection_errors = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)
        try:
            yield
        except tf.errors.OpError as error:
            refuse_unsupported_op(error)
            from_collective = "horovod" in error.message.lower() or "collective" in error.message.lower()
            if self.strategy.world.size > 1 and (isinstance(error, connection_errors) or from_collective):
                raise RunError(f"another rank was lost during {self.watchdog.activity}") from error
            raise
        finally:
            self.watchdog.expect("the caller's own code")


def everywhere(error: Failure) -> Failure:
    """Mark an error that every rank raises, so that only rank 0 prints it."""
    error.on_every_rank = True
    return error


def start(settings: RuntimeSettings, recipe: Recipe) -> Runtime:
    """Import TensorFlow, claim this process's devices and connect the ranks. It may be called again and again."""
    return start_for(settings, recipe.dtype, recipe.sync_batch_norm, recipe.has_float32_parts)


def start_for(
    settings: RuntimeSettings, dtype: str, sync_batch_norm: bool | None, has_float32_parts: bool = False
) -> Runtime:
    """Like `start`, for a program that has no recipe."""
    world = discover()
    console.set_speaking(world.rank == 0)
    if settings.world_size not in (None, world.size):
        raise UsageError(f"--world_size={settings.world_size}, but the launcher started {world.size} process(es)")
    device = choose_device(settings.device)
    strategy_name = choose_strategy(settings.strategy, world, device.name, device.strategies, settings.num_devices)
    jit = uses_jit(settings.jit, device, sync_batch_norm)

    watchdog = _watchdog(world)
    request = Request(
        world, strategy_name, dtype, settings.num_devices, settings.cache_dir, settings.deterministic, has_float32_parts
    )
    devices = device.start(request)
    if strategy_name == "mirrored" and len(devices) == 1 and settings.strategy == "auto":
        strategy_name = "single"
    strategy = _connect_once(strategy_name, world, device, devices, settings.timeouts.connect)
    watchdog.expect("start-up")

    if settings.deterministic:
        from tf_examples.kernels.determinism import enable_determinism

        enable_determinism()
    for note in device.notes(request):
        console.warn(note)
    return Runtime(
        device=device,
        strategy=strategy,
        watchdog=watchdog,
        timeouts=settings.timeouts,
        jit=jit,
        jit_was_asked_for=settings.jit == "on",
        deterministic=settings.deterministic,
        cache_dir=settings.cache_dir,
    )


def start_alone(settings: RuntimeSettings, recipe: Recipe) -> Runtime:
    """Like `start`, for work that needs no other rank. A rank that has already trained keeps its device."""
    world = discover()
    if world.size == 1:
        return start(settings, recipe)
    if not _strategies:
        raise UsageError("this command runs as one process; start it without a launcher")
    from tf_examples.distributed.strategies.base import Strategy

    joined = next(iter(_strategies.values()))
    return Runtime(
        device=choose_device(settings.device),
        strategy=Strategy(World(), joined.devices),
        watchdog=_watchdog(world),
        timeouts=settings.timeouts,
        jit=False,
        jit_was_asked_for=False,
        deterministic=settings.deterministic,
        cache_dir=settings.cache_dir,
    )


def import_tensorflow_early(settings: RuntimeSettings) -> None:
    """Import TensorFlow with the CPU's settings in place, before a plug-in imports it without them."""
    device = choose_device(settings.device)
    if device.name == "cpu":
        request = Request(discover(), settings.strategy, "fp32", settings.num_devices, settings.cache_dir)
        for name, value in device.environment(request).items():
            os.environ.setdefault(name, value)
    with quiet_start():
        import_tensorflow()


def uses_jit(asked: str, device: Device, sync_batch_norm: bool | None) -> bool:
    """Return whether `--jit=asked` compiles with XLA, or refuse it where XLA cannot run."""
    if asked == "on" and not device.supports_jit:
        raise UsageError(f"--jit=on: XLA does not run on {device.name}, which compiles graphs itself; use --jit=auto")
    if asked == "on" and sync_batch_norm:
        raise UsageError("--jit=on cannot compile the collectives of --sync_batch_norm; drop one of them")
    if asked == "auto":
        return device.jit_by_default and not sync_batch_norm
    return asked == "on"


def _connect_once(name: str, world: World, device: Device, devices: list[str], timeout: float) -> Strategy:
    key = (name, tuple(devices))
    if key not in _strategies:
        watchdog = _watchdog(world)
        watchdog.expect(f"waiting for all {world.size} ranks", timeout + 1, "connect_timeout")
        with watchdog.despite_the_interpreter_lock() if world.size > 1 else contextlib.nullcontext():
            _strategies[key] = connect(name, world, device, devices, timeout)
    return _strategies[key]


@functools.cache
def _watchdog(world: World) -> Watchdog:
    return Watchdog(world.rank, enabled=world.size > 1)
