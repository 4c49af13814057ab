"""Machine-learned particle flow (Pata et al., 2024), which predicts one particle, or none, for each detector element.

An element is a track or a calorimeter cluster. Both networks here have the same outline:

    elements -> features -> encoder -+-> identification blocks -+-> heads -> particles
                                     +-> regression blocks -----+

The input is float32 [events, elements, features], and a row whose first column is 0 is padding. The output is float32
[events, elements, classes + 8]: the class logits, three charge logits, then pt, eta, sin phi, cos phi and energy.
`columns` names the columns of both.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import keras
from keras import KerasTensor, layers, ops

from ..registry import Weights, register, with_weights
from . import columns
from .features import ElementFeatures
from .geometry import Directions, NeighbourSums
from .graph import GraphMessages
from .kernel_attention import KernelAttention
from .particles import Particles
from .schemas import schema_named

HEADS = ("id", "charge", "pt", "eta", "phi", "energy")


@dataclass(frozen=True)
class GraphOptions:
    """The keys of `GnnDense`'s `graph` argument, with their defaults. `GraphMessages` explains each."""

    messages: int = 2
    bin_size: int = 256
    max_bins: int = 200
    distance_scale: float = 0.1
    distance_norm: str = "l2"
    clip_low: float = 0.0
    normalize_degrees: bool = False
    activation: str = "elu"


@dataclass(frozen=True)
class HeadOptions:
    """The keys of both networks' `heads` argument, with their defaults.

    Attributes:
        widths: The hidden layers of every head, or a mapping that gives them for each of `HEADS`.
        activation: Follows each hidden layer.
        dropout: The rate after each hidden layer.
        layer_norm: Whether to normalise the result of the identification blocks.
        use_classes: Whether the momentum heads also see the class logits.
        momentum: `direct`, `pt_correction` or `relative`, as `Particles` explains. The last is not in the paper.
    """

    widths: Sequence[int] | Mapping[str, Sequence[int]] = (128,)
    activation: str = "elu"
    dropout: float = 0.1
    layer_norm: bool = True
    use_classes: bool = True
    momentum: str = "direct"

    def __post_init__(self) -> None:
        if isinstance(self.widths, Mapping) and set(self.widths) != set(HEADS):
            raise ValueError(f"heads.widths should have the keys {', '.join(HEADS)}")

    def hidden_widths(self, head: str) -> Sequence[int]:
        """Return the widths of one head's hidden layers."""
        return self.widths[head] if isinstance(self.widths, Mapping) else self.widths


