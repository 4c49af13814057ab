"""Counts the arithmetic of a training step, by watching its ops run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

# Op -> where its kernel and its output (or the output's gradient) are, among its inputs followed by its results.
_CONVOLUTIONS = {
    **dict.fromkeys(("Conv2D", "Conv3D", "ExamplesConvolve"), (1, 2)),
    **dict.fromkeys(("Conv2DBackpropInput", "Conv3DBackpropInputV2"), (1, 2)),
    **dict.fromkeys(("Conv2DBackpropFilter", "Conv3DBackpropFilterV2"), (3, 2)),
    "ExamplesConvolveInput": (0, 1),
    "ExamplesConvolveKernel": (3, 1),
}


def flop_of(op: str, shapes: Sequence[Sequence[int]], attributes: dict[str, Any]) -> int:
    """Two for each multiplication of a product or a direct convolution. Other work counts as nothing."""
    sizes = [math.prod(shape) for shape in shapes]
    if op in _CONVOLUTIONS:
        kernel, output = _CONVOLUTIONS[op]
        return 2 * sizes[kernel] * math.prod(shapes[output][:-1])
    if op in ("MatMul", "BatchMatMulV2", "BatchMatMulV3", "ExamplesBinProducts"):
        is_transposed = attributes.get("transpose_a") or attributes.get("adj_x")
        return 2 * sizes[2] * shapes[0][-2 if is_transposed else -1]
    if op == "Einsum":
        terms = zip(attributes["equation"].partition("->")[0].split(","), shapes, strict=False)
        extents = {axis: size for term, shape in terms for axis, size in zip(term, shape, strict=True)}
        return 2 * math.prod(extents.values())
    if op == "ExamplesLayer":
        # Its results are y and y's two moments.
        return 2 * sizes[1] * math.prod(shapes[-3][:-1])
    if op == "ExamplesLayerGrad":
        dy = shapes[2 + attributes["B"]]
        return 2 * sizes[1] * math.prod(dy[:-1]) * (attributes["of_input"] + attributes["of_kernel"])
    if op == "ExamplesMlp":
        # With its two gradients.
        return 3 * 2 * shapes[0][0] * sum(sizes[2:-2])
    return 0


def flop_of_batch(trainer: Any, batch: Any) -> int:
    """Of the forward and the backward pass."""
    import tensorflow as tf
    from tensorflow.python.framework import op_callbacks

    from tf_examples.engine.step.gradients import Divisors, GradientFunction

    total = 0

    def count(op: str | bytes, inputs: Any, attributes: Any, outputs: Any, *_: Any, **__: Any) -> None:
        nonlocal total
        # A shape may be given as a list of numbers, which stands for one input.
        groups = (each if any(map(tf.is_tensor, tf.nest.flatten(each))) else 0 for each in (*inputs, *(outputs or ())))
        shapes = [tuple(getattr(tensor, "shape", ())) for tensor in tf.nest.flatten(list(groups))]
        named = dict(zip(attributes[::2], attributes[1::2], strict=True)) if attributes else {}
        total += flop_of(tf.compat.as_str(op), shapes, named)

    gradients = GradientFunction(trainer.model, trainer.task, trainer.task.parts(trainer.model), keeps_sparse=True)
    one = tf.constant(1.0)
    batch = trainer.pipeline.finished(batch, training=True)
    op_callbacks.add_op_callback(count)
    try:
        gradients(batch, tf.constant([0, 0]), Divisors(one, {}), one)
    finally:
        op_callbacks.remove_op_callback(count)
    return total
