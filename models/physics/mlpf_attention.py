"""The attention network of machine-learned particle flow, as version 3 of the particleflow project has it.

                                             +-> read-out -> whether there is a particle, and its class
    elements -> encoder -> attention blocks -+
                                             +-> read-out -> its momentum

The input is float32 [events, elements, features], and a row whose first column is 0 is padding. Upstream lets its
blocks attend to padding. Here they do not, so an event always gives what upstream gives for it without padding.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import KerasTensor, layers, ops

from ..convert.mlpf import ADJUSTABLE, load_attention_weights, read_arguments
from ..convert.stored_arguments import checkpoint_decides
from ..registry import Weights, register, serializable
from . import columns
from .element_layers import ACTIVATIONS, DensePerType, Head, HeadPerType, HiddenLayer, layer_norm
from .event_layers import AttentionBlock, Readout
from .features import ElementFeatures
from .geometry import DirectionAnchors, Directions, NeighbourSums
from .schemas import schema_named

INPUT_ENCODINGS = ("split", "joint")
# `geometry` seeks an element's neighbours in a bin of this many, and spreads an event over at most so many buckets.
_BIN_SIZE = 256
_MAX_BINS = 200
# Before any training the model gives the measured momentum: an angle's factor is 1, and its offset is 0.
_SAME_ANGLE = (1.0, 0.0)
# At 0, the ReLU after the energy's head would pass no gradient.
_SMALL_MASS = 0.01


@register("mlpf_attention")
@checkpoint_decides(read_arguments, ADJUSTABLE)
def ParticleAttention(
    weights: Weights = None,
    *,
    schema: str = "clic",
    width: int = 256,
    head_size: int = 16,
    blocks: int = 3,
    activation: str = "elu",
    input_encoding: str = "split",
    task_queries: bool = True,
    dropout: float = 0.0,
    block_dropout: float = 0.0,
    attention_dropout: float = 0.0,
    scale_inputs: bool = False,
    geometry: bool = False,
    include_top: bool = True,
    name: str = "mlpf_attention",
) -> keras.Model:
    """Build the attention network. The defaults are particleflow's for the CLIC detector, with 2,719,506 parameters.

    Args:
        weights: A run folder, a Keras weights file, or particleflow's `state_dict` as a safetensors file. A run or a
            `state_dict` decides the sizes. If it is another detector's, the weights that do not fit start anew.
        schema: The detector: `clic`, `cld`, `clic_hits_v3`, `cld_hits`, `cms_v3`, or one of `GnnDense`'s.
        width: The width of every layer.
        head_size: The width of one attention head. It must divide `width`.
        blocks: The number of attention blocks.
        activation: `elu`, `relu`, `relu6`, `leakyrelu` or `gelu`.
        input_encoding: With `split` the encoder ends in a layer for each element type, and with `joint` in one for all.
        task_queries: Whether each branch has a read-out. Without one it has only a layer norm.
        dropout: The dropout rate in the encoder, the read-outs and the heads.
        block_dropout: The dropout rate after each block's dense layers.
        attention_dropout: The dropout rate of the attention weights.
        scale_inputs: Whether to standardise the inputs, as in `GnnDense`. Upstream does not.
        geometry: Whether to add features of the detector's geometry, as in `GnnDense`, and to let attention prefer
            near elements; see `DirectionAnchors`. Upstream does neither.
        include_top: Whether the output heads follow, as in `GnnDense`.
        name: The model's Keras name.

    Returns:
        A model from [events, elements, features] to three float32 outputs, which are 0 for padding. `bid` has two
        logits, for no particle and for a particle. `id` has the logits of the particle's class. `momentum` has
        ln(pt / the element's pt), eta, sin phi, cos phi and ln(energy / the element's energy).

    Example:
        >>> outputs = ParticleAttention(width=64)(np.ones((1, 100, 17)))
        >>> tuple(outputs["momentum"].shape)
        (1, 100, 5)
    """
    _check_choice("activation", activation, tuple(ACTIVATIONS))
    _check_choice("input_encoding", input_encoding, INPUT_ENCODINGS)
    if head_size < 1 or width < 1 or width % head_size:
        raise ValueError(f"a width of {width} does not divide into heads of {head_size}")
    if blocks < 0:
        raise ValueError(f"blocks should be 0 or more, not {blocks}")
    detector = schema_named(schema)

    inputs = keras.Input((None, detector.features), name="x")
    element_types = inputs[..., columns.ELEMENT_TYPE]
    is_real_row = ops.not_equal(element_types, columns.PADDING)
    is_real = ops.squeeze(is_real_row, axis=-1)
    elements = ops.where(is_real_row, inputs, 0.0)

    features = ElementFeatures(schema, True, name="features")(elements) if scale_inputs else elements
    anchors = None
    if geometry:
        directions = Directions(schema, name="directions")(elements)
        sums = NeighbourSums(_BIN_SIZE, _MAX_BINS, name="neighbours")([elements, directions])
        features = layers.Concatenate(dtype="float32", name="all_features")([features, directions, sums])
        anchors = DirectionAnchors(width, head_size, name="anchors")(directions)

    # Raw inputs need float32: a position in millimetres would overflow float16 here.
    hidden = HiddenLayer(width, activation, dropout, dtype="float32", name="encoder")(features)
    if input_encoding == "split":
        encoded = DensePerType(detector.used_types, width, name="encoder_out")(hidden, element_types)
    else:
        encoded = layers.Dense(width, name="encoder_out")(hidden)

    x = encoded
    for number in range(blocks):
        block = AttentionBlock(
            width, head_size, activation, block_dropout, attention_dropout, geometry, name=f"block_{number}"
        )
        # The last block takes its queries from the encoder.
        x = block(x, is_real, asking=encoded if number == blocks - 1 else None, anchors=anchors)

    def branch(name: str) -> KerasTensor:
        read = x
        if task_queries:
            read = Readout(width, head_size, activation, dropout, attention_dropout, name=f"{name}_readout")(x, is_real)
        return layer_norm(None, f"{name}_norm")(read)

    identification = branch("classification")
    regression = branch("regression")

    presence = Head(2, activation, dropout, name="head_presence")(identification)
    classes = Head(len(detector.classes), activation, dropout, name="head_id")(identification)
    pt = HeadPerType(detector.used_types, activation, dropout, 0.0, name="head_pt")(regression, element_types)
    eta = Head(2, activation, dropout, _SAME_ANGLE, name="head_eta")(regression)
    sin_phi = Head(2, activation, dropout, _SAME_ANGLE, name="head_sin_phi")(regression)
    cos_phi = Head(2, activation, dropout, _SAME_ANGLE, name="head_cos_phi")(regression)
    mass = HeadPerType(detector.used_types, activation, dropout, _SMALL_MASS, name="head_energy")
    momentum = Momentum(name="momentum")([elements, pt, eta, sin_phi, cos_phi, mass(regression, element_types)])

    results = {"bid": presence, "id": classes, "momentum": momentum}
    outputs = {key: ops.where(is_real_row, result, 0.0) for key, result in results.items()}
    model = keras.Model(inputs, outputs, name=name)
    if weights is not None:
        load_attention_weights(model, weights, schema)
    if not include_top:
        return keras.Model(inputs, {"identification": identification, "regression": regression}, name=name)
    return model


@serializable
class Momentum(keras.Layer):
    """Makes the `momentum` output from `[elements, pt, eta, sin phi, cos phi, mass]`, in float32.

    The head of an angle gives a factor and an offset for the element's own value. The energy is that of a massless
    particle with the predicted pt and eta, raised by the last head, so the mass is never imaginary.
    """

    def __init__(self, **kwargs: Any) -> None:
        kwargs["dtype"] = "float32"
        super().__init__(**kwargs)

    def call(self, inputs: list[Any]) -> Any:
        elements, log_pt_ratio, eta_head, sin_phi_head, cos_phi_head, mass_head = inputs
        eta = _corrected(elements[..., columns.ETA], eta_head)
        sin_phi = _corrected(elements[..., columns.SIN_PHI], sin_phi_head)
        cos_phi = _corrected(elements[..., columns.COS_PHI], cos_phi_head)

        # This is ln(pt cosh(eta) / the element's energy), or 0 where that logarithm does not exist.
        measured_pt = ops.abs(elements[..., columns.PT])
        measured_energy = elements[..., columns.ENERGY]
        exists = ops.logical_and(measured_pt > 0, measured_energy > 0)
        measured = ops.log(ops.where(exists, measured_pt, 1.0)) - ops.log(ops.where(exists, measured_energy, 1.0))
        log_cosh_eta = ops.abs(eta) + ops.softplus(-2 * ops.abs(eta)) - math.log(2)
        massless = ops.where(exists, log_pt_ratio + log_cosh_eta + measured, 0.0)

        log_energy_ratio = ops.stop_gradient(massless) + ops.relu(mass_head)
        return ops.concatenate([log_pt_ratio, eta, sin_phi, cos_phi, log_energy_ratio], axis=-1)

    def compute_output_shape(self, shapes: Any) -> Any:
        return (*shapes[0][:-1], 5)


def _corrected(measured: Any, head: Any) -> Any:
    factor, offset = ops.split(head, 2, axis=-1)
    return factor * measured + offset


def _check_choice(argument: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ValueError(f"{argument} should be one of {', '.join(choices)}, not {value!r}")
