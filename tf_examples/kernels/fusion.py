"""Lets a layer take over the ops of the layers before it.

While a graph is traced, a fast path looks at the op that made its input, and computes that again together with its own
work, in one op. TensorFlow prunes the first version if nothing else uses it, and if something does, both are right.
Only a gradient at the skipped result would be lost, so `may_go_round` says when nobody can ask for one.
"""

from __future__ import annotations

import keras
import tensorflow as tf

from tf_examples.kernels.overrides import takes_only_weight_gradients
from tf_examples.kernels.products import Product
from tf_examples.kernels.stages import LINEAR, Activation, Measured, Stage
from tf_examples.private_apis import is_recording_gradients, is_watched, is_watched_by_several_tapes, readers_of


def may_go_round(tensor: tf.Tensor) -> bool:
    """Return whether a layer may read what `tensor` was made from, in place of `tensor`."""
    if not tf.is_symbolic_tensor(tensor) or tensor.graph is not tf.compat.v1.get_default_graph():
        return False
    if takes_only_weight_gradients():
        # A second tape is that of a user's task or layer, which may ask for the gradient at `tensor`.
        return not is_watched_by_several_tapes(tensor)
    return not is_recording_gradients()


def shares_its_input(layer: keras.Layer) -> bool:
    """Return whether a functional model gives this layer's input to another too. Taking that over would repeat it."""
    return any(len(readers_of(tensor)) > 1 for tensor in _symbolic(layer, "input"))


def feeds_batch_norm(layer: keras.Layer) -> bool:
    """Return whether a functional model gives this layer's output to a batch norm that trains."""
    readers = [reader for tensor in _symbolic(layer, "output") for reader in readers_of(tensor)]
    return any(type(reader) is keras.layers.BatchNormalization and reader.trainable for reader in readers)


def _symbolic(layer: keras.Layer, end: str) -> list[keras.KerasTensor]:
    """The layer's `input` or its `output`. In a model that is not functional it has neither."""
    return keras.tree.flatten(getattr(layer, end, []))


def stage_before(x: tf.Tensor) -> tuple[tf.Tensor, Stage]:
    """If a convolution can take over the batch norm and activation that made x, return their input and them."""
    if may_go_round(x) and x.op.type == "ExamplesNormalize":
        stage = Stage.of(x.op)
        # Without an activation it is most likely a shortcut too, and has to be stored in any case.
        if stage.activation != LINEAR and not stage.shortcuts:
            return x.op.inputs[0], stage
    return x, Stage()


def moments_so_far(x: tf.Tensor) -> Measured | None:
    """Return the moments of x if the convolution that made it has measured them."""
    if may_go_round(x) and x.op.type == "ExamplesLayer" and x.op.get_attr("moments"):
        return Measured(*x.op.outputs)
    return None


def product_with_stage(x: tf.Tensor, stage: Stage) -> tf.Tensor | None:
    """Return `stage(x)` from the convolution that made x, if that can take it and no gradient is needed."""
    product = _product_of(x)
    if product is None or any(is_watched(vector) for vector in stage.vectors):
        return None
    if product.after.shortcuts or len(product.after.vectors) > 1:
        return None
    scale, offset, mean, variance = stage.vectors
    for bias in product.after.vectors:
        mean -= bias
    return product._replace(after=stage._replace(vectors=[scale, offset, mean, variance])).run().values


def activated(x: tf.Tensor, activation: Activation, may_repeat_product: bool) -> tf.Tensor | None:
    """Return `activation(x)` from the op that made x, or that made one of its two terms. None if there is no such op.

    Args:
        x: The activation's input.
        activation: What to apply.
        may_repeat_product: Whether a convolution may be computed again, as well as a batch norm.
    """
    if not may_go_round(x):
        return None
    if x.op.type == "Pack" and x.op.get_attr("axis") == 0 and all(map(_is_open_stage, x.op.inputs)):
        # Instance norm has a stage for each example.
        return tf.stack([activated(example, activation, may_repeat_product) for example in x.op.inputs])
    for term, shortcuts in _terms_of(x):
        # A term that has other readers, as a shortcut has, would be computed twice.
        is_alone = may_repeat_product and len(term.consumers()) == len(shortcuts)
        product = _product_of(term) if is_alone else None
        if product and not product.after.shortcuts and not any(map(is_watched, shortcuts)):
            inputs, *shortcuts = _with_one_batch_size(product.x, *shortcuts)
            after = product.after._replace(shortcuts=shortcuts, activation=activation)
            return product._replace(x=inputs, after=after).run().values
        if _is_open_stage(term):
            inputs, *shortcuts = _with_one_batch_size(term.op.inputs[0], *shortcuts)
            return Stage.of(term.op)._replace(shortcuts=shortcuts, activation=activation).apply(inputs)
    return None


def _with_one_batch_size(*tensors: tf.Tensor) -> list[tf.Tensor]:
    """Of two batches of unknown size, either may turn out to be one row for all. Equal ones are not copied."""
    if len(tensors) == 1 or tensors[0].shape[0] is not None:
        return list(tensors)
    size = tf.broadcast_dynamic_shape(*(tf.shape(tensor)[:1] for tensor in tensors))
    shapes = [tf.concat([size, tf.shape(tensor)[1:]], 0) for tensor in tensors]
    return [tf.ensure_shape(tf.broadcast_to(x, shape), x.shape) for x, shape in zip(tensors, shapes, strict=True)]


def _terms_of(x: tf.Tensor) -> list[tuple[tf.Tensor, list[tf.Tensor]]]:
    """The ways to see x as a tensor plus a list of no shortcut or one."""
    if x.op.type != "AddV2":
        return [(x, [])]
    left, right = x.op.inputs
    # The ops do not broadcast.
    if not all(term.shape[1:].is_fully_defined() and term.shape == x.shape for term in (left, right)):
        return []
    return [(right, [left]), (left, [right])]


def _is_open_stage(x: tf.Tensor) -> bool:
    if x.op.type != "ExamplesNormalize":
        return False
    stage = Stage.of(x.op)
    return stage.activation == LINEAR and not stage.shortcuts


def _product_of(x: tf.Tensor) -> Product | None:
    """The convolution that made x, if it has no activation yet and needs no gradient."""
    if not may_go_round(x) or x.op.type != "ExamplesLayer" or is_watched(x):
        return None
    product = Product.of(x.op)
    return product if product.after.activation == LINEAR and not product.has_moments else None
