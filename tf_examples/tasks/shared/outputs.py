"""Matches targets, losses, weights and metrics to a model's outputs, as `compile` does: by name or by position."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from tf_examples.data.in_memory import example_shapes, first_rows, model_inputs
from tf_examples.data.source import Source, Stream
from tf_examples.errors import UsageError, suggest

# The name of the output of a model that has only one.
ONLY_OUTPUT = ""


@dataclass(frozen=True)
class Output:
    """What tracing a model shows of one of its outputs.

    Attributes:
        shape: The shape for one example.
        last_operation: `Sigmoid` or `Softmax` for probabilities, or else the name of another TensorFlow operation.
    """

    shape: tuple[int | None, ...]
    last_operation: str | None

    @property
    def gives_probabilities(self) -> bool:
        """Whether the model ends in a sigmoid or a softmax."""
        return self.last_operation in ("Sigmoid", "Softmax")


def describe_outputs(model: keras.Model, source: Source | Stream | None) -> dict[str, Output]:
    """Trace a model on a batch like those of `source`. That also builds a model that has not been built."""
    specs = batch_specs(source)
    if not model.built:
        model(model_inputs({key: keras.KerasTensor(spec.shape, spec.dtype.name) for key, spec in specs.items()}))
    described = {}

    def trace(batch: dict[str, tf.Tensor]) -> None:
        with keras.StatelessScope(collect_losses=True):
            outputs = named_outputs(model, model(model_inputs(batch), training=False))
        for name, output in outputs.items():
            described[name] = Output(tuple(output.shape[1:]), last_operation(output))

    tf.function(trace, autograph=False).get_concrete_function(specs)
    return described


def last_operation(output: tf.Tensor) -> str | None:
    """Return the type of the TensorFlow operation that computed a model's output. Outside a graph it is None."""
    if not tf.is_symbolic_tensor(output):
        return None
    while output.op.type in ("Identity", "Cast"):
        output = output.op.inputs[0]
    return output.op.type


def batch_specs(source: Source | Stream | None) -> dict[str, tf.TensorSpec]:
    """Return the spec of a batch of any size, for each of the source's keys."""
    shapes = example_shapes(source)
    specs = {}
    for key, values in first_rows(source).items():
        specs[key] = tf.TensorSpec([None, *shapes[key]], tf.string if values.dtype == object else values.dtype)
    return specs


def named_outputs(model: keras.Model, outputs: Any) -> dict[str, tf.Tensor]:
    """Return a model's outputs under their keys, the names of their layers, or their positions."""
    leaves = keras.tree.flatten_with_path(outputs)
    if len(leaves) == 1:
        return {ONLY_OUTPUT: leaves[0][1]}
    is_plain_list = isinstance(outputs, list | tuple) and len(leaves) == len(outputs)
    if is_plain_list and isinstance(model, keras.Function) and len(set(model.output_names)) == len(leaves):
        return dict(zip(model.output_names, outputs, strict=True))
    return {"/".join(map(str, path)): output for path, output in leaves}


def by_output(given: Any, names: Sequence[str], what: str) -> dict[str, Any]:
    """Return what each output gets of `given`. An output that gets nothing is left out.

    Args:
        given: One value for all outputs, a list with one for each, or a dictionary with the outputs' names as keys.
        names: The names of the outputs, as `named_outputs` has them.
        what: What a message calls `given`.
    """
    leaves = keras.tree.flatten_with_path(given)
    if not keras.tree.is_nested(given):
        matched = dict.fromkeys(names, given)
    elif isinstance(given, Mapping) and not len(leaves) == len(names) == 1:
        matched = {"/".join(map(str, path)): value for path, value in leaves}
        check_output_names(matched, names, what)
    elif len(leaves) == len(names):
        matched = {name: value for name, (_, value) in zip(names, leaves, strict=True)}
    else:
        raise UsageError(f"{what} has {len(leaves)} entries, and the model has {len(names)} output(s)")
    return {name: value for name, value in matched.items() if value is not None}


def check_output_names(given: Mapping[str, Any], names: Sequence[str], what: str) -> None:
    """Refuse a key that is not the name of an output."""
    if len(names) == 1 < len(given):
        raise UsageError(f"{what} has the keys {', '.join(given)}, and the model has one output")
    for name in given:
        if name not in names:
            raise UsageError(f"{what}: the model has no output {name}; {suggest(str(name), names)}")
