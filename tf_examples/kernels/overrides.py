"""The one way in which this package changes what a built layer does when it is called.

A layer has two slots, and the first one that applies is used. The order in which they were filled makes no difference.

1. A *replacement* changes the result on purpose, as batch norm over all replicas does. It says when it applies.
2. A *fast path* gives the same result sooner. It applies unless the graph must be portable: XLA cannot compile our ops,
   and a saved model has to load without them. A function that a user traces without a tape may be exported or compiled
   later, which nothing shows at the time. So it gets the fast path's *standard* form, which has no native op.

Where neither applies, the layer's class does the work. No override wraps another: to fall back, it uses `plain_call`.
The slots are set on the layer object and are no part of its configuration, so saving does not see them.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from tf_examples import private_apis

# Takes the arguments of a layer's `call`, without the layer.
Call = Callable[..., Any]

_wants_portable_graph = contextvars.ContextVar("wants_portable_graph", default=False)
_stays_in_process = contextvars.ContextVar("stays_in_process", default=False)
_takes_only_weight_gradients = contextvars.ContextVar("takes_only_weight_gradients", default=False)


@dataclass(frozen=True)
class FastPath:
    """A quicker `call` for one layer.

    Attributes:
        name: What a run's plan calls it.
        call: Takes the arguments of the layer's own `call`, and gives the same result up to rounding.
    """

    name: str
    call: Call


@dataclass(frozen=True)
class Replacement:
    """A `call` that gives a layer another result.

    Attributes:
        call: Takes the arguments of the layer's own `call`.
        applies: Is asked each time the layer is called or traced.
    """

    call: Call
    applies: Callable[[], bool]


class _Overrides:
    """Stands in for a layer's `call` method, and holds the two slots."""

    def __init__(self, layer: keras.Layer) -> None:
        self.plain = plain_call(layer)
        self.replacement: Replacement | None = None
        self.fast_path: FastPath | None = None
        self.standard_path: FastPath | None = None
        # Keras reads the signature of `call`.
        functools.update_wrapper(self, self.plain)

    @tf.autograph.experimental.do_not_convert
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self.replacement and self.replacement.applies():
            return self.replacement.call(*arguments, **keywords)
        path = self.fast_path if _may_use_native_ops() else self.standard_path
        if path and not _graph_must_be_portable() and not _is_empty_batch(arguments):
            return path.call(*arguments, **keywords)
        return self.plain(*arguments, **keywords)


def plain_call(layer: keras.Layer) -> Call:
    """Return the `call` method that the layer's class defines, whatever overrides it."""
    return type(layer).call.__get__(layer)


def set_replacement(layer: keras.Layer, replacement: Replacement) -> None:
    """Make `layer` use `replacement` wherever that applies, in place of its own method and of any fast path."""
    _overrides_of(layer).replacement = replacement


def set_fast_path(layer: keras.Layer, path: FastPath, standard_path: FastPath | None = None) -> None:
    """Make `layer` use `path` wherever no replacement applies, and the graph need not be portable.

    Where the graph might still be exported, the layer uses `standard_path`, or else its own method.
    """
    slots = _overrides_of(layer)
    slots.fast_path = path
    slots.standard_path = standard_path


def can_take_fast_path(layer: keras.Layer) -> bool:
    """Return whether the slot is free. A layer object whose `call` a user has set is left alone."""
    if isinstance(layer.call, _Overrides):
        return layer.call.fast_path is None
    return "call" not in vars(layer)


def fast_path_in_use(layer: keras.Layer) -> FastPath | None:
    """Return the layer's fast path, unless it has none or has a replacement that comes first."""
    if isinstance(layer.call, _Overrides) and not layer.call.replacement:
        return layer.call.fast_path
    return None


@contextlib.contextmanager
def without_fast_paths() -> Iterator[None]:
    """Return a context in which no layer uses its fast path, so that what is traced holds standard ops only."""
    token = _wants_portable_graph.set(True)
    try:
        yield
    finally:
        _wants_portable_graph.reset(token)


@contextlib.contextmanager
def staying_in_process() -> Iterator[None]:
    """Return a context that promises that no function traced in it is exported, so that it may hold native ops."""
    token = _stays_in_process.set(True)
    try:
        yield
    finally:
        _stays_in_process.reset(token)


def keep_in_process(owner: object, method_names: Sequence[str]) -> None:
    """Make these methods of a model or a predictor run inside `staying_in_process`."""
    for name in method_names:
        method = getattr(type(owner), name)
        if name not in vars(owner):
            setattr(owner, name, types.MethodType(staying_in_process()(method), owner))


@contextlib.contextmanager
def only_weight_gradients() -> Iterator[None]:
    """Return a context for the forward pass of the engine's training step.

    It promises that one tape records the whole pass, that only the weights' gradients are taken, and that the batch is
    not empty. A fast path may then go round the outputs of earlier layers, at which no gradient would arrive any more.
    """
    token = _takes_only_weight_gradients.set(True)
    try:
        yield
    finally:
        _takes_only_weight_gradients.reset(token)


def takes_only_weight_gradients() -> bool:
    """Return whether the caller is inside `only_weight_gradients`."""
    return _takes_only_weight_gradients.get()


def keep_exports_plain(model: keras.Model) -> None:
    """Make `model.export` trace no fast path.

    Keras traces the model before TensorFlow starts to save it, so the layers cannot tell by themselves.
    """
    model.export = functools.partial(_export_plainly, model)


def _export_plainly(model: keras.Model, *arguments: Any, **keywords: Any) -> Any:
    with without_fast_paths():
        return type(model).export(model, *arguments, **keywords)


def _overrides_of(layer: keras.Layer) -> _Overrides:
    if not isinstance(layer.call, _Overrides):
        layer.call = _Overrides(layer)
    return layer.call


def _is_empty_batch(arguments: tuple[Any, ...]) -> bool:
    if not (arguments and isinstance(arguments[0], tf.Tensor)):
        return False
    shape = arguments[0].shape
    return shape.rank is not None and 0 in shape.as_list()


def _may_use_native_ops() -> bool:
    is_own_trace = _stays_in_process.get() or takes_only_weight_gradients()
    return is_own_trace or tf.executing_eagerly() or private_apis.is_recording_gradients()


def _graph_must_be_portable() -> bool:
    return _wants_portable_graph.get() or private_apis.is_saving_model() or private_apis.is_tracing_for_xla()
