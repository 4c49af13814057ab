"""Message passing over a learned graph, which is how elements see each other in `GnnDense`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from ..registry import serializable
from .bins import Bins, squared_distances

# An angle of 0.1 starts as a distance of 10, which is the kernel's usual range.
_DIRECTION_SCALE = 70.0
_EPSILON = 1e-6


@serializable
class GraphMessages(keras.Layer):
    """Hashes the elements into bins, links those of a bin by their distance, and applies gated graph convolutions.

    It is called on `[values, mask, points]` or `[values, mask, points, directions]`, each [events, elements, ...],
    and returns [events, elements, width]. `mask` is 1 for a real element and 0 for padding. Distances are measured
    between the `points`. `directions` are unit vectors that join the points at a learned scale, which makes the graph
    local from the first step.

    Args:
        width: The width of the result.
        messages: The number of graph convolutions.
        bin_size: The number of elements in a bin.
        max_bins: The most hash buckets that an event is spread over.
        distance_scale: A link's strength is `exp(-distance_scale * distance)`.
        distance_norm: `l2` or `l1`.
        clip_low: The least strength of a link.
        normalize_degrees: Whether to divide each link by the square roots of both ends' total strength.
        activation: Follows each convolution.
    """

    def __init__(
        self,
        width: int,
        messages: int = 2,
        bin_size: int = 256,
        max_bins: int = 200,
        distance_scale: float = 0.1,
        distance_norm: str = "l2",
        clip_low: float = 0.0,
        normalize_degrees: bool = False,
        activation: str = "elu",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if distance_norm not in ("l1", "l2") or bin_size < 1 or max_bins < 2:
            raise ValueError("distance_norm is l1 or l2, bin_size at least 1, and max_bins at least 2")
        self.width = width
        self.messages = messages
        self.bin_size = bin_size
        self.max_bins = max_bins
        self.distance_scale = distance_scale
        self.distance_norm = distance_norm
        self.clip_low = clip_low
        self.normalize_degrees = normalize_degrees
        self.activation = keras.activations.get(activation)

    def build(self, shapes: Any) -> None:
        values_shape, _, points_shape, *directions_shapes = shapes
        axes = points_shape[-1] + sum(shape[-1] for shape in directions_shapes)
        self.projection = self.add_weight(
            (axes, self.max_bins // 2), "random_normal", name="projection", trainable=False, autocast=False
        )
        if directions_shapes:
            self.log_scale = self.add_weight((), "zeros", name="log_scale", autocast=False)
        self.convolutions = [self._add_convolution(0, values_shape[-1])]
        for number in range(1, self.messages):
            self.convolutions.append(self._add_convolution(number, self.width))

    def _add_convolution(self, number: int, input_width: int) -> dict[str, keras.Variable]:
        kernel_shape = (input_width, self.width)
        return {
            "gate": self.add_weight(kernel_shape, "random_normal", name=f"gate_{number}"),
            "near": self.add_weight(kernel_shape, "random_normal", name=f"near_{number}"),
            "own": self.add_weight(kernel_shape, "random_normal", name=f"own_{number}"),
            "bias": self.add_weight((self.width,), "random_normal", name=f"bias_{number}"),
        }

    def call(self, inputs: list[Any]) -> Any:
        return self.pass_messages(inputs, self._convolve)

    def pass_messages(self, inputs: list[Any], convolve: Callable[..., Any]) -> Any:
        """Do the work of `call`, with `convolve` for each graph convolution. The CPU's fast path has its own."""
        values, mask, points, *directions = inputs
        points = ops.cast(points, "float32")
        if directions:
            scaled = ops.cast(directions[0], "float32") * (_DIRECTION_SCALE * ops.exp(self.log_scale))
            points = ops.concatenate([points, scaled], axis=-1)

        bins = Bins(points, mask[..., 0] > 0, self.projection, self.bin_size)
        values = bins.split(values)
        adjacency = ops.cast(self._adjacency(bins.split(points)), values.dtype)
        # Masking what is sent and what comes out equals zeroing the adjacency's rows and columns, and costs less.
        node_weights = bins.split(mask)
        if self.normalize_degrees:
            node_weights = node_weights * ops.rsqrt(ops.matmul(adjacency, node_weights) + _EPSILON)

        for weights in self.convolutions:
            values = convolve(values, adjacency, node_weights, weights)
        return bins.join(values) * mask

    def _adjacency(self, points: Any) -> Any:
        """Return the strength of the link between each two elements of a bin, [bins, bin_size, bin_size]."""
        if self.distance_norm == "l1":
            distances = sum(ops.abs(axis[:, :, None] - axis[:, None]) for axis in ops.unstack(points, axis=-1))
        else:
            # The square root's gradient is infinite at 0.
            distances = ops.sqrt(ops.relu(squared_distances(points) - _EPSILON) + _EPSILON)
        adjacency = ops.exp(-self.distance_scale * distances)
        if self.clip_low:
            adjacency = ops.maximum(adjacency, self.clip_low)
        return adjacency

    def _convolve(self, values: Any, adjacency: Any, node_weights: Any, weights: dict[str, keras.Variable]) -> Any:
        """Apply one GHConv layer, in which a gate mixes an element's own value with the sum of its neighbours'."""
        near = ops.matmul(adjacency, ops.matmul(values, weights["near"]) * node_weights)
        if self.normalize_degrees:
            near = near * node_weights
        own = ops.matmul(values, weights["own"])
        gate = ops.sigmoid(ops.matmul(values, weights["gate"]) + weights["bias"])
        return self.activation(own + gate * (near - own))

    def compute_output_shape(self, shapes: Any) -> Any:
        values_shape = shapes[0]
        return (*values_shape[:-1], self.width)
