"""A convolution or a dense layer as one op, together with the stages before and after it (`csrc/convnet_layer.h`).

A dense layer is a convolution over no axes, and a depthwise convolution has a group for each channel.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_examples.kernels import native
from tf_examples.kernels.derivatives import gradients, gradients_of_several
from tf_examples.kernels.stages import LINEAR, RELU, Activation, Measured, Stage, through_moments, zeros_for_none
from tf_examples.private_apis import needs_input_gradient

_TENSORFLOWS_PRODUCTS = re.compile("Conv[23]D|DepthwiseConv|MatMul|BatchMatMul|Einsum")
_NATIVE_LEAD = 10


class Windows(NamedTuple):
    """How a kernel, [*taps, channels of one group, filters], moves over channels-last inputs.

    Attributes:
        strides: One for each axis that is convolved.
        same: Whether the padding is "same", or else "valid".
        groups: The number of groups that the channels are convolved in.
    """

    strides: Sequence[int] = ()
    same: bool = True
    groups: int = 1

    @classmethod
    def of(cls, op: tf.Operation) -> Windows:
        """Return those of any op in this file."""
        return cls(op.get_attr("strides"), op.get_attr("same"), op.get_attr("groups"))

    def convolve(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        """Return the convolution alone."""
        return native.loaded("convnet").examples_convolve(x, kernel, **self._asdict())

    def input_gradient(self, kernel: tf.Tensor, dy: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
        """Return the gradient of inputs of this shape. It is also the transposed convolution of `dy`."""
        return native.loaded("convnet").examples_convolve_input(kernel, dy, shape, **self._asdict())

    def kernel_gradient(self, x: tf.Tensor, dy: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
        """Return the gradient of a kernel of this shape."""
        return native.loaded("convnet").examples_convolve_kernel(x, dy, shape, **self._asdict())


class Product(NamedTuple):
    """`after(convolve(before(x), kernel))`, in float32. The results in between are never stored.

    Attributes:
        x: The inputs, [..., channels].
        kernel: [*taps, channels of one group, filters].
        windows: How the kernel moves.
        before: Nothing, or a batch norm with its activation.
        after: Any stage. In training it is best no more than a bias and a ReLU, whose gradient needs no second pass.
        has_moments: Whether the op also measures its result.

    Example:
        >>> Product(x, kernel, after=Stage([bias], activation=RELU)).run().values
    """

    x: tf.Tensor
    kernel: tf.Tensor
    windows: Windows = Windows()
    before: Stage = Stage()
    after: Stage = Stage()
    has_moments: bool = False

    @classmethod
    def of(cls, op: tf.Operation) -> Product:
        """Return what an `ExamplesLayer` op computes."""
        x, kernel, *others = op.inputs
        before = _stage_before(op)
        others = others[len(before.vectors) :]
        count = op.get_attr("A")
        activation = Activation(*op.get_attr("after_activation"))
        after = Stage(others[:count], op.get_attr("after_epsilon"), others[count:], activation)
        return cls(x, kernel, Windows.of(op), before, after, op.get_attr("moments"))

    def run(self) -> Measured:
        """Return the result, [..., filters]. Its moments are empty unless the product `has_moments`."""
        outputs = native.loaded("convnet").examples_layer(
            self.x,
            self.kernel,
            self.before.vectors,
            self.after.vectors,
            self.after.shortcuts,
            after_epsilon=self.after.epsilon,
            moments=self.has_moments,
            **self.attributes(),
        )
        return Measured(*outputs)

    def has_native_gradient(self) -> bool:
        """Return whether what comes after can be undone from the result alone."""
        after = self.after
        return len(after.vectors) <= 1 and not after.shortcuts and after.activation in (LINEAR, RELU)

    def attributes(self) -> dict[str, Any]:
        """Return what the op and its gradient op both take besides tensors."""
        return {
            **self.windows._asdict(),
            "before_epsilon": self.before.epsilon,
            "before_activation": self.before.attributes()["activation"],
            "after_activation": self.after.attributes()["activation"],
        }


def has_native_products(graph: tf.Graph) -> bool:
    """Return whether nearly all of a graph's products are native. Grappler then takes seconds, and finds nothing."""
    types = collections.Counter(op.type for op in graph.get_operations())
    tensorflows = sum(count for name, count in types.items() if _TENSORFLOWS_PRODUCTS.match(name))
    return types["ExamplesLayer"] + types["ExamplesLayerGrad"] > _NATIVE_LEAD * tensorflows


