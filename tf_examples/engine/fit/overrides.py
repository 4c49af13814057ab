"""The one place where `fit` changes what Keras does. The changes last while a step is traced, and for its thread only.

A model's `train_step` is written for the whole batch. To run it unchanged on a part of the batch, the few calls in
which rows meet are handed to a stand-in: losses, `add_loss`, metrics, gradients, optimizers and assignments.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import keras
import tensorflow as tf

from tf_examples import private_apis

# It takes the function that it stands in for, and then that function's arguments.
StandIn = Callable[..., Any]

_TF_FUNCTION = type(tf.function(len))
_LIBRARIES = ("keras", "tensorflow", "tf_examples")


@dataclass(frozen=True)
class StandIns:
    """What is called in place of each function. Where a field is None, Keras's own function runs."""

    call_loss: StandIn | None = None
    reduce_loss: StandIn | None = None
    add_loss: StandIn | None = None
    update_metric: StandIn | None = None
    metric_result: StandIn | None = None
    gradient: StandIn | None = None
    apply: StandIn | None = None
    apply_gradients: StandIn | None = None
    assign: StandIn | None = None
    create_variable: StandIn | None = None
    average_loss: StandIn | None = None


class _Thread(threading.local):
    """The mirrored strategy traces each replica on a thread of its own."""

    stand_ins = StandIns()


_thread = _Thread()


@contextlib.contextmanager
def using(stand_ins: StandIns) -> Iterator[None]:
    """Inside `replaceable`: make this thread call `stand_ins`."""
    earlier = _thread.stand_ins
    _thread.stand_ins = stand_ins
    try:
        yield
    finally:
        _thread.stand_ins = earlier


@contextlib.contextmanager
def replaceable(metrics: Sequence[keras.Metric] = ()) -> Iterator[None]:
    """Return the context in which `using` takes effect, for Keras's classes and for these `metrics`."""
    functions: list[tuple[Any, str, str]] = [
        (keras.Loss, "__call__", "call_loss"),
        (*private_apis.LOSS_REDUCTION, "reduce_loss"),
        (keras.Layer, "add_loss", "add_loss"),
        (tf.GradientTape, "gradient", "gradient"),
        (keras.Variable, "assign", "assign"),
        (keras.Variable, "__init__", "create_variable"),
        (tf.nn, "compute_average_loss", "average_loss"),
    ]
    for name in ("apply", "apply_gradients"):
        overriding = [kind for kind in _subclasses(keras.Optimizer) if name in vars(kind)]
        functions += [(kind, name, name) for kind in (keras.Optimizer, *overriding)]

    with contextlib.ExitStack() as patches:
        patches.enter_context(private_apis.without_keras_replica_scaling())
        patches.enter_context(mock.patch.object(_TF_FUNCTION, "__call__", _inlining(_TF_FUNCTION.__call__)))
        for owner, name, field in functions:
            patches.enter_context(mock.patch.object(owner, name, _dispatcher(getattr(owner, name), field)))
        for metric in metrics:
            update = _dispatcher(metric.update_state, "update_metric", metric)
            patches.enter_context(mock.patch.object(metric, "update_state", update))
            patches.enter_context(
                mock.patch.object(metric, "result", _dispatcher(metric.result, "metric_result", metric))
            )
        yield


def _dispatcher(plain: Callable[..., Any], field: str, *bound: Any) -> Callable[..., Any]:
    @tf.autograph.experimental.do_not_convert
    @functools.wraps(plain)
    def dispatch(*arguments: Any, **keywords: Any) -> Any:
        stand_in = vars(_thread.stand_ins)[field]
        if stand_in is None:
            return plain(*arguments, **keywords)
        return stand_in(plain, *bound, *arguments, **keywords)

    return dispatch


def _inlining(plain: Callable[..., Any]) -> Callable[..., Any]:
    """A user's `tf.function` keeps its first trace, so it would hold on to the stand-ins, or go round them."""

    @tf.autograph.experimental.do_not_convert
    def call(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        library = str(getattr(function.python_function, "__module__", "")).partition(".")[0]
        if _thread.stand_ins == StandIns() or library in _LIBRARIES:
            return plain(function, *arguments, **keywords)
        return private_apis.with_autograph(function.python_function)(*arguments, **keywords)

    return call


def _subclasses(kind: type) -> set[type]:
    direct: list[type] = kind.__subclasses__()
    found = set(direct)
    for subclass in direct:
        found |= _subclasses(subclass)
    return found