@register("mlpf", "mlpf_gnn_dense")
def GnnDense(
    weights: Weights = None,
    *,
    schema: str = "clic",
    width: int = 256,
    encoder_width: int | None = None,
    encoder_activation: str = "gelu",
    encoder_dropout: float = 0.0,
    id_blocks: int = 6,
    regression_blocks: int = 6,
    distance_widths: Sequence[int] = (64, 64, 64, 128),
    distance_activation: str | None = "elu",
    activation: str = "elu",
    layer_norm: bool = True,
    dropout: float = 0.0,
    concatenate: bool = False,
    skip_connection: bool = False,
    graph: Mapping[str, Any] | None = None,
    heads: Mapping[str, Any] | None = None,
    scale_inputs: bool = False,
    geometry: bool = False,
    include_top: bool = True,
    name: str = "mlpf_gnn_dense",
) -> keras.Model:
    """Build the graph network. The defaults are the published network for the CLIC detector.

    Each block maps the elements to points with a small feed-forward network, and passes messages between near points.

    Args:
        weights: A run folder or a weights file to load.
        schema: The detector: `clic`, `clic_hits`, `cms` or `delphes`.
        width: The width of each block's result.
        encoder_width: The width of the encoder's two layers. The default is `width`.
        encoder_activation: Follows both of the encoder's layers.
        encoder_dropout: The dropout rate between them.
        id_blocks: The number of blocks that lead to the class and the charge.
        regression_blocks: The number of further blocks, which lead to pt and energy.
        distance_widths: The layers that map an element to its point. The last width is the number of axes.
        distance_activation: Follows the last of those layers.
        activation: Follows the others.
        layer_norm: Whether each block normalises its input.
        dropout: The dropout rate inside the blocks.
        concatenate: Whether the blocks' results are concatenated. If not, each is added to the block's input.
        skip_connection: With `concatenate`, whether the elements' features are concatenated too.
        graph: Any of the fields of `GraphOptions`.
        heads: Any of the fields of `HeadOptions`.
        scale_inputs: Whether to standardise the inputs. `train` measures the scale. In a script of your own, pass
            unpadded elements, [n, features], to `model.get_layer("features").adapt`.
        geometry: Whether to add the features of `Directions` and `NeighbourSums`, which are not in the paper.
        include_top: Whether the output heads follow. Without them the model returns the features of each element in
            the two branches, as `identification` and `regression`. `weights` are those of a whole model either way.
        name: The model's Keras name.

    Returns:
        A model from [events, elements, features] to [events, elements, classes + 8].

    Example:
        >>> model = GnnDense(width=64, id_blocks=2, regression_blocks=2, graph={"bin_size": 128})
        >>> tuple(model(np.ones((1, 100, 17))).shape)
        (1, 100, 14)
    """
    graph_options = GraphOptions(**(graph or {}))
    head_options = HeadOptions(**(heads or {}))

    elements = keras.Input((None, schema_named(schema).features), name="x")
    mask = _padding_mask(elements)
    features = ElementFeatures(schema, scale_inputs, name="features")(elements)
    directions = None
    if geometry:
        directions = Directions(schema, name="directions")(elements)
        sums = NeighbourSums(graph_options.bin_size, graph_options.max_bins, name="neighbours")([elements, directions])
        features = layers.Concatenate(name="all_features")([features, sums])

    encoder_width = encoder_width or width
    encoded = _feed_forward(
        features,
        [encoder_width, encoder_width],
        name="encoder",
        activation=encoder_activation,
        dropout=encoder_dropout,
        last_activation=encoder_activation,
    )

    def block(x: KerasTensor, name: str) -> KerasTensor:
        if layer_norm:
            x = layers.LayerNormalization(epsilon=1e-6, name=f"{name}_norm")(x)
        points = _feed_forward(
            x,
            distance_widths,
            name=f"{name}_distance",
            activation=activation,
            dropout=dropout,
            last_activation=distance_activation,
        )
        inputs = [x, mask, points] if directions is None else [x, mask, points, directions]
        x = GraphMessages(width, **asdict(graph_options), name=f"{name}_graph")(inputs)
        if dropout:
            x = layers.Dropout(dropout, name=f"{name}_dropout")(x)
        return x

    def residual_blocks(x: KerasTensor, count: int, name: str) -> KerasTensor:
        for number in range(count):
            change = block(x, f"{name}_{number}")
            x = layers.Add(name=f"{name}_{number}_add")([x, change])
        return x

    def concatenated_blocks(x: KerasTensor, count: int, name: str) -> KerasTensor:
        results = [features] if skip_connection else []
        for number in range(count):
            x = block(x, f"{name}_{number}")
            results.append(x)
        return layers.Concatenate(name=f"{name}_joined")(results) if len(results) > 1 else x

    blocks = concatenated_blocks if concatenate else residual_blocks
    identification = blocks(encoded, id_blocks, "id")
    regression = blocks(encoded, regression_blocks, "regression")

    particles = _output_heads(elements, identification, regression, schema, head_options)
    model = with_weights(keras.Model(elements, particles, name=name), weights)
    return model if include_top else _without_heads(model, identification, regression)


