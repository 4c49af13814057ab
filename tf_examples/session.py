"""`tf_examples.init` and `define_flags`, which put a user's own Keras script on many devices."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import random
import sys
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from absl import flags as absl_flags

from tf_examples.cli.flags import define_options
from tf_examples.config.options import Options
from tf_examples.distributed.leaving import end_job_on_uncaught_exception
from tf_examples.distributed.world import discover
from tf_examples.engine.runtime import Runtime, start_for
from tf_examples.errors import UsageError

FLAGS = (
    "device",
    "strategy",
    "num_devices",
    "dtype",
    "jit",
    "seed",
    "deterministic",
    "sync_batch_norm",
    "model_dir",
    "checkpoint_steps",
    "cache_dir",
    "world_size",
    "connect_timeout",
    "compile_timeout",
    "step_timeout",
)


@dataclass(frozen=True)
class World:
    """This process's place in the job, as `init` returns it.

    Attributes:
        rank: This process's number, from 0.
        size: The number of processes.
        local_rank: This process's number on its host.
        replicas: The number of copies of the model in the whole job. A process has several under `mirrored`.
        device: `cpu`, `gpu`, `xpu` or `hpu`.
        strategy: `single`, `mirrored`, `multi_worker` or `horovod`.
        is_chief: Whether this is rank 0, which should do the printing.
    """

    rank: int
    size: int
    local_rank: int
    replicas: int
    device: str
    strategy: str
    is_chief: bool


@dataclass
class Session:
    """What `init` has started.

    Attributes:
        given: The flags that were given, as arguments or on the command line.
        options: Those flags, checked, with the defaults of the others.
        runtime: The devices and the ranks.
    """

    given: dict[str, Any]
    options: Options
    runtime: Runtime
    _scope: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    @property
    def world(self) -> World:
        """This process's place in the job."""
        strategy = self.runtime.strategy
        return World(
            rank=strategy.world.rank,
            size=strategy.world.size,
            local_rank=strategy.world.local_rank,
            replicas=strategy.replicas,
            device=self.runtime.device.name,
            strategy=strategy.name,
            is_chief=strategy.is_chief,
        )

    def open_scope(self) -> None:
        """From now on, create variables as the strategy needs them."""
        self._scope.enter_context(self.runtime.strategy.scope())

    def close_scope(self) -> None:
        """Undo `open_scope`."""
        self._scope.close()

    @contextlib.contextmanager
    def scope_closed(self) -> Iterator[None]:
        """Return a context for code that opens the strategy's scope itself, where it needs it."""
        self.close_scope()
        try:
            yield
        finally:
            self.open_scope()


_session: Session | None = None
_flag_values: absl_flags.FlagValues | None = None


def current() -> Session | None:
    """Return what `init` has started, if it has been called."""
    return _session


def define_flags(flag_values: absl_flags.FlagValues = absl_flags.FLAGS) -> None:
    """Add the arguments of `init` to a script's absl flags. `init()` then reads them.

    Call it after your own definitions. A flag that you have defined, such as `--seed`, stays yours and is read too.

    Args:
        flag_values: Where the flags are defined. By default that is absl's global set.

    Example:
        >>> EPOCHS = flags.DEFINE_integer("epochs", 10, "Passes over the data.")
        >>> tf_examples.define_flags()
        >>> def main(_):
        ...     world = tf_examples.init()  # python train.py --device=gpu --dtype=bf16
    """
    global _flag_values
    names = [option.name for option in dataclasses.fields(Options)]
    define_options(flag_values, leave_out=[name for name in names if name not in FLAGS or name in flag_values])
    if flag_values["model_dir"].help.startswith("The run folder"):
        flag_values["model_dir"].help = "Keep checkpoints in this folder, and resume from it."
    _flag_values = flag_values


