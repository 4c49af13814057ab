"""The values that Horovod's functions take as arguments: reductions, compressors and the set of all processes."""

from __future__ import annotations

import enum
from typing import Any, Protocol

import tensorflow as tf

from tf_examples.errors import UsageError


class ReduceOp(enum.Enum):
    """How the ranks' tensors are combined."""

    Average = enum.auto()
    Sum = enum.auto()
    Adasum = enum.auto()
    Min = enum.auto()
    Max = enum.auto()
    Product = enum.auto()


Average = ReduceOp.Average
Sum = ReduceOp.Sum
Adasum = ReduceOp.Adasum
Min = ReduceOp.Min
Max = ReduceOp.Max
Product = ReduceOp.Product

ADDITIVE_OPS = (Average, Sum)


class Compressor(Protocol):
    """Makes a tensor smaller for its trip between the ranks."""

    def compress(self, tensor: tf.Tensor) -> tuple[tf.Tensor, Any]:
        """Return the tensor to send, and whatever `decompress` needs to know."""

    def decompress(self, tensor: tf.Tensor, ctx: Any) -> tf.Tensor:
        """Undo `compress` on the reduced tensor."""


class _Cast:
    """Sends floats as `dtype`, or as they are if that is None."""

    def __init__(self, dtype: tf.DType | None) -> None:
        self._dtype = dtype

    def compress(self, tensor: tf.Tensor) -> tuple[tf.Tensor, tf.DType]:
        if self._dtype is None or not tensor.dtype.is_floating:
            return tensor, tensor.dtype
        return tf.cast(tensor, self._dtype), tensor.dtype

    def decompress(self, tensor: tf.Tensor, ctx: tf.DType) -> tf.Tensor:
        return tf.cast(tensor, ctx)


class Compression:
    """The built-in values of `compression`.

    Attributes:
        none: Sends tensors as they are.
        fp16: Sends floats as float16.
    """

    none: Compressor = _Cast(None)
    fp16: Compressor = _Cast(tf.float16)


# The only value of `process_set`: all ranks of the job.
global_process_set = object()


def require_all_ranks(process_set: object) -> None:
    """Refuse any process set but the global one."""
    if process_set is not global_process_set:
        raise UsageError("process_set: tf_examples.horovod has no process sets; every collective joins all ranks")


def require_op(op: ReduceOp, allowed: tuple[ReduceOp, ...], where: str) -> None:
    """Refuse an `op` that is not `allowed`. `where` names what it was meant for."""
    if op not in allowed:
        given = op.name if isinstance(op, ReduceOp) else repr(op)
        choices = ", ".join(f"hvd.{choice.name}" for choice in allowed)
        raise UsageError(f"op={given} is not supported for {where}; choose from {choices}")