def _stage_before(op: tf.Operation) -> Stage:
    vectors = list(op.inputs)[2 : 2 + op.get_attr("B")]
    return Stage(vectors, op.get_attr("before_epsilon"), activation=Activation(*op.get_attr("before_activation")))


@tf.RegisterGradient("ExamplesLayer")
def _layer_gradient(op: tf.Operation, dy: tf.Tensor | None, *dmoments: tf.Tensor | None) -> list[tf.Tensor | None]:
    product = Product.of(op)
    y, mean, variance = op.outputs
    (dy,) = zeros_for_none([dy], [y])
    if not product.has_native_gradient():
        return _gradient_in_steps(product, op.inputs, dy)

    moments = [mean, *zeros_for_none(dmoments, [mean, variance])] if product.has_moments else []
    of_input = needs_input_gradient(op, 0) or bool(product.before.vectors)
    of_kernel = needs_input_gradient(op, 1)
    dx, dkernel, dbias, dbefore = native.loaded("convnet").examples_layer_grad(
        product.x,
        product.kernel,
        product.before.vectors,
        dy,
        # Or else y need not be kept.
        [y] if moments or product.after.activation == RELU else [],
        moments,
        of_input=of_input,
        of_kernel=of_kernel,
        of_bias=bool(product.after.vectors),
        **product.attributes(),
    )
    dafter = [dbias for _ in product.after.vectors]
    return [dx if of_input else None, dkernel if of_kernel else None, *dbefore, *dafter]


def _gradient_in_steps(product: Product, inputs: Sequence[tf.Tensor], dy: tf.Tensor) -> list[tf.Tensor | None]:
    """For a graph that was traced for inference, and is differentiated later."""
    count = len(product.before.vectors)

    def in_steps(x: tf.Tensor, kernel: tf.Tensor, *tensors: tf.Tensor) -> tf.Tensor:
        normalized = product.before.with_tensors(tensors[:count]).plainly(x)
        return product.after.with_tensors(tensors[count:]).plainly(product.windows.convolve(normalized, kernel))

    return [*gradients(in_steps, [tf.identity(tensor) for tensor in inputs], dy)]


@tf.RegisterGradient("ExamplesLayerGrad")
def _layer_second_gradient(op: tf.Operation, *upstream: tf.Tensor | None) -> list[tf.Tensor]:
    before = _stage_before(op)
    count = len(before.vectors)

    def convolve(x: tf.Tensor, kernel: tf.Tensor, *vectors: tf.Tensor) -> tf.Tensor:
        return Windows.of(op).convolve(before.with_tensors(vectors).plainly(x), kernel)

    def first_gradients(*inputs: tf.Tensor) -> list[tf.Tensor]:
        dy, *y_and_moments = inputs[2 + count :]
        if op.get_attr("M"):
            dy += through_moments(*y_and_moments)
        if Activation(*op.get_attr("after_activation")) == RELU:
            dy = tf.where(y_and_moments[0] > 0, dy, 0.0)
        dx, dkernel, *dbefore = gradients(convolve, inputs[: 2 + count], dy)
        dbias = tf.reduce_sum(dy, tf.range(tf.rank(dy) - 1))
        return [dx, dkernel, dbias, *dbefore]

    is_computed = [op.get_attr(name) for name in ("of_input", "of_kernel", "of_bias")] + [True] * count
    used = [gradient if computed else None for gradient, computed in zip(upstream, is_computed, strict=True)]
    return gradients_of_several(first_gradients, op.inputs, used)


# A convolution is linear in both its tensors, so it and its two gradients are also each other's gradients.


@tf.RegisterGradient("ExamplesConvolve")
def _gradient_of_convolution(op: tf.Operation, dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    x, kernel = op.inputs
    windows = Windows.of(op)
    return windows.input_gradient(kernel, dy, tf.shape(x)), windows.kernel_gradient(x, dy, tf.shape(kernel))


@tf.RegisterGradient("ExamplesConvolveInput")
def _gradient_of_input_gradient(op: tf.Operation, upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, None]:
    kernel, dy, _shape = op.inputs
    windows = Windows.of(op)
    return windows.kernel_gradient(upstream, dy, tf.shape(kernel)), windows.convolve(upstream, kernel), None


@tf.RegisterGradient("ExamplesConvolveKernel")
def _gradient_of_kernel_gradient(op: tf.Operation, upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, None]:
    x, dy, _shape = op.inputs
    windows = Windows.of(op)
    return windows.input_gradient(upstream, dy, tf.shape(x)), windows.convolve(x, upstream), None