def init(
    *,
    device: str | None = None,
    strategy: str | None = None,
    num_devices: int | None = None,
    dtype: str | None = None,
    jit: str | None = None,
    seed: int | None = None,
    deterministic: bool | None = None,
    sync_batch_norm: bool | None = None,
    model_dir: str | os.PathLike[str] | None = None,
    checkpoint_steps: int | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    world_size: int | None = None,
    connect_timeout: float | None = None,
    compile_timeout: float | None = None,
    step_timeout: float | None = None,
) -> World:
    """Claim this process's devices and connect it to the other ranks. Call it before any TensorFlow operation.

    After `define_flags`, a flag on the command line comes before the argument of the same name. Calling `init` again
    with the same values, or with none, does nothing.

    Args:
        device: `auto` (the default), `cpu`, `gpu`, `xpu` or `hpu`.
        strategy: `auto` (the default), `single`, `mirrored`, `multi_worker` or `horovod`.
        num_devices: The devices of this process, for the mirrored strategy.
        dtype: `fp32`, `bf16` or `fp16`. It sets Keras's dtype policy, which is otherwise left as it is.
        jit: `on` or `off` for XLA. The default, `auto`, follows `compile`.
        seed: Seeds Python, NumPy, TensorFlow and Keras, and the order of shuffled arrays.
        deterministic: Whether results must repeat bit for bit.
        sync_batch_norm: Whether batch norm takes its statistics over all replicas. By default it does when a replica
            has fewer than 16 examples.
        model_dir: Where each `fit` keeps its checkpoints, and resumes from.
        checkpoint_steps: The steps between checkpoints, besides the one at each epoch's end.
        cache_dir: Where compiled kernels are kept.
        world_size: Fail at once unless the job has this many processes.
        connect_timeout: The seconds to wait for all ranks to arrive.
        compile_timeout: The seconds that a step which compiles, a save, or an epoch's callbacks may take.
        step_timeout: The seconds that any other step may take.

    Returns:
        This process's place in the job.

    Raises:
        UsageError: A value is wrong, a device is absent, or an earlier call had other values.

    Example:
        >>> world = tf_examples.init(dtype="bf16")
        >>> model = build()
        >>> if world.is_chief:
        ...     model.summary()
    """
    global _session
    arguments = {name: value for name, value in locals().items() if value is not None}
    end_job_on_uncaught_exception()
    given = _with_flags(arguments)
    options = Options.from_keywords(given)
    if _session is None:
        _session = _start(given, options)
        _session.open_scope()
    _refuse_changes(_session, {name: vars(options)[name] for name in given})
    return _session.world


def session_for_fit() -> Session:
    """Return what `init` has started. A process that runs alone need not have called it."""
    if _session:
        return _session
    if discover().size > 1:
        raise UsageError("this job has several ranks, so call tf_examples.init() first, before the model is built")
    given = {"strategy": "single", **_with_flags({})}
    if set(given) - {"strategy", "model_dir", "checkpoint_steps"} or given["strategy"] != "single":
        raise UsageError("call tf_examples.init() before the model is built, or its flags cannot take effect")
    options = Options.from_keywords(given)
    return Session(given, options, start_for(options.runtime_settings(), "fp32", None))


def _with_flags(arguments: dict[str, Any]) -> dict[str, Any]:
    """The command line comes first, then the arguments, and then the defaults of the script's own flags."""
    values = _flag_values
    if values is None:
        return arguments
    if not values.is_parsed():
        values(sys.argv, known_only=True)
    defaults = Options()
    flags = {name: values[name] for name in FLAGS if values[name].value not in (None, "")}
    own_defaults = {name: flag.value for name, flag in flags.items() if flag.value != vars(defaults)[name]}
    return own_defaults | arguments | {name: flag.value for name, flag in flags.items() if flag.present}


def _start(given: dict[str, Any], options: Options) -> Session:
    for name, least in (("seed", 0), ("checkpoint_steps", 1)):
        value = vars(options)[name]
        if value is not None and not (isinstance(value, int | np.integer) and least <= value < 2**32):
            raise UsageError(f"{name} must be a whole number from {least} to {2**32 - 1:,}, not {value!r}")
    runtime = start_for(options.runtime_settings(), options.dtype or "fp32", options.sync_batch_norm)
    import keras

    from tf_examples.engine.fit.saving import write_once
    from tf_examples.private_apis import set_global_seed_generator

    strategy = runtime.strategy
    if options.dtype:
        keras.config.set_dtype_policy(runtime.device.keras_policy(options.dtype))
    if options.seed is not None:
        keras.utils.set_random_seed(int(options.seed))
    if len(strategy.devices) > 1:
        set_global_seed_generator(None)  # an earlier one would have its state on one device
    if not strategy.is_chief:
        keras.config.disable_interactive_logging()
    with runtime.watched():
        runtime.expect("start-up", slow=True)
        if strategy.world.size > 1:
            _adopt_chiefs_random_state(runtime)
            write_once(strategy.world, job=runtime.from_chief(lambda: uuid.uuid4().hex))
        return Session(given, options, runtime)


def _adopt_chiefs_random_state(runtime: Runtime) -> None:
    """Then a script that splits or shuffles its data without a seed does so in one way on all ranks."""
    import tensorflow as tf

    from tf_examples.private_apis import read_random_state

    def read() -> dict[str, Any]:
        name, keys, *rest = np.random.get_state()
        seed = read_random_state().tensorflow_seed
        return {
            "python": random.getstate(),
            "numpy": [name, np.asarray(keys).tolist(), *rest],
            "tensorflow": random.SystemRandom().getrandbits(30) if seed is None else int(seed),
        }

    state = runtime.from_chief(read)
    version, words, spare_gaussian = state["python"]
    random.setstate((version, tuple(words), spare_gaussian))
    np.random.set_state(tuple(state["numpy"]))
    tf.random.set_seed(state["tensorflow"])


def _refuse_changes(session: Session, asked: dict[str, Any]) -> None:
    world = session.world
    chosen = {"device": world.device, "strategy": world.strategy}
    for name, value in asked.items():
        earlier = vars(session.options)[name]
        if value != earlier and value != chosen.get(name):
            raise UsageError(f"init has been called with {name}={earlier!r}; start Python again to use {value!r}")