@register("mlpf_transformer")
def ParticleTransformer(
    weights: Weights = None,
    *,
    schema: str = "clic",
    width: int = 32,
    attention_heads: int = 8,
    random_features: int = 32,
    encoder_blocks: int = 3,
    id_blocks: int = 2,
    regression_blocks: int = 2,
    heads: Mapping[str, Any] | None = None,
    include_top: bool = True,
    name: str = "mlpf_transformer",
) -> keras.Model:
    """Build the kernel-attention network. The defaults are those of the tuned run for the CLIC detector.

    Its inputs are always standardised. Training measures the scale; see `ElementFeatures.adapt`.

    Args:
        weights: A run folder or a weights file to load.
        schema: The detector: `clic`, `clic_hits`, `cms` or `delphes`.
        width: The width of every block, and of each attention head.
        attention_heads: The number of attention heads.
        random_features: The number of random features that stand in for the softmax.
        encoder_blocks: The number of blocks that both branches share.
        id_blocks: The number of blocks that lead to the class and the charge.
        regression_blocks: The number of further blocks, which lead to pt and energy.
        heads: Any of the fields of `HeadOptions`.
        include_top: As for `GnnDense`.
        name: The model's Keras name.

    Returns:
        A model from [events, elements, features] to [events, elements, classes + 8].

    Example:
        >>> tuple(ParticleTransformer()(np.ones((1, 100, 17))).shape)
        (1, 100, 14)
    """
    head_options = HeadOptions(**(heads or {}))

    elements = keras.Input((None, schema_named(schema).features), name="x")
    mask = _padding_mask(elements)
    features = ElementFeatures(schema, True, name="features")(elements)

    def block(x: KerasTensor, name: str, learns_query: bool) -> KerasTensor:
        normalised = layers.LayerNormalization(name=f"{name}_norm")(x)
        inputs = [normalised, mask] if learns_query else [normalised, mask, x]
        attended = KernelAttention(attention_heads, random_features, name=f"{name}_attention")(inputs)
        x = layers.LayerNormalization(name=f"{name}_mixed")(normalised + attended)
        return _feed_forward(x, [width, width], name=f"{name}_dense", activation="elu")

    encoded = _feed_forward(features, [width, width], name="encoder_inputs", activation="elu")
    for number in range(encoder_blocks):
        encoded = block(encoded, f"encoder_{number}", learns_query=False)

    # The first block of each branch attends with one learned query, so every element gets a summary of its event.
    identification = encoded
    for number in range(id_blocks):
        identification = block(identification, f"id_{number}", learns_query=number == 0)
    regression = encoded
    for number in range(regression_blocks):
        regression = block(regression, f"regression_{number}", learns_query=number == 0)

    particles = _output_heads(elements, identification, regression, schema, head_options)
    model = with_weights(keras.Model(elements, particles, name=name), weights)
    return model if include_top else _without_heads(model, identification, regression)


def _without_heads(model: keras.Model, identification: KerasTensor, regression: KerasTensor) -> keras.Model:
    return keras.Model(model.input, {"identification": identification, "regression": regression}, name=model.name)


def _padding_mask(elements: KerasTensor) -> KerasTensor:
    """Return 1 for each real element and 0 for padding, [events, elements, 1]."""
    return ops.cast(ops.not_equal(elements[..., columns.ELEMENT_TYPE], columns.PADDING), "float32")


def _feed_forward(
    x: KerasTensor,
    widths: Sequence[int],
    *,
    name: str,
    activation: str,
    dropout: float = 0.0,
    last_activation: str | None = None,
) -> KerasTensor:
    """Apply dense layers to each element by itself."""
    for number, width in enumerate(widths[:-1]):
        x = layers.Dense(width, activation, name=f"{name}_{number}")(x)
        if dropout:
            x = layers.Dropout(dropout, name=f"{name}_{number}_dropout")(x)
    return layers.Dense(widths[-1], last_activation, name=f"{name}_out")(x)


def _output_heads(
    elements: KerasTensor, identification: KerasTensor, regression: KerasTensor, schema: str, options: HeadOptions
) -> KerasTensor:
    """Predict the class, the charge and the momentum, each with a feed-forward network of its own."""

    def head(name: str, outputs: int, inputs: list[KerasTensor]) -> KerasTensor:
        x = layers.Concatenate(name=f"head_{name}_inputs")(list(inputs)) if len(inputs) > 1 else inputs[0]
        widths = [*options.hidden_widths(name), outputs]
        return _feed_forward(x, widths, name=f"head_{name}", activation=options.activation, dropout=options.dropout)

    if options.layer_norm:
        identification = layers.LayerNormalization(name="id_norm")(identification)
    class_logits = head("id", len(schema_named(schema).classes), [identification])

    angle_inputs = [identification]
    energy_inputs = [identification, regression]
    if options.use_classes:
        fixed_logits = ops.stop_gradient(class_logits)
        angle_inputs = [identification, fixed_logits]
        energy_inputs = [identification, fixed_logits, regression, fixed_logits]

    charge_logits = head("charge", 3, [identification])
    pt = head("pt", 2, energy_inputs)
    eta = head("eta", 1, angle_inputs)
    sin_cos_phi = head("phi", 2, angle_inputs)
    energy = head("energy", 1, energy_inputs)
    particles = Particles(options.momentum, name="particles")
    return particles([elements, class_logits, charge_logits, pt, eta, sin_cos_phi, energy])
