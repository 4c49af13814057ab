"""Which of a user's Keras callbacks run on this rank, and what a checkpoint keeps of them."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras

from tf_examples.callbacks.base import overrides_any
from tf_examples.callbacks.keras_callbacks import runs_on_chief_alone
from tf_examples.data.source import Arrays
from tf_examples.engine.fit.packing import NotPlainData, pack, unpack
from tf_examples.errors import UsageError

_BATCH_HOOKS = tuple(f"on_{phase}batch_{moment}" for phase in ("", "train_", "test_") for moment in ("begin", "end"))
# What these hold describes their open files and timers, which a new process sets up anew.
_NOT_RESUMED = (
    keras.callbacks.BackupAndRestore,
    keras.callbacks.CSVLogger,
    keras.callbacks.ProgbarLogger,
    keras.callbacks.TensorBoard,
)
# Keras flips the sign of `min_delta` at the first epoch's end, and does so again in a resumed run.
_SETTINGS = ("params", "min_delta")


def callback_list(
    callbacks: Any, model: keras.Model, is_chief: bool, verbose: int | str, **parameters: Any
) -> keras.callbacks.CallbackList:
    """Return this rank's callbacks. Those that print or write files are left to rank 0.

    Args:
        callbacks: What the user passed: None, a callback, a list, or a `CallbackList`.
        model: The model.
        is_chief: Whether this is rank 0.
        verbose: As in Keras.
        **parameters: The other arguments of `keras.callbacks.CallbackList`.
    """
    if isinstance(callbacks, keras.callbacks.CallbackList):
        callbacks = callbacks.callbacks
    given = keras.tree.flatten(callbacks) if callbacks else []
    for callback in given:
        if not isinstance(callback, keras.callbacks.Callback):
            raise UsageError(f"callbacks: {callback!r} is not a keras.callbacks.Callback")
    own = [callback for callback in given if is_chief or not runs_on_chief_alone(callback)]
    verbose = verbose if is_chief else 0
    return keras.callbacks.CallbackList(own, add_progbar=verbose != 0, verbose=verbose, model=model, **parameters)


def has_batch_hooks(callbacks: keras.callbacks.CallbackList) -> bool:
    """Return whether any callback wants to hear of each batch. If none does, a short step is spared the calls."""
    return any(overrides_any(callback, keras.callbacks.Callback, _BATCH_HOOKS) for callback in callbacks.callbacks)


@contextlib.contextmanager
def appending_to_logs(callbacks: keras.callbacks.CallbackList) -> Iterator[None]:
    """Return the context in which a resumed run begins. A `CSVLogger` would otherwise erase the earlier epochs."""
    loggers = [callback for callback in callbacks.callbacks if isinstance(callback, keras.callbacks.CSVLogger)]
    overwriting = [logger for logger in loggers if not logger.append]
    for logger in overwriting:
        logger.append = True
    try:
        yield
    finally:
        for logger in overwriting:
            logger.append = False


class CallbackState:
    """The attributes of callbacks that have changed since training began, such as `EarlyStopping.wait`.

    Only plain data is kept: numbers, text, arrays, and lists and dictionaries of those. What has not changed is a
    setting, and a resumed run takes it from its own script.

    Args:
        callbacks: This rank's callbacks, just after `on_train_begin`.
    """

    def __init__(self, callbacks: Sequence[keras.callbacks.Callback]) -> None:
        counts: collections.Counter[str] = collections.Counter()
        self._callbacks = {}
        for callback in callbacks:
            kind = type(callback).__name__
            counts[kind] += 1
            if not isinstance(callback, _NOT_RESUMED):
                self._callbacks[f"{kind} {counts[kind]}"] = callback
        # An array is known by its `id`, so it has to be kept alive.
        self._arrays_at_start: Arrays = {}
        self._at_start = self._attributes(self._arrays_at_start)

    def read(self, arrays: Arrays) -> dict[str, dict[str, Any]]:
        """Return the changed attributes as JSON values. Their arrays are put into `arrays`."""
        changed: dict[str, dict[str, Any]] = {}
        for key, attributes in self._attributes({}).items():
            values = vars(self._callbacks[key])
            at_start = self._at_start[key]
            names = [name for name, value in attributes.items() if name not in at_start or at_start[name] != value]
            changed[key] = {name: pack(values[name], arrays) for name in names}
        return changed

    def restore(self, state: Mapping[str, Mapping[str, Any]], arrays: Arrays) -> None:
        """Take what `read` returned. Callbacks are matched by their class, and by their order within a class."""
        for key, callback in self._callbacks.items():
            for name, value in state.get(key, {}).items():
                current = vars(callback).get(name)
                restored = unpack(value, arrays)
                # The script may hold a reference of its own to a list or a dictionary.
                if isinstance(current, list) and isinstance(restored, list):
                    current[:] = restored
                elif isinstance(current, dict) and isinstance(restored, dict):
                    current.clear()
                    current.update(restored)
                else:
                    setattr(callback, name, restored)

    def _attributes(self, arrays: Arrays) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        for key, callback in self._callbacks.items():
            found[key] = {}
            for name, value in vars(callback).items():
                if name not in _SETTINGS:
                    with contextlib.suppress(NotPlainData):
                        found[key][name] = pack(value, arrays)
        return found
