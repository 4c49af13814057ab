"""Arithmetic on whole lists of tensors, such as all of a model's gradients.

`Lists` takes a few of TensorFlow's ops for each tensor. `NativeLists` takes one op of `csrc/dense_lists.h` for them
all, which leaves far less to trace, to optimise and to schedule.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import tensorflow as tf

from tf_examples.kernels import native

Scalar: TypeAlias = tf.Tensor | float


class Lists:
    """Works on any device, and under XLA. Where a method takes two lists, their tensors have the same shapes."""

    def norm(self, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        """Return the square root of the sum of all squares, as a float32 scalar."""
        return tf.cast(tf.linalg.global_norm(list(tensors)), tf.float32) if tensors else tf.constant(0.0)

    def mix(self, first: Sequence[tf.Tensor], second: Sequence[tf.Tensor], keep: float, gain: float) -> list[tf.Tensor]:
        """Return `keep * a + gain * b` for each pair."""
        return [(a if keep == 1 else keep * a) + gain * b for a, b in zip(first, second, strict=True)]

    def changes(self, old: Sequence[tf.Tensor], new: Sequence[tf.Tensor], share: tf.Tensor) -> list[tf.Tensor]:
        """Return `share * (new - old)` for each pair of float32 tensors. With a share of 0, a NaN gives 0 too."""
        return [tf.math.multiply_no_nan(after - before, share) for before, after in zip(old, new, strict=True)]

    def add_to(self, variables: Sequence[tf.Variable], changes: Sequence[tf.Tensor]) -> None:
        """Add a float32 change to each variable. Those that hold whole numbers get it rounded."""
        for variable, change in zip(variables, changes, strict=True):
            variable.assign_add(tf.cast(change if variable.dtype.is_floating else tf.round(change), variable.dtype))

    def move_towards(self, variables: Sequence[tf.Variable], targets: Sequence[tf.Tensor], share: tf.Tensor) -> None:
        """Move each variable this share of the way to its target."""
        for variable, target in zip(variables, targets, strict=True):
            variable.assign_sub((variable - target) * tf.cast(share, variable.dtype))


class NativeLists(Lists):
    """Needs the `dense` library to be loaded. A list that is empty, or not all float32, is left to `Lists`."""

    def norm(self, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        return native.loaded("dense").examples_norm(tensors) if _suits(tensors) else super().norm(tensors)

    def mix(self, first: Sequence[tf.Tensor], second: Sequence[tf.Tensor], keep: float, gain: float) -> list[tf.Tensor]:
        if not _suits(first):
            return super().mix(first, second, keep, gain)
        return list(native.loaded("dense").examples_blend(first, second, [float(keep), float(gain)], toward=False))

    def changes(self, old: Sequence[tf.Tensor], new: Sequence[tf.Tensor], share: tf.Tensor) -> list[tf.Tensor]:
        if not _suits(old):
            return super().changes(old, new, share)
        return list(native.loaded("dense").examples_blend(old, new, [0.0, share], toward=True))

    def add_to(self, variables: Sequence[tf.Variable], changes: Sequence[tf.Tensor]) -> None:
        if _suits(variables):
            _blend_into(variables, changes, gain=1.0, toward=False)
        else:
            super().add_to(variables, changes)

    def move_towards(self, variables: Sequence[tf.Variable], targets: Sequence[tf.Tensor], share: tf.Tensor) -> None:
        if _suits(variables):
            _blend_into(variables, targets, gain=share, toward=True)
        else:
            super().move_towards(variables, targets, share)


PLAIN_LISTS = Lists()

# Only moving statistics are blended in a forward pass, and no gradient goes through those.
tf.no_gradient("ExamplesBlend")


def _suits(tensors: Sequence[tf.Tensor | tf.Variable]) -> bool:
    return bool(tensors) and all(tensor.dtype == tf.float32 for tensor in tensors)


def _blend_into(variables: Sequence[tf.Variable], tensors: Sequence[tf.Tensor], gain: Scalar, toward: bool) -> None:
    handles = [variable.handle for variable in variables]
    native.loaded("dense").examples_blend_into(handles, tensors, [1.0, gain], toward=toward)
