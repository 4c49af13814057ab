"""Which parts of a model are recomputed: each transformer block, or each convolution of the 3-D U-Net.

Like a fast path, this is set on the layer objects and applies only in the engine's training step. So it is in no saved
or exported model.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_examples.kernels.overrides import Replacement, set_replacement, takes_only_weight_gradients
from tf_examples.kernels.recompute import recomputed
from tf_examples.models.layers.attention import KeysAndValues, TransformerBlock
from tf_examples.models.layers.normalization import InstanceNorm
from tf_examples.private_apis import all_layers

# The kinds of layer in the 3-D U-Net: those of each unit, and the others.
_UNIT_LAYERS = {keras.layers.Conv3D, InstanceNorm, keras.layers.LeakyReLU}
_JOINING_LAYERS = {keras.layers.Conv3DTranspose, keras.layers.Concatenate}


def recompute_activations(model: keras.Model) -> bool:
    """Make a built model recompute its activations in training. Return False if it has no part that can."""
    if _is_unet_3d(model):
        set_replacement(model, Replacement(functools.partial(_call_in_units, model), takes_only_weight_gradients))
        return True
    # A subclass may compute something else.
    blocks = [layer for layer in all_layers(model) if type(layer) is TransformerBlock]
    for block in blocks:
        # Encoders and decoders both come through this method.
        block.call_with_cache = functools.partial(_call_block, block)  # type: ignore[method-assign]
    return bool(blocks)


def _call_block(
    block: TransformerBlock,
    x: tf.Tensor,
    bias: tf.Tensor | None,
    cache: KeysAndValues | None,
    context: KeysAndValues | None = None,
    context_bias: tf.Tensor | None = None,
    training: bool | None = False,
    write: Callable[[Any, Any], Any] | None = None,
) -> tuple[tf.Tensor, KeysAndValues]:
    if not takes_only_weight_gradients():
        return TransformerBlock.call_with_cache(block, x, bias, cache, context, context_bias, training, write)
    new_caches = []

    def transform(*tensors: Any) -> tf.Tensor:
        arguments: tuple[Any, ...] = (*tensors, training, write)
        output, new_cache = TransformerBlock.call_with_cache(block, *arguments)
        new_caches.append(new_cache)
        return output

    output = recomputed(transform, (x, bias, cache, context, context_bias), [block], training)
    return output, new_caches[0]


def _is_unet_3d(model: keras.Model) -> bool:
    """Whether `_call_in_units` can run it. Its name does not tell, since users name their models as they like."""
    kinds = {type(layer) for layer in model.layers[1:]}
    if not isinstance(model, keras.Function) or kinds - _JOINING_LAYERS != _UNIT_LAYERS:
        return False
    kept = {id(model.inputs[0])}
    in_unit: set[int] = set()
    for layer in model.layers[1:]:
        if not {id(tensor) for tensor in tf.nest.flatten(layer.input)} <= kept | in_unit:
            return False
        in_unit.add(id(layer.output))
        if isinstance(layer, keras.layers.LeakyReLU):
            kept.add(id(layer.output))
            in_unit = set()
    return model.output is model.layers[-1].output


def _call_in_units(model: keras.Model, inputs: Any, training: bool | None = None, mask: Any = None) -> tf.Tensor:
    """Run a functional model in units that each end with an activation. Only their outputs are kept."""
    (volumes,) = tf.nest.flatten(inputs)
    kept = {id(model.inputs[0]): tf.cast(volumes, model.inputs[0].dtype)}
    unit: list[keras.Layer] = []
    for layer in model.layers[1:]:
        unit.append(layer)
        if isinstance(layer, keras.layers.LeakyReLU):
            keys = [id(tensor) for member in unit for tensor in tf.nest.flatten(member.input) if id(tensor) in kept]
            run_unit = functools.partial(_run_layers, unit, keys)
            kept[id(layer.output)] = recomputed(run_unit, [kept[key] for key in keys], unit, training)
            unit = []
    return _run_layers(unit, list(kept), *kept.values())


def _run_layers(layers: Sequence[keras.Layer], keys: Sequence[int], *tensors: tf.Tensor) -> tf.Tensor:
    """Return the last layer's output. `keys` has the `id` of the symbolic tensor that each of `tensors` stands for."""
    values = dict(zip(keys, tensors, strict=True))
    for layer in layers:
        values[id(layer.output)] = layer(tf.nest.map_structure(lambda symbol: values[id(symbol)], layer.input))
    return values[id(layers[-1].output)]
