"""Starts the device and the strategy, in the order that they need."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tf_examples import console
from tf_examples.config.options import Options
from tf_examples.config.recipe import Recipe
from tf_examples.config.trees import differences
from tf_examples.distributed.devices import Device, choose_device
from tf_examples.distributed.devices.base import Request
from tf_examples.distributed.strategies import choose_strategy
from tf_examples.distributed.strategies.connect import connect
from tf_examples.distributed.world import World, discover
from tf_examples.engine.watchdog import Watchdog
from tf_examples.errors import Failure, RunError, UsageError, listing
from tf_examples.files import default_cache_dir

if TYPE_CHECKING:
    from tf_examples.distributed.strategies.base import Strategy

T = TypeVar("T")

# A process can join a job only once, so a second `train` in one script gets the same strategy.
_strategies: dict[tuple[str, tuple[str, ...]], Strategy] = {}


@dataclass(frozen=True)
class Runtime:
    options: Options
    device: Device
    strategy: Strategy
    watchdog: Watchdog
    jit: bool
    cache_dir: Path

    def expect(self, activity: str, *, slow: bool) -> None:
        """Tell the watchdog what starts now."""
        flag = "compile_timeout" if slow else "step_timeout"
        self.watchdog.expect(activity, getattr(self.options, flag), flag)

    def together(self, work: Callable[[], T]) -> T:
        """Run `work`, which holds no collective, on every rank. If it fails on one, it fails on all."""
        if self.strategy.world.size == 1:
            return work()
        result: Any = None
        failure = None
        try:
            result = work()
        except Failure as error:
            failure = [error.exit_status, str(error)]
        failures = self.strategy.exchange(failure)
        for rank, reported in enumerate(failures):
            if reported:
                status, message = reported
                kind = UsageError if status == UsageError.exit_status else RunError
                raise everywhere(kind(message if rank == 0 else f"rank {rank}: {message}"))
        return result

    def from_chief(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0. Every rank gets its JSON result, or its failure."""
        result = self.together(lambda: work() if self.strategy.is_chief else None)
        return self.strategy.exchange(result)[0]

    def require_same(self, what: str, values: Mapping[str, Any]) -> None:
        first, *others = self.strategy.exchange(values)
        for rank, theirs in enumerate(others, 1):
            if changed := differences(first, theirs):
                lines = [f"{key}: {old} on rank 0, {new} on rank {rank}" for key, (old, new) in changed.items()]
                raise everywhere(UsageError(f"the ranks have different {what}:{listing(lines)}"))

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Turn TensorFlow's errors for a lost peer into one plain message, and stand the watchdog down afterwards."""
        import tensorflow as tf

        lost = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)
        try:
            yield
        except tf.errors.OpError as error:
            peers = self.strategy.world.size > 1
            if peers and (isinstance(error, lost) or any(word in error.message for word in ("Horovod", "ollective"))):
                raise RunError(f"another rank was lost during {self.watchdog.activity}") from error
            raise
        finally:
            self.watchdog.expect("the caller's own code")


def everywhere(error: Failure) -> Failure:
    error.on_every_rank = True
    return error


def cache_dir_of(options: Options) -> Path:
    return Path(options.cache_dir).expanduser().absolute() if options.cache_dir else default_cache_dir()


def start(options: Options, recipe: Recipe) -> Runtime:
    world = discover()
    console.set_speaking(world.rank == 0)
    if options.world_size not in (None, world.size):
        raise UsageError(f"--world_size={options.world_size}, but the launcher started {world.size} process(es)")
    device = choose_device(options.device)
    name = choose_strategy(options.strategy, world, device.name, device.strategies, options.num_devices)
    request = Request(world, name, recipe.dtype, options.num_devices, cache_dir_of(options), options.deterministic)
    if options.jit == "on" and not device.supports_jit:
        raise UsageError(f"--jit=on: XLA does not run on {device.name}, which compiles graphs itself; use --jit=auto")
    if options.jit == "on" and recipe.sync_batch_norm:
        raise UsageError("--jit=on cannot compile the collectives of --sync_batch_norm; drop one of them")

    watchdog = _watchdog(world)
    devices = device.start(request)
    if name == "mirrored" and len(devices) == 1 and options.strategy == "auto":
        name = "single"
    if (name, tuple(devices)) not in _strategies:
        watchdog.expect(f"waiting for all {world.size} ranks", options.connect_timeout + 1, "connect_timeout")
        with watchdog.despite_the_interpreter_lock() if world.size > 1 else contextlib.nullcontext():
            _strategies[name, tuple(devices)] = connect(name, world, device, devices, options.connect_timeout)
    watchdog.expect("start-up")

    if options.deterministic:
        import tensorflow as tf

        tf.config.experimental.enable_op_determinism()
    for note in device.notes(request):
        console.warn(note)
    jit = options.jit == "on" or (options.jit == "auto" and device.jit_by_default and not recipe.sync_batch_norm)
    return Runtime(options, device, _strategies[name, tuple(devices)], watchdog, jit, request.cache_dir)


@functools.cache
def _watchdog(world: World) -> Watchdog:
    return Watchdog(world.rank, enabled=world.size > 1)
